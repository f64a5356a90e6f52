"""Keeps each talker on its output, by tracking the delay that each output's talker had.

The cost of a change of delay is its square root. So an output whose talker has not moved is never reassigned, while
two talkers who have both moved keep their order from left to right.
"""

import math
from typing import NamedTuple

from nullsteer.kernels.papers.tdoa import Directions
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.state import Adaptive, Real1, Real2

UNIT_DELAY_SECONDS = 6e-5  # a change of delay that costs 1
JITTER_FRACTION = 0.1  # of that: a smaller change costs nearly nothing
CONFIDENCE_SCALE = 1 / 1.4  # on the quality of a delay's fit
LEVEL_COST = 3.0  # of a reversal in which microphone each talker is louder at
SIDE_COST = 3.0  # initially, of the left talker on the right output
MIN_SAVING = 0.15  # of cost, for a swap
TRACKING_SECONDS = 1.2  # time constant


class OutputOrder(NamedTuple):
    alpha: float
    min_saving: float
    delay: Adaptive[Real1]  # (talkers,) seconds
    side_weight: Adaptive[Real1] = Shape(1, fill=1)  # decays in the first seconds of speech
    level_difference: Adaptive[Real2] = Shape("talkers", "talkers", fill=0.2)


@formula
def _get_cost(change: float) -> float:
    return math.sqrt(abs(change) / UNIT_DELAY_SECONDS + JITTER_FRACTION)


@kernel
def update_output_order(state: OutputOrder, directions: Directions, a: int, b: int, level_difference: float) -> bool:
    """True if outputs `a` and `b` should be swapped in every bin. Otherwise their tracked delays are updated."""
    delay_a, confidence_a = directions.delay[a, 0], CONFIDENCE_SCALE * directions.quality[a, 0]
    delay_b, confidence_b = directions.delay[b, 0], CONFIDENCE_SCALE * directions.quality[b, 0]
    saving = confidence_a * (_get_cost(delay_a - state.delay[a]) - _get_cost(delay_a - state.delay[b]))
    saving += confidence_b * (_get_cost(delay_b - state.delay[b]) - _get_cost(delay_b - state.delay[a]))
    side = math.tanh((delay_a - delay_b) / UNIT_DELAY_SECONDS)
    saving += SIDE_COST * state.side_weight[0] * min(confidence_a, confidence_b) * side
    if saving - LEVEL_COST * level_difference * state.level_difference[a, b] > state.min_saving:
        return True
    state.delay[a] += state.alpha * confidence_a * (delay_a - state.delay[a])
    state.delay[b] += state.alpha * confidence_b * (delay_b - state.delay[b])
    alpha = state.alpha * (confidence_a + confidence_b) / 2
    state.level_difference[a, b] += alpha * (level_difference - state.level_difference[a, b])
    state.side_weight[0] *= 1 - min(2 * state.alpha * max(confidence_a, confidence_b) / (len(state.delay) - 1), 1.0)
    return False
