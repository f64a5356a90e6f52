"""Where each slot's talker is: running means of u·uᴴ in each bin, where u is the microphone vector at unit length.

Rows are each slot's fast signature, then each slot's slow one, then the background's. A slot's signatures forget in
proportion to its own speech, so a pause erases nothing. Frames accumulate in `pending_sums`, and count from the next
`commit_frames` on. Planes are laid out as in dsp/hermitian.py, and scaled so that distances are Frobenius norms.
training/live/features.py states the same in PyTorch.
"""

import math
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.approx import log
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import conj, lanes, make_complex, sum_lanes
from nullsteer.kernels.runtime.state import (
    Adaptive,
    Complex1,
    Complex2,
    Complex3,
    Int1,
    Real1,
    Real2,
    Real3,
    aligned_copy,
)

BIN_COUNT = 256
FAST_SECONDS = 0.3  # of the slot's own speech
BACKGROUND_SECONDS = 2.0
CONFIDENT_SECONDS = 0.01  # the accumulated weight at which a signature counts half
DISTANCE_FLOOR = 2e-3
LAG_COUNT = 192
LAG_STEP_SAMPLES = 0.5
OWN_MICROPHONE_RATIO = 1.25  # of one microphone's magnitude to the mean of all
ROOT_2 = math.sqrt(2)


class Signatures(NamedTuple):
    mic_count: int
    slow_seconds: float
    pair: Int1  # (2,) the first and the last usable microphone
    lag_phases: Complex2  # (lags, bins)
    means: Adaptive[Real3] = Shape("rows", "planes", BIN_COUNT)
    weights: Adaptive[Real2] = Shape("rows", BIN_COUNT)  # in seconds
    confidences: Adaptive[Real2] = Shape("rows", BIN_COUNT)  # the same from 0 to 1
    log_scatters: Adaptive[Real2] = Shape("rows", BIN_COUNT)  # of the frames behind each mean
    pending_sums: Adaptive[Real3] = Shape("sources", "planes", BIN_COUNT)
    pending_weights: Adaptive[Real2] = Shape("sources", BIN_COUNT)
    pending_seconds: Adaptive[Real1] = Shape("sources")  # of speech, and for the background of time
    pause_seconds: Adaptive[Real1] = Shape("slots")  # since the last commit with speech
    lags: Adaptive[Real1] = Shape("slots")  # samples by which the pair's last microphone hears the slot after its first
    delay_templates: Adaptive[Complex3] = Shape(
        "slots", 2, BIN_COUNT
    )  # the pair's phase at the slot's delay, and beside it
    lag_posterior: Real1 = Shape(LAG_COUNT)
    cross: Complex1 = Shape(BIN_COUNT)


def create_signatures(slot_count: int, mic_count: int, slow_seconds: float) -> Signatures:
    lags = (np.arange(LAG_COUNT) - LAG_COUNT // 2) * LAG_STEP_SAMPLES
    return allocate_state(
        Signatures,
        mic_count=mic_count,
        slow_seconds=slow_seconds,
        pair=np.array([0, mic_count - 1], np.int64),
        lag_phases=aligned_copy(np.exp(1j * np.pi * np.outer(lags, np.arange(BIN_COUNT) / BIN_COUNT))),
        slots=slot_count,
        sources=slot_count + 1,
        rows=2 * slot_count + 1,
        planes=mic_count**2,
    )


@helper
def compute_log_distances(state: Signatures, planes: Real2, log_distances: Real2) -> None:
    """Fill `log_distances` with the distance from one frame's u·uᴴ, `planes`, to every signature."""
    for row in range(len(log_distances)):
        mean = state.means[row]
        for f in lanes(BIN_COUNT):
            distance = DISTANCE_FLOOR
            for plane in range(len(planes)):
                distance += (planes[plane, f] - mean[plane, f]) * (planes[plane, f] - mean[plane, f])
            log_distances[row, f] = log(distance)


@helper
def has_own_microphone(mean: Real2, weights: Real1, mic_count: int) -> bool:
    """Return whether one microphone dominates the signature `mean`. Its delays are then unreliable."""
    is_dominated = False
    for mic in range(mic_count):
        excess = 0.0
        for f in lanes(BIN_COUNT):
            excess += weights[f] * (mic_count * mean[mic * mic_count + mic, f] - OWN_MICROPHONE_RATIO)
        is_dominated |= sum_lanes(excess) > 0
    return is_dominated


@helper
def accumulate_frame(state: Signatures, index: int, planes: Real2, weights: Real1, seconds: float) -> None:
    """Add `planes` to the pending sums of slot `index`. The index after the last slot is the background's."""
    sums = state.pending_sums[index]
    state.pending_seconds[index] += seconds
    for f in lanes(BIN_COUNT):
        state.pending_weights[index, f] += weights[f]
        for plane in range(len(planes)):
            sums[plane, f] += weights[f] * planes[plane, f]


@helper
def _update_mean(state: Signatures, row: int, index: int, time_constant_seconds: float) -> None:
    mean, sums = state.means[row], state.pending_sums[index]
    decay = math.exp(-state.pending_seconds[index] / time_constant_seconds)
    for f in lanes(BIN_COUNT):
        retained, scatter = decay * state.weights[row, f], 1.0
        weight = retained + state.pending_weights[index, f]
        inverse = 1 / (weight + EPSILON)
        for plane in range(len(mean)):
            mean[plane, f] = (retained * mean[plane, f] + sums[plane, f]) * inverse
            scatter -= mean[plane, f] * mean[plane, f]
        state.weights[row, f], state.confidences[row, f] = weight, weight / (weight + CONFIDENT_SECONDS)
        state.log_scatters[row, f] = log(max(scatter, 0) + DISTANCE_FLOOR)


@helper
def _fit_delays(state: Signatures, slot: int) -> None:
    """Compute a posterior over the pair's delays from the fast signature, which links all bins to one direction."""
    first, last, size, mean = state.pair[0], state.pair[1], state.mic_count, state.means[slot]
    posterior, templates, cross = state.lag_posterior, state.delay_templates[slot], state.cross
    real_scale, imag_scale = (1.0, 0.0) if first == last else (1 / ROOT_2, 1 / ROOT_2)
    for f in lanes(BIN_COUNT):
        real, imag = real_scale * mean[first * size + last, f], imag_scale * mean[last * size + first, f]
        cross[f] = make_complex(real, imag) * state.confidences[slot, f]
        templates[0, f] = 0 * real
        templates[1, f] = 0 * real
    normalizer, mean_lag = 1.0, 0.0
    for lag in range(LAG_COUNT):
        correlation = 0.0
        for f in lanes(BIN_COUNT):
            correlation += (cross[f] * conj(state.lag_phases[lag, f])).real
        square = max(sum_lanes(correlation), 0.0) * sum_lanes(correlation)
        posterior[lag] = square * square
        normalizer, mean_lag = normalizer + posterior[lag], mean_lag + posterior[lag] * (lag - LAG_COUNT // 2)
    state.lags[slot] = mean_lag / normalizer * LAG_STEP_SAMPLES
    for lag in range(LAG_COUNT):
        weight, offset = posterior[lag] / normalizer, (lag - LAG_COUNT // 2) * LAG_STEP_SAMPLES - state.lags[slot]
        for f in lanes(BIN_COUNT if weight > 0 else 0):
            templates[0, f] += weight * state.lag_phases[lag, f]
            templates[1, f] += weight * offset / (abs(offset) + 1) * state.lag_phases[lag, f]


@kernel
def commit_frames(state: Signatures) -> None:
    slot_count = len(state.delay_templates)
    for slot in range(slot_count):
        _update_mean(state, slot, slot, FAST_SECONDS)
        _update_mean(state, slot_count + slot, slot, state.slow_seconds)
        _fit_delays(state, slot)
        pause_seconds = state.pause_seconds[slot] + state.pending_seconds[slot_count]
        state.pause_seconds[slot] = 0 if state.pending_seconds[slot] else pause_seconds
    _update_mean(state, 2 * slot_count, slot_count, BACKGROUND_SECONDS)
    state.pending_sums.reshape(-1)[:] = 0
    state.pending_weights.reshape(-1)[:] = 0
    state.pending_seconds[:] = 0
