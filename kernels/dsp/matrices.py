"""Small complex matrices, one for each bin: (rows, columns, bins)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lanes, where
from nullsteer.kernels.runtime.state import Complex2, Complex3, aligned_copy

EPSILON = 1e-30


def create_selections(reference_mics: Sequence[int], mic_count: int, width: int) -> Complex3:
    """Matrices whose row k passes microphone `reference_mics[k]`."""
    return aligned_copy(np.eye(mic_count)[list(reference_mics), :, None] * np.ones(width, complex))


@formula
def _get_reciprocal(z: Any) -> Any:
    return conj(z) / (abs_squared(z) + EPSILON)


@kernel
def multiply_vectors(w: Complex3, x: Complex2, y: Complex2) -> None:
    """y = W x"""
    for row in range(len(w)):
        for f in lanes(y.shape[1]):
            product = w[row, 0, f] * x[0, f]
            for column in range(1, len(x)):
                product += w[row, column, f] * x[column, f]
            y[row, f] = product


@formula
def swap_rows(m: Any, first: int, second: int, f: Any, mask: Any) -> None:
    for column in range(m.shape[1]):
        a, b = m[first, column, f], m[second, column, f]
        m[first, column, f], m[second, column, f] = where(mask, b, a), where(mask, a, b)


@formula
def _eliminate_rows(m: Complex3, inverse: Complex3, f: Any) -> None:
    """Gauss-Jordan with partial pivoting: turns `m` into I and does the same to `inverse`."""
    size = len(m)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            is_larger = abs_squared(m[row, pivot, f]) > abs_squared(m[pivot, pivot, f])
            swap_rows(m, pivot, row, f, is_larger)
            swap_rows(inverse, pivot, row, f, is_larger)
        scale = _get_reciprocal(m[pivot, pivot, f])
        for column in range(size):
            m[pivot, column, f] *= scale
            inverse[pivot, column, f] *= scale
        for row in range(size):
            if row != pivot:
                factor = m[row, pivot, f]
                for column in range(size):
                    m[row, column, f] -= factor * m[pivot, column, f]
                    inverse[row, column, f] -= factor * inverse[pivot, column, f]


@kernel
def invert_matrices(m: Complex3, inverse: Complex3, scratch: Complex3) -> None:
    """Invert as many bins as `inverse` has. A singular matrix gives a finite result."""
    size = len(m)
    for f in lanes(inverse.shape[2]):
        if size == 2:
            a, b, c, d = m[0, 0, f], m[0, 1, f], m[1, 0, f], m[1, 1, f]
            scale = _get_reciprocal(a * d - b * c)
            inverse[0, 0, f], inverse[0, 1, f] = scale * d, -scale * b
            inverse[1, 0, f], inverse[1, 1, f] = -scale * c, scale * a
            continue
        for row in range(size):
            for column in range(size):
                scratch[row, column, f], inverse[row, column, f] = m[row, column, f], int(row == column)
        _eliminate_rows(scratch, inverse, f)
