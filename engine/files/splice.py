"""A repaired view of a file, made of byte ranges and replacement bytes."""

import io
import os
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

Extents = Sequence[bytes | range]  # a range refers to those bytes of the file


class Part(NamedTuple):
    """A section of a recording that a decoder can read as one well-formed file."""

    extents: Extents
    seconds_after_gap: float | None = None  # from the end of the previous part to the end of this one
    damaged_ranges: Sequence[range] = ()  # frames that decode incorrectly
    is_truncated: bool = False


class SplicedReader(io.RawIOBase):
    """Reads `extents` as one file. C callers cannot handle exceptions, so a failed read is stored in `error`."""

    def __init__(self, file: BinaryIO, extents: Extents) -> None:
        self.error: OSError | None = None
        self._file, self._extents, self._position = file, extents, 0
        self._starts = [0, *accumulate(map(len, extents))]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b""
        try:
            for index in range(bisect_right(self._starts, self._position) - 1, len(self._extents)):
                extent = self._extents[index][self._position + len(data) - self._starts[index] :]
                if isinstance(extent := extent[: len(buffer) - len(data)], range):
                    self._file.seek(extent.start)
                data += self._file.read(len(extent)) if isinstance(extent, range) else extent
                if len(data) == len(buffer):
                    break
        except OSError as error:
            self.error = error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
