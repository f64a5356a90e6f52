"""Runs a whole recording through an engine, and removes its latency from the output."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullsteer.graph.chunk import OutputChunk
from nullsteer.kernels.runtime.schedule import process_audio
from nullsteer.kernels.runtime.state import PackedState

METADATA_INTERVAL_SECONDS = 0.032

Samples = NDArray[np.float32]


def _append_silence(engine: PackedState, latency: int, blocks: Iterable[Samples]) -> Iterator[Samples]:
    return chain(blocks, [np.zeros((latency, len(engine.state.input_buffer)), np.float32)])


def process_blocks(engine: PackedState, latency: int, blocks: Iterable[Samples]) -> Iterator[Samples]:
    """As many samples as `blocks` has in total."""
    position = -latency
    for block in _append_silence(engine, latency, blocks):
        out = np.empty((len(block), len(engine.state.output)), np.float32)
        process_audio(engine.address, block, out, True)
        yield out[max(-position, 0) :]
        position += len(block)


def process_with_metadata(
    engine: PackedState, latency: int, rate: int, blocks: Iterable[Samples], read: Callable[[], tuple[Any, ...]]
) -> Iterator[OutputChunk]:
    """A chunk for each block, and one for the end. `read` returns the current delays, degrees, active and failed."""
    output_count, interval, position = len(engine.state.output), round(METADATA_INTERVAL_SECONDS * rate), 0
    for block in _append_silence(engine, latency, blocks):
        out, start = np.empty((len(block), output_count), np.float32), 0
        stops = np.arange(interval - position % interval, len(block) + 1, interval)
        stops = stops[position + stops >= latency]
        metadata = np.empty((4, len(stops), output_count), np.float32)
        for frame, stop in enumerate(stops.tolist()):
            process_audio(engine.address, block[start:stop], out[start:stop], True)
            metadata[:, frame], start = read(), stop
        process_audio(engine.address, block[start:], out[start:], True)
        talkers, times = out[max(latency - position, 0) :], (stops + position - latency) / rate
        delays, degrees, active, failed = metadata
        yield OutputChunk(talkers, times, delays, degrees, active=active > 0, failed=failed > 0)
        position += len(block)
