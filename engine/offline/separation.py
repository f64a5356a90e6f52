"""The first separation of each window, which knows nothing of the others."""

from itertools import combinations

import numpy as np

from nullsteer.offline.activity import detect_speech
from nullsteer.offline.bands import Bands
from nullsteer.offline.initialization import gate_by_energy, split_by_level, split_speech
from nullsteer.offline.outages import find_outages, mute_frames
from nullsteer.offline.refinement import Estimate, Refiner
from nullsteer.offline.reverberation import fold_reverberation
from nullsteer.offline.segments import Segment, cut_segments
from nullsteer.offline.spectra import BufferPool, get_power

FIRST_SLOT_COUNT = 4  # at most; a window in which all are occupied is separated again with more
DOMINANT_RATIO = 4.0  # of a slot's power to that of the rest of its microphone
MAX_COMMON_POWER = 0.4  # in which two slots are both dominant, relative to the fainter...
MIN_SLOT_FRACTION = 0.05  # ...which counts as at least this much of all slots
CLOSE_MIC_MARGIN_DB = 7.0  # of the loudest microphone over the next, in the typical loud frame


def is_close_miked(refiner: Refiner) -> bool:
    """Return whether one microphone leads by CLOSE_MIC_MARGIN_DB in most loud frames.

    Outages do not count, unless different microphones are alone in them: those are gated tracks.
    """
    is_gated = len(np.unique(refiner.frame_power[refiner.is_single_mic].argmax(axis=1))) > 1
    second, first = np.sort(refiner.frame_power, axis=1)[:, -2:].T + 1e-30
    margins_db = 10 * (np.log10(first) - np.log10(second))
    return bool((np.sqrt(first) * (is_gated | ~find_outages(refiner))) @ np.sign(margins_db - CLOSE_MIC_MARGIN_DB) >= 0)


def has_duplicate_slots(refiner: Refiner, estimate: Estimate) -> bool:
    """Return whether two slots dominate the same bins and frames, which different talkers cannot."""
    y, x = (spectra[::2].swapaxes(0, 1) for spectra in (estimate.spectra, refiner.spectra[:, estimate.reference_mics]))
    powers = get_power(y)
    totals, dominant = powers.sum(axis=(1, 2)), powers * (powers > DOMINANT_RATIO * get_power(x - y))
    totals = np.maximum(totals, MIN_SLOT_FRACTION * totals.sum())
    return any(
        np.minimum(dominant[a], dominant[b]).sum() > MAX_COMMON_POWER * min(totals[a], totals[b])
        for a, b in combinations(range(len(totals)), 2)
    )


def separate_blindly(refiner: Refiner, max_slot_count: int, max_pass_count: int) -> Estimate:
    mic = refiner.levels.argmax(keepdims=True)
    if min(len(refiner.mixture), max_slot_count) == 1:
        return refiner.refine_until_converged(mic, gate_by_energy(refiner, mic), max_pass_count)
    speech, slot_count = refiner.refine_once(mic, gate_by_energy(refiner, mic)), min(max_slot_count, FIRST_SLOT_COUNT)
    if not (has_sound := refiner.detect_sound(speech)).any():
        return speech
    enabled = refiner.restrict_statistics(has_sound)
    while slot_count > 1:
        estimate = refiner.refine_until_converged(*split_speech(refiner, speech, slot_count), max_pass_count, enabled)
        if has_duplicate_slots(refiner, estimate):
            slot_count = max_slot_count = slot_count - 1
        elif slot_count < max_slot_count and detect_speech(estimate.activity).any(axis=0).all():
            slot_count = min(slot_count + 2, max_slot_count)
        else:
            return fold_reverberation(refiner, estimate)
    return refiner.refine_until_converged(mic, speech.signals, max_pass_count)


def analyze_window(
    bands: Bands, named_count: int, max_slot_count: int, max_pass_count: int, pool: BufferPool
) -> tuple[Estimate, list[Segment]]:
    refiner, mic_count = Refiner(bands.low, bands.low_echo, pool), len(bands.low)
    has_own_mics = mic_count > 1 and is_close_miked(refiner)
    if has_own_mics and named_count <= mic_count:
        estimate = refiner.refine_until_converged(np.arange(mic_count), split_by_level(refiner), max_pass_count)
    else:
        if not has_own_mics and (is_outage := find_outages(refiner)).any():
            refiner = Refiner(mute_frames(bands.low, is_outage), bands.low_echo, pool)
        estimate = separate_blindly(refiner, max_slot_count, max_pass_count)
    had_spare_slot = not has_own_mics and detect_speech(estimate.activity).any(axis=0).sum() < max_slot_count
    return estimate, [*cut_segments(refiner, estimate, has_own_mics, had_spare_slot, bands.level)]
