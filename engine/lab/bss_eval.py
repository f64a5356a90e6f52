"""BSS Eval in windows. Filters are fitted per window, so talkers may move, and energies add up over windows."""

from itertools import pairwise

import numpy as np
from fast_bss_eval.numpy.metrics import square_cosine_metrics
from numpy.typing import NDArray

WINDOW_SECONDS = 2.0
FILTER_TAPS = 512  # BSS Eval's usual length, at any rate
RIDGE = 1e-9  # keeps a window with a silent or band-limited reference solvable
MIN_RATIO = 1e-10  # limits ratios to ±100 dB


def split_windows(sample_count: int, length: int) -> list[slice]:
    """The last window includes the remainder, since the filters would overfit a short one."""
    starts = range(0, max(sample_count - length, 0) + 1, length)
    return [slice(start, stop) for start, stop in pairwise([*starts, sample_count])]


def decompose_energy(images: NDArray, signals: NDArray) -> NDArray:
    """Return the target, interference and artefact energy of each signal against each talker's image.

    (samples, talkers, mics), (samples, signals) -> (3, talkers, mics, signals)
    """
    rows = np.ascontiguousarray(signals.T, float)
    fractions = [
        square_cosine_metrics(_normalize_rows(references), _normalize_rows(rows), FILTER_TAPS, load_diag=RIDGE)
        for references in np.ascontiguousarray(images.T, float)
    ]
    target, any_talker = np.stack(fractions, axis=2)
    return np.stack([target, any_talker - target, 1 - any_talker]).clip(0) * np.sum(rows**2, axis=1)


def compute_ratios(energies: NDArray) -> NDArray:
    """(3, ...) energies -> SDR, SIR and SAR in dB."""
    target, interference, artefacts = energies
    signal, noise = [target, target, target + interference], [interference + artefacts, interference, artefacts]
    return to_decibels(np.array(signal), np.array(noise))


def to_decibels(power: NDArray, reference: NDArray) -> NDArray:
    """Zero `power` gives the lowest ratio, even if `reference` is zero."""
    with np.errstate(all="ignore"):
        return 10 * np.log10(np.where(power == 0, 0, power / reference).clip(MIN_RATIO, 1 / MIN_RATIO))


def _normalize_rows(rows: NDArray) -> NDArray:
    """fast_bss_eval normalizes too, but clamps the norms of quiet signals."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms, norms, 1)
