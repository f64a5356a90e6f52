"""Detects a step in one microphone's gain relative to the first.

To a beamformer, a few dB on one channel look as if every talker had moved. For closely spaced microphones, the mean
level ratio over all bins hardly depends on who speaks, and a gain step shifts it permanently. A new talker before
cardioids shifts it too. So a step is tentative until the ripple that reflections cause across the ratio's bins has
been found to be the same as before it.
"""

import math
from typing import NamedTuple

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.approx import log
from nullsteer.kernels.runtime.compile import formula, helper
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, make_complex, sqrt, sum_lanes
from nullsteer.kernels.runtime.ring import copy_array
from nullsteer.kernels.runtime.state import Complex1, Complex2, Int1, Real1

DB_PER_LOG_POWER = 10 / math.log(10)
POWER_FLOOR = 1e-5  # of a frame's mean power: a bin below it holds only rounding noise, which no gain changes
MIN_STEP_DB = 1.8
MAX_STEP_DB = 32.0  # more is a disconnected microphone
MIN_STEP_DEVIATIONS = 4.5  # standard deviations of the ratio to start a step; two thirds of that to keep it
OUTLIER_FRAMES = 3  # consecutive outliers that start a step
SMOOTHING_ALPHA = 0.3  # of the ratio whose variance is measured
MIN_RIPPLE_CORRELATION = 0.15  # between the ripples before and after a step
RIPPLE_FLOOR = 0.002  # mean square: a panned mix has no ripple, and there a new talker looks exactly like a step
LEAK_DB = 1e-4  # per frame, by which old steps are released so that no error accumulates
WARMUP_FRAMES = 40  # before a mean is used
MEAN_FRAMES = 1500  # time constant
CONFIRMATION_FRAMES = 130  # of speech; the ripples are compared from a fifth of that

NO_EVENT, STEPPED, REVOKED, CONFIRMED = range(4)


class Segment(NamedTuple):
    """Statistics of each microphone's level ratio to the first, in dB, between two steps."""

    mean: Real1 = Shape("mics")
    variance: Real1 = Shape("mics")
    frame_count: Real1 = Shape("mics")
    speech_frames: Real1 = Shape("mics")  # each weighted by its magnitude
    offset: Real1 = Shape("mics")  # the sum of all steps so far
    ripple: Complex2 = Shape("mics", "bins")  # of the level in the real part, and of the phase in the imaginary


class GainSteps(NamedTuple):
    current: Segment
    previous: Segment  # before a tentative step
    is_tentative: Int1 = Shape("mics")
    mean_magnitude: Real1 = Shape("mics")
    smoothed_ratio: Real1 = Shape("mics")
    outlier_sum: Real1 = Shape("mics")  # of consecutive outliers
    outlier_count: Int1 = Shape("mics")
    ripple: Complex1 = Shape("bins")  # of this frame


def create_gain_steps(mic_count: int, bin_count: int) -> GainSteps:
    current, previous = (allocate_state(Segment, mics=mic_count, bins=bin_count) for _ in range(2))
    return allocate_state(GainSteps, current=current, previous=previous, mics=mic_count, bins=bin_count)


@helper
def _measure_ratio(x: Complex2, mic: int, ripple: Complex1) -> tuple[float, float]:
    """Fill `ripple`. Returns the mean level ratio in dB, which is NaN in silence, and the frame's magnitude."""
    power, ratios, weights = 0.0, 0.0, 0.0
    for f in lanes(len(ripple)):
        power += sqrt(abs_squared(x[0, f])) * sqrt(abs_squared(x[mic, f]))
    floor = POWER_FLOOR * sum_lanes(power) / len(ripple)
    if floor < EPSILON:
        return math.nan, 0.0
    for f in lanes(len(ripple)):
        first, other = abs_squared(x[0, f]) / floor, abs_squared(x[mic, f]) / floor
        product = sqrt(first * other)
        weight, sine = product / (product + 1), (x[mic, f] * conj(x[0, f])).imag / (floor * (product + 1))
        ratio = weight * log((other + 1e-6) / (first + 1e-6))
        ratios, weights, ripple[f] = ratios + ratio, weights + weight, make_complex(ratio, 2 * sine)
    mean = sum_lanes(ratios) / sum_lanes(weights)
    for f in lanes(len(ripple)):
        product = sqrt(abs_squared(x[0, f])) * sqrt(abs_squared(x[mic, f]))
        ripple[f] -= mean * product / (product + floor)
    return DB_PER_LOG_POWER * mean, math.sqrt(sum_lanes(power))


@helper
def _correlate_ripples(first: Complex1, second: Complex1) -> float:
    """Of the differences between nearby bins, which exclude the microphones' own smooth responses."""
    product = first_power = second_power = 0.0
    for f in lanes(len(first) - LANES):
        above = lane_index(f.start + 2)
        a, b = first[above] - first[f], second[above] - second[f]
        product += (a * conj(b)).real
        first_power, second_power = first_power + abs_squared(a), second_power + abs_squared(b)
    floor = RIPPLE_FLOOR * len(first)
    return sum_lanes(product) / math.sqrt((sum_lanes(first_power) + floor) * (sum_lanes(second_power) + floor))


@helper
def _copy_segment(source: Segment, target: Segment, mic: int) -> None:
    target.mean[mic], target.variance[mic] = source.mean[mic], source.variance[mic]
    target.frame_count[mic], target.speech_frames[mic] = source.frame_count[mic], source.speech_frames[mic]
    target.offset[mic] = source.offset[mic]
    copy_array(source.ripple[mic], target.ripple[mic])


@helper
def revoke_step(state: GainSteps, mic: int) -> int:
    """The tentative step was a change of talker, so the ratio's variance is at least that of such steps."""
    current = state.current
    step = current.mean[mic] - state.previous.mean[mic]
    _copy_segment(state.previous, current, mic)
    current.variance[mic], state.is_tentative[mic] = max(current.variance[mic], step * step / 4), 0
    return REVOKED


@formula
def _start_segment(state: GainSteps, mic: int, ratio: float) -> int:
    current = state.current
    if not state.is_tentative[mic]:
        _copy_segment(current, state.previous, mic)
    elif abs(ratio - state.previous.mean[mic]) < abs(ratio - current.mean[mic]):
        return revoke_step(state, mic)
    current.mean[mic] = state.smoothed_ratio[mic] = ratio
    current.variance[mic] = current.speech_frames[mic] = 0
    current.frame_count[mic], state.is_tentative[mic] = OUTLIER_FRAMES, 1
    return STEPPED


@formula
def _extend_segment(state: GainSteps, mic: int, ratio: float, magnitude: float) -> None:
    current = state.current
    current.frame_count[mic] = min(current.frame_count[mic] + 1, MEAN_FRAMES)
    alpha = 1 / current.frame_count[mic]
    current.mean[mic] += alpha * (ratio - current.mean[mic])
    state.smoothed_ratio[mic] += max(SMOOTHING_ALPHA, alpha) * (ratio - state.smoothed_ratio[mic])
    current.variance[mic] += alpha * ((state.smoothed_ratio[mic] - current.mean[mic]) ** 2 - current.variance[mic])
    if not state.is_tentative[mic]:
        state.mean_magnitude[mic] += alpha * (magnitude - state.mean_magnitude[mic])
        current.offset[mic] -= min(max(current.offset[mic], -LEAK_DB), LEAK_DB)
    weight = min(magnitude / state.mean_magnitude[mic], 1.0)
    current.speech_frames[mic] = min(current.speech_frames[mic] + weight, MEAN_FRAMES)
    for f in lanes(len(state.ripple)):
        current.ripple[mic, f] += weight / current.speech_frames[mic] * (state.ripple[f] - current.ripple[mic, f])


@formula
def _get_min_step(segment: Segment, mic: int) -> float:
    return max(MIN_STEP_DEVIATIONS * math.sqrt(segment.variance[mic]), MIN_STEP_DB)


@formula
def _verify_step(state: GainSteps, mic: int) -> int:
    current, previous = state.current, state.previous
    step, progress = current.mean[mic] - previous.mean[mic], current.speech_frames[mic] / CONFIRMATION_FRAMES
    current.offset[mic] = previous.offset[mic] + step
    correlation = _correlate_ripples(current.ripple[mic], previous.ripple[mic]) if progress > 0.2 else 1.0
    if correlation < MIN_RIPPLE_CORRELATION * progress or 1.5 * abs(step) < _get_min_step(current, mic):
        return revoke_step(state, mic)
    state.is_tentative[mic] = progress < 1
    return NO_EVENT if state.is_tentative[mic] else CONFIRMED


@helper
def classify_frame(state: GainSteps, x: Complex2, mic: int) -> tuple[float, int]:
    """Update the statistics with `x`, (mics, bins). Returns its level ratio in dB, and the event that it causes."""
    ratio, magnitude = _measure_ratio(x, mic, state.ripple)
    current, event = state.current, NO_EVENT
    confirmed, error = state.previous if state.is_tentative[mic] else current, ratio - current.mean[mic]
    if magnitude == 0 or (current.frame_count[mic] and abs(error + current.offset[mic]) > MAX_STEP_DB):
        return ratio, NO_EVENT
    if confirmed.frame_count[mic] > WARMUP_FRAMES and abs(error) > _get_min_step(confirmed, mic):
        if error * state.outlier_sum[mic] < 0:
            state.outlier_sum[mic] = state.outlier_count[mic] = 0
        state.outlier_sum[mic] += error
        state.outlier_count[mic] += 1
        if state.outlier_count[mic] < OUTLIER_FRAMES:
            return ratio, NO_EVENT
        event = _start_segment(state, mic, current.mean[mic] + (state.outlier_sum[mic] + error) / (OUTLIER_FRAMES + 1))
    else:
        _extend_segment(state, mic, ratio, magnitude)
    state.outlier_sum[mic] = state.outlier_count[mic] = 0
    return ratio, max(event, _verify_step(state, mic) if state.is_tentative[mic] else NO_EVENT)
