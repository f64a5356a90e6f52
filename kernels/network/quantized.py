"""Dense layers with 8-bit products, for (channels, positions) matrices. Their error is about 34 dB below the output.

Each position's input is scaled to a length of INPUT_NORM and each row of weights to at most WEIGHT_NORM, so that by
the Cauchy-Schwarz inequality every sum fits 16 bits. Processors without a 32-bit dot product can then add in 16 bits,
and all of them get the same integers. Inputs are packed as four channels of each of sixteen positions, in 64 bytes.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nullsteer.kernels.network.dense import RMS_EPSILON
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import FLOAT_VECTOR, INT_VECTOR, LANES, REAL, emit_shuffle, lanes, sqrt
from nullsteer.kernels.runtime.platform import CPU_FEATURES, array_at, call_c, stack_array
from nullsteer.kernels.runtime.state import Bytes1, Int2, Real2, aligned_copy

INPUT_NORM = 127.0
WEIGHT_NORM = 240.0  # with both roundings, of at most half the root of MAX_INPUT_COUNT, the sums stay below 2¹⁵
MAX_INPUT_COUNT = 128
STACK_LENGTH = MAX_INPUT_COUNT * LANES // 8
MAX_WEIGHT = 63.0  # AVX2 adds pairs of products with saturation
ROUNDING_OFFSET = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits

HAS_VNNI, HAS_AVX2 = "+avx512vnni" in CPU_FEATURES, "+avx2" in CPU_FEATURES
INPUT_OFFSET = 128 if HAS_AVX2 else 0  # x86 multiplies unsigned inputs by signed weights
TILE_ROWS = 8 if HAS_VNNI else 4 if HAS_AVX2 else 2  # whose sums fit the registers
INT8, INT16, INT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
BYTES = ir.VectorType(INT8, 4 * LANES)


class QuantizedLayers(NamedTuple):
    input_count: int
    weights: Bytes1  # (layers, outputs, inputs) of int8
    corrections: Int2  # (layers, outputs): what INPUT_OFFSET adds to each sum
    scales: Real2  # (layers, outputs)
    biases: Real2


def quantize_layers(weights: Any, biases: Any) -> QuantizedLayers:
    """From (layers, outputs, inputs), with a multiple of 8 outputs and of 4 inputs."""
    assert weights.shape[2] <= MAX_INPUT_COUNT
    steps = np.maximum(
        np.linalg.norm(weights, axis=2) / WEIGHT_NORM, abs(weights).max(axis=2, initial=1e-9) / MAX_WEIGHT
    )
    integers = (weights / steps[..., None]).round().astype(np.int8)
    return QuantizedLayers(
        input_count=weights.shape[2],
        weights=integers.ravel().view(np.uint8),
        corrections=INPUT_OFFSET * integers.sum(axis=2, dtype=np.int64),
        scales=aligned_copy(steps),
        biases=aligned_copy(biases),
    )


def _get_pointer(context: Any, builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    data = context.make_array(types.uint8[::1])(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _emit_broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(INT_VECTOR(None), value, INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * LANES)


@intrinsic
def _pack_channels(typing: Any, packed: Any, offset: Any, channels: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = INT_VECTOR(None)
        for index, values in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            bits = builder.bitcast(
                builder.fadd(values, FLOAT_VECTOR(ROUNDING_OFFSET + INPUT_OFFSET), flags=["contract"]), INT_VECTOR
            )
            words = builder.or_(words, builder.shl(builder.and_(bits, INT_VECTOR(255)), INT_VECTOR(8 * index)))
        builder.store(words, _get_pointer(context, builder, arguments[0], arguments[1], INT_VECTOR), align=4)

    return types.void(packed, types.intp, types.UniTuple(REAL, 4)), emit_ir


def _emit_products(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """Add the products of two vectors of 64 bytes to `sums`."""
    if HAS_VNNI:
        return call_c(builder, "llvm.x86.avx512.vpdpbusd.512", INT_VECTOR, sums, inputs, weights)
    inputs, weights = builder.bitcast(inputs, BYTES), builder.bitcast(weights, BYTES)
    if not HAS_AVX2:
        return builder.add(sums, builder.mul(builder.sext(inputs, sums.type), builder.sext(weights, sums.type)))
    halves = [
        call_c(
            builder,
            "llvm.x86.avx2.pmadd.ub.sw",
            ir.VectorType(INT16, LANES),
            *(emit_shuffle(builder, v, v, [*half]) for v in (inputs, weights)),
        )
        for half in (range(2 * LANES), range(2 * LANES, 4 * LANES))
    ]
    return builder.add(sums, emit_shuffle(builder, halves[0], halves[1], [*range(2 * LANES)]))


def _emit_total(builder: Any, sums: Any, correction: Any) -> Any:
    """Each position's sum as a float. Partial sums of 16 bits wrap around, and their total does not."""
    if HAS_VNNI:
        return builder.sitofp(builder.sub(sums, correction), FLOAT_VECTOR)
    if not HAS_AVX2:
        sums = builder.add(*(emit_shuffle(builder, sums, sums, [*range(first, 4 * LANES, 2)]) for first in (0, 1)))
    pairs = builder.bitcast(sums, INT_VECTOR)
    high = builder.add(pairs, builder.shl(builder.sub(pairs, correction), INT_VECTOR(16)))
    return builder.sitofp(builder.ashr(high, INT_VECTOR(16)), FLOAT_VECTOR)


@intrinsic
def _multiply_tile(typing: Any, weights: Any, corrections: Any, row: Any, input_count: Any, packed: Any) -> Any:
    """The sums of TILE_ROWS rows of the flattened `weights` and `corrections`, from `row` on."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weights, corrections, first_row, input_count, packed = arguments
        kind = INT_VECTOR if HAS_VNNI else ir.VectorType(INT16, (2 if HAS_AVX2 else 4) * LANES)
        rows = [builder.add(first_row, first_row.type(index)) for index in range(TILE_ROWS)]
        sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
        with cgutils.for_range_slice(builder, input_count.type(0), input_count, input_count.type(4)) as (channel, _):
            offset = builder.mul(channel, channel.type(LANES))
            inputs = builder.load(_get_pointer(context, builder, packed, offset, INT_VECTOR), align=4)
            for row, pointer in zip(rows, sums, strict=True):
                offset = builder.add(builder.mul(row, input_count), channel)
                four = builder.load(_get_pointer(context, builder, weights, offset, INT32), align=1)
                builder.store(
                    _emit_products(builder, builder.load(pointer), inputs, _emit_broadcast(builder, four)), pointer
                )
        data, totals = context.make_array(signature.args[1])(context, builder, corrections).data, []
        for row, pointer in zip(rows, sums, strict=True):
            correction = _emit_broadcast(builder, builder.trunc(builder.load(builder.gep(data, [row])), INT32))
            totals.append(_emit_total(builder, builder.load(pointer), correction))
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(REAL, TILE_ROWS)(weights, corrections, types.intp, types.intp, packed), emit_ir


@kernel
def apply_quantized(
    layers: QuantizedLayers, layer: int, x: Real2, normalizes: bool, y: Real2, accumulates: bool
) -> None:
    """y = W·x + bias, or y plus that if it `accumulates`. If it `normalizes`, x is first scaled to an RMS of one."""
    input_count, output_count = layers.input_count, layers.scales.shape[1]
    scales, biases = layers.scales[layer], layers.biases[layer]
    packed = array_at(stack_array(STACK_LENGTH).ctypes.data, (MAX_INPUT_COUNT * LANES,), np.uint8)
    for f in lanes(x.shape[1]):
        a = b = c = d = 1e-30
        for i in range(0, input_count, 4):
            a, b = a + x[i, f] * x[i, f], b + x[i + 1, f] * x[i + 1, f]
            c, d = c + x[i + 2, f] * x[i + 2, f], d + x[i + 3, f] * x[i + 3, f]
        squares = (a + b) + (c + d)
        step = sqrt(squares) * (1 / INPUT_NORM)
        scale = 1 / step
        for i in range(0, input_count, 4):
            _pack_channels(
                packed, i * LANES, (scale * x[i, f], scale * x[i + 1, f], scale * x[i + 2, f], scale * x[i + 3, f])
            )
        if normalizes:
            step /= sqrt(squares * (1 / input_count) + RMS_EPSILON)
        for first_row in range(0, output_count, TILE_ROWS):
            sums = _multiply_tile(
                layers.weights, layers.corrections, layer * output_count + first_row, input_count, packed
            )
            for index in range(TILE_ROWS):
                row = np.uint64(first_row + index)  # so that Numba does not check for a negative index
                value = sums[index] * (step * scales[row]) + biases[row]
                y[row, f] = y[row, f] + value if accumulates else value
