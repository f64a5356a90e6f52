"""The two drivers, which separate a whole recording in constant memory and have the same methods."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullsteer.config.settings import Settings
from nullsteer.files.pcm import Audio
from nullsteer.graph.chunk import OutputChunk
from nullsteer.graph.pipeline import Pipeline
from nullsteer.graph.player import process_with_metadata
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.offline.driver import OfflineDriver


class StreamDriver:
    def __init__(self, settings: Settings, rate: int, channel_count: int) -> None:
        self.pipeline = pipeline = Pipeline(settings, rate, channel_count)
        output_count = len(pipeline.router.gains)
        self.channels = pipeline.channels._replace(reference_mics=pipeline.channels.reference_mics[:output_count])
        self.state_file = pipeline.state_file
        pipeline.load_state_file()

    def run_diarization(self, read_blocks: Callable[[], Iterable[Audio]]) -> None:
        """A stream has no first pass."""

    def process_blocks(self, blocks: Iterable[Audio]) -> Iterator[OutputChunk]:
        """Separate contiguous (samples, channels) `blocks` into aligned chunks of the same total length."""
        pipeline = self.pipeline
        return process_with_metadata(pipeline.engine, pipeline.latency, pipeline.rate, blocks, self._read_metadata)

    def save_state(self) -> None:
        self.pipeline.save_state_file()

    def _read_metadata(self) -> tuple[Any, ...]:
        """Return the `delays`, `degrees`, `active` and `failed` of one frame of an OutputChunk."""
        pipeline, k = self.pipeline, self.pipeline.router.selected
        metadata = pipeline.delay_seconds, pipeline.azimuth_degrees, pipeline.active, np.zeros_like(pipeline.active)
        if pipeline.settings.toward is None:
            return metadata
        return ([np.nan], [np.nan], [0], [0]) if k[0] == NO_TALKER else tuple(values[k] for values in metadata)

    @property
    def is_separable(self) -> bool:
        return self.pipeline.fault_message is None

    @property
    def warnings(self) -> list[str]:
        return self.pipeline.input_warnings

    @property
    def demixing_response(self) -> tuple[NDArray[np.float64], NDArray[np.complex64]]:
        """The bins' frequencies, and the latest (talkers, mics, bins) demixing matrices."""
        return self.pipeline.timing.trim_padding(self.pipeline.demixing)


def create_driver(settings: Settings, rate: int, channel_count: int) -> OfflineDriver | StreamDriver:
    return (OfflineDriver if settings.driver == "offline" else StreamDriver)(settings, rate, channel_count)
