"""Estimating the quality of a separation from its input and output alone.

A microphone's residual is the microphone minus its talker's output. After a perfect separation the two are
independent, so their coherent part measures the error: remaining crosstalk or removed speech. bench/estimate.py
compares the estimate with the ground truth.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.config.limits import MIN_SPEECH_SECONDS
from nullsteer.files.pcm import Audio
from nullsteer.files.time_format import format_list, format_time
from nullsteer.graph.chunk import OutputChunk

FRAME_SECONDS = 0.032
CELL_FRAMES = 16  # coherence is averaged over cells of 0.5 s
BAND_BINS = 16  # and bands of 500 Hz
MAX_BANDS = 16  # up to 8 kHz
RUMBLE_BINS = 5  # removing DC and hum below 150 Hz does not count as separation
ERROR_TO_COHERENT_RATIO = 10  # most of the error is reverberation, which is incoherent in frames this short
MIN_ERROR_RATIO = 1e-3  # to the talker's power
SUSPECT_ERROR_RATIO = 0.5  # to the talker's power during speech
MIN_REMOVED_DB = 1.0
MAX_STORED_CELLS = 64  # per talker
MAX_SUSPECT_SEGMENTS = 5
MARGIN_SECONDS = 1.0  # around a suspect cell
MAX_AMPLITUDE = 1e6  # the fourth power of a spectrum must fit in float32

Interval = tuple[float, float]  # start and end in seconds


class FlaggedSegment(NamedTuple):
    start: float  # seconds
    end: float
    reason: str

    def __str__(self) -> str:
        return f"{format_time(self.start)} to {format_time(self.end)} ({self.reason})"


class QualityReport(NamedTuple):
    seconds: float
    speaking: list[float]  # each output's seconds of speech
    removed: list[float]  # each output's estimated interference suppression, in dB
    passages: list[FlaggedSegment]  # sorted by start

    @property
    def talkers(self) -> int:
        return sum(seconds >= MIN_SPEECH_SECONDS for seconds in self.speaking)

    @property
    def output_summaries(self) -> list[str]:
        return [
            f"talker {number} speaks for {format_time(seconds)}, and other sound is about {decibels:.0f} dB lower"
            if seconds >= MIN_SPEECH_SECONDS
            else f"output {number} has no talker"
            for number, (seconds, decibels) in enumerate(zip(self.speaking, self.removed, strict=True), 1)
        ]

    @property
    def headline(self) -> str:
        if self.talkers > 1 and max(self.removed) < MIN_REMOVED_DB:  # one talker may be on every output
            return f"speech on {self.talkers} outputs in {format_time(self.seconds)}, from which nothing was removed"
        return f"{self.talkers} talker{'s' * (self.talkers != 1)} in {format_time(self.seconds)}"

    @property
    def summary_lines(self) -> list[str]:
        flagged = [f"check by ear: {format_list(map(str, self.passages))}"] if self.passages else []
        return [self.headline, *self.output_summaries, *flagged]


class QualityEstimator:
    """Accumulates a QualityReport in constant memory."""

    def __init__(self, rate: int, reference_mics: Sequence[int]) -> None:
        self.sample_count = self._cell_count = self._frame_count = 0
        self._rate, self._mics = rate, [*reference_mics]
        self._window = np.hanning(64 * round(FRAME_SECONDS * rate / 64)).astype(np.float32)
        self._cell_size = CELL_FRAMES * len(self._window)
        self._pending: list[Audio] = []
        self._active_counts, self._energy, self._residual_energy, self._error_energy = np.zeros((4, len(self._mics)))
        self._error_heaps: list[list[tuple[float, int]]] = [[] for _ in self._mics]  # error energy and cell index

    def add_chunk(self, chunk: OutputChunk, inputs: Audio) -> None:
        self._frame_count += len(chunk.active)
        self._active_counts += chunk.active.sum(axis=0)
        self._pending.append(np.stack([chunk.talkers.T, inputs.T[self._mics]]))
        self.sample_count += len(inputs)
        if self.sample_count >= (self._cell_count + 1) * self._cell_size:
            audio = np.concatenate(self._pending, axis=2)
            *cells, remainder = np.split(audio, range(self._cell_size, audio.shape[2] + 1, self._cell_size), axis=2)
            for cell in cells:
                self._measure_cell(cell)
            self._pending = [remainder.copy()]

    def create_report(self, failures: Iterable[Interval], dropouts: Iterable[Interval]) -> QualityReport:
        """Separation failed in the intervals `failures`, and the input was missing in `dropouts`."""
        seconds = self.sample_count / self._rate
        speech_seconds = seconds * self._active_counts / max(self._frame_count, 1)
        error = np.maximum(self._error_energy, 0) + MIN_ERROR_RATIO * self._energy + 1e-30
        removed_db = np.where(speech_seconds < MIN_SPEECH_SECONDS, 0, 10 * np.log10(1 + self._residual_energy / error))

        def flag_intervals(intervals: Iterable[Interval], reason: str) -> list[FlaggedSegment]:
            return [FlaggedSegment(max(a, 0), min(b, seconds), reason) for a, b in intervals if a < seconds]

        failed = flag_intervals(failures, "not separated")
        suspects = flag_intervals(self._find_suspect_intervals(speech_seconds), "voices may be mixed")
        suspects = [s for s in suspects if not any(f.start <= s.start and s.end <= f.end for f in failed)]
        segments = sorted(failed + flag_intervals(dropouts, "input missing") + suspects)
        return QualityReport(seconds, speaking=speech_seconds.tolist(), removed=removed_db.tolist(), passages=segments)

    def _measure_cell(self, audio: Audio) -> None:
        """`audio` is (2, talkers, samples): the outputs and their reference microphones."""
        frames = np.nan_to_num(audio).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE).reshape(2, -1, CELL_FRAMES, len(self._window))
        spectra = np.fft.rfft(frames * self._window, norm="forward")
        spectra[..., :RUMBLE_BINS] = 0
        outputs, mics = spectra[..., : BAND_BINS * min(MAX_BANDS, spectra.shape[-1] // BAND_BINS)]
        cross = outputs * (mics - outputs).conj()
        energy, residual, bias = (_sum_bands(np.abs(values) ** 2) for values in (outputs, mics - outputs, cross))
        cross_energy = np.abs(_sum_bands(cross)) ** 2 - bias  # zero on average for independent signals
        errors = np.sum(ERROR_TO_COHERENT_RATIO * (cross_energy / (np.maximum(energy, residual) + 1e-30)), axis=1)
        self._energy += energy.sum(axis=1)
        # The residual of a plain attenuation is coherent with the output, and does not count.
        self._residual_energy += np.maximum(residual - cross_energy / (energy + 1e-30), 0).sum(axis=1)
        self._error_energy += errors
        for heap, error in zip(self._error_heaps, errors.tolist(), strict=True):
            (heapq.heappush if len(heap) < MAX_STORED_CELLS else heapq.heappushpop)(heap, (error, self._cell_count))
        self._cell_count += 1

    def _find_suspect_intervals(self, speech_seconds: NDArray) -> list[Interval]:
        """Return the merged intervals around the cells with the largest error relative to their talker's power."""
        step = self._cell_size / self._rate
        cells = [
            (error * seconds / (energy * step), index)
            for heap, energy, seconds in zip(self._error_heaps, self._energy, speech_seconds, strict=True)
            for error, index in heap
            if seconds >= MIN_SPEECH_SECONDS and energy > 0
        ]
        intervals: list[Interval] = []
        for ratio, index in sorted(cells, reverse=True):
            start, end = index * step - MARGIN_SECONDS, (index + 1) * step + MARGIN_SECONDS
            overlapping = [(a, b) for a, b in intervals if a <= end and start <= b]
            if ratio > SUSPECT_ERROR_RATIO and (overlapping or len(intervals) < MAX_SUSPECT_SEGMENTS):
                starts, ends = zip((start, end), *overlapping, strict=True)
                intervals = [other for other in intervals if other not in overlapping] + [(min(starts), max(ends))]
        return intervals


def _sum_bands(values: NDArray) -> NDArray:
    """(talkers, frames, bins) -> (talkers, bands)"""
    return values.sum(axis=1).reshape(len(values), -1, BAND_BINS).sum(axis=2)
