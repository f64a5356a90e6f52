"""Worker processes that end with their parent. They are spawned, which behaves the same on every platform."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from nullsteer.files.interrupts import clean_up_after, defer_signals, exit_on_signal


class WorkerPool[Task]:
    """Runs `function` in processes that are started on demand. A worker that dies fails only its own task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.running_tasks: dict[Connection, Task] = {}
        self._function = function
        self._processes: dict[Connection, BaseProcess] = {}

    def submit_task(self, task: Task, *arguments: Any) -> None:
        """Call `function(*arguments)` in an idle or a new worker."""
        idle = (c for c, process in self._processes.items() if c not in self.running_tasks and process.is_alive())
        connection = next(idle, None) or self._start_worker()
        self.running_tasks[connection] = task
        with suppress(OSError):  # the worker has just died, which `wait_for_result` reports
            connection.send(arguments)

    def wait_for_result(self) -> tuple[Task, Any]:
        """Return the next finished task and its result, which is None if its worker died."""
        ready = wait(self.running_tasks)
        connection = next(connection for connection in self.running_tasks if connection in ready)
        task = self.running_tasks.pop(connection)
        try:
            return task, connection.recv()
        except EOFError, OSError:
            self._processes.pop(connection).join()
            return task, None

    def terminate_workers(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.join()

    def _start_worker(self) -> Connection:
        context = multiprocessing.get_context("spawn")
        parent_connection, child_connection = context.Pipe()
        process = context.Process(target=_serve_tasks, args=(self._function, child_connection))
        with child_connection, defer_signals(), _block_sigint():
            process.start()
            self._processes[parent_connection] = process
        return parent_connection


@contextmanager
def open_worker_pool(function: Callable[..., Any]) -> Iterator[WorkerPool[Any]]:
    pool = WorkerPool[Any](function)
    with clean_up_after(pool.terminate_workers):
        yield pool


@contextmanager
def _block_sigint() -> Iterator[None]:
    """A child inherits the signal mask, so Ctrl-C cannot interrupt its start-up. Windows has no signal masks."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _serve_tasks(function: Callable[..., Any], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent terminates its workers
    signal.signal(signal.SIGTERM, exit_on_signal)
    threading.Thread(target=_terminate_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            connection.send(function(*connection.recv()))


def _terminate_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
