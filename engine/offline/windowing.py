"""A stream of blocks as overlapping windows."""

from collections.abc import Iterable, Iterator

import numpy as np

from nullsteer.graph.player import Samples
from nullsteer.kernels.runtime.state import Real2

MIN_TAIL_FRACTION = 1 / 3  # of a window: a shorter end of the recording joins the previous window


def get_max_length(length: int) -> int:
    return int(length * (1 + MIN_TAIL_FRACTION))


def split_into_windows(
    blocks: Iterable[Samples], channel_count: int, length: int, overlap: int
) -> Iterator[tuple[Real2, bool]]:
    """Yield each window, (channels, samples), and whether it is the last. The next iteration overwrites it."""
    buffer, filled_count = np.empty((channel_count, get_max_length(length)), np.float32), 0
    for block in blocks:
        while len(block):
            if filled_count == buffer.shape[1]:
                yield buffer[:, :length], False
                filled_count -= length - overlap
                buffer[:, :filled_count] = buffer[:, -filled_count:]
            count = min(len(block), buffer.shape[1] - filled_count)
            buffer[:, filled_count : filled_count + count], block = block[:count].T, block[count:]
            filled_count += count
    yield buffer[:, :filled_count], True
