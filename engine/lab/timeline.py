"""Summaries of a stream of unknown length, in bounded memory."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

COLUMN_COUNT = 2048
HOP_SECONDS = 0.016
BAND_COUNT = 320  # at most
BAND_CORNER_HZ = 2000  # bands have equal widths below it, and equal ratios above
MAX_AMPLITUDE = 1e12  # its power must fit in float32


class Timeline:
    """Means over COLUMN_COUNT time columns, whose width doubles when all are in use. NaN is ignored."""

    def __init__(self, shape: tuple[int, ...], step: float = HOP_SECONDS) -> None:
        self.step = step
        self.sums = np.zeros((COLUMN_COUNT, *shape))
        self.counts = np.zeros((COLUMN_COUNT, *shape), np.int32)

    def add_values(self, times: NDArray, values: NDArray) -> None:
        """`times` must be ascending."""
        while np.any(times >= COLUMN_COUNT * self.step):
            self.step *= 2
            for totals in self.sums, self.counts:
                totals[: COLUMN_COUNT // 2] = totals[::2] + totals[1::2]
                totals[COLUMN_COUNT // 2 :] = 0
        columns, starts = np.unique((times.clip(0) // self.step).astype(int), return_index=True)
        is_finite = np.isfinite(values)
        self.sums[columns] += np.add.reduceat(np.where(is_finite, values, 0), starts)
        self.counts[columns] += np.add.reduceat(is_finite, starts, dtype=np.int32)

    def get_means(self) -> tuple[NDArray, NDArray]:
        """Return the centre times and the means of the non-empty columns."""
        used = np.flatnonzero(self.counts.reshape(COLUMN_COUNT, -1).any(axis=1))
        with np.errstate(invalid="ignore"):
            return (used + 0.5) * self.step, self.sums[used] / self.counts[used]


class Spectrogram:
    """One channel's power over time, up to half the rate, in bands that widen with frequency."""

    def __init__(self, rate: int) -> None:
        self.rate, self.frame_count = rate, 0
        self.hop = fft.next_fast_len(round(HOP_SECONDS * rate), real=True)
        self.window = np.hanning(2 * self.hop).astype(np.float32)
        bin_hz = rate / len(self.window)
        edges_hz = BAND_CORNER_HZ * (np.geomspace(1, 1 + rate / 2 / BAND_CORNER_HZ, BAND_COUNT + 1) - 1)
        self.band_edges = np.unique(np.round(edges_hz / bin_hz).astype(int))  # bin indices
        self.frequencies = self.band_edges[:-1] * bin_hz
        self.powers = Timeline(self.frequencies.shape, self.hop / rate)
        self.pending: NDArray = np.zeros(self.hop // 2, np.float32)  # centres each frame on its column

    def add_samples(self, audio: NDArray) -> None:
        for start in range(0, len(audio), self.rate):
            block = audio[start : start + self.rate].astype(np.float32)
            self.pending = np.concatenate([self.pending, block.clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)])
            if len(self.pending) >= len(self.window):
                self._analyse_frames()

    def _analyse_frames(self) -> None:
        frames = sliding_window_view(self.pending, len(self.window))[:: self.hop]
        times = (self.frame_count + np.arange(len(frames)) + 0.5) * self.hop / self.rate
        bin_powers = np.abs(fft.rfft(frames * self.window)[:, : self.band_edges[-1]]) ** 2
        self.powers.add_values(
            times, np.add.reduceat(bin_powers, self.band_edges[:-1], axis=1) / np.diff(self.band_edges)
        )
        self.frame_count += len(frames)
        self.pending = self.pending[len(frames) * self.hop :]
