"""Asynchronous resampling from the capture device's clock to the playback device's. soxr cannot run in a callback.

A proportional controller adjusts the read speed so that the minimum reserve of each window equals a margin. The delay
is therefore as short as the devices' block sizes allow, and returns to that after an xrun.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.resampling import PHASE_COUNT, create_sinc_filters
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.state import Double1, Int1, Real1, Real2, aligned_zeros, create_counters

TAP_COUNT = 32
MARGIN_SECONDS = 0.003  # beyond one capture block
BACKOFF_SECONDS = 0.003  # added to the margin at each underrun
MAX_BACKOFF_SECONDS = 0.05
BACKOFF_DECAY = 0.98  # per window
WINDOW_SECONDS = 1.0
CORRECTION_SECONDS = 3.0  # the controller's time constant
MAX_SPEED_CORRECTION = 0.003  # 5 cents; crystals differ by a tenth of this
SKIP_SECONDS = 0.02  # a larger excess reserve is skipped, as the controller would take too long
DECLICK_SECONDS = 0.003  # the time constant at which the step at an underrun or a skip decays


class DriftState(NamedTuple):
    """Counts are in input frames. Arrays without a stated shape are (1,)."""

    rate: int  # of the input
    ratio: float  # input frames per output frame, by the nominal rates
    filters: Real2  # (PHASE_COUNT + 1, TAP_COUNT)
    position: Int1  # the read position's integer part
    fraction: Double1  # and its fractional part
    speed_correction: Double1
    backoff_seconds: Double1
    min_reserve: Int1  # in this window
    window_position: Int1
    is_playing: Int1
    last_sample: Real1  # (channels,)
    step: Real1  # (channels,) the remainder of the last discontinuity


def create_drift_state(rate: int, output_rate: int, channel_count: int, position: int) -> DriftState:
    return DriftState(
        rate=rate,
        ratio=rate / output_rate,
        filters=create_sinc_filters(TAP_COUNT, min(1.0, output_rate / rate)),
        position=np.array([position], np.int64),
        fraction=np.zeros(1),
        speed_correction=np.zeros(1),
        backoff_seconds=np.zeros(1),
        min_reserve=create_counters(1),
        window_position=create_counters(1),
        is_playing=create_counters(1),
        last_sample=aligned_zeros(channel_count),
        step=aligned_zeros(channel_count),
    )


@helper
def _update_speed(state: DriftState, reserve: int, margin: float, consumed: int) -> bool:
    """Run the controller at the end of each window. Return whether the read position skipped."""
    state.min_reserve[0] = min(state.min_reserve[0], reserve) if state.window_position[0] else reserve
    state.window_position[0] += consumed
    if state.window_position[0] < WINDOW_SECONDS * state.rate:
        return False
    state.window_position[0] = 0
    state.backoff_seconds[0] *= BACKOFF_DECAY
    excess = state.min_reserve[0] - margin
    if excess > SKIP_SECONDS * state.rate:
        state.position[0] += int(excess)
        return True
    correction = excess / state.rate / CORRECTION_SECONDS
    state.speed_correction[0] = min(max(correction, -MAX_SPEED_CORRECTION), MAX_SPEED_CORRECTION)
    return False


@helper
def _interpolate_history(state: DriftState, history: Real2, out: Real2) -> None:
    position, fraction = state.position[0], state.fraction[0]
    for i in range(len(out)):
        phase = int(fraction * PHASE_COUNT)
        before, after, phase_fraction = state.filters[phase], state.filters[phase + 1], fraction * PHASE_COUNT - phase
        index = (position - TAP_COUNT) % len(history)
        for tap in range(TAP_COUNT):
            weight = before[tap] + phase_fraction * (after[tap] - before[tap])
            for k in range(out.shape[1]):
                out[i, k] += weight * history[index, k]
            index = index + 1 if index + 1 < len(history) else 0
        fraction += state.ratio * (1 + state.speed_correction[0])
        position, fraction = position + int(fraction), fraction - int(fraction)
    state.position[0], state.fraction[0] = position, fraction


@helper
def _smooth_discontinuity(state: DriftState, is_discontinuous: bool, out: Real2) -> None:
    decay = 1 - state.ratio / state.rate / DECLICK_SECONDS
    for k in range(out.shape[1]):
        step = state.last_sample[k] - out[0, k] if is_discontinuous else state.step[k]
        for i in range(len(out)):
            out[i, k] += step
            step = step * decay if abs(step) > 1e-9 else 0  # flush denormals
        state.last_sample[k], state.step[k] = out[len(out) - 1, k], step


@kernel
def read_resampled(state: DriftState, history: Real2, written_count: int, block_size: int, out: Real2) -> bool:
    """Fill `out`, (frames, channels), from the ring buffer `history`, and return whether an underrun began.

    `written_count` frames were written to `history` so far, `block_size` at a time.
    """
    consumed = int(len(out) * state.ratio * (1 + MAX_SPEED_CORRECTION)) + 1
    reserve = written_count - state.position[0] - consumed
    margin = block_size + (MARGIN_SECONDS + state.backoff_seconds[0]) * state.rate
    is_playing = reserve >= (0 if state.is_playing[0] else margin)
    is_discontinuous, state.is_playing[0] = is_playing != state.is_playing[0], is_playing
    out[:] = 0
    if is_playing:
        is_discontinuous |= _update_speed(state, reserve, margin, consumed)
        _interpolate_history(state, history, out)
    elif is_discontinuous:
        state.backoff_seconds[0] = min(state.backoff_seconds[0] + BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
    _smooth_discontinuity(state, is_discontinuous, out)
    return is_discontinuous and not is_playing
