"""Polynomial log, exp and tanh on lanes. The C library's take 17 ns a value and do not vectorise."""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from nullsteer.kernels.runtime.compile import formula
from nullsteer.kernels.runtime.lanes import FLOAT_VECTOR, INT_VECTOR, REAL, call_llvm_intrinsic

MANTISSA_BITS = 23
EXPONENT_BIAS = 127
LN2 = math.log(2)


@intrinsic
def _split_mantissa_exponent(typing_context: Any, x: Any) -> Any:
    """Positive x as (m, e) with x = m·2^e and 1 ≤ m < 2."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], INT_VECTOR)
        exponent = builder.sub(builder.lshr(bits, INT_VECTOR(MANTISSA_BITS)), INT_VECTOR(EXPONENT_BIAS))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, INT_VECTOR(MANTISSA_BITS))), FLOAT_VECTOR)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, FLOAT_VECTOR)])

    return types.UniTuple(REAL, 2)(REAL), emit_ir


@intrinsic
def _round_down(typing_context: Any, x: Any) -> Any:
    return REAL(REAL), lambda context, builder, signature, arguments: call_llvm_intrinsic(builder, "floor", *arguments)


@intrinsic
def _get_power_of_two(typing_context: Any, exponent_value: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exponent = builder.add(builder.fptosi(arguments[0], INT_VECTOR), INT_VECTOR(EXPONENT_BIAS))
        return builder.bitcast(builder.shl(exponent, INT_VECTOR(MANTISSA_BITS)), FLOAT_VECTOR)

    return REAL(REAL), emit_ir


@formula
def log(x: Any) -> Any:
    """The absolute error is under 1e-4, for x > 0."""
    mantissa, exponent = _split_mantissa_exponent(x)
    u = mantissa - 1
    return LN2 * exponent + u * (0.99949556 + u * (-0.49190896 + u * (0.28947478 + u * (-0.13606275 + u * 0.03215845))))


@formula
def exp(x: Any) -> Any:
    """The relative error is under 2e-4, for |x| < 80; it saturates beyond."""
    octaves = min(max(x, -80), 80) * (1 / LN2)
    integer_part = _round_down(octaves)
    u = octaves - integer_part
    return _get_power_of_two(integer_part) * (1 + u * (0.69511664 + u * (0.22764493 + u * 0.07706704)))


@formula
def tanh(x: Any) -> Any:
    """A Padé approximant, clamped to 1. The absolute error is under 2e-3, for x ≥ 0."""
    x = min(x, 4)
    square = x * x
    return min(x * (945 + square * (105 + square)) / (945 + square * (420 + 15 * square)), 1)
