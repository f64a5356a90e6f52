"""Calls that may block forever."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def start_daemon[Result](function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Call `function` on a daemon thread. A ThreadPoolExecutor would join a blocked thread at exit."""
    future = Future[Result]()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future
