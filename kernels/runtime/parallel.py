"""Compiling on two cores: a second process fills the cache from the other end of the list."""

import gc
import logging
import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

lazy from rich import console, progress

from nullsteer.kernels.runtime.cache import announce_compiling, is_cache_writable, logger
from nullsteer.kernels.runtime.compile import STAGE_SUFFIX, EntryPoint, compile_stage
from nullsteer.kernels.runtime.target import TARGET

MIN_PARALLEL_COUNT = 4  # of missing entry points that are worth a process


def compile_all(steps: Iterable[Callable[..., object]], kernels: Iterable[object]) -> None:
    """Compile what the cache lacks for TARGET: `steps` as stages, and `kernels` as they are decorated."""
    entry_points = dict.fromkeys([*map(compile_stage, steps), *kernels])
    missing = [entry for entry in entry_points if isinstance(entry, EntryPoint) and not entry.load_cached(TARGET)]
    if not missing:
        return
    announce_compiling()
    is_visible = logger.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty()
    with _run_second_process([entry.name for entry in reversed(missing)]), _create_progress_bar(is_visible) as bar:
        task = bar.add_task("compiling", total=len(missing))
        for entry in missing:
            entry.get_object(TARGET)
            bar.update(task, completed=sum(bool(other.load_cached(TARGET)) for other in missing))


def _create_progress_bar(is_visible: bool) -> progress.Progress:
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    output = console.Console(stderr=True, quiet=not is_visible)
    return progress.Progress(*columns, console=output, transient=True, redirect_stdout=False, disable=not is_visible)


@contextmanager
def _run_second_process(names: list[str]) -> Iterator[None]:
    has_core = os.process_cpu_count() != 1 and not hasattr(sys, "frozen")
    if len(names) < MIN_PARALLEL_COUNT or not has_core or not is_cache_writable():
        yield
        return
    command, null = [sys.executable, "-Pm", __name__, *names], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=null, stderr=null) as process:
        try:
            yield
        finally:
            process.kill()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()
    for name in sys.argv[1:]:
        function = pkgutil.resolve_name(name.removesuffix(STAGE_SUFFIX))
        (compile_stage(function) if name.endswith(STAGE_SUFFIX) else function).get_object(TARGET)
