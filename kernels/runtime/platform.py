"""Intrinsics for the processor and the operating system, and all that differs between systems.

The macOS lines follow Apple's headers, and were not run.
"""

import ctypes
import sys
from contextlib import nullcontext
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nullsteer.kernels.runtime.target import TARGET

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of x86's MXCSR
INFINITE_TIMEOUT = -1
CPU_FEATURES = TARGET.features  # that kernels are compiled for

# A semaphore's calls: the function, and its arguments after the handle.
SEMAPHORE_POST: tuple[Any, ...]
SEMAPHORE_WAIT: tuple[Any, ...]
if sys.platform == "win32":
    SYSTEM_LIBRARY = ctypes.WinDLL("kernel32")
    binding.load_library_permanently("kernel32")
    SEMAPHORE_POST, SEMAPHORE_WAIT = ("ReleaseSemaphore", 1, 0), ("WaitForSingleObject", INFINITE_TIMEOUT)
elif sys.platform == "darwin":
    SYSTEM_LIBRARY, CLOCK_MONOTONIC = ctypes.CDLL(None), 6
    SEMAPHORE_POST, SEMAPHORE_WAIT = ("dispatch_semaphore_signal",), ("dispatch_semaphore_wait", INFINITE_TIMEOUT)
else:
    SYSTEM_LIBRARY, CLOCK_MONOTONIC = ctypes.CDLL(None), 1
    SEMAPHORE_POST, SEMAPHORE_WAIT = ("sem_post",), ("sem_wait",)


def call_system(name: str, *arguments: int) -> int:
    """Call a system function from Python. Every argument and the result are one machine word."""
    function = SYSTEM_LIBRARY[name]
    function.restype = ctypes.c_int64
    return function(*map(ctypes.c_int64, arguments))


def open_semaphore(storage_address: int) -> int:
    """Return the handle of a new semaphore with a count of 0. POSIX stores it at `storage_address`."""
    if sys.platform == "win32":
        return call_system("CreateSemaphoreW", 0, 0, 2**31 - 1, 0)
    if sys.platform == "darwin":  # it has no unnamed POSIX semaphores
        return call_system("dispatch_semaphore_create", 0)
    call_system("sem_init", storage_address, 0, 0)
    return storage_address


def call_c(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def call_stage(typing_context: Any, function: Any, state: Any) -> Any:
    """Call the C function at the address `function` with the address `state`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.call(
            builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), [INT64]).as_pointer()), arguments[1:]
        )

    return types.void(types.int64, types.int64), emit_ir


def _make_array(context: Any, builder: Any, array_type: Any, data: Any, sizes: Any) -> Any:
    array, strides = context.make_array(array_type)(context, builder), [INT64(array_type.dtype.bitwidth // 8)]
    for size in reversed(sizes[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def array_at(typing_context: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """Like `numba.carray`, which does not compile without Numba's runtime. `shape` is a tuple."""
    array_type = types.Array(dtype.instance_type, len(shape), "C")

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        return _make_array(context, builder, array_type, data, cgutils.unpack_tuple(builder, arguments[1]))

    return array_type(types.int64, types.UniTuple(types.intp, len(shape)), dtype), emit_ir


@intrinsic(prefer_literal=True)
def stack_array(typing_context: Any, count: Any) -> Any:
    """Allocate `count` uninitialized complex64 values, which are valid until the caller returns."""
    array_type = types.complex64[::1]

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_constant = isinstance(count, types.IntegerLiteral)
        size = INT64(count.literal_value) if is_constant else arguments[0]
        with builder.goto_entry_block() if is_constant else nullcontext():
            data = builder.alloca(INT64, size)
        data.align = 64
        return _make_array(context, builder, array_type, data, [size])

    return array_type(count), emit_ir


@intrinsic
def get_monotonic_ns(typing_context: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = cgutils.alloca_once(builder, ir.LiteralStructType([INT64, INT64]))
        if sys.platform == "win32":
            for i, name in enumerate(["QueryPerformanceCounter", "QueryPerformanceFrequency"]):
                call_c(builder, name, INT32, cgutils.gep_inbounds(builder, words, 0, i))
            count, frequency = cgutils.unpack_tuple(builder, builder.load(words))
            seconds = builder.sdiv(count, frequency)
            nanoseconds = builder.sdiv(builder.mul(builder.srem(count, frequency), INT64(10**9)), frequency)
        else:
            call_c(builder, "clock_gettime", INT32, INT32(CLOCK_MONOTONIC), words)
            seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(words))
        return builder.add(builder.mul(seconds, INT64(10**9)), nanoseconds)

    return types.int64(), emit_ir


@intrinsic
def swap_float_mode(typing_context: Any, mode: Any) -> Any:
    """Set the flush bits to `mode` and return the previous ones. Denormals slow down x86 alone."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if TARGET.architecture != "x86_64":
            return INT32(0)
        register = cgutils.alloca_once(builder, INT32)
        call_c(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), register)
        previous_mode = builder.load(register)
        builder.store(builder.or_(builder.and_(previous_mode, INT32(~FLUSH_DENORMALS)), arguments[0]), register)
        call_c(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), register)
        return builder.and_(previous_mode, INT32(FLUSH_DENORMALS))

    return types.int32(types.int32), emit_ir
