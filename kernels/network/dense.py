"""Dense layers and activations on (channels, positions) matrices.

Positions are bins or bands, padded to whole lanes. Row counts are multiples of TILE_ROWS.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from nullsteer.kernels.runtime.approx import exp
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import FLOAT_VECTOR, LANES, REAL, lane_index, lanes, sqrt
from nullsteer.kernels.runtime.platform import CPU_FEATURES
from nullsteer.kernels.runtime.state import Real1, Real2, aligned_copy

TILE_ROWS = 4
RMS_EPSILON = 1e-5
HAS_WIDE_REGISTERS = "+avx512f" in CPU_FEATURES  # each holds all the lanes

Parameters = Mapping[str, Any]  # a PyTorch state dictionary, as NumPy arrays


class Dense(NamedTuple):
    weight: Real2  # (outputs, inputs)
    bias: Real1


@cache
def load_parameters(name: str) -> Parameters:
    with np.load(Path(__file__).with_name(f"{name}.npz")) as arrays:
        return dict(arrays)


def load_dense(parameters: Parameters, name: str) -> Dense:
    return Dense(weight=aligned_copy(parameters[f"{name}.weight"]), bias=aligned_copy(parameters[f"{name}.bias"]))


@formula
def _start_tile(bias: Real1, row: int, zero: Any) -> Any:
    return zero + bias[row], zero + bias[row + 1], zero + bias[row + 2], zero + bias[row + 3]


@formula
def _accumulate_tile(tile: Any, left: Real2, row: int, inner: int, values: Any) -> Any:
    return (
        tile[0] + left[row, inner] * values,
        tile[1] + left[row + 1, inner] * values,
        tile[2] + left[row + 2, inner] * values,
        tile[3] + left[row + 3, inner] * values,
    )


@formula
def _store_tile(tile: Any, product: Real2, row: int, f: Any) -> None:
    product[row, f], product[row + 1, f], product[row + 2, f], product[row + 3, f] = tile


@intrinsic
def _get_zeros(typing: Any) -> Any:
    return REAL(), lambda context, builder, signature, arguments: FLOAT_VECTOR(None)


@kernel
def multiply_matrices(left: Real2, right: Real2, bias: Real1, product: Real2) -> None:
    """product = left·right + bias[:, None]. Eight registers of sums hide the multiplier's latency."""
    column_count, zero = product.shape[1], _get_zeros()
    paired_count = column_count // (2 * LANES) * 2 * LANES if HAS_WIDE_REGISTERS else 0
    for column in range(0, paired_count, 2 * LANES):
        f, g = lane_index(column), lane_index(column + LANES)
        for row in range(0, len(product), TILE_ROWS):
            first = second = _start_tile(bias, row, zero)
            for inner in range(len(right)):
                first = _accumulate_tile(first, left, row, inner, right[inner, f])
                second = _accumulate_tile(second, left, row, inner, right[inner, g])
            _store_tile(first, product, row, f)
            _store_tile(second, product, row, g)
    for column in range(paired_count, column_count, LANES):
        f = lane_index(column)
        for row in range(0, len(product), TILE_ROWS):
            tile = _start_tile(bias, row, zero)
            for inner in range(len(right)):
                tile = _accumulate_tile(tile, left, row, inner, right[inner, f])
            _store_tile(tile, product, row, f)


@formula
def apply_dense(layer: Dense, x: Real2, y: Real2) -> None:
    multiply_matrices(layer.weight, x, layer.bias, y)


@formula
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


@formula
def silu(x: Any) -> Any:
    return x / (1 + exp(-x))


@helper
def apply_silu(x: Real2) -> None:
    for channel in range(len(x)):
        for f in lanes(x.shape[1]):
            x[channel, f] = silu(x[channel, f])


@helper
def add_matrix(x: Real2, y: Real2) -> None:
    """y += x"""
    for channel in range(len(y)):
        for f in lanes(y.shape[1]):
            y[channel, f] += x[channel, f]


@helper
def normalize_rms(x: Real2, y: Real2) -> None:
    """Over the channels."""
    for f in lanes(x.shape[1]):
        even = odd = 0.0
        for channel in range(0, len(x), 2):
            even, odd = even + x[channel, f] * x[channel, f], odd + x[channel + 1, f] * x[channel + 1, f]
        scale = 1 / sqrt((even + odd) * (1 / len(x)) + RMS_EPSILON)
        for channel in range(len(x)):
            y[channel, f] = scale * x[channel, f]
