"""Returns a talker's late reverberation to their slot.

In a reverberant room the network can take it for a second talker, in a slot whose own talker is silent. Reverberation
stays below the other slots' decaying envelope, and has that envelope's spectrum. A talker has not, however weak.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from nullsteer.kernels.network.offline import BIN_COUNT
from nullsteer.offline.refinement import MARGIN_SECONDS, Estimate, Refiner
from nullsteer.offline.spectra import HOP_SECONDS, get_power

DECAY_DB_PER_SECOND = 22.0  # of the envelope: slower than in any room for speech
SMOOTHING_FRAMES = 21
MAX_EXCESS = 0.07  # the fraction of a slot's magnitude above that envelope, in frames of reverberation
MAX_SCALED_EXCESS = 0.28  # the same, with the envelope scaled to...
SCALED_LEVEL_RATIO = 2.0  # ...this many times the slot's level
MIN_ENERGY_FRACTION = 8e-3  # of all slots, for the reverberation to be worth another pass


def compute_envelopes(magnitudes: Any) -> Any:
    """Return the running maximum over axis 0, which decays by DECAY_DB_PER_SECOND."""
    envelopes, decay = magnitudes.copy(), np.float32(10 ** (-DECAY_DB_PER_SECOND * HOP_SECONDS / 20))
    for previous, current in pairwise(envelopes):
        np.maximum(current, decay * previous, out=current)
    return envelopes


def is_below(magnitudes: Any, ceiling: Any, max_excess: float) -> Any:
    """Return for each frame whether, around it, less than `max_excess` of `magnitudes` exceeds `ceiling`."""
    balance = (np.maximum(magnitudes - ceiling, 0) - max_excess * magnitudes).sum(axis=1)
    return np.convolve(np.pad(balance, SMOOTHING_FRAMES // 2), np.ones(SMOOTHING_FRAMES), "valid") < 0


def find_reverberation(spectra: Any) -> tuple[Any, Any]:
    """From (frames, slots, bins), return flags of (frames, slots), and the slot that each frame's sound comes from."""
    powers = get_power(spectra[..., :BIN_COUNT])
    magnitudes = np.sqrt(powers[..., :-2:2] + powers[..., 1:-1:2] + powers[..., 2::2])
    envelopes = compute_envelopes(magnitudes)
    sources, flags = envelopes.sum(axis=2).argmax(axis=1), np.zeros(spectra.shape[:2], bool)
    for slot, own in enumerate(magnitudes.swapaxes(0, 1)):
        others = np.delete(envelopes, slot, axis=1).max(axis=1)
        past = np.roll(others, 1, axis=0)
        scaled = past * (SCALED_LEVEL_RATIO * own.sum(axis=1) / (past.sum(axis=1) + 1e-12))[:, None]
        flags[:, slot] = (
            is_below(own, others, MAX_EXCESS) & is_below(own, scaled, MAX_SCALED_EXCESS) & (sources != slot)
        )
    return flags, sources


def fold_reverberation(refiner: Refiner, estimate: Estimate) -> Estimate:
    """Move each slot's frames of reverberation to their source, and refine once more if they matter."""
    spectra, mics = estimate.spectra, estimate.reference_mics
    (flags, sources), frames = find_reverberation(spectra), np.arange(len(spectra))
    moved_power = np.einsum("ts,tsf->tf", flags, power := get_power(spectra))
    if moved_power.sum() <= MIN_ENERGY_FRACTION * power.sum():
        return estimate
    enabled = refiner.detect_sound(estimate, MARGIN_SECONDS) & ~flags
    enabled[frames, sources] |= flags.any(axis=1)
    rest = refiner.spectra[frames, mics[sources]] - spectra[frames, sources]
    spectra[frames, sources] += rest * np.sqrt(moved_power / np.maximum(get_power(rest), moved_power + 1e-20))
    spectra[flags] = 0
    return refiner.refine_once(mics, refiner.stft.synthesize(spectra), enabled)
