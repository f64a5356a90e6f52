"""SIMD values of sixteen adjacent bins.

    for f in lanes(bins):
        y[f] = w[0, f] * x[0, f] + w[1, f] * x[1, f]

Indexing the last axis of a float32 or complex64 array with `f` loads or stores sixteen elements, and arithmetic on
them is SIMD on any processor. LLVM's own vectoriser gives up on loops over this many arrays, and never on a recursion
across bins. Arrays must be padded to whole lanes. Scalars broadcast, as float32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

LANES = 16
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
FASTMATH_FLAGS = ("contract", "nsz")


def pad_to_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


class LanesType(types.Type):
    """Real or complex lanes. A scalar converts to either, so a sum may start from 0.0."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if _get_result_type(self, other) == self else None

    def unify(self, context: Any, other: Any) -> Any:
        return _get_result_type(self, other)


class RealLanesType(LanesType):
    pass


class ComplexLanesType(LanesType):
    pass


class MaskType(types.Type):
    pass


class LaneIndexType(types.Type):
    pass


class LaneIteratorType(types.SimpleIteratorType):
    pass


REAL = RealLanesType("lanes")
COMPLEX = ComplexLanesType("complex_lanes")
MASK = MaskType("lane_mask")
LANE_INDEX = LaneIndexType("lane_index")
LANE_ITERATOR = LaneIteratorType("lane_sweep", LANE_INDEX)


def _get_result_type(*value_types: Any) -> Any:
    """The type of a result, or None if no operand has lanes."""
    if any(isinstance(k, LanesType) for k in value_types) and all(
        isinstance(k, LanesType | types.Number) for k in value_types
    ):
        return COMPLEX if any(isinstance(k, ComplexLanesType | types.Complex) for k in value_types) else REAL
    return None


def _register_struct(value_type: type, **members: Any) -> None:
    register_model(value_type)(lambda manager, instance: models.StructModel(manager, instance, [*members.items()]))
    for member in members:
        make_attribute_wrapper(value_type, member, member)


register_model(RealLanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOAT_VECTOR))
register_model(MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), LANES))
)
_register_struct(ComplexLanesType, real=REAL, imag=REAL)
_register_struct(LaneIndexType, start=types.intp)
_register_struct(LaneIteratorType, next=types.EphemeralPointer(types.intp), stop=types.intp)


def emit_shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def call_llvm_intrinsic(builder: Any, name: str, *arguments: Any, result: Any = FLOAT_VECTOR) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=(*FASTMATH_FLAGS, "reassoc"))


def _unpack_parts(context: Any, builder: Any, value_type: Any, value: Any) -> list[Any]:
    """One vector for a real value, two for a complex one."""
    if value_type == REAL:
        return [value]
    if isinstance(value_type, ComplexLanesType | types.Complex):
        part = REAL if value_type == COMPLEX else value_type.underlying_float
        return [_unpack_parts(context, builder, part, builder.extract_value(value, i))[0] for i in range(2)]
    first = builder.insert_element(
        FLOAT_VECTOR(None), context.cast(builder, value, value_type, types.float32), ir.IntType(32)(0)
    )
    return [emit_shuffle(builder, first, first, [0] * LANES)]


def _pad_to_complex(parts: list[Any]) -> list[Any]:
    return [*parts, FLOAT_VECTOR(None)][:2]


def _pack_parts(builder: Any, parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else cgutils.make_anonymous_struct(builder, parts)


@lower_cast(types.Number, LanesType)
@lower_cast(RealLanesType, ComplexLanesType)
def _lower_broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    parts = _unpack_parts(context, builder, source, value)
    return _pack_parts(builder, _pad_to_complex(parts) if target == COMPLEX else parts)


def _register_binary(functions: list[Any], emit_parts: Callable[..., list[Any]], result: Any = None) -> None:
    def lower_operator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_unpack_parts(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
        return _pack_parts(builder, emit_parts(builder, a, b))

    for function in functions:
        type_callable(function)(
            lambda context: lambda a, b: _get_result_type(a, b) and (result or _get_result_type(a, b))
        )
        for value_types in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
            lower_builtin(function, *value_types)(lower_operator)


def _create_partwise_emitter(instruction: str) -> Callable[..., list[Any]]:
    def emit_ir(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
        pairs = [*zip(_pad_to_complex(a), _pad_to_complex(b), strict=True)][: max(len(a), len(b))]
        return [getattr(builder, instruction)(x, y, flags=FASTMATH_FLAGS) for x, y in pairs]

    return emit_ir


def _emit_multiply(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    p = [builder.fmul(x, y, flags=FASTMATH_FLAGS) for x in a for y in b]
    return (
        p
        if len(p) < 4
        else [builder.fsub(p[0], p[3], flags=FASTMATH_FLAGS), builder.fadd(p[1], p[2], flags=FASTMATH_FLAGS)]
    )


def _emit_divide(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    (real_divisor,) = b
    if len(a) == 1:
        return [builder.fdiv(a[0], real_divisor)]
    return _emit_multiply(builder, a, [builder.fdiv(FLOAT_VECTOR(1.0), real_divisor)])


def _create_compare_emitter(relation: str) -> Callable[..., list[Any]]:
    return lambda builder, a, b: [builder.fcmp_ordered(relation, *a, *b)]


def _create_select_emitter(relation: str) -> Callable[..., list[Any]]:
    return lambda builder, a, b: [builder.select(builder.fcmp_ordered(relation, *a, *b), *a, *b)]


_register_binary([operator.add, operator.iadd], _create_partwise_emitter("fadd"))
_register_binary([operator.sub, operator.isub], _create_partwise_emitter("fsub"))
_register_binary([operator.mul, operator.imul], _emit_multiply)
_register_binary([operator.truediv, operator.itruediv], _emit_divide)
_register_binary([operator.lt], _create_compare_emitter("<"), MASK)
_register_binary([operator.gt], _create_compare_emitter(">"), MASK)
_register_binary([min], _create_select_emitter("<"))
_register_binary([max], _create_select_emitter(">"))
type_callable(operator.neg)(lambda context: lambda a: _get_result_type(a))


@lower_builtin(operator.neg, LanesType)
def _lower_negate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _pack_parts(
        builder, [builder.fneg(part) for part in _unpack_parts(context, builder, *signature.args, *arguments)]
    )


@intrinsic
def conj(typing_context: Any, z: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, imag = _unpack_parts(context, builder, COMPLEX, *arguments)
        return _pack_parts(builder, [real, builder.fneg(imag)])

    return COMPLEX(COMPLEX), emit_ir


@intrinsic
def abs_squared(typing_context: Any, z: Any) -> Any:
    """|z|²"""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        squares = [
            builder.fmul(part, part, flags=FASTMATH_FLAGS)
            for part in _unpack_parts(context, builder, COMPLEX, *arguments)
        ]
        return builder.fadd(*squares, flags=FASTMATH_FLAGS)

    return REAL(COMPLEX), emit_ir


@intrinsic
def reverse_lanes(typing_context: Any, z: Any) -> Any:
    """The lanes in reverse order."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = _unpack_parts(context, builder, COMPLEX, *arguments)
        return _pack_parts(builder, [emit_shuffle(builder, part, part, [*reversed(range(LANES))]) for part in parts])

    return COMPLEX(COMPLEX), emit_ir


@intrinsic
def make_complex(typing_context: Any, real: Any, imag: Any) -> Any:
    return COMPLEX(REAL, REAL), lambda context, builder, signature, parts: _pack_parts(builder, parts)


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    value_type = _get_result_type(REAL, if_true, if_false)

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_unpack_parts(context, builder, value_type, value) for value in arguments[1:])
        return _pack_parts(builder, [builder.select(arguments[0], x, y) for x, y in zip(a, b, strict=True)])

    return value_type(MASK, value_type, value_type), emit_ir


@intrinsic
def sqrt(typing_context: Any, x: Any) -> Any:
    return REAL(REAL), lambda context, builder, signature, arguments: call_llvm_intrinsic(builder, "sqrt", *arguments)


@intrinsic
def sum_lanes(typing_context: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm_intrinsic(builder, "vector.reduce.fadd", ir.FloatType()(0), *arguments, result=ir.FloatType())

    return types.float32(REAL), emit_ir


@intrinsic
def lane_index(typing_context: Any, start: Any) -> Any:
    """The index of the sixteen elements from `start`."""
    return LANE_INDEX(types.intp), lambda context, builder, signature, start: cgutils.make_anonymous_struct(
        builder, start
    )


@intrinsic
def lanes(typing_context: Any, count: Any) -> Any:
    """Indices that cover `count` elements, sixteen at a time."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cursor = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
        return cgutils.make_anonymous_struct(builder, [cursor, *arguments])

    return LANE_ITERATOR(types.intp), emit_ir


@lower_builtin("iternext", LaneIteratorType)
@iternext_impl(RefType.UNTRACKED)
def _lower_next_index(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    cursor, stop = (builder.extract_value(arguments[0], i) for i in range(2))
    start = builder.load(cursor)
    result.set_valid(builder.icmp_signed("<", start, stop))
    result.yield_(cgutils.make_anonymous_struct(builder, [start]))
    builder.store(builder.add(start, start.type(LANES), flags=["nsw"]), cursor)


ELEMENT_TYPES = {types.float32: REAL, types.complex64: COMPLEX}
INDEX_TYPES = [LANE_INDEX, *(types.Tuple([*[types.intp] * rows, LANE_INDEX]) for rows in range(1, 6))]  # by dimensions


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _LaneAccessTemplate(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        array, index, *value = arguments
        indices = list(index) if isinstance(index, types.Tuple) else [index]
        if (
            isinstance(array, types.Array)
            and indices[-1:] == [LANE_INDEX]
            and (array.layout, array.ndim) == ("C", len(indices))
        ):
            index, element = INDEX_TYPES[array.ndim - 1], ELEMENT_TYPES[array.dtype]
            return types.none(array, index, element) if value else element(array, index)
        return None


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value_type = signature.args[0]
    array = context.make_array(value_type)(context, builder, arguments[0])
    *rows, index = cgutils.unpack_tuple(builder, arguments[1]) if value_type.ndim > 1 else [arguments[1]]
    start = builder.extract_value(index, 0)
    for lane in builder.add(start, start.type(LANES - 1)), start:  # the last lane is there for the bounds check
        pointer = cgutils.get_item_pointer(
            context, builder, value_type, array, [*rows, lane], False, context.enable_boundscheck
        )
    return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), LANES * value_type.dtype.bitwidth // 32).as_pointer())


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    loaded = builder.load(_get_vector_pointer(context, builder, signature, arguments), align=4)
    if signature.return_type == REAL:
        return loaded
    return _pack_parts(
        builder, [emit_shuffle(builder, loaded, loaded, [*range(part, 2 * LANES, 2)]) for part in range(2)]
    )


def _lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    parts = _unpack_parts(context, builder, signature.args[2], arguments[2])
    interleaved = [lane + part for lane in range(LANES) for part in (0, LANES)]
    value = parts[0] if len(parts) == 1 else emit_shuffle(builder, parts[0], parts[1], interleaved)
    builder.store(value, _get_vector_pointer(context, builder, signature, arguments), align=4)
    return context.get_dummy_value()


for _index in INDEX_TYPES:
    lower_builtin(operator.getitem, types.Array, _index)(_lower_load)
    lower_builtin(operator.setitem, types.Array, _index, LanesType)(_lower_store)
