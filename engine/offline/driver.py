"""A recording of any length in bounded memory: separate each window, identify the talkers, and render their outputs."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullsteer.config.limits import MAX_TALKERS, MIN_SPEECH_SECONDS
from nullsteer.config.settings import Settings
from nullsteer.files.state_file import KnownTalker, open_state_file
from nullsteer.graph.channels import plan_channels
from nullsteer.graph.chunk import OutputChunk
from nullsteer.graph.diagnostics import describe_channels, describe_talker_count
from nullsteer.graph.geometry import create_sector, get_mic_positions, get_reported_degrees
from nullsteer.graph.player import Samples
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.spatial.signature import convert_to_matrices
from nullsteer.offline.bands import Bands
from nullsteer.offline.clustering import Cluster, Clustering
from nullsteer.offline.directions import Locator
from nullsteer.offline.inputs import OVERLAP_FRAMES, Window, WindowReader
from nullsteer.offline.kernels import compile_kernels
from nullsteer.offline.outputs import map_outputs
from nullsteer.offline.refinement import Estimate
from nullsteer.offline.rendering import Rendered, Talker, render_window
from nullsteer.offline.round_robin import map_round_robin
from nullsteer.offline.segments import Segment
from nullsteer.offline.selection import select_direction
from nullsteer.offline.separation import analyze_window
from nullsteer.offline.spectra import BufferPool
from nullsteer.offline.store import SegmentStore, StoredSegment

NO_TALKER_WARNING = "no talker was found, so the outputs are the microphones"
UNRESOLVED_WARNING = "reverberation hides where the talkers are, so the outputs are the microphones"
MAX_THREADED_BYTES = 310_000_000  # for a window: two larger ones at once would pass 1 GB
CHUNK_FRAMES = 96  # of an output chunk, which its consumers copy
MAX_STORED_WEIGHT = 100.0  # of a signature's bin in the state file


class OfflineDriver:
    def __init__(self, settings: Settings, rate: int, channels: int) -> None:
        self.settings, self.rate, self.channels = settings, rate, plan_channels(settings, rate, channels)
        self.state_file = open_state_file(settings, self.channels.microphones)
        self._reader = WindowReader(settings, plan_timing(settings, rate), self.channels)
        self._store, self._segments = SegmentStore(), dict[int, list[StoredSegment]]()  # by their windows' starts
        self._clusters: list[Cluster] = []
        self._locator = Locator(rate / self._reader.hop, self.channels.microphones, None)
        is_threaded = os.process_cpu_count() != 1 and self._reader.window_bytes <= MAX_THREADED_BYTES
        self._pools = [BufferPool() for _ in range(1 + is_threaded)]
        compile_kernels()

    def run_diarization(self, read: Callable[[], Iterable[Samples]]) -> None:
        settings, reader = self.settings, self._reader
        reader.inspect_channels(read())
        positions = get_mic_positions(settings, self.channels.microphones)
        positions = None if positions is None else positions[reader.channel_map.microphones]
        self._locator = locator = Locator(self.rate / reader.hop, len(reader.channel_map.microphones), positions)
        self._max_talker_count = (
            MAX_TALKERS if settings.talkers == "auto" else settings.talkers or len(reader.channel_map.microphones)
        )
        self._clustering = clustering = Clustering(settings.talkers if isinstance(settings.talkers, int) else 1)
        workers = [partial(self._separate_window, pool) for pool in self._pools]
        for start, estimate, segments in map_round_robin(workers, reader.read_windows(read())):
            self._segments[start] = [
                StoredSegment(
                    segment_id,
                    segment.slot,
                    segment.reference_mic,
                    segment.is_close_miked,
                    segment.frames,
                    *locator.estimate_direction(segment.planes, segment.weight),
                    self._store.write_segment(segment, estimate),
                )
                for segment_id, segment in enumerate(segments, clustering.segment_count)
            ]
            clustering.add_window(segments, start // reader.hop)
        self._clusters = clusters = clustering.finalize_clusters(self._max_talker_count)
        has_speech = any(cluster.speech_seconds >= MIN_SPEECH_SECONDS for cluster in clusters)
        if not has_speech or clustering.is_unresolved:
            self._clusters = (clusters := [])
            self._failure_warning = UNRESOLVED_WARNING if has_speech else NO_TALKER_WARNING
        known_talkers = self.state_file.read_talkers(locator.frequencies_hz) if self.state_file else []
        self._outputs = map_outputs(settings, clusters, reader.channel_map, locator, known_talkers)
        self._owners = {index: talker for talker, cluster in enumerate(clusters) for index in cluster.segment_ids}
        output_channels = self._outputs.output_channels
        self.channels = self.channels._replace(
            reference_mics=output_channels if settings.toward is None else output_channels[:1]
        )

    def _separate_window(self, pool: BufferPool, window: Window) -> tuple[int, Estimate, list[Segment]]:
        bands = Bands(window.microphones, window.echo, self._reader.hop, pool)
        return window.start, *analyze_window(
            bands, self._clustering.named_count, self._max_talker_count, self.settings.offline.passes, pool
        )

    def process_blocks(self, blocks: Iterable[Samples]) -> Iterator[OutputChunk]:
        hop, overlap, settings = self._reader.hop, self._reader.overlap, self.settings
        tail = None
        tail_weight = np.float32(0)
        fade = (np.sin(np.linspace(0, np.pi / 2, overlap)) ** 2).astype(np.float32)
        last_directions = np.full((len(self._outputs.output_channels), 2), np.nan, np.float32)
        workers = [partial(self._render_window, pool) for pool in self._pools]
        for start, is_last, rendered in map_round_robin(workers, self._reader.read_windows(blocks)):
            frame_count = len(rendered.is_active) - 1 - (0 if is_last else OVERLAP_FRAMES)
            hold_directions(rendered.directions, last_directions)
            last_directions = rendered.directions[frame_count - 1]
            if settings.toward is not None:
                aim = create_sector(settings, get_mic_positions(settings, self.channels.microphones))
                rendered = select_direction(aim, settings.toward, rendered, hop)
            signals, is_active, has_failed, directions = rendered
            weight = np.float32(is_active.sum() + 1) ** 2  # a window with little speech is separated less well
            if tail is not None:
                signals[:, :overlap] = tail + weight * fade / (weight * fade + tail_weight * (1 - fade)) * (
                    signals[:, :overlap] - tail
                )
            tail, tail_weight = signals[:, -overlap:].copy(), weight
            for first in range(0, frame_count, CHUNK_FRAMES):
                frames = np.arange(first, min(first + CHUNK_FRAMES, frame_count))
                delays, azimuths = directions[frames].transpose(2, 0, 1)
                yield OutputChunk(
                    talkers=np.ascontiguousarray(signals[:, first * hop : (frames[-1] + 1) * hop].T),
                    times=(start + frames * hop) / self.rate,
                    delays=delays,
                    degrees=get_reported_degrees(settings, delays, azimuths),
                    active=is_active[frames],
                    failed=has_failed[frames],
                )
            del rendered, signals  # or they would last while the next are made

    def _render_window(self, pool: BufferPool, window: Window) -> tuple[int, bool, Rendered]:
        outputs, hop = self._outputs, self._reader.hop
        shape = -(-window.microphones.shape[1] // hop) + 1, len(outputs.output_channels)
        is_active, has_failed = np.zeros((2, *shape), bool)
        directions = np.full((*shape, 2), np.nan, np.float32)
        if not self._clusters:
            window.undo_gain_corrections(window.microphones, range(len(window.microphones)))
            mixing = self._reader.channel_map.mixing[[*outputs.output_channels]].astype(np.float32)
            return (
                window.start,
                window.is_last,
                Rendered(mixing @ window.microphones, is_active, ~has_failed, directions),
            )
        talkers = [Talker(mic, []) for mic in outputs.reference_mics]
        for segment in self._segments[window.start]:
            talkers[self._owners[segment.segment_id]].segments.append(segment)
        rendered = render_window(self.settings, self._store, window, talkers, hop, pool)
        for values, talker_values in zip((is_active, has_failed, directions), rendered[1:], strict=True):
            values[:, outputs.talker_outputs] = talker_values
        return (
            window.start,
            window.is_last,
            Rendered(outputs.mixing @ rendered.signals, is_active, has_failed, directions),
        )

    def save_state(self) -> None:
        if not self.state_file:
            return
        talkers = [
            KnownTalker(
                output=self._outputs.talker_outputs[index],
                reference_mic=self._outputs.reference_mics[index],
                speech_seconds=cluster.speech_seconds,
                planes=cluster.planes / (cluster.weight + 1e-9),
                weight=np.minimum(cluster.weight, MAX_STORED_WEIGHT),
                voice=cluster.voice,
            )
            for index, cluster in enumerate(self._clusters)
            if cluster.speech_seconds >= MIN_SPEECH_SECONDS and len(cluster.planes) == self.channels.microphones**2
        ]
        self.state_file.write_talkers(talkers, self._locator.frequencies_hz)

    @property
    def is_separable(self) -> bool:
        return bool(self._clusters)

    @property
    def warnings(self) -> list[str]:
        warnings = describe_channels(
            self._reader.channel_map.mixing, self._reader.channel_map.microphones, *self._reader.checks, self.settings
        )
        if not self._clusters:
            return warnings or [self._failure_warning]
        output_count = min(self._max_talker_count, len(self._outputs.output_channels))
        return warnings + describe_talker_count(len(self._clusters), output_count, self._clustering.unassigned_count)

    @property
    def demixing_response(self) -> tuple[NDArray[np.float64], NDArray[np.complex64]]:
        """Fixed Wiener filters for the talkers' signatures, as if all spoke at once."""
        microphones, outputs, hertz = self._reader.channel_map.microphones, self._outputs, self._locator.frequencies_hz
        rows = np.zeros((len(outputs.output_channels), self.channels.microphones, len(hertz)), np.complex64)
        covariances = [convert_to_matrices(c.planes / (c.weight + 1e-9)).transpose(2, 0, 1) for c in self._clusters]
        inverse = np.linalg.inv(sum(covariances) + 1e-3 * np.eye(len(microphones)))
        for covariance, output, mic in zip(covariances, outputs.talker_outputs, outputs.reference_mics, strict=True):
            rows[output, microphones] = (covariance @ inverse)[:, mic].T
        return hertz, rows


def hold_directions(directions: Any, before: Any) -> None:
    """Forward-fill the NaNs in `directions`, (frames, outputs, 2), starting from `before`."""
    values = np.concatenate([before[None], directions])
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None, None]), axis=0)
    directions[:] = np.take_along_axis(values, latest, axis=0)[1:]
