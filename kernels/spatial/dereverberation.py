"""A slot's late reverberation r, by the beamformer's regression on delayed frames (WPE; Nakatani et al., 2010).

    A = Σ a·z·zᴴ,   b = Σ a·z·y*,   w = A⁻¹·b,   r = wᴴ·z,   a = 1 / (|y − r|² + |microphone − y|² + floor)

y is the network's estimate of the talker. z stacks the frames from DELAY_FRAMES ago backwards, of every microphone
under that estimate's mask, so each talker has a filter of their own and no other talker enters their prediction.
Frame t is stored in row t modulo the number of rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp.hermitian import get_element, set_element
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import (
    Adaptive,
    Complex2,
    Complex3,
    Int1,
    Real1,
    Real2,
    Real3,
    aligned_copy,
    aligned_zeros,
    complex_zeros,
    create_counters,
)
from nullsteer.kernels.spatial.beamformer import compute_weights, count_planes, solve_filter

DELAY_FRAMES = 2
MAX_REGRESSOR_COUNT = 40  # microphones times frames. High bins decay sooner, and get fewer:
REGRESSOR_HZ = 800, 2000, 4000
REGRESSOR_COUNTS = MAX_REGRESSOR_COUNT, 20, 8
BATCH_FRAMES = 8  # whose regressors stay in the first-level cache
MIN_ACTIVE_FRACTION = 0.05  # of its microphone's energy, for a slot's frame to be learned from
MIN_ENERGY = 1e-20
PRIOR_GROWTH = 0.09  # logarithmic, from each regressor to the next, of what is added to A's diagonal


class Predictor(NamedTuple):
    """The state of one slot. `bins` is a multiple of LANES."""

    history: Adaptive[Complex3]  # (rows, mics, bins): the microphones, until `mask_frame` masks them
    estimates: Adaptive[Complex2]  # (rows, bins) y
    rests: Adaptive[Complex2]  # (rows, bins) microphone − y
    predictions: Adaptive[Complex2]  # (rows, bins) r
    weights: Adaptive[Real2]  # (rows, bins) √a
    is_active: Adaptive[Int1]  # (rows,)
    regressor_counts: Int1  # (bins / LANES,) even numbers
    filters: Adaptive[Real3]  # (bins / LANES, 2·MAX_REGRESSOR_COUNT, LANES), of which each sweep uses the first rows
    level: Adaptive[Real1]  # (bins,) a multiple of the mean of |y|², for the floor
    batch: Real3  # (BATCH_FRAMES, 2·(MAX_REGRESSOR_COUNT + 1), LANES): √a·z, then √a·y
    system: Real2  # (planes, LANES)
    prior: Real1  # (MAX_REGRESSOR_COUNT,)
    dry: Complex2  # (2, bins): y − r, and the microphone less r
    scratch: Real2
    inverse_powers: Real2


def count_history_frames(mic_count: int) -> int:
    """Return the lag in frames of the oldest regressor."""
    return DELAY_FRAMES + math.ceil(MAX_REGRESSOR_COUNT / mic_count)


def create_statistics(group_count: int) -> Real3:
    return aligned_zeros(group_count, count_planes(MAX_REGRESSOR_COUNT), LANES)


def create_predictor(row_count: int, mic_count: int, bin_count: int, bin_hz: float, prior_frames: float) -> Predictor:
    """`prior_frames` is the diagonal loading of A's first entry: a larger value adapts slower and overfits less."""
    regressor_counts = np.interp(bin_hz * np.arange(0, bin_count, LANES), REGRESSOR_HZ, REGRESSOR_COUNTS)
    estimates, rests, predictions = complex_zeros(3, row_count, bin_count)
    return Predictor(
        history=complex_zeros(row_count, mic_count, bin_count),
        estimates=estimates,
        rests=rests,
        predictions=predictions,
        weights=aligned_zeros(row_count, bin_count),
        is_active=create_counters(row_count),
        regressor_counts=regressor_counts.astype(np.int64) // 2 * 2,
        filters=aligned_zeros(bin_count // LANES, 2 * MAX_REGRESSOR_COUNT, LANES),
        level=aligned_zeros(bin_count),
        batch=aligned_zeros(BATCH_FRAMES, 2 * (MAX_REGRESSOR_COUNT + 1), LANES),
        system=create_statistics(1)[0],
        prior=aligned_copy(prior_frames * np.exp(PRIOR_GROWTH * np.arange(MAX_REGRESSOR_COUNT))),
        dry=complex_zeros(2, bin_count),
        scratch=aligned_zeros(2, bin_count + 2 * LANES),
        inverse_powers=aligned_zeros(2, bin_count),
    )


@helper
def mask_frame(state: Predictor, row: int, reference_mic: int) -> None:
    """Apply the estimate's mask to `history[row]`. Call it once that and `estimates[row]` are filled."""
    x, y, energy, rest_energy = state.history[row], state.estimates[row], 0.0, 0.0
    for f in lanes(len(y)):
        state.rests[row, f] = rest = x[reference_mic, f] - y[f]
        energy, rest_energy = energy + abs_squared(y[f]), rest_energy + abs_squared(rest)
        mask = abs_squared(y[f]) / (abs_squared(y[f]) + abs_squared(rest) + 1e-30)
        for mic in range(len(x)):
            x[mic, f] *= mask
        x[reference_mic, f] = y[f]
    state.is_active[row] = sum_lanes(energy) > MIN_ACTIVE_FRACTION * sum_lanes(rest_energy) + MIN_ENERGY


@helper
def weigh_frame(state: Predictor, row: int) -> None:
    dry, inverse_powers = state.dry, state.inverse_powers
    for f in lanes(len(state.level)):
        dry[0, f] = state.estimates[row, f] - state.predictions[row, f]
        dry[1, f] = dry[0, f] + state.rests[row, f]
    compute_weights(dry[1], dry[0], state.level, state.scratch, inverse_powers)
    for f in lanes(len(state.level)):
        state.weights[row, f] = 1 / sqrt(1 / inverse_powers[0, f] + 1 / inverse_powers[1, f])


@formula
def _get_earlier_row(state: Predictor, row: int, frame_count: int) -> int:
    return row - frame_count if row >= frame_count else row - frame_count + len(state.history)


@helper
def _gather_regressors(state: Predictor, row: int, f: Any, size: int, scale: Any, vector: Real2) -> None:
    source, mic = _get_earlier_row(state, row, DELAY_FRAMES), 0
    for index in range(size):
        set_element(vector, index, scale * state.history[source, mic, f])
        mic += 1
        if mic == state.history.shape[1]:
            source, mic = _get_earlier_row(state, source, 1), 0


@helper
def predict_frame(state: Predictor, row: int, f: Any) -> None:
    """Fill `predictions[row, f]`."""
    size, regressors, prediction = state.regressor_counts[f.start // LANES], state.batch[0], 0j
    w = state.filters[f.start // LANES, : 2 * size]
    _gather_regressors(state, row, f, size, 1.0, regressors)
    for index in range(size):
        prediction += conj(get_element(w, index)) * get_element(regressors, index)
    state.predictions[row, f] = prediction


@formula
def _add_entry(statistics: Real2, size: int, i: int, j: int, value: Any) -> None:
    if j >= i:
        statistics[i * size + j, lane_index(0)] += value.real
    if j > i:
        statistics[j * size + i, lane_index(0)] += value.imag


@helper
def _add_batch(batch: Real3, size: int, statistics: Real2) -> None:
    """Accumulate A and b from `batch`, two entries of A at a time so that their sums stay in registers."""
    b = statistics[size * size : size * (size + 2)]
    for i in range(size):
        for j in range(i // 2 * 2, size, 2):
            first = second = 0j
            for frame in range(len(batch)):
                vector = batch[frame]
                first += get_element(vector, i) * conj(get_element(vector, j))
                second += get_element(vector, i) * conj(get_element(vector, j + 1))
            _add_entry(statistics, size, i, j, first)
            _add_entry(statistics, size, i, j + 1, second)
        correlation = get_element(b, i)
        for frame in range(len(batch)):
            correlation += get_element(batch[frame], i) * conj(get_element(batch[frame], size))
        set_element(b, i, correlation)


@helper
def update_filter(state: Predictor, frames: range, f: Any, decay: float, statistics: Real2) -> None:
    """Multiply the `statistics` of the bins `f` by `decay`, add the active `frames`, and solve for the filters."""
    size, count, out = state.regressor_counts[f.start // LANES], 0, lane_index(0)
    for plane in range(size * (size + 2)):
        statistics[plane, out] *= decay
    for frame in frames:
        row = frame % len(state.history)
        if state.is_active[row]:
            _gather_regressors(state, row, f, size, state.weights[row, f], state.batch[count])
            set_element(state.batch[count], size, state.weights[row, f] * state.estimates[row, f])
            count += 1
        if count == BATCH_FRAMES or (count and frame + frames.step >= frames.stop):
            _add_batch(state.batch[:count], size, statistics)
            count = 0
    system = state.system[: size * (size + 2)]
    for plane in range(len(system)):
        system[plane, out] = statistics[plane, out]
    for index in range(size):
        system[index * (size + 1), out] += state.prior[index]
    solve_filter(system, 0, False, state.filters[f.start // LANES, : 2 * size])


@kernel
def run_iteration(state: Predictor, frame_step: int, statistics: Real2) -> None:
    """Fit on every `frame_step`th row and predict all rows. The last `count_history_frames` rows must be zero."""
    rows = range(0, len(state.history), frame_step)
    for row in rows:
        weigh_frame(state, row)
    for f in lanes(len(state.level)):
        update_filter(state, rows, f, 0.0, statistics)
        for row in range(len(state.history)):
            if state.is_active[row]:
                predict_frame(state, row, f)


@kernel
def mask_frames(state: Predictor, reference_mic: int) -> None:
    for row in range(len(state.history)):
        mask_frame(state, row, reference_mic)
