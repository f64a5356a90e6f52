"""Estimating the lag between two recorders by cross-correlation, which gives both their offset and their dropouts.

The cross-correlation of two microphones has a peak for each acoustic path. A change of talker changes the peaks,
while a dropout shifts all of them equally. Unless stated otherwise, positions and lags are in samples at SYNC_RATE_HZ.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nullsteer.files.pcm import Audio
from nullsteer.files.timeline import Clock, Gap, Track, resample_to_reference, slice_padded

SYNC_RATE_HZ = 2000  # low enough for a block to stay coherent under drift
HOP_SAMPLES = 128
HOPS_PER_READ = 64
RUMBLE_BINS = 10  # below 80 Hz
MAX_DRIFT = 1000e-6
TIE_RATIO = 0.7  # of the highest peak; repeated material correlates at many lags
SEARCH_SAMPLES = 900 * SYNC_RATE_HZ  # from the start of each file, which bounds the FFT size
PROBE_SAMPLES = 4 * SYNC_RATE_HZ
MAX_PROBE_COUNT = 24
MIN_PROBE_SCORE = 8.0  # standard deviations; unrelated speech reaches about 6
PROBE_TOLERANCE_SAMPLES = 0.02 * SYNC_RATE_HZ
BLOCK_SAMPLES = 2 * SYNC_RATE_HZ
MIN_BLOCK_SCORE = 7.0  # standard deviations
MAX_STEP_SAMPLES = 10 * SYNC_RATE_HZ
MIN_STEP_SAMPLES = round(0.008 * SYNC_RATE_HZ)  # the separator treats a smaller step as talker movement
MAX_PATH_SAMPLES = round(0.05 * SYNC_RATE_HZ)  # no two talkers' lags differ by more
HALF_CORRELATION_SAMPLES = 128
DIRECT_PATH_SAMPLES = 6  # on each side of the strongest path; similar for all talkers
MIN_SIMILARITY = 0.35  # normalized correlation of two sets of reflections; chance reaches 0.25
COMPARED_BLOCK_COUNT = 15
UPSAMPLING_FACTOR = 32

Spectra = NDArray[np.complex64]


class LagEstimate(NamedTuple):
    """Sample `position` of the first signal corresponds to sample `position + lag` of the second."""

    position: int
    lag: int  # of the strongest path
    correlation: NDArray  # around `lag`, in standard deviations


class Dropouts(NamedTuple):
    """Positions and lengths are in samples at the recording's rate."""

    in_reference: list[Gap]
    in_other: list[Gap]
    checked: range  # of the reference: from the first to the last block with common signal
    is_lag_constant: bool


def get_decimation(rate: int) -> int:
    return max(1, round(rate / SYNC_RATE_HZ))


def compute_phase_spectra(audio: Audio, hop: int, bin_count: int) -> Spectra:
    """Return unit-magnitude spectra at 50% overlap, (frames, bins), so that weak crosstalk weighs as much as speech."""
    frames = sliding_window_view(np.nan_to_num(audio.mean(axis=1), posinf=0, neginf=0), 2 * hop)[::hop]
    return np.sign(np.fft.rfft(frames * np.hanning(2 * hop).astype(np.float32))[:, :bin_count]).astype(np.complex64)


def compute_sync_signal(track: Track) -> NDArray[np.float16]:
    """Return `track` whitened and decimated to about SYNC_RATE_HZ: 14 MB per hour."""
    buffer, decimation = track.create_buffer(), get_decimation(track.rate)
    parts, overlap, hop = list[NDArray](), np.zeros(HOP_SAMPLES), HOP_SAMPLES * decimation
    while (start := len(parts) * HOPS_PER_READ * hop) <= buffer.end_position:
        phases = compute_phase_spectra(buffer.read_frames(start, (HOPS_PER_READ + 1) * hop), hop, HOP_SAMPLES)
        phases[:, :RUMBLE_BINS] = 0
        heads, tails = np.hsplit(np.fft.irfft(phases, 2 * HOP_SAMPLES) * np.hanning(2 * HOP_SAMPLES), 2)
        parts.append((heads + np.vstack([overlap, tails[:-1]])).astype(np.float16))
        overlap = tails[-1]
    return np.concatenate(parts).ravel()[: max(1, buffer.end_position // decimation)]


def find_initial_lag(first: NDArray, second: NDArray) -> tuple[int, int] | None:
    """Locate probes of the shorter signal in the longer, and return (position, lag) of the earliest consistent one."""
    is_swapped = len(first[:SEARCH_SAMPLES]) > len(second[:SEARCH_SAMPLES])
    short, long = (signal[:SEARCH_SAMPLES] for signal in ((second, first) if is_swapped else (first, second)))
    length, estimates = min(PROBE_SAMPLES, len(short)), list[LagEstimate]()
    for start in np.linspace(0, len(short) - length, min(MAX_PROBE_COUNT, 2 * len(short) // length - 1), dtype=int):
        lag_range = range(1 - start - length, len(long) - start)
        if estimate := _estimate_lag(short[start : start + length], start, long, lag_range, 0, MIN_PROBE_SCORE):
            estimates.append(estimate)
    if not estimates:
        return None
    positions, lags, correlations = map(np.array, zip(*estimates, strict=True))
    tolerances = PROBE_TOLERANCE_SAMPLES + MAX_DRIFT * np.abs(positions - positions[:, None])
    is_consistent = np.abs(lags - lags[:, None]) <= tolerances
    position, lag, _ = estimates[np.argmax(is_consistent[np.argmax(is_consistent @ np.abs(correlations).max(axis=1))])]
    return (int(position + lag), -lag) if is_swapped else (int(position), lag)


def find_dropouts(first: NDArray, second: NDArray, clock: Clock, decimation: int) -> Dropouts:
    """`clock` is that of the sync signal `second`, at the recording's rate, and valid for at least part of it."""
    blocks = np.array_split(second[:, None], 1 + len(second) // BLOCK_SAMPLES)
    retimed = resample_to_reference(blocks, 1, Clock(drift=clock.drift))
    second = np.concatenate([block[:, 0].astype(np.float16) for block in retimed])
    if not (estimates := _remove_outliers([*_track_lag(first, second, round(clock.offset / decimation))])):
        return Dropouts(in_reference=[], in_other=[], checked=range(0), is_lag_constant=True)
    in_reference, in_other, segment_start = list[Gap](), list[Gap](), 0
    for index in range(1, len(estimates)):
        before = estimates[max(segment_start, index - COMPARED_BLOCK_COUNT) : index]
        if step := _detect_lag_step(before, estimates[index : index + COMPARED_BLOCK_COUNT]):
            position, segment_start = _locate_step(first, second, before, estimates[index], step), index
            if step > 0:
                in_reference.append(Gap(position * decimation, round(step * decimation)))
            else:
                other_position = max(0, round((position + before[-1].lag) * decimation * (1 + clock.drift)))
                in_other.append(Gap(other_position, round(-step * decimation)))
    checked = range(estimates[0].position * decimation, (estimates[-1].position + BLOCK_SAMPLES) * decimation)
    spread = np.ptp(np.percentile([estimate.lag for estimate in estimates], [5, 95], method="nearest"))
    return Dropouts(in_reference, in_other, checked, is_lag_constant=not segment_start and spread <= MAX_PATH_SAMPLES)


def _estimate_lag(
    block: NDArray, position: int, signal: NDArray, lags: range, expected_lag: int, min_score: float
) -> LagEstimate | None:
    """Find `block`, which starts at `position`, in `signal`. On a near tie, prefer the peak nearest `expected_lag`."""
    block, context = block.astype(np.float32), slice_padded(signal, position + lags.start, len(block) + len(lags))
    if not (deviation := np.linalg.norm(block) * np.linalg.norm(context) / np.sqrt(np.count_nonzero(context) or 1)):
        return None
    correlation = _cross_correlate(context, block, 1 << len(context).bit_length())[: len(lags)] / deviation
    scores = np.abs(correlation)  # a microphone's polarity may be inverted
    if not len(peaks := np.flatnonzero(scores >= max(min_score, TIE_RATIO * scores.max()))):
        return None
    distances = np.abs(lags.start + peaks - expected_lag)
    peaks = peaks[distances <= distances.min() + MAX_PATH_SAMPLES]
    peak = int(peaks[scores[peaks].argmax()])
    around_peak = slice_padded(correlation, peak - HALF_CORRELATION_SAMPLES, 2 * HALF_CORRELATION_SAMPLES)
    return LagEstimate(position, lags[peak], around_peak)


def _cross_correlate(signal: NDArray, pattern: NDArray, size: int, upsampling: int = 1) -> NDArray:
    """Return the circular cross-correlation of `size` samples, at `upsampling` values per sample."""
    return upsampling * np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(pattern, size).conj(), size * upsampling)


def _track_lag(first: NDArray, second: NDArray, lag: int) -> Iterator[LagEstimate]:
    """Yield an estimate for each block with common signal."""
    for start in range(0, len(first) - BLOCK_SAMPLES // 2, BLOCK_SAMPLES):
        lags = range(lag - MAX_STEP_SAMPLES, lag + MAX_STEP_SAMPLES)
        if estimate := _estimate_lag(first[start : start + BLOCK_SAMPLES], start, second, lags, lag, MIN_BLOCK_SCORE):
            lag = estimate.lag
            yield estimate


def _remove_outliers(estimates: list[LagEstimate]) -> list[LagEstimate]:
    """Remove estimates whose lag does not persist, as caused by a sound that is played twice."""
    inliers, index = list[LagEstimate](), 0
    while index < len(estimates):
        lag = estimates[index].lag
        similar = (k for k in range(index + 1, len(estimates)) if abs(estimates[k].lag - lag) <= MAX_PATH_SAMPLES)
        if (next_index := next(similar, None)) or (inliers and abs(lag - inliers[-1].lag) <= MAX_PATH_SAMPLES):
            inliers.append(estimates[index])
        index = next_index or index + 1
    return inliers


def _detect_lag_step(before: Sequence[LagEstimate], after: Sequence[LagEstimate]) -> float:
    """Return the persistent change in lag from `before` to `after`, or 0."""
    stable = [*takewhile(lambda estimate: abs(estimate.lag - after[0].lag) <= MAX_PATH_SAMPLES, after)]
    if len(stable) < 2 or not all(_measure_echo_shift(before, [estimate]) for estimate in stable[:2]):
        return 0
    return _measure_echo_shift(before, stable)


def _measure_echo_shift(before: Sequence[LagEstimate], after: Sequence[LagEstimate]) -> float:
    """Return the shift of the reflections, or 0 if negligible. If they are dissimilar, only a long jump counts."""
    jump = after[0].lag - before[-1].lag
    old = _sum_correlations(before, before[-1].lag, DIRECT_PATH_SAMPLES)
    new = _sum_correlations(after, after[0].lag, DIRECT_PATH_SAMPLES)
    similarity = _cross_correlate(new, old, 2 * len(old), UPSAMPLING_FACTOR)
    if similarity.max() <= MIN_SIMILARITY * np.linalg.norm(old) * np.linalg.norm(new):
        return jump if abs(jump) > MAX_PATH_SAMPLES else 0
    shift = jump + (similarity.argmax() / UPSAMPLING_FACTOR + len(old)) % (2 * len(old)) - len(old)
    return shift if abs(shift) > MIN_STEP_SAMPLES else 0


def _sum_correlations(estimates: Sequence[LagEstimate], centre_lag: int, masked_samples: int = 0) -> NDArray:
    """Sum the cross-correlations around `centre_lag`, without `masked_samples` on each side of their peaks."""
    mask = np.abs(np.arange(-HALF_CORRELATION_SAMPLES, HALF_CORRELATION_SAMPLES)) >= masked_samples
    return np.sum([slice_padded(each.correlation * mask, centre_lag - each.lag, len(mask)) for each in estimates], 0)


def _locate_step(
    first: NDArray, second: NDArray, before: Sequence[LagEstimate], after: LagEstimate, step: float
) -> int:
    """Return the position in `first` at which the best-correlating lag changes by `step`."""
    start, lag = before[-1].position, before[-1].lag
    length, paths = after.position + BLOCK_SAMPLES - start, _sum_correlations(before, lag)

    def multiply_signals(shift: int) -> NDArray:
        context = slice_padded(second, start + lag + max(0, shift) - HALF_CORRELATION_SAMPLES, length + len(paths) - 1)
        return slice_padded(first, start + max(0, -shift), length) * np.correlate(context, paths)

    return start + int(np.cumsum(multiply_signals(0) - multiply_signals(round(step))).argmax())
