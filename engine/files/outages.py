"""Detecting outages: intervals in which one microphone is digitally silent while another has a signal."""

import numpy as np

from nullsteer.files.pcm import Audio

MIN_OUTAGE_SECONDS = 0.25
STRIDE_SAMPLES = 16  # only one sample in this many is inspected
MAX_SILENT_FRACTION = 0.5  # summed over the microphones; gated tracks, which take turns, reach about 1


class OutageDetector:
    """Takes the blocks of one pass over a recording, in order."""

    def __init__(self, rate: int, microphone_count: int) -> None:
        self._min_count = MIN_OUTAGE_SECONDS * rate / STRIDE_SAMPLES
        self._microphone_count = microphone_count
        self._frame_count = 0
        self._active_count = 0  # inspected frames in which any microphone is nonzero
        self._silent_count = 0  # the part of them that falls in outages or before a microphone's first signal
        self._last_nonzero: dict[int, tuple[int, int]] = {}  # by microphone: the frame, and `_active_count` there
        self._outages: list[range] = []

    def add_block(self, block: Audio) -> Audio:
        """Inspect `block`, whose first channels are the microphones, and return it."""
        offset = -self._frame_count % STRIDE_SAMPLES
        is_nonzero = block[offset::STRIDE_SAMPLES, : self._microphone_count] != 0
        is_active = is_nonzero.any(axis=1)
        active_counts = self._active_count + np.cumsum(is_active)
        for microphone, column in enumerate(is_nonzero.T):
            if not len(rows := np.flatnonzero(column)):
                continue
            frames, counts = self._frame_count + offset + STRIDE_SAMPLES * rows, active_counts[rows]
            if microphone not in self._last_nonzero:
                self._silent_count += int(counts[0])
            previous_frame, previous_count = self._last_nonzero.get(microphone, (frames[0], counts[0]))
            steps = np.diff(counts, prepend=previous_count)
            for index in np.flatnonzero(steps > self._min_count):
                self._outages.append(range(frames[index - 1] if index else previous_frame, frames[index]))
                self._silent_count += int(steps[index])
            self._last_nonzero[microphone] = int(frames[-1]), int(counts[-1])
        self._frame_count += len(block)
        self._active_count += int(is_active.sum())
        return block

    def get_outages(self) -> list[range]:
        """Return the frames of each outage between two signals of a microphone, or none if the tracks are gated."""
        trailing_count = sum(self._active_count - count for _, count in self._last_nonzero.values())
        is_gated = self._silent_count + trailing_count > MAX_SILENT_FRACTION * self._active_count
        return [] if is_gated else self._outages
