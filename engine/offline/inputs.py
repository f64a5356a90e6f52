"""A recording as overlapping windows of clean, calibrated microphones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.graph.channels import Channels
from nullsteer.graph.inputs import add_cleaning
from nullsteer.graph.player import Samples, process_blocks
from nullsteer.graph.stages import add_ring
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.runtime.state import Real2
from nullsteer.offline.bands import get_hop
from nullsteer.offline.calibration import GainCalibrator
from nullsteer.offline.echo import cancel_echo
from nullsteer.offline.redundancy import map_channels
from nullsteer.offline.spectra import HOP_SECONDS
from nullsteer.offline.windowing import split_into_windows

OVERLAP_FRAMES = 48  # of the network, that two windows share
BYTES_PER_SECOND = 2_400_000  # of a window, for each channel, that the separation needs...
BYTES_PER_SAMPLE = 50  # ...and its whole band
MAX_BYTES_PER_SECOND = 15_000_000  # with more, windows are shorter, to stay under 1 GB
SHORT_WINDOW_FRACTION = 2 / 3


class Window(NamedTuple):
    start: int  # samples into the recording
    is_last: bool
    microphones: Real2  # (mics, samples), calibrated
    echo: Real2 | None  # the same shape: what the echo canceller has subtracted
    gain_corrections: list[tuple[int, slice, float]]  # each microphone and span that was given a gain, and that gain

    def undo_gain_corrections(self, signals: Real2, reference_mics: Sequence[int]) -> None:
        """Restore to each of `signals` the uncorrected level and sign of its reference microphone."""
        for mic, span, gain in self.gain_corrections:
            signals[np.equal(reference_mics, mic), span] /= gain


class WindowReader:
    """All windows but the last are `length` samples long, and each shares `overlap` with the next."""

    def __init__(self, settings: Settings, timing: Timing, channels: Channels) -> None:
        self._settings, self._timing, self._channels = settings, timing, channels
        self.hop = get_hop(timing.rate)
        self.overlap = OVERLAP_FRAMES * self.hop
        byte_rate = max(channels.microphones, channels.talkers) * (BYTES_PER_SECOND + BYTES_PER_SAMPLE * timing.rate)
        fraction = SHORT_WINDOW_FRACTION if byte_rate > MAX_BYTES_PER_SECOND else 1
        self.length = round(fraction * settings.offline.window_s / HOP_SECONDS) * self.hop
        self.window_bytes = byte_rate * self.length / timing.rate  # roughly, for the work on one

    def inspect_channels(self, blocks: Iterable[Samples]) -> None:
        """Read the recording once before `read_windows`, for `channel_map` and `checks`."""
        count = self._channels.microphones
        self.channel_map = map_channels((block[:, :count] for block in self._clean_blocks(blocks)), count)

    def read_windows(self, blocks: Iterable[Samples]) -> Iterator[Window]:
        """Yield the windows of `channel_map.microphones`. Each call gives the same ones for the same recording."""
        calibrator, channel_indices = GainCalibrator(self._timing, self.overlap), self.channel_map.microphones
        mic_count, reference_count = len(channel_indices), self._channels.references
        channel_indices = [*channel_indices, *range(self._channels.microphones, self._channels.inputs)]
        blocks = (block[:, channel_indices] for block in self._clean_blocks(blocks))
        if reference_count:
            blocks = cancel_echo(blocks, self._timing, mic_count, reference_count)
        windows = split_into_windows(blocks, mic_count * (2 if reference_count else 1), self.length, self.overlap)
        for index, (signals, is_last) in enumerate(windows):
            signals = signals.reshape(-1, mic_count, signals.shape[1]).copy()
            gain_corrections = (
                calibrator.find_corrections(signals[0] / (abs(signals[0]).max() or 1)) if mic_count > 1 else []
            )
            for mic, span, gain in gain_corrections:
                signals[:, mic, span] *= gain
            echo = signals[1] if reference_count else None
            yield Window(index * (self.length - self.overlap), is_last, signals[0], echo, gain_corrections)
            del signals, echo

    def _clean_blocks(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        tables, block_size = StageTables(self._timing, self._channels.inputs), self._timing.block_size
        self.checks = add_cleaning(tables, self._settings, self._channels.microphones)
        return process_blocks(
            tables.build_engine(add_ring(tables, tables.input_buffer, block_size)), block_size, blocks
        )
