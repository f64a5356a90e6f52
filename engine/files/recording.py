"""One or more inputs as the microphones and references of one recording, on a common clock.

Audio takes one path: `decoders` opens a `Source`, a `Track` converts it to the common clock, and `Recording` stacks the
tracks. `sync` only measures the clocks.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nullsteer.errors import InputError, SettingsError
from nullsteer.files.decoders import open_source
from nullsteer.files.drift import split_track_by_clock
from nullsteer.files.outages import OutageDetector
from nullsteer.files.pcm import Audio, PcmFormat
from nullsteer.files.source import STANDARD_STREAM, STDIN_PATH, Source, is_pipe
from nullsteer.files.sync import synchronize_tracks
from nullsteer.files.time_format import format_list, format_time
from nullsteer.files.timeline import Clock, Track, resample_from_reference, stack_channels


class InputChannel(NamedTuple):
    source: Source
    channel: int  # within the source, from 0
    clock: Clock = Clock()  # at the recording's rate

    def to_input_clock(self, blocks: Iterable[Audio]) -> Iterator[Audio]:
        """Convert one channel from the recording's clock to this input's clock."""
        return resample_from_reference(blocks, 1, self.clock)


@dataclass
class Recording:
    """Its rate is the highest of the microphones' rates, and its span is the union of theirs."""

    microphones: list[InputChannel]
    references: list[InputChannel] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # never overwritten, even if none of their channels is used
    raw_format: PcmFormat | None = None
    clock_warnings: list[str] = field(default_factory=list)
    outage_detector: OutageDetector | None = None  # of the latest call of `read_blocks`

    @property
    def rate(self) -> int:
        return max(microphone.source.rate for microphone in self.microphones)

    @property
    def channel_count(self) -> int:
        return len(self.microphones) + len(self.references)

    @property
    def subtype(self) -> str:
        return self.microphones[0].source.subtype

    @property
    def frame_count(self) -> int | None:
        """Exact once `read_blocks` is exhausted. Before that, an estimate or None for compressed or piped input."""
        if any(microphone.source.frame_count is None for microphone in self.microphones):
            return None
        return math.ceil(max(self._to_common_position(mic, mic.source.frame_count or 0) for mic in self.microphones))

    @property
    def sources(self) -> list[Source]:
        return [*dict.fromkeys(channel.source for channel in self.microphones + self.references)]

    @property
    def warnings(self) -> list[str]:
        """Complete once `read_blocks` is exhausted, since decoding detects the damage."""
        warnings = [warning for source in self.sources for warning in source.warnings]
        for source in self.sources:
            if spans := sorted((span.start / source.rate, span.stop / source.rate) for span in source.damaged_ranges):
                times = format_list(f"from {format_time(start)} to {format_time(end)}" for start, end in spans)
                warnings.append(f"{source.path} is damaged or has a gap {times}: filled with silence.")
        return warnings + self.clock_warnings

    @property
    def missing_intervals(self) -> list[tuple[float, float]]:
        """The intervals, in seconds on the common clock, in which a microphone's audio is missing."""
        spans = set()
        for mic in self.microphones:
            for span in mic.source.damaged_ranges:
                spans.add((self._to_common_position(mic, span.start), self._to_common_position(mic, span.stop)))
            for gap in mic.clock.gaps:
                spans.add((start := mic.clock.to_reference_position(gap.position), start + gap.frame_count))
        outages = self.outage_detector.get_outages() if self.outage_detector else []
        # Damage and dropouts are filled with silence, so they are detected as outages too.
        spans |= {(o.start, o.stop) for o in outages if not any(a < o.stop and o.start < b for a, b in spans)}
        return sorted((start / self.rate, end / self.rate) for start, end in spans)

    def read_blocks(self) -> Iterator[Audio]:
        """Yield the microphone channels and then the references. Each call rereads files; a pipe can be read once."""
        tracks = self._group_tracks(inputs := self.microphones + self.references)
        columns = [InputChannel(track.source, channel, track.clock) for track in tracks for channel in track.channels]
        order = [columns.index(channel) for channel in inputs]
        streams, channel_counts = [track.read_blocks() for track in tracks], [len(track.channels) for track in tracks]
        blocks = stack_channels(streams, channel_counts, len(self._group_tracks(self.microphones)))
        if order != sorted(set(order)):
            blocks = (block.take(order, axis=1) for block in blocks)
        self.outage_detector = OutageDetector(self.rate, len(self.microphones))
        return map(self.outage_detector.add_block, filter(len, blocks))

    def synchronize_clocks(self, within_file: bool, max_tdoa_seconds: float = 0.0) -> None:
        """Find each microphone's clock. A file's channels share one, unless `within_file` is set and they drift.

        `max_tdoa_seconds` is the propagation delay between the farthest microphones, or 0 if it is not known.
        """
        tracks = self._group_tracks(self.microphones)
        if len(tracks) == 1 and within_file and not is_pipe(tracks[0].source.path):
            tracks = split_track_by_clock(tracks[0], max_tdoa_seconds)
        if len(tracks) == 1:
            return
        clocks, self.clock_warnings = synchronize_tracks(tracks)

        def assign_clock(channel: InputChannel) -> InputChannel:
            # A reference is in no track: it gets the first clock of its file, or else that of the first input.
            matches = [(t.source is channel.source) * (1 + (channel.channel in t.channels)) for t in tracks]
            return channel._replace(clock=clocks[matches.index(max(matches))])

        self.microphones = [*map(assign_clock, self.microphones)]
        self.references = [*map(assign_clock, self.references)]

    def _group_tracks(self, inputs: Iterable[InputChannel]) -> list[Track]:
        groups: dict[tuple[Source, Clock], list[int]] = {}
        for source, channel, clock in inputs:
            groups.setdefault((source, clock), []).append(channel)
        return [Track(source, tuple(channels), self.rate, clock) for (source, clock), channels in groups.items()]

    def _to_common_position(self, channel: InputChannel, frame_index: int) -> float:
        return channel.clock.to_reference_position(frame_index * self.rate / channel.source.rate)


@contextmanager
def open_recording(
    paths: Sequence[Path], channels: Sequence[int] | None = None, raw: PcmFormat | None = None, all_tracks: bool = False
) -> Iterator[Recording]:
    """Every channel is a microphone, or those of `channels`, counted from 1. `raw` describes headerless input.

    The inputs are assumed to start together until `Recording.synchronize_clocks`.
    """
    if not paths:
        raise SettingsError("There is no input: expected an audio file, or - for a pipe.")
    if len(paths) > 1 and (pipe := next(filter(is_pipe, paths), None)):
        raise InputError(f"{pipe} is a pipe: expected only files among {len(paths)} inputs. Save it to a file first.")
    with ExitStack() as stack:
        sources = [open_source(STANDARD_STREAM if p == STDIN_PATH else p, raw, stack, all_tracks) for p in paths]
        inputs = [channel for source in sources for channel in list_channels(source)]
        microphones = [inputs[number - 1] for number in channels] if channels else inputs
        # Standard input may be a redirected file, which must not be overwritten.
        yield Recording(microphones, paths=[STDIN_PATH if p == STANDARD_STREAM else p for p in paths], raw_format=raw)


def list_channels(source: Source) -> list[InputChannel]:
    return [InputChannel(source, channel) for channel in range(source.channel_count)]
