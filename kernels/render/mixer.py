"""The last stages of the audio path. Every change of gain is ramped.

The mixer passes each talker, gated on request, or its reference microphone while the engine is bypassed. The router
then assigns the talkers to the outputs.
"""

from typing import NamedTuple

from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.controls import ALL_TALKERS, BY_DIRECTION, BYPASSED, SELECTED_TALKER
from nullsteer.kernels.runtime.ring import get_ring_view, write_ring
from nullsteer.kernels.runtime.schedule import FAULT, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Double1, Int1, Real1, Real2

RAMP_SECONDS = 0.02
NO_TALKER = -1


@helper
def _add_ramped(samples: Real1, gain: float, is_on: bool, step: float, mixed: Real1) -> float:
    """Add `samples` to `mixed`, with a gain that moves by `step` towards 0 or 1. Returns the new gain."""
    new_gain = min(gain + step, 1.0) if is_on else max(gain - step, 0.0)
    slope = (new_gain - gain) / len(mixed)
    for i in range(len(mixed) if gain or new_gain else 0):
        mixed[i] += (gain + slope * (i + 1)) * samples[i]
    return new_gain


@formula
def _is_bypassed(counters: Int1, controls: Double1) -> bool:
    return counters[FAULT] != 0 or controls[BYPASSED] != 0


class Mixer(NamedTuple):
    counters: Int1
    controls: Double1
    block_seconds: float
    is_gated: int
    is_open: Int1  # (talkers,)
    reference_mics: Int1  # (talkers,)
    talkers: Real2  # ring
    microphones: Real2  # ring
    lag: int  # samples by which `talkers` lags `microphones`
    target: Real2  # ring
    talker_gains: Real1 = Shape("count")
    microphone_gains: Real1 = Shape("count")
    mixed: Real1 = Shape("block_size")


@kernel
def mix_talkers(state: Mixer) -> None:
    now, mixed, is_bypassed = state.counters[SAMPLE_COUNT], state.mixed, _is_bypassed(state.counters, state.controls)
    step = state.block_seconds / RAMP_SECONDS
    for k in range(len(state.target)):
        talker = get_ring_view(state.talkers, k, now, len(mixed))
        microphone = get_ring_view(state.microphones, state.reference_mics[k], now - state.lag, len(mixed))
        is_audible = not is_bypassed and (state.is_open[k] != 0 or not state.is_gated)
        mixed[:] = 0
        state.talker_gains[k] = _add_ramped(talker, state.talker_gains[k], is_audible, step, mixed)
        state.microphone_gains[k] = _add_ramped(microphone, state.microphone_gains[k], is_bypassed, step, mixed)
        write_ring(state.target, k, now - len(mixed), mixed)


class Router(NamedTuple):
    counters: Int1
    controls: Double1
    block_seconds: float
    selected: Int1  # (1,) the talker in the target direction, or NO_TALKER
    talkers: Real2  # ring
    gains: Real2  # (outputs, talkers)
    target: Real2  # ring: the outputs, then optionally each talker regardless of the controls
    mixed: Real1 = Shape("block_size")


@kernel
def route_talkers(state: Router) -> None:
    now, mixed, gains, block_size = state.counters[SAMPLE_COUNT], state.mixed, state.gains, len(state.mixed)
    requested = int(state.controls[SELECTED_TALKER])
    selected = state.selected[0] if requested == BY_DIRECTION else requested - 1
    if selected == NO_TALKER and _is_bypassed(state.counters, state.controls):
        selected = 0
    step = 1.0 if now == block_size else state.block_seconds / RAMP_SECONDS  # the first block needs no ramp
    for output in range(len(gains)):
        mixed[:] = 0
        for k in range(len(state.talkers)):
            talker = get_ring_view(state.talkers, k, now, block_size)
            is_routed = (k == output or len(gains) == 1) if requested == ALL_TALKERS else k == selected
            gains[output, k] = _add_ramped(talker, gains[output, k], is_routed, step, mixed)
        write_ring(state.target, output, now - block_size, mixed)
    for k in range(len(state.target) - len(gains)):
        write_ring(state.target, len(gains) + k, now - block_size, get_ring_view(state.talkers, k, now, block_size))
