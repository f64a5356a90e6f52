"""Non-stationary decorrelation for any number of microphones: equations (17) and (18) of Kawamoto et al.

B models the mixing, with ones on its diagonal, and W is its inverse. Departures: φ starts from the first frames, has a
floor, and may be pooled across bins; an update's norm is limited; and G may multiply B from the right.
"""

from typing import Any, NamedTuple

from nullsteer.kernels.dsp.matrices import EPSILON, invert_matrices, multiply_vectors
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.papers.envelopes import Envelopes, correlate_envelopes
from nullsteer.kernels.papers.long_term_spectrum import LongTermSpectrum, update_spectrum
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lanes, sqrt
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Complex3, Real1, Real2


class Decorrelation(NamedTuple):
    x: Complex2  # (mics, bins)
    w: Adaptive[Complex3]  # (talkers, mics, bins): B⁻¹
    step: float  # α
    forgetting_factor: float  # β
    max_update_norm: float  # of B⁻¹·ΔB; below 1, B stays invertible
    pole: float  # of the pooling across bins; 0 for none
    floor: float  # of φ, relative to the long-term spectrum: without it, noise in a pause moves B as far as speech
    as_printed: int
    spectrum: LongTermSpectrum  # of y
    envelopes: Envelopes  # of y, for the permutation alignment
    powers: Adaptive[Real2] = Shape("talkers", "bins")  # the weighted sum of |y|²
    accumulated_weight: Adaptive[Real1] = Shape(1)  # of that sum
    phi: Real2 = Shape("talkers", "bins")
    y: Complex2 = Shape("talkers", "bins")
    b: Complex3 = Shape("talkers", "talkers", "bins")
    gradient: Complex3 = Shape("talkers", "talkers", "bins")  # ΔB / α


@formula
def _sum_powers(state: Decorrelation, f: Any) -> Any:
    total = EPSILON
    for i in range(len(state.phi)):
        total += state.powers[i, f]
    return total


@helper
def _update_phi(state: Decorrelation) -> None:
    """(18): φ ← β·φ + (1 − β)·|y|². Each output's fraction of it is pooled across bins, which couples their orders."""
    powers, phi, (size, width) = state.powers, state.phi, state.phi.shape
    state.accumulated_weight[0] = state.forgetting_factor * state.accumulated_weight[0] + 1
    for i in range(size):
        for f in lanes(width):
            powers[i, f] = state.forgetting_factor * powers[i, f] + abs_squared(state.y[i, f])
    for i in range(size):
        for f in lanes(width):
            phi[i, f] = powers[i, f] / _sum_powers(state, f)
        smooth_bins(phi[i], state.pole, phi[i])
        for f in lanes(width):
            phi[i, f] *= _sum_powers(state, f) / state.accumulated_weight[0]
    for i in range(size):
        for f in lanes(width):
            for k in range(size):
                phi[i, f] += state.floor / size * state.spectrum.psd[k, f]


@formula
def _get_g(state: Decorrelation, i: int, j: int, f: Any) -> Any:
    """G = diag(φ)⁻¹·E[y·yᴴ] − I. One frame replaces the expectation; the diagonal is zero by definition."""
    return state.y[i, f] * conj(state.y[j, f]) * (int(i != j) / (state.phi[i, f] + EPSILON))


@formula
def _compute_printed_gradient(state: Decorrelation, i: int, f: Any) -> None:
    """Row i of (17): G·B − diag(G·B)·diag(BᴴB)⁻¹·BᴴB. It descends only while B is near I."""
    b, gradient, size, norm = state.b, state.gradient, len(state.b), 0.0
    for j in range(size):
        norm += abs_squared(b[j, i, f])
        gradient[i, j, f] = 0
        for k in range(size):
            gradient[i, j, f] += _get_g(state, i, k, f) * b[k, j, f]
    diagonal = gradient[i, i, f] / norm
    for j in range(size):
        for k in range(size):
            gradient[i, j, f] -= diagonal * conj(b[k, i, f]) * b[k, j, f]


@formula
def _compute_natural_gradient(state: Decorrelation, j: int, f: Any) -> None:
    """Column j of B·G − B·diag(B·G). It has the fixed points of (17), and descends from any B."""
    b, gradient, size = state.b, state.gradient, len(state.b)
    for i in range(size):
        gradient[i, j, f] = 0
        for k in range(size):
            gradient[i, j, f] += b[i, k, f] * _get_g(state, k, j, f)
    diagonal = gradient[j, j, f]
    for i in range(size):
        gradient[i, j, f] -= diagonal * b[i, j, f]


@formula
def _limit_step(state: Decorrelation, f: Any) -> Any:
    """α, or less where ‖B⁻¹·ΔB‖ would exceed `max_update_norm`."""
    size, squared_norm = len(state.b), EPSILON
    for i in range(size):
        for j in range(size):
            entry = 0j
            for k in range(size):
                entry += state.w[i, k, f] * state.gradient[k, j, f]
            squared_norm += abs_squared(entry)
    return min(state.max_update_norm / sqrt(squared_norm), state.step)


@kernel
def update_decorrelation(state: Decorrelation) -> None:
    """(17) for one frame. B is recomputed from W, which the permutation alignment may have changed."""
    w, b, size = state.w, state.b, len(state.b)
    if not state.x.any():
        return  # or the long-term spectrum would start from zero
    multiply_vectors(w, state.x, state.y)
    update_spectrum(state.spectrum, state.y)
    correlate_envelopes(state.envelopes, state.y, state.spectrum.inverse_psd)
    _update_phi(state)
    invert_matrices(w, b, state.gradient)
    for f in lanes(b.shape[2]):
        for i in range(size):
            if state.as_printed:
                _compute_printed_gradient(state, i, f)
            else:
                _compute_natural_gradient(state, i, f)
        step = _limit_step(state, f)
        for i in range(size):
            for j in range(size):
                b[i, j, f] += step * state.gradient[i, j, f]
            b[i, i, f] = 1
    invert_matrices(b, w, state.gradient)
