"""Scoring any separator's files against references, one window at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from nullsteer.config.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE
from nullsteer.errors import InputError, SettingsError
from nullsteer.lab.bss_eval import WINDOW_SECONDS, compute_ratios, decompose_energy, split_windows, to_decibels
from nullsteer.lab.tracks import TrackSet, find_mixture_files, find_talker_files

MIN_SECONDS = 1
MAX_WINDOW_SECONDS = 60
FRAME_SECONDS = 0.25  # the resolution of the references' activity
SILENCE_RATIO = 1e-4  # of a talker's mean power


class Measures(msgspec.Struct):
    """In dB; None where there is nothing to measure."""

    sdr: float | None = None
    sir: float | None = None
    sar: float | None = None
    sdr_gain: float | None = None
    sir_gain: float | None = None
    sar_gain: float | None = None


class Window(Measures, kw_only=True):
    start: float
    end: float


class TalkerScore(Measures, kw_only=True):
    reference: str
    estimate: str
    leak: float | None  # the output's power while only others speak, relative to its power while its talker speaks
    leak_gain: float | None
    over_time: list[Window]


class Evaluation(msgspec.Struct):
    seconds: float
    talkers: list[TalkerScore]
    notes: list[str]


class _WindowStatistics(NamedTuple):
    """The signals are every channel of every output, followed by the mixture's channels."""

    interval: dict[str, float]  # start and end in seconds
    energies: NDArray  # (3, talkers, mics, signals)
    talker_powers: NDArray  # (frames, talkers)
    signal_powers: NDArray  # (frames, signals)


def evaluate_files(
    estimates: Sequence[Path],
    references: Sequence[Path],
    mixture: Sequence[Path] = (),
    window: float = WINDOW_SECONDS,
    progress: Callable[[list[slice]], Iterable[slice]] = iter,
) -> Evaluation:
    """Without `mixture`, a file of that name in the references' directory is used."""
    if not MIN_SECONDS <= window <= MAX_WINDOW_SECONDS:
        raise SettingsError(f"--window={window:g} is out of range: expected {MIN_SECONDS} to {MAX_WINDOW_SECONDS} s")
    groups = find_talker_files(references), find_talker_files(estimates), mixture or find_mixture_files(references)
    with ExitStack() as stack:
        talkers, outputs, *_ = track_sets = [TrackSet(paths, stack) for paths in groups if paths]
        _check_counts(talkers.names, outputs.names)
        rate, sample_count, warnings = _find_common_range(track_sets)
        windows, statistics = split_windows(sample_count, round(window * rate)), []
        for span in progress(windows):
            images, *blocks = (tracks.read_window(span) for tracks in track_sets)
            statistics.append(_measure_window(images, blocks, rate, span))
    channel_count = blocks[0].shape[2]
    scores = [*_score_talkers(statistics, talkers.names, outputs.names, channel_count)]
    return Evaluation(seconds=sample_count / rate, talkers=scores, notes=warnings)


def _check_counts(references: list[str], estimates: list[str]) -> None:
    if len(references) > MAX_CHANNELS:
        raise InputError(f"--reference has {len(references)} talkers: expected at most {MAX_CHANNELS}")
    if len(estimates) < len(references):
        raise InputError(f"fewer estimates {estimates} than references {references}: expected one for each talker")


def _find_common_range(track_sets: list[TrackSet]) -> tuple[int, int, list[str]]:
    """Return the rate, the length of the shortest file, and warnings about damage and unequal lengths."""
    sources = [source for tracks in track_sets for source in tracks.sources]
    rates = {source.rate: source.path for source in sources}
    if len(rates) > 1 or not MIN_RATE <= min(rates) <= MAX_RATE:
        found = ", ".join(f"{path} is at {rate} Hz" for rate, path in rates.items())
        raise InputError(f"{found}: expected one rate from {MIN_RATE} to {MAX_RATE} Hz")
    paths = {n: source.path for tracks in track_sets for n, source in zip(tracks.lengths, tracks.sources, strict=True)}
    rate, shortest, longest = min(rates), min(paths), max(paths)
    if shortest < MIN_SECONDS * rate:
        raise InputError(f"{paths[shortest]} is too short, {shortest / rate:.3g} s: expected {MIN_SECONDS} s or more")
    warnings = [warning for source in sources for warning in source.warnings]
    if missing := (longest - shortest) / rate:
        warnings.append(f"{paths[shortest]} ends {missing:.3g} s before {paths[longest]}: scored up to there.")
    return rate, shortest, [text.encode(errors="replace").decode() for text in warnings]  # paths may have surrogates


def _measure_window(images: NDArray, blocks: list[NDArray], rate: int, span: slice) -> _WindowStatistics:
    signals = np.hstack([block.reshape(len(block), -1) for block in blocks])
    frames = split_windows(len(signals), round(FRAME_SECONDS * rate))
    return _WindowStatistics(
        interval={"start": span.start / rate, "end": span.stop / rate},
        energies=decompose_energy(images, signals),
        talker_powers=np.array([np.mean(images[frame] ** 2, axis=(0, 2)) for frame in frames]),
        signal_powers=np.array([np.mean(signals[frame] ** 2, axis=0) for frame in frames]),
    )


def _score_talkers(
    windows: list[_WindowStatistics], talkers: list[str], outputs: list[str], channel_count: int
) -> Iterator[TalkerScore]:
    """Assign an output, which has `channel_count` channels, to each talker by SDR, and score it."""
    energies = np.sum([window.energies for window in windows], axis=0)
    talker_powers = np.vstack([window.talker_powers for window in windows])
    signal_powers = np.vstack([window.signal_powers for window in windows])
    thresholds = SILENCE_RATIO * talker_powers.mean(axis=0)
    if not thresholds.all():
        raise InputError(f"the reference {talkers[thresholds.argmin()]} is silent throughout: expected speech")
    is_active, sdr, first_mic = talker_powers > thresholds, compute_ratios(energies)[0], len(outputs) * channel_count
    output_sdr = sdr[..., :first_mic].reshape(len(talkers), -1, len(outputs), channel_count).max(axis=(1, 3))
    for k, output in zip(*linear_sum_assignment(output_sdr, maximize=True), strict=True):
        # The output and then the mixture, each at the microphone and channel with the highest SDR.
        candidates = range(output * channel_count, (output + 1) * channel_count), range(first_mic, sdr.shape[2])
        pairs = [max(product(range(sdr.shape[1]), group), key=sdr[k].item) for group in candidates if group]
        mics, signals = np.transpose(pairs)
        over_time = [
            Window(*_get_measures(window.energies[:, k, mics, signals]), **window.interval)
            if window.talker_powers[:, k].mean() > thresholds[k]
            else Window(**window.interval)
            for window in windows
        ]
        leak, leak_gain = _compute_leak(signal_powers[:, signals], is_active[:, k], is_active.any(axis=1))
        yield TalkerScore(
            *_get_measures(energies[:, k, mics, signals]),
            reference=talkers[k],
            estimate=outputs[output],
            leak=leak,
            leak_gain=leak_gain,
            over_time=over_time,
        )


def _get_measures(energies: NDArray) -> list[float]:
    """Return the output's SDR, SIR and SAR from (3, 1) `energies`, and their gains if a column 1 is the mixture's."""
    output, *mixture = compute_ratios(energies).T
    return np.concatenate([output, *(output - baseline for baseline in mixture)]).round(2).tolist()


def _compute_leak(powers: NDArray, is_active: NDArray, is_any_active: NDArray) -> tuple[float | None, float | None]:
    only_others = is_any_active & ~is_active
    if not only_others.any():
        return None, None
    leak, *baseline = to_decibels(powers[only_others].mean(axis=0), powers[is_active].mean(axis=0)).tolist()
    return round(leak, 2), round(baseline[0] - leak, 2) if baseline else None
