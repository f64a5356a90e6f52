"""Speech activity: thresholds with a hangover on each output's speech probability."""

from typing import NamedTuple

from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.state import Adaptive, Double1, Int1, Real1

OPEN_PROBABILITY = 0.2  # for the gate: to cut a word is worse than to pass a breath
ACTIVE_PROBABILITY = 0.6  # for labels and events
HANGOVER_SECONDS = 0.22


class Activity(NamedTuple):
    block_seconds: float
    probabilities: Real1  # (outputs,)
    speech_seconds: Adaptive[Double1]  # (outputs,) for which each has been active
    active_seconds_left: Adaptive[Real1] = Shape("outputs")
    open_seconds_left: Adaptive[Real1] = Shape("outputs")
    active: Adaptive[Int1] = Shape("outputs")
    open: Adaptive[Int1] = Shape("outputs")


@helper
def _apply_hangover(state: Activity, threshold: float, seconds_left: Real1, flags: Int1) -> None:
    for k in range(len(flags)):
        is_speech = state.probabilities[k] > threshold
        seconds_left[k] = HANGOVER_SECONDS if is_speech else max(seconds_left[k] - state.block_seconds, 0.0)
        flags[k] = seconds_left[k] > 0


@kernel
def update_activity(state: Activity) -> None:
    _apply_hangover(state, ACTIVE_PROBABILITY, state.active_seconds_left, state.active)
    _apply_hangover(state, OPEN_PROBABILITY, state.open_seconds_left, state.open)
    for k in range(len(state.active)):
        state.speech_seconds[k] += state.active[k] * state.block_seconds
