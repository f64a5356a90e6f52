"""Hermitian matrices of any size, one for each bin.

A matrix is size² real planes: entry (i, j) for i ≤ j has its real part in plane i·size + j and its imaginary part in
plane j·size + i. A vector of one sweep of lanes is (2·size, LANES), with the real parts first.
"""

import math
from typing import Any

import numpy as np

from nullsteer.kernels.runtime.compile import formula
from nullsteer.kernels.runtime.lanes import lane_index, make_complex
from nullsteer.kernels.runtime.state import Real2


def to_planes(hermitian: Any) -> Any:
    """(..., size, size, bins) to (..., size², bins)."""
    size = hermitian.shape[-2]
    planes = np.where(np.tri(size, k=-1)[:, :, None], -hermitian.imag, hermitian.real)
    return planes.reshape(*planes.shape[:-3], size * size, -1)


def from_planes(planes: Any) -> Any:
    """(..., size², bins) to (..., size, size, bins)."""
    size = math.isqrt(planes.shape[-2])
    square = planes.reshape(*planes.shape[:-2], size, size, -1)
    upper = (square + 1j * square.swapaxes(-3, -2)) * (1 - np.tri(size)[:, :, None])
    return upper + upper.swapaxes(-3, -2).conj() + square * np.eye(size)[:, :, None]


@formula
def get_element(v: Real2, i: int) -> Any:
    return make_complex(v[i, lane_index(0)], v[len(v) // 2 + i, lane_index(0)])


@formula
def set_element(v: Real2, i: int, value: Any) -> None:
    v[i, lane_index(0)], v[len(v) // 2 + i, lane_index(0)] = value.real, value.imag
