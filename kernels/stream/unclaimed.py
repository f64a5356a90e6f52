"""Routes speech that no slot outputs.

With several free slots, each can take a newcomer for another slot's talker, and then all reject them. Every slot still
reports how much of the rest is not noise, so the speech that is missing from all estimates can be measured.

It goes to an output at once. The slot adapts to it only if the tie persists: a wrong route would merge two talkers.
"""

from typing import NamedTuple

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Int1, Real1
from nullsteer.kernels.stream.features import Features, Spectra, get_signature_score
from nullsteer.kernels.stream.network import Gains
from nullsteer.kernels.stream.signatures import BIN_COUNT

MIN_UNCLAIMED_FRACTION = 0.25  # of the microphones' magnitude, from which routing begins...
FULL_UNCLAIMED_FRACTION = 0.45  # ...and at which it is complete
MIN_UNCERTAINTY = 0.05  # p·(1 − p) of the receiving slot's speech probability p
SIGNATURE_WEIGHT = 2.0  # of a slot's signature score, beside that
DECAY = 0.9  # of the routing's weight, in a step
MIN_WEIGHT = 0.05
ROUTED_TIME_CONSTANT_SECONDS = 4.0
MIN_PERSISTENT_SECONDS = 0.5  # of routed speech, from which the receiving slot adapts to it


class Unclaimed(NamedTuple):
    step_seconds: float
    gains: Real1 = Shape("width")  # that give the unclaimed speech from a microphone
    weight: Adaptive[Real1] = Shape(1)  # 0 to 1
    slot: Adaptive[Int1] = Shape(1)  # that receives it while `weight` is positive
    routed_seconds: Adaptive[Real1] = Shape(1)  # a leaky integral of `weight`


@kernel
def measure_unclaimed(state: Unclaimed, features: Features, spectra: Spectra, gains: Gains) -> float:
    """Fill `state.gains`, and return their mean, weighted by the microphones' magnitudes."""
    scale, slot_count, unclaimed_sum, magnitude_sum = features.scale[0], len(spectra.linear), 0.0, EPSILON
    for f in lanes(BIN_COUNT):
        speech = claimed = power = 0.0
        for slot in range(slot_count):
            mic = features.reference_mics[slot]
            x, inverse_power = scale * spectra.microphones[mic, f], 1 / features.powers[mic, f]
            estimate = gains.microphone[slot, f] * x + gains.linear[slot, f] * (scale * spectra.linear[slot, f])
            speech += max(1 - gains.noise_fraction[slot, f] * abs_squared(x - estimate) * inverse_power, 0)
            claimed += sqrt(abs_squared(estimate) * inverse_power)
            power += features.powers[mic, f]
        state.gains[f] = max(speech * (1 / slot_count) - claimed, 0)
        unclaimed_sum, magnitude_sum = unclaimed_sum + sqrt(power) * state.gains[f], magnitude_sum + sqrt(power)
    return sum_lanes(unclaimed_sum) / sum_lanes(magnitude_sum)


@helper
def _score_signature(state: Unclaimed, features: Features, slot: int) -> float:
    """Return how well the unclaimed speech fits the slot's slow signature."""
    score, weight_sum = 0.0, EPSILON
    for f in lanes(BIN_COUNT):
        weight = state.gains[f] * features.saliency[f] * features.saliency[f]
        score += weight * get_signature_score(features, len(features.positions) + slot, f)
        weight_sum += weight
    return sum_lanes(score) / sum_lanes(weight_sum)


@kernel
def route_unclaimed(state: Unclaimed, features: Features, fraction: float, probabilities: Real1) -> None:
    """Update `state.weight`. A new route goes to the slot whose signature fits, or else to the most uncertain."""
    ramp = (fraction - MIN_UNCLAIMED_FRACTION) / (FULL_UNCLAIMED_FRACTION - MIN_UNCLAIMED_FRACTION)
    weight = min(max(ramp, DECAY * state.weight[0]), 1.0)
    if state.weight[0] < MIN_WEIGHT and weight > 0:
        max_uncertainty = max_priority = 0.0
        for slot in range(len(probabilities)):
            uncertainty = probabilities[slot] * (1 - probabilities[slot])
            max_uncertainty = max(max_uncertainty, uncertainty)
            priority = uncertainty + SIGNATURE_WEIGHT * max(_score_signature(state, features, slot), 0.0)
            if priority > max_priority:
                state.slot[0], max_priority = slot, priority
        weight = 0.0 if max_uncertainty < MIN_UNCERTAINTY or ramp <= 0 else weight
    state.weight[0] = weight
    state.routed_seconds[0] += state.step_seconds * (weight - state.routed_seconds[0] / ROUTED_TIME_CONSTANT_SECONDS)


@kernel
def get_route_weights(state: Unclaimed, slot: int) -> tuple[float, float]:
    """Return the weight of the unclaimed speech in the slot's output, and in the estimate that it adapts to."""
    weight = state.weight[0] if slot == state.slot[0] else 0.0
    return weight, weight if state.routed_seconds[0] > MIN_PERSISTENT_SECONDS else 0.0
