"""Counters that one thread writes and another reads, without a lock."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD_BYTES = 8


def _get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return cgutils.get_item_pointer(
        context, builder, array_type, context.make_array(array_type)(context, builder, array), [index]
    )


@intrinsic
def load_acquire(typing_context: Any, counters: Any, index: Any) -> Any:
    """Load `counters[index]` with acquire ordering: all writes before its `store_release` become visible."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_get_element_pointer(context, builder, counters, *arguments), "acquire", WORD_BYTES)

    return types.int64(counters, types.intp), emit_ir


@intrinsic
def store_release(typing_context: Any, counters: Any, index: Any, value: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store_atomic(
            arguments[2], _get_element_pointer(context, builder, counters, *arguments[:2]), "release", WORD_BYTES
        )

    return types.void(counters, types.intp, types.int64), emit_ir
