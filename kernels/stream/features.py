"""The causal network's inputs for each bin of a frame. training/live/features.py states them in PyTorch.

All are ratios, so the input's level does not matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.approx import log
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lane_index, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import (
    Adaptive,
    Complex1,
    Complex2,
    Int1,
    Real1,
    Real2,
    aligned_copy,
)
from nullsteer.kernels.stream.signatures import BIN_COUNT, ROOT_2, Signatures, accumulate_frame, compute_log_distances

FEATURE_COUNT = 24
LEVEL_SECONDS = 2.0
POWER_FLOOR = 1e-5  # relative to the running level
MIN_LEVEL = 1e-12  # the fourth root of a power, relative to the first frame's
OCCUPIED_SECONDS = 0.3  # of accumulated weight
MIN_SPEECH_PROBABILITY = 0.3  # from which a frame starts to count as the slot's speech
FULL_SPEECH_PROBABILITY = 0.7


class Spectra(NamedTuple):
    """One frame, with at least BIN_COUNT bins."""

    microphones: Complex2
    linear: Complex2  # (slots, bins): the beamformers' outputs
    playback: Complex2  # (2, bins): the predicted echo and the loudspeaker's signal; no rows without a reference


class Features(NamedTuple):
    step_seconds: float
    reference_mics: Int1  # (slots,)
    positions: Adaptive[Real1]  # (slots,) from −1 to 1
    signatures: Signatures
    unit: Adaptive[Real1] = Shape(1)  # the inverse of the first frame's magnitude: a gain of 2ⁿ then changes no bit
    bin_levels: Adaptive[Real1] = Shape(BIN_COUNT)  # running means of the fourth root of the power
    playback_level: Adaptive[Real1] = Shape(1)
    level_weight: Adaptive[Real1] = Shape(1)  # what those means hold of a constant, which starts at 0
    scale: Real1 = Shape(1)  # of amplitudes, to the running level
    saliency: Real1 = Shape(BIN_COUNT)  # from 0 to 1: the frame against the bin's running level
    powers: Real2 = Shape("mics", BIN_COUNT)  # scaled and floored
    unit_vectors: Complex2 = Shape("mics", BIN_COUNT)
    planes: Real2 = Shape("plane_count", BIN_COUNT)
    pair_phase: Complex1 = Shape(BIN_COUNT)
    log_distances: Real2 = Shape("rows", BIN_COUNT)
    playback_feature: Real1 = Shape(BIN_COUNT)
    weights: Real2 = Shape(2, BIN_COUNT)  # of the frame in a slot's signature, and the largest mask


def create_features(signatures: Signatures, reference_mics: Int1, step_seconds: float) -> Features:
    slot_count, mic_count = len(reference_mics), signatures.mic_count
    return allocate_state(
        Features,
        step_seconds=step_seconds,
        reference_mics=reference_mics,
        positions=aligned_copy(np.linspace(-1, 1, slot_count) * (slot_count > 1)),
        signatures=signatures,
        mics=mic_count,
        plane_count=mic_count**2,
        rows=len(signatures.means),
    )


@helper
def _update_levels(state: Features, spectra: Spectra) -> bool:
    """Update the running levels. Return False for digital silence, which leaves them unchanged."""
    mics, roots, levels, magnitude_sum = spectra.microphones, state.saliency, state.bin_levels, 0.0
    for f in lanes(BIN_COUNT):
        summed = 0.0
        for mic in range(len(mics)):
            summed += abs_squared(mics[mic, f])
        roots[f] = sqrt(summed * (1 / len(mics)))
        magnitude_sum += roots[f]
    if sum_lanes(magnitude_sum) == 0:
        return False
    if state.unit[0] == 0:
        state.unit[0] = BIN_COUNT / sum_lanes(magnitude_sum)
    rate, level_sum = 1 - math.exp(-state.step_seconds / LEVEL_SECONDS), 0.0
    state.level_weight[0] += rate * (1 - state.level_weight[0])
    for f in lanes(BIN_COUNT):
        roots[f] = sqrt(roots[f] * state.unit[0])
        levels[f] += rate * (roots[f] - levels[f])
        level_sum += levels[f]
    correction = 1 / state.level_weight[0]
    level = sum_lanes(level_sum) * correction / BIN_COUNT + MIN_LEVEL
    state.scale[0] = state.unit[0] / (level * level)
    for f in lanes(BIN_COUNT):
        state.saliency[f] = roots[f] / (roots[f] + correction * levels[f] + POWER_FLOOR**0.25 * level)
    if len(spectra.playback):
        roots, root_sum = state.playback_feature, 0.0
        for f in lanes(BIN_COUNT):
            roots[f] = sqrt(sqrt(abs_squared(spectra.playback[1, f])) * state.unit[0])
            root_sum += roots[f]
        state.playback_level[0] += rate * (sum_lanes(root_sum) / BIN_COUNT - state.playback_level[0])
        for f in lanes(BIN_COUNT):
            ratio = roots[f] * (1 / (correction * state.playback_level[0] + MIN_LEVEL))
            state.playback_feature[f] = log(1 + ratio * ratio) * 0.5
    return True


@kernel
def analyze_frame(state: Features, spectra: Spectra) -> bool:
    """Compute the features that all slots share. Return False for digital silence, which has none."""
    if not _update_levels(state, spectra):
        return False
    mics = spectra.microphones
    powers = state.powers
    unit = state.unit_vectors
    planes = state.planes
    scale = state.scale[0]
    size, first, last = len(mics), state.signatures.pair[0], state.signatures.pair[1]
    for f in lanes(BIN_COUNT):
        magnitude_sum = 0.0
        for mic in range(size):
            powers[mic, f] = abs_squared(scale * mics[mic, f]) + POWER_FLOOR
            magnitude_sum += sqrt(powers[mic, f])
        for mic in range(size):
            unit[mic, f] = scale * mics[mic, f] / sqrt(sqrt(powers[mic, f]) * magnitude_sum)
            planes[mic * size + mic, f] = abs_squared(unit[mic, f])
            for other in range(mic):
                product = ROOT_2 * unit[other, f] * conj(unit[mic, f])
                planes[other * size + mic, f], planes[mic * size + other, f] = product.real, product.imag
        first_phase = scale * mics[first, f] / sqrt(powers[first, f])
        last_phase = scale * mics[last, f] / sqrt(powers[last, f])
        state.pair_phase[f] = first_phase * conj(last_phase)
    compute_log_distances(state.signatures, planes, state.log_distances)
    return True


@formula
def get_signature_score(state: Features, row: int, f: Any) -> Any:
    """Return the frame's log distance to the background's signature less that to signature `row`, by confidence."""
    distances = state.log_distances
    return 0.5 * state.signatures.confidences[row, f] * (distances[len(distances) - 1, f] - distances[row, f])


@formula
def _get_misfit(state: Features, row: int, f: Any) -> Any:
    signatures = state.signatures
    return 0.5 * signatures.confidences[row, f] * (state.log_distances[row, f] - signatures.log_scatters[row, f])


@formula
def _match_delay(state: Features, slot: int, template: int, f: Any) -> Any:
    return (conj(state.signatures.delay_templates[slot, template, f]) * state.pair_phase[f]).real


@helper
def compute_features(state: Features, spectra: Spectra, slot: int, first_bin: int, features: Real2) -> None:
    """Fill `features`, (FEATURE_COUNT, bins from `first_bin` on), after `analyze_frame`."""
    scale, mic, position = state.scale[0], state.reference_mics[slot], state.positions[slot]
    slot_count = len(state.positions)
    for out in lanes(features.shape[1]):
        f = lane_index(first_bin + out.start)
        x, y = scale * spectra.microphones[mic, f], scale * spectra.linear[slot, f]
        inverse = 1 / state.powers[mic, f]
        cross = y * conj(x) * (sqrt(inverse) / sqrt(abs_squared(y) + POWER_FLOOR))
        other_linear = other_mic = other_fast = other_slow = other_match = 0 * inverse
        for other in range(slot_count):
            if other != slot:
                other_linear = max(other_linear, abs_squared(scale * spectra.linear[other, f]))
                other_fast = max(other_fast, get_signature_score(state, other, f))
                other_slow = max(other_slow, get_signature_score(state, slot_count + other, f))
                other_match = max(other_match, _match_delay(state, other, 0, f) + 1)
        for other in range(len(state.powers)):
            if other != mic:
                other_mic = max(other_mic, state.powers[other, f])
        fast, slow = get_signature_score(state, slot, f), get_signature_score(state, slot_count + slot, f)
        slow_weight, match = state.signatures.weights[slot_count + slot, f], _match_delay(state, slot, 0, f)
        echo = abs_squared(scale * spectra.playback[0, f]) if len(spectra.playback) else 0 * inverse
        features[0, out] = log(state.powers[mic, f]) * 0.2
        features[1, out] = 4 * state.saliency[f] - 2
        features[2, out] = log(abs_squared(y) * inverse + 1e-4) * 0.25
        features[3, out] = log(abs_squared(x - y) * inverse + 1e-4) * 0.25
        features[4, out], features[5, out] = cross.real, cross.imag
        features[6, out] = log(other_linear * inverse + 1e-3) * 0.25
        features[7, out] = log(other_mic * inverse + 1e-4) * (1 / 3)
        features[8, out], features[9, out] = state.pair_phase[f].real, position * state.pair_phase[f].imag
        features[10, out], features[11, out], features[12, out] = fast, fast - other_fast, _get_misfit(state, slot, f)
        features[13, out], features[14, out] = slow, slow - other_slow
        features[15, out] = _get_misfit(state, slot_count + slot, f)
        features[16, out] = _get_misfit(state, 2 * slot_count, f)
        features[17, out] = slow_weight / (slow_weight + OCCUPIED_SECONDS)
        features[18, out], features[19, out] = match, match - other_match + 1
        features[20, out] = 3 * position * _match_delay(state, slot, 1, f)
        features[21, out] = log(1 + echo * inverse) * 0.25
        features[22, out], features[23, out] = state.playback_feature[f], 0 * inverse + position


@kernel
def update_signatures(state: Features, spectra: Spectra, estimates: Complex2, probabilities: Real1) -> None:
    """Add the analysed frame to a slot's signatures where its estimate dominates, and elsewhere to the background."""
    weights, largest_mask, seconds, scale = state.weights[0], state.weights[1], state.step_seconds, state.scale[0]
    largest_mask[:] = 0
    for slot in range(len(estimates)):
        activity = (probabilities[slot] - MIN_SPEECH_PROBABILITY) / (FULL_SPEECH_PROBABILITY - MIN_SPEECH_PROBABILITY)
        speech_seconds = min(max(activity, 0.0), 1.0) * seconds
        for f in lanes(BIN_COUNT):
            x, estimate = scale * spectra.microphones[state.reference_mics[slot], f], scale * estimates[slot, f]
            mask = abs_squared(estimate) / (abs_squared(estimate) + abs_squared(x - estimate) + EPSILON)
            weights[f] = speech_seconds * (mask * state.saliency[f]) * (mask * state.saliency[f])
            largest_mask[f] = max(largest_mask[f], mask)
        if speech_seconds > 0:
            accumulate_frame(state.signatures, slot, state.planes, weights, speech_seconds)
    for f in lanes(BIN_COUNT):
        rest = (1 - largest_mask[f]) * state.saliency[f]
        weights[f] = seconds * rest * rest
    accumulate_frame(state.signatures, len(estimates), state.planes, weights, seconds)
