"""Pack NamedTuple states into C structs.

A stage's state is a NamedTuple of arrays, numbers and further NamedTuples. `PackedState` lays it out for compiled
code, where it is one pointer and a kernel still accesses its fields by name.
"""

import math
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, lower_getattr_generic, models, register_model, unbox
from numpy.typing import NDArray

Real1 = Annotated[NDArray[np.float32], types.float32[::1]]
Real2 = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Real3 = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
Real4 = Annotated[NDArray[np.float32], types.float32[:, :, :, ::1]]
StridedReal1 = Annotated[NDArray[np.float32], types.float32[:]]
Complex1 = Annotated[NDArray[np.complex64], types.complex64[::1]]
Complex2 = Annotated[NDArray[np.complex64], types.complex64[:, ::1]]
Complex3 = Annotated[NDArray[np.complex64], types.complex64[:, :, ::1]]
Complex4 = Annotated[NDArray[np.complex64], types.complex64[:, :, :, ::1]]
Int1 = Annotated[NDArray[np.int64], types.int64[::1]]
Int2 = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Double1 = Annotated[NDArray[np.float64], types.float64[::1]]
Bytes1 = Annotated[NDArray[np.uint8], types.uint8[::1]]

Field = TypeVar("Field")
Adaptive = Annotated[Field, "adaptive"]  # marks a field that adapts to the audio, and that a reset restores

CACHE_LINE_BYTES = 64
ARRAY_FIELDS = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")  # see `_encode_words`


def check_layout() -> None:
    """Under another layout, compiled code would write to invalid addresses."""
    if types.intp.bitwidth != 64:
        raise ImportError("nullsteer needs a 64-bit Python: on a Raspberry Pi, install the 64-bit system")
    if getattr(default_manager[types.float32[::1]], "_fields", None) != ARRAY_FIELDS:
        raise ImportError("this Numba lays arrays out in an unknown way: install the version that nullsteer requires")


check_layout()


def aligned_zeros(*shape: int, dtype: Any = np.float32) -> Any:
    """An array that starts on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


def complex_zeros(*shape: int) -> Any:
    return aligned_zeros(*shape, dtype=np.complex64)


def create_counters(count: int) -> Any:
    return aligned_zeros(count, dtype=np.int64)


def aligned_copy(values: Any) -> Any:
    """A single-precision copy of `values` that starts on a cache line."""
    copy = aligned_zeros(*np.shape(values), dtype=np.complex64 if np.iscomplexobj(values) else np.float32)
    copy[...] = values
    return copy


@cache
def get_adaptive_fields(state_class: Any) -> set[str]:
    hints = get_type_hints(state_class, include_extras=True)
    return {name for name, hint in hints.items() if "adaptive" in get_args(hint)}


class StateType(types.Type):
    """A pointer to the fields of a NamedTuple, which are consecutive 64-bit words."""

    def __init__(self, state_class: Any) -> None:
        super().__init__(f"{state_class.__module__}.{state_class.__qualname__}")
        self.fields: dict[str, tuple[int, Any]] = {}  # the offset in words, and the type
        self.word_count = 0
        for name, hint in get_type_hints(state_class, include_extras=True).items():
            self.fields[name] = self.word_count, (numba_type := get_numba_type(hint))
            is_array = isinstance(numba_type, types.Array)
            self.word_count += 5 + 2 * numba_type.ndim if is_array else getattr(numba_type, "word_count", 1)


@cache
def get_numba_type(annotation: Any) -> Any:
    if annotation in (bool, int, float):
        return typeof(annotation())
    if get_args(annotation)[1:] == ("adaptive",):
        return get_numba_type(get_args(annotation)[0])
    return get_args(annotation)[1] if get_args(annotation) else StateType(annotation)


def _encode_words(value: Any, numba_type: Any) -> list[int]:
    if type(numba_type) is StateType:  # Numba's types are slow to hash and to compare
        return [
            word
            for field, (_, field_type) in zip(value, numba_type.fields.values(), strict=True)
            for word in _encode_words(field, field_type)
        ]
    if type(numba_type) is not types.Array:
        return [int(np.float64(value).view(np.int64) if numba_type is types.float64 else value)]
    has_layout = value.flags.c_contiguous or numba_type.layout == "A"
    if (value.dtype, value.ndim) != (np.dtype(numba_type.dtype.name), numba_type.ndim) or not has_layout:
        raise TypeError(f"expected {numba_type}, not {value.dtype} of shape {value.shape}")
    owner = parent = 0
    return [owner, parent, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]


class PackedState:
    """A state at a fixed address. Its arrays, and whatever `owner` holds, live as long as this does."""

    def __init__(self, state: Any, owner: object = None) -> None:
        self.state, self._owner, self._numba_type_ = state, owner, get_numba_type(state.__class__)
        self.words = np.array(_encode_words(state, self._numba_type_), np.int64)
        self.address = self.words.ctypes.data


WORD_POINTER = cgutils.intp_t.as_pointer()
register_model(StateType)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD_POINTER))


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> Any:
        return state.fields[name][1] if name in state.fields else None


@lower_getattr_generic(StateType)
def _lower_field(context: Any, builder: Any, state: StateType, pointer: Any, name: str) -> Any:
    word, numba_type = state.fields[name]
    pointer = builder.gep(pointer, [cgutils.intp_t(word)], inbounds=True)
    if isinstance(numba_type, StateType):
        return pointer
    value = builder.load(builder.bitcast(pointer, context.get_value_type(numba_type).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that LLVM hoists it out of loops
    return value


@unbox(StateType)
def _unbox_state(state: StateType, packed: Any, c: Any) -> NativeValue:
    number = c.pyapi.object_getattr_string(packed, "address")
    address = c.pyapi.long_as_voidptr(number)
    c.pyapi.decref(number)
    return NativeValue(c.builder.bitcast(address, WORD_POINTER))


@intrinsic
def load_state(typing_context: Any, state_class: Any, address: Any) -> Any:
    """Return the state of `state_class` that was packed at `address`."""
    signature = get_numba_type(state_class.instance_class)(state_class, types.intp)
    return signature, lambda context, builder, _, arguments: builder.inttoptr(arguments[1], WORD_POINTER)
