"""What is kept of the first separation until the second: 32 kB for each second of each talker's speech."""

import weakref
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from nullsteer.errors import OutputError
from nullsteer.offline.refinement import Estimate
from nullsteer.offline.segments import Segment
from nullsteer.offline.spectra import HOP

MAX_MEMORY_BYTES = 64 << 20  # more go to an unnamed temporary file


class StoredSegment(NamedTuple):
    segment_id: int
    slot: int
    reference_mic: int
    is_close_miked: bool
    frames: slice
    delay: float  # as `Locator.estimate_direction` gives them
    azimuth: float
    offset: int  # of its data in the store, in bytes


class SegmentStore:
    """Each segment's samples and speech probabilities, in half precision."""

    def __init__(self) -> None:
        self._file, self._lock = SpooledTemporaryFile(MAX_MEMORY_BYTES), Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_segment(self, segment: Segment, estimate: Estimate) -> int:
        """Append the segment's part of `estimate`, and return its offset in bytes."""
        frames, slot = segment.frames, segment.slot
        samples = np.pad(estimate.signals[slot], (0, HOP)).reshape(-1, HOP)[frames]
        rows = np.column_stack([samples, estimate.activity[frames, slot]])
        offset = self._file.tell()
        try:
            self._file.write(rows.astype(np.float16).tobytes())
        except OSError as error:
            raise OutputError(
                f"Cannot write to the temporary directory {gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR."
            ) from error
        return offset

    def read_segment(self, segment: StoredSegment) -> tuple[Any, Any]:
        """Return the segment's samples, (frames, HOP), and each frame's speech probability."""
        with self._lock:
            self._file.seek(segment.offset)
            content = self._file.read(2 * (segment.frames.stop - segment.frames.start) * (HOP + 1))
        rows = np.frombuffer(content, np.float16).reshape(-1, HOP + 1).astype(np.float32)
        return rows[:, :HOP], rows[:, HOP]
