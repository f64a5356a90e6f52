"""Time-domain operations on one block of samples."""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.runtime.compile import formula, helper
from nullsteer.kernels.runtime.ring import write_ring
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Int1, Real1, Real2


@formula
def get_difference_energy(a: Real1, b: Real1, sign: float) -> float:
    """The energy of a − sign·b."""
    energy, factor = np.float32(0), np.float32(sign)
    for i in range(len(a)):
        energy += (a[i] - factor * b[i]) * (a[i] - factor * b[i])
    return float(energy)


@formula
def get_energy(samples: Real1) -> float:
    return get_difference_energy(samples, samples, 0.0)


class RingWriter(NamedTuple):
    counters: Int1
    source: Real2  # (channels, block_size)
    target: Real2  # ring


@helper
def append_to_ring(state: RingWriter) -> None:
    for channel in range(len(state.source)):
        write_ring(state.target, channel, state.counters[SAMPLE_COUNT] - state.source.shape[1], state.source[channel])
