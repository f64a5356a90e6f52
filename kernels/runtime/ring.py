"""Ring buffers, addressed by sample number.

A ring is (channels, 2·capacity). Every sample is stored twice, so that any range of samples is one slice.
"""

from typing import Any

from nullsteer.kernels.runtime.compile import helper, view
from nullsteer.kernels.runtime.state import Real1, Real2, aligned_zeros


def create_ring(channel_count: int, capacity: int) -> Real2:
    return aligned_zeros(channel_count, 2 * capacity)


@helper
def copy_array(source: Any, target: Any) -> None:
    """Fill one-dimensional `target` from `source`. Numba's slice assignment may allocate."""
    for i in range(len(target)):
        target[i] = source[i]


@view
def get_ring_view(ring: Real2, channel: int, end: int, count: int) -> Real1:
    """Return a view of the `count` samples before sample `end`."""
    start = (end - count) % (ring.shape[1] // 2)
    return ring[channel, start : start + count]


@helper
def write_ring(ring: Real2, channel: int, start: int, samples: Real1) -> None:
    capacity = ring.shape[1] // 2
    offset = start % capacity
    unwrapped_count = min(len(samples), capacity - offset)
    copy_array(samples, ring[channel, offset : offset + len(samples)])
    copy_array(samples, ring[channel, capacity + offset : capacity + offset + unwrapped_count])
    copy_array(samples[unwrapped_count:], ring[channel, : len(samples) - unwrapped_count])
