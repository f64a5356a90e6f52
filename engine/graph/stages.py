"""What the functions that add stages to the tables share."""

from typing import Any

from nullsteer.graph.tables import StageTables
from nullsteer.kernels.dsp.blocks import RingWriter, append_to_ring
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Real2


def create_state[State](tables: StageTables, state_class: type[State], **values: Any) -> State:
    """`allocate_state`, with the fields and sizes that are the same for all stages."""
    block_size, rate = tables.timing.block_size, tables.timing.rate
    timing = {"rate": rate, "block_size": block_size, "block_seconds": block_size / rate}
    return allocate_state(state_class, counters=tables.counters, controls=tables.controls, **timing, **values)


def add_ring(tables: StageTables, block: Real2, capacity: int) -> Real2:
    """A ring of `capacity` samples, to which a new stage appends `block`, (channels, block_size)."""
    ring = create_ring(len(block), capacity)
    tables.audio.add_stage(append_to_ring, RingWriter(counters=tables.counters, source=block, target=ring))
    return ring
