"""Blockwise natural-gradient ICA for two microphones: equations (5) and (6) of Mukai et al.

The paper's g presumes a signal level. Here each row of W is rescaled before a block so that the recent mean |Y| is 1.
"""

from typing import Any, NamedTuple

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.approx import tanh
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sqrt, where
from nullsteer.kernels.runtime.state import Adaptive, Complex3, Real1, Real2

MAX_UPDATE_NORM = 0.5  # of a row in one iteration, relative to W: a loud onset would otherwise make it diverge
MAX_ROW_GAIN = 1e3  # over the microphones' level: bounds a row that nulls the only talker


class Ica(NamedTuple):
    spectra: Complex3  # (frames, 2, bins): X
    w: Adaptive[Complex3]  # (2, 2, bins): W, carried over from block to block
    iterations: int  # N_I
    step: float  # μ
    gain: float  # g
    forgetting_factor: float  # of `level`, per block
    level: Adaptive[Real2] = Shape(2, "bins")  # the weighted sum of each block's mean |Y|, for rows of unit norm
    accumulated_weight: Adaptive[Real1] = Shape(1)  # of that sum
    x: Complex3 = Shape("frames", 2, LANES)  # the current bins of X, contiguous


@formula
def _apply_nonlinearity(y: Any, gain: float) -> Any:
    """(6): Φ(Y) = tanh(g·|Y|)·e^(j·arg Y)"""
    magnitude = sqrt(abs_squared(y) + EPSILON)
    return y * (tanh(gain * magnitude) / magnitude)


@formula
def _normalize_row(state: Ica, k: int, f: Any) -> Any:
    """Row k of W, scaled so that the recent mean |Y| is 1."""
    lane, x = lane_index(0), state.x
    a, b = state.w[k, 0, f], state.w[k, 1, f]
    norm = sqrt(abs_squared(a) + abs_squared(b) + EPSILON)
    a, b = a / norm, b / norm
    magnitude = 0.0
    for n in range(len(x)):
        x0, x1 = x[n, 0, lane], x[n, 1, lane]
        magnitude += sqrt(abs_squared(a * x0 + b * x1) + (abs_squared(x0) + abs_squared(x1)) * MAX_ROW_GAIN**-2)
    level = state.forgetting_factor * state.level[k, f] + magnitude * (1 / len(x))
    state.level[k, f] = level
    scale = where(level > 1e-15, state.accumulated_weight[0] / level, 1)
    return a * scale, b * scale


@formula
def _compute_update_row(diagonal: Any, off_diagonal: Any, step: float) -> Any:
    """One row of μ·(I − ⟨Φ(Y)·Yᴴ⟩), from that row of the average."""
    diagonal, off_diagonal = step * (1 - diagonal), -step * off_diagonal
    scale = min(MAX_UPDATE_NORM / sqrt(diagonal * diagonal + abs_squared(off_diagonal) + EPSILON), 1)
    return diagonal * scale, off_diagonal * scale


@kernel
def update_ica(state: Ica) -> None:
    """(5): W ← W + μ·(I − ⟨Φ(Y)·Yᴴ⟩)·W, with Y = W·X and the average over the block's frames."""
    if not state.spectra.any():
        return  # or the level would decay, and the next words seem loud
    lane, x, w = lane_index(0), state.x, state.w
    weight = 1 / len(x)
    state.accumulated_weight[0] = state.forgetting_factor * state.accumulated_weight[0] + 1
    for f in lanes(w.shape[2]):
        energy = 0.0
        for n in range(len(x)):
            x[n, 0, lane], x[n, 1, lane] = state.spectra[n, 0, f], state.spectra[n, 1, f]
            energy += abs_squared(x[n, 0, lane]) + abs_squared(x[n, 1, lane])
        w00, w01 = _normalize_row(state, 0, f)
        w10, w11 = _normalize_row(state, 1, f)
        for _ in range(state.iterations):
            c00, c01, c10, c11 = 0.0, 0j, 0j, 0.0
            for n in range(len(x)):
                x0, x1 = x[n, 0, lane], x[n, 1, lane]
                y0, y1 = w00 * x0 + w01 * x1, w10 * x0 + w11 * x1
                phi0, phi1 = _apply_nonlinearity(y0, state.gain), _apply_nonlinearity(y1, state.gain)
                c00, c01 = c00 + (phi0 * conj(y0)).real, c01 + phi0 * conj(y1)
                c10, c11 = c10 + phi1 * conj(y0), c11 + (phi1 * conj(y1)).real
            g00, g01 = _compute_update_row(weight * c00, weight * c01, state.step)
            g11, g10 = _compute_update_row(weight * c11, weight * c10, state.step)
            w00, w10 = w00 + g00 * w00 + g01 * w10, w10 + g10 * w00 + g11 * w10
            w01, w11 = w01 + g00 * w01 + g01 * w11, w11 + g10 * w01 + g11 * w11
        norm0, norm1 = sqrt(abs_squared(w00) + abs_squared(w01)), sqrt(abs_squared(w10) + abs_squared(w11))
        is_valid = min(energy, min(norm0, norm1)) > EPSILON  # a silent bin keeps its W
        w[0, 0, f], w[0, 1, f] = where(is_valid, w00 / norm0, w[0, 0, f]), where(is_valid, w01 / norm0, w[0, 1, f])
        w[1, 0, f], w[1, 1, f] = where(is_valid, w10 / norm1, w[1, 0, f]), where(is_valid, w11 / norm1, w[1, 1, f])
