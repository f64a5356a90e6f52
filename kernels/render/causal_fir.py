"""Fits short, nearly causal FIR filters whose output on the recent input is closest to the demixing matrices'.

Truncating the ideal filters loses their non-causal part; a least-squares fit recovers much of it from the past.
Warm-started conjugate-gradient steps follow the estimator, and are skipped for a row that has hardly changed. The fit
runs on the low bins, at a lower rate; the filters of the other bins are truncated.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import EPSILON, create_selections, invert_matrices, multiply_vectors
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.ring import copy_array
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Complex3, Int1, Real1, Real2, Real3, aligned_copy

LOADING = 3e-4  # diagonal loading, relative to each microphone's power
SILENT_LOADING = 2e-5  # the same, relative to all microphones': bounds the taps of a silent one
EMPTY_BAND_RATIO = 1e-4  # to the mean power: bins below it would dominate the preconditioner
EMPTY_BAND_LOADING = 1e-2
LEVEL_POLE = 0.9  # smooths the level that equalizes loud and quiet bands
PRECONDITIONER_POLE = 0.7
MIN_ENERGY = 1e-19
MAX_STALE_FRACTION = 0.15  # of the covariance's energy that may be newer than the metric
TOLERANCE = 5e-4  # of a row's output power: a smaller change is not fitted
UNFITTED_FRACTION = 0.5  # of a change's power, assumed to remain after one job


class CausalFit(NamedTuple):
    spectra: Complex3  # (frames, mics, full_bins)
    demixing: Complex3  # (talkers, mics, full_bins)
    steps: int  # for each row in a job
    tolerance: float
    forgetting_factor: float  # of the covariance, per frame
    early_taps: int  # before time zero, at the fit's rate
    late_taps: int  # from time zero on, at the fit's rate
    lookahead: int  # samples at the input's rate
    taper: Real1  # (length,)
    h: Adaptive[Complex3]  # (talkers, mics, bins): the filters' responses
    target: Adaptive[Complex3]  # the rows that `h` was last fitted to
    covariance: Adaptive[Complex3] = Shape("mics", "mics", "bins")  # the upper triangle
    energy: Adaptive[Real1] = Shape(1)  # in the covariance
    stale_energy: Adaptive[Real1] = Shape(1)  # the part of it that is newer than the metric
    metric: Adaptive[Complex3] = Shape("mics", "mics", "bins")
    preconditioner: Adaptive[Complex3] = Shape("mics", "mics", "bins")
    unfitted_power: Adaptive[Real1] = Shape("talkers")
    has_taps: Adaptive[Int1] = Shape("talkers")  # whether `taps` are those of `h`
    smoothed_metric: Complex3 = Shape("mics", "mics", "bins")
    scratch: Complex3 = Shape("mics", "mics", "bins")
    vectors: Complex3 = Shape(4, "mics", "bins")  # of the conjugate-gradient method
    planes: Real2 = Shape(2, "bins")  # scratch
    responses: Real2 = Shape("mics", "size")
    full_band: Complex2 = Shape("mics", "full_bins")
    impulses: Real2 = Shape("mics", "frame")
    taps: Real3 = Shape("talkers", "mics", "length")
    versions: Int1 = Shape("talkers")  # of the taps, for the convolution


def create_causal_fit(
    demixing: Complex3, reference_mics: Sequence[int], frame: int, size: int, lookahead: int, length: int, **fields: Any
) -> CausalFit:
    """A fit on the bins of an FFT of `size`, for `length` taps. `fields` are spectra, steps and forgetting_factor."""
    (talkers, mics, full_bins), bins = demixing.shape, fft.get_padded_bin_count(size)
    # Taps fitted at a lower rate ring beyond their ends, so a margin is left for a taper.
    margin = min(lookahead // 2, 8 * frame // size) if size < frame else 0
    ramp = np.minimum(np.minimum(np.arange(length) + 1, np.arange(length, 0, -1)) / (margin + 1), 1)
    sizes = {"talkers": talkers, "mics": mics, "bins": bins, "full_bins": full_bins}
    sizes |= {"size": size, "frame": frame, "length": length}
    return allocate_state(
        CausalFit,
        demixing=demixing,
        tolerance=TOLERANCE,
        early_taps=(lookahead - margin) * size // frame,
        late_taps=max(1, (length - lookahead - margin) * size // frame),
        lookahead=lookahead,
        taper=aligned_copy(np.sin(np.pi / 2 * ramp) ** 2),
        h=create_selections(reference_mics, mics, bins),
        target=create_selections(reference_mics, mics, bins),
        **sizes,
        **fields,
    )


@helper
def _update_covariance(covariance: Complex3, x: Complex2, forgetting_factor: float) -> float:
    """Returns the frame's energy."""
    energy = 0.0
    for i in range(len(x)):
        for f in lanes(covariance.shape[2]):
            energy += abs_squared(x[i, f])
        for j in range(i, len(x)):
            for f in lanes(covariance.shape[2]):
                covariance[i, j, f] = forgetting_factor * covariance[i, j, f] + conj(x[i, f]) * x[j, f]
    return sum_lanes(energy)


@helper
def _update_metric(state: CausalFit) -> None:
    """The covariance, loaded, and divided by the square root of its smoothed spectrum."""
    covariance, metric, (mics, _, width) = state.covariance, state.metric, state.covariance.shape
    mean, level, smoothed = state.energy[0] / width, state.planes[0], state.planes[1]
    for f in lanes(width):
        trace = 0.0
        for i in range(mics):
            trace += covariance[i, i, f].real
        level[f] = trace * (1 / mean)
    smooth_bins(level, LEVEL_POLE, smoothed)
    for f in lanes(width):
        scale, empty = 1 / (mean * sqrt(smoothed[f] + LOADING)), EMPTY_BAND_RATIO / (smoothed[f] + EMPTY_BAND_RATIO)
        for i in range(mics):
            for j in range(i, mics):
                metric[i, j, f] = covariance[i, j, f] * scale
                metric[j, i, f] = conj(metric[i, j, f])
            metric[i, i, f] += LOADING * mics * metric[i, i, f].real + EMPTY_BAND_LOADING * empty * empty
            metric[i, i, f] += SILENT_LOADING * level[f] * mean * scale


@helper
def _update_preconditioner(state: CausalFit) -> None:
    """The inverse of the metric, smoothed across bins."""
    metric, smoothed, real, imag = state.metric, state.smoothed_metric, state.planes[0], state.planes[1]
    for i in range(len(metric)):
        for j in range(i, len(metric)):
            for f in lanes(len(real)):
                real[f], imag[f] = metric[i, j, f].real, metric[i, j, f].imag
            smooth_bins(real, PRECONDITIONER_POLE, real)
            if i < j:
                smooth_bins(imag, PRECONDITIONER_POLE, imag)
            for f in lanes(len(real)):
                smoothed[i, j, f] = real[f] + (1j if i < j else 0j) * imag[f]
                smoothed[j, i, f] = conj(smoothed[i, j, f])
    invert_matrices(smoothed, state.preconditioner, state.scratch)


@helper
def _truncate_row(state: CausalFit, row: Complex2) -> None:
    """Zero the taps that the convolution does not have."""
    fft.inverse_fft(row, state.responses)
    for mic in range(len(row)):
        state.responses[mic, state.late_taps : state.responses.shape[1] - state.early_taps] = 0
    fft.forward_fft(state.responses, row)


@helper
def _get_inner_product(a: Complex2, b: Complex2) -> float:
    product = 0.0
    for mic in range(len(a)):
        for f in lanes(a.shape[1]):
            product += (conj(a[mic, f]) * b[mic, f]).real
    return sum_lanes(product)


@helper
def _add_scaled(result: Complex2, a: Complex2, scale: float, b: Complex2) -> None:
    for mic in range(len(result)):
        for f in lanes(result.shape[1]):
            result[mic, f] = a[mic, f] + scale * b[mic, f]


@helper
def _get_output_power(covariance: Complex3, a: Complex2, scale: float, b: Complex2) -> float:
    """Of the row a − scale·b."""
    power = 0.0
    for f in lanes(covariance.shape[2]):
        for i in range(len(a)):
            entry = a[i, f] - scale * b[i, f]
            power += abs_squared(entry) * covariance[i, i, f].real
            for j in range(i + 1, len(a)):
                power += 2 * (conj(entry) * covariance[i, j, f] * (a[j, f] - scale * b[j, f])).real
    return sum_lanes(power)


@helper
def _fit_row(state: CausalFit, h: Complex2, w: Complex2) -> None:
    """Reduce (h − w)ᴴ·metric·(h − w) by preconditioned conjugate gradients."""
    residual, direction, image, search = state.vectors[0], state.vectors[1], state.vectors[2], state.vectors[3]
    _add_scaled(search, w, -1.0, h)
    multiply_vectors(state.metric, search, residual)
    previous_rho = 0.0
    for step in range(state.steps):
        _truncate_row(state, residual)
        multiply_vectors(state.preconditioner, residual, search)
        _truncate_row(state, search)
        rho = _get_inner_product(residual, search) + EPSILON
        _add_scaled(direction, search, rho / previous_rho if step else 0.0, direction)
        multiply_vectors(state.metric, direction, image)
        alpha = _get_inner_product(residual, direction) / (_get_inner_product(direction, image) + EPSILON)
        _add_scaled(h, h, alpha, direction)
        _add_scaled(residual, residual, -alpha, image)
        previous_rho = rho


@helper
def _compute_taps(state: CausalFit, talker: int) -> None:
    fitted_bins, lookahead = state.responses.shape[1] // 2 + 1, state.lookahead
    for mic in range(len(state.full_band)):
        copy_array(state.h[talker, mic], state.full_band[mic, :fitted_bins])
        copy_array(state.demixing[talker, mic, fitted_bins:], state.full_band[mic, fitted_bins:])
    fft.inverse_fft(state.full_band, state.impulses)
    for mic in range(len(state.full_band)):
        taps, impulse = state.taps[talker, mic], state.impulses[mic]
        copy_array(impulse[len(impulse) - lookahead :], taps[:lookahead])
        copy_array(impulse, taps[lookahead:])
        for i in range(len(taps)):
            taps[i] *= state.taper[i]


@kernel
def fit_causal_filters(state: CausalFit) -> None:
    for n in range(len(state.spectra)):
        frame_energy = _update_covariance(state.covariance, state.spectra[n], state.forgetting_factor)
        state.energy[0] = state.forgetting_factor * state.energy[0] + frame_energy
        state.stale_energy[0] = state.forgetting_factor * state.stale_energy[0] + frame_energy
    has_signal = state.energy[0] > MIN_ENERGY
    if has_signal and state.stale_energy[0] > MAX_STALE_FRACTION * state.energy[0]:
        _update_metric(state)
        _update_preconditioner(state)
        state.stale_energy[0] = 0
    for talker in range(len(state.h)):
        w, target = state.demixing[talker], state.target[talker]
        unfitted_power = state.unfitted_power[talker] + _get_output_power(state.covariance, w, 1.0, target)
        if has_signal and unfitted_power > state.tolerance * _get_output_power(state.covariance, w, 0.0, target):
            state.unfitted_power[talker], state.has_taps[talker] = UNFITTED_FRACTION * unfitted_power, 0
            _add_scaled(target, w, 0.0, w)
            _fit_row(state, state.h[talker], w)
        if not state.has_taps[talker]:
            _compute_taps(state, talker)
            state.versions[talker], state.has_taps[talker] = state.versions[talker] + 1, 1
