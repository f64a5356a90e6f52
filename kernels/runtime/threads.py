"""Semaphores and thread IDs for compiled code. Posting a semaphore never blocks."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from nullsteer.kernels.runtime.platform import (
    INT32,
    INT64,
    SEMAPHORE_POST,
    SEMAPHORE_WAIT,
    call_c,
    call_system,
    open_semaphore,
)
from nullsteer.kernels.runtime.state import Int1, create_counters

SEMAPHORE_WORDS = 8  # the handle, and storage for any sem_t


def create_semaphore() -> Int1:
    semaphore = create_counters(SEMAPHORE_WORDS)
    semaphore[0] = open_semaphore(semaphore[1:].ctypes.data)
    return semaphore


def _create_semaphore_intrinsic(name: str, *constants: int) -> Any:
    def call_semaphore(typing_context: Any, semaphore: Any) -> Any:
        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            handle = builder.load(context.make_array(semaphore)(context, builder, arguments[0]).data)
            call_c(builder, name, INT32, handle, *map(INT64, constants))

        return types.void(semaphore), emit_ir

    return intrinsic(call_semaphore)


post_semaphore = _create_semaphore_intrinsic(*SEMAPHORE_POST)
wait_semaphore = _create_semaphore_intrinsic(*SEMAPHORE_WAIT)


def post_from_python(semaphore: Int1) -> None:
    call_system(SEMAPHORE_POST[0], int(semaphore[0]), *SEMAPHORE_POST[1:])


@intrinsic
def get_thread_id(typing_context: Any) -> Any:
    """As `threading.get_native_id`. The function behind that needs no GIL."""
    return types.int32(), lambda context, builder, *_: call_c(builder, "PyThread_get_thread_native_id", INT32)
