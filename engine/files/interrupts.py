"""Exiting on a signal without raising an exception.

An exception from a signal handler can surface anywhere: between LLVM freeing an object and llvmlite recording that,
or in a finalizer that discards it. So the handler runs the registered cleanup callbacks and ends the process itself.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SIGNAL_EXIT_BASE = 128  # shells report termination by signal N as 128 + N

_callbacks: dict[object, Callable[[], object]] = {}
_new_directories: list[os.PathLike[str]] = []
_thread_state = threading.local()  # handlers run in the main thread, so only its `deferred_signals` has an effect


def install_signal_handlers() -> None:
    """Handle SIGINT and SIGTERM, unless they are ignored, as SIGINT is in a shell's background job."""
    for number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_on_signal)


def exit_on_signal(number: int, _frame: object = None) -> None:
    """Run the cleanup callbacks, most recent first, and exit with code 128 + `number`."""
    if (deferred := getattr(_thread_state, "deferred_signals", None)) is not None:
        deferred.append(number)
        return
    _thread_state.deferred_signals = []  # a second signal must not interrupt the cleanup
    for callback in reversed([*_callbacks.values()]):
        with suppress(Exception):
            callback()
    for directory in reversed(_new_directories):
        with suppress(OSError):
            os.rmdir(directory)  # noqa: PTH106 (importing pathlib would delay the handlers' installation)
    os._exit(SIGNAL_EXIT_BASE + number)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Postpone `exit_on_signal` to the end of the block."""
    outer = getattr(_thread_state, "deferred_signals", None)
    _thread_state.deferred_signals = deferred = list[int]()
    try:
        yield
    finally:
        _thread_state.deferred_signals = outer
        if deferred:
            exit_on_signal(deferred[0])


@contextmanager
def clean_up_after(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` at the end of the block, or when a signal ends the process within it."""
    _callbacks[key := object()] = callback
    try:
        yield
    finally:
        with defer_signals():
            del _callbacks[key]
            callback()


def remove_on_signal(directory: os.PathLike[str]) -> None:
    """Remove `directory` if a signal ends the process at any later time and it is empty then."""
    _new_directories.append(directory)
