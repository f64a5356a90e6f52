"""The improvement of a separation over each talker's best microphone, for tests and benchmarks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from nullsteer.errors import InputError
from nullsteer.lab.bss_eval import WINDOW_SECONDS, compute_ratios, decompose_energy, split_windows
from nullsteer.lab.si_sdr import si_sdr

SETTLED_SECONDS = 4
START_SECONDS = (1, 3)
MIN_ONSET_RATIO = 0.01  # of a talker's RMS over the whole recording


class Gains(NamedTuple):
    """In dB, as the mean over talkers."""

    sdr: float  # scale-invariant SDR from 4 s on
    sir: float  # BSS Eval SIR from 4 s on
    start: float  # scale-invariant SDR from 1 s to 3 s; NaN if a talker is silent in that interval


def gains(images: NDArray, mixture: NDArray, estimates: NDArray, rate: int) -> Gains:
    """Score from images (samples, talkers, mics), the mixture (samples, mics) and estimates (samples, outputs).

    One permutation applies to the whole recording, so a swap lowers the score.
    """
    if not len(images) == len(mixture) == len(estimates) >= (SETTLED_SECONDS + 1) * rate:
        lengths = [len(images), len(mixture), len(estimates)]
        raise InputError(f"the arrays' lengths are {lengths}: expected one length of {SETTLED_SECONDS + 1} s or more")
    if estimates.shape[1] < images.shape[1] or not np.isfinite(estimates).all():
        raise InputError(f"estimates has shape {estimates.shape}: expected {images.shape[1]} or more finite columns")
    late, early = spans = slice(SETTLED_SECONDS * rate, None), slice(*(rate * time for time in START_SECONDS))
    output_count, mics = estimates.shape[1], range(images.shape[2])
    references, signals = images[late], np.column_stack([estimates, mixture])[late]
    windows = split_windows(len(signals), round(WINDOW_SECONDS * rate))
    _, sir, _ = compute_ratios(np.sum([decompose_energy(references[w], signals[w]) for w in windows], axis=0))

    rows = []
    for k, output in zip(*linear_sum_assignment(sir[..., :output_count].mean(axis=1), maximize=True), strict=True):
        image, estimate = images[:, k], estimates[:, output]
        mic = np.argmax([si_sdr(image[late, m], estimate[late]) for m in mics])
        raw = np.argmax([si_sdr(image[late, m], mixture[late, m]) for m in mics])  # the best unprocessed microphone
        sdr, start = (si_sdr(image[s, mic], estimate[s]) - si_sdr(image[s, raw], mixture[s, raw]) for s in spans)
        start = start if image[early].std() > MIN_ONSET_RATIO * image.std() else np.nan
        rows.append((sdr, sir[k, mic, output] - sir[k, raw, output_count + raw], start))
    return Gains(*np.mean(rows, axis=0).tolist())
