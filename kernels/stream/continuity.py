"""Corrects two errors of the network: it takes some walks for a newcomer, and may start a pair in the wrong order."""

from typing import Any

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.approx import exp
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import Double1, Int1, Real1
from nullsteer.kernels.stream.features import Features
from nullsteer.kernels.stream.network import Gains, Network
from nullsteer.kernels.stream.signatures import BIN_COUNT, Signatures, commit_frames, has_own_microphone

NEW_SECONDS = 0.6  # of speech, until which a slot's talker may turn out to be another slot's
SETTLED_SECONDS = 0.8  # of speech, from which an output keeps such a talker
MAX_PAUSE_SECONDS = 1.0  # since that output's last speech
MAX_PROBABILITY_SUM = 1.3  # of speech in both slots: more is two talkers
HANDOVER_MARGIN = 0.3  # of the probability of speech
MAX_LAG_DIFFERENCE_SAMPLES = 1.0
MAX_DISTANCE_RATIO = 1.7  # of the new slot's frames from the settled slot's fast signature, to that signature's scatter
DUPLICATE_DISTANCE_RATIO = 1.4  # the same, below which the settled slot takes the new one's part too
MIN_SIDE_SAMPLES = 0.4  # of lag, from which a talker counts as being to one side of another
ORDERING_SECONDS = 1.5  # of speech, until which two slots may be put in order


@helper
def exchange_values(first: Any, second: Any) -> None:
    for i in range(len(first)):
        first[i], second[i] = second[i], first[i]


@helper
def _compute_distance_ratio(signatures: Signatures, new: int, settled: int) -> float:
    summed, weight_sum, new_mean, mean = 0.0, EPSILON, signatures.means[new], signatures.means[settled]
    for f in lanes(BIN_COUNT):
        distance, weight = 1.0, signatures.weights[new, f] * signatures.confidences[settled, f]
        for plane in range(len(mean)):
            distance += mean[plane, f] * (mean[plane, f] - 2 * new_mean[plane, f])
        summed, weight_sum = summed + weight * distance * exp(-signatures.log_scatters[settled, f]), weight_sum + weight
    return sum_lanes(summed) / sum_lanes(weight_sum)


@helper
def _exchange_signatures(signatures: Signatures, first: int, second: int) -> None:
    for offset in 0, len(signatures.lags):
        exchange_values(signatures.means[offset + first].reshape(-1), signatures.means[offset + second].reshape(-1))
        exchange_values(signatures.weights[offset + first], signatures.weights[offset + second])
    commit_frames(signatures)


@helper
def exchange_slots(features: Features, network: Network, nominal_mics: Int1, first: int, second: int) -> None:
    """Exchange the signatures, the reference microphones and the network's recurrent state of two slots."""
    states = network.trunk.forward_state
    _exchange_signatures(features.signatures, first, second)
    exchange_values(features.positions[first : first + 1], features.positions[second:])
    exchange_values(nominal_mics[first : first + 1], nominal_mics[second:])
    for layer in range(len(states)):
        exchange_values(states[layer, first].reshape(-1), states[layer, second].reshape(-1))


@helper
def _has_own_microphone(signatures: Signatures, slot: int) -> bool:
    return has_own_microphone(signatures.means[slot], signatures.weights[slot], signatures.mic_count)


@helper
def _is_same_talker(signatures: Signatures, speech_seconds: Double1, new: int, settled: int) -> bool:
    return (
        speech_seconds[new] < NEW_SECONDS
        and signatures.pause_seconds[new] == 0
        and speech_seconds[settled] > SETTLED_SECONDS
        and signatures.pause_seconds[settled] < MAX_PAUSE_SECONDS
        and abs(signatures.lags[new] - signatures.lags[settled]) < MAX_LAG_DIFFERENCE_SAMPLES
        and _compute_distance_ratio(signatures, new, settled) < MAX_DISTANCE_RATIO
        and not (_has_own_microphone(signatures, new) or _has_own_microphone(signatures, settled))
    )


@kernel
def follow_handovers(
    features: Features, network: Network, speech_seconds: Double1, nominal_mics: Int1, owners: Int1
) -> None:
    """Where the network hands a talker over to a spare slot, the two slots exchange outputs.

    `owners` gets each slot's own index, or for a spare slot that shares a talker, the index of that talker's slot.
    """
    signatures, probabilities = features.signatures, network.speech_probabilities
    for slot in range(len(owners)):
        owners[slot] = slot
    for new in range(len(speech_seconds)):
        for settled in range(len(speech_seconds)):
            overlaps = probabilities[new] + probabilities[settled] > MAX_PROBABILITY_SUM
            if overlaps or not _is_same_talker(signatures, speech_seconds, new, settled):
                continue
            speech_seconds[new] = 0
            if _compute_distance_ratio(signatures, new, settled) < DUPLICATE_DISTANCE_RATIO:
                owners[new] = settled
            if probabilities[new] > probabilities[settled] + HANDOVER_MARGIN:
                exchange_slots(features, network, nominal_mics, new, settled)
                signatures.pause_seconds[settled] = 0
                return


@helper
def merge_shared_talkers(owners: Int1, gains: Gains, probabilities: Real1) -> None:
    """Move each spare slot's gains to its owner, so that two equal signatures do not keep splitting a talker."""
    for slot in range(len(owners)):
        owner = owners[slot]
        if owner == slot:
            continue
        probabilities[owner] = max(probabilities[owner], probabilities[slot])
        for f in lanes(gains.microphone.shape[1]):
            gain = gains.microphone[owner, f] + gains.microphone[slot, f] + gains.linear[slot, f]
            scale = 1 / max(sqrt(abs_squared(gain + gains.linear[owner, f])), 1)
            gains.microphone[owner, f], gains.linear[owner, f] = scale * gain, scale * gains.linear[owner, f]
            gains.microphone[slot, f], gains.linear[slot, f] = 0j, 0j


@kernel
def order_new_pair(signatures: Signatures, speech_seconds: Double1, positions: Real1) -> None:
    """Exchange the signatures of two new slots whose lags contradict `positions`, before only the low bins swap."""
    if len(positions) != 2 or (signatures.lags[0] - signatures.lags[1]) * positions[0] < MIN_SIDE_SAMPLES:
        return
    for slot in range(2):
        if not NEW_SECONDS < speech_seconds[slot] < ORDERING_SECONDS:
            return
        if _has_own_microphone(signatures, slot):
            return
    _exchange_signatures(signatures, 0, 1)
