"""Positional access to streams of blocks, and their conversion between the sample clocks of two recorders."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.files.pcm import Audio
from nullsteer.files.resampling import HALF_TAP_COUNT, resample_blocks
from nullsteer.files.source import BLOCK_FRAMES, Source, generate_silence


class Gap(NamedTuple):
    """Samples that a recorder dropped."""

    position: int  # sample index in the file
    frame_count: int


class Clock(NamedTuple):
    """With its gaps filled, sample `offset + (1 + drift) · n` of this clock falls on sample n of the reference."""

    offset: float = 0.0
    drift: float = 0.0
    gaps: tuple[Gap, ...] = ()

    def get_inverse(self) -> Clock:
        """Return the inverse mapping, without gaps."""
        return Clock(-self.offset / (1 + self.drift), -self.drift / (1 + self.drift))

    def convert_position(self, position: float) -> float:
        return self.offset + (1 + self.drift) * position

    def to_filled_position(self, position: float) -> float:
        """Convert a sample index in the file to its index once the gaps are filled."""
        return position + sum(gap.frame_count for gap in self.gaps if gap.position < position)

    def to_reference_position(self, position: float) -> float:
        return self.get_inverse().convert_position(self.to_filled_position(position))

    def with_gaps(self, gaps: Iterable[Gap]) -> Clock:
        """Return a copy with additional `gaps`, whose positions count the existing gaps as filled."""
        filled = [(round(self.to_filled_position(gap.position)), gap.frame_count) for gap in self.gaps]
        added = [
            Gap(position - sum(min(max(position - start, 0), size) for start, size in filled), frame_count)
            for position, frame_count in gaps
        ]
        return self._replace(gaps=tuple(sorted([*self.gaps, *added])))


class Track(NamedTuple):
    """The channels of a source that share a clock."""

    source: Source
    channels: tuple[int, ...]
    rate: int  # of the recording
    clock: Clock = Clock()

    @property
    def frame_count(self) -> int:
        """The length at `rate`, with the gaps filled. It is exact once `read_blocks` was exhausted."""
        gap_frames = sum(gap.frame_count for gap in self.clock.gaps)
        return round((self.source.frame_count or 0) * self.rate / self.source.rate) + gap_frames

    def read_blocks(self) -> Iterator[Audio]:
        """Decode the source, select `channels`, resample to `rate`, and convert to the reference clock."""
        blocks = resample_blocks(self._decode_channels(), self.source.rate, self.rate, len(self.channels))
        return resample_to_reference(blocks, len(self.channels), self.clock)

    def create_buffer(self) -> SampleBuffer:
        return SampleBuffer(self.read_blocks(), len(self.channels))

    def _decode_channels(self) -> Iterator[Audio]:
        frame_count = 0
        for block in self.source.read_blocks():
            frame_count += len(block)
            yield block.take(self.channels, axis=1)
        self.source.frame_count = frame_count


class SampleBuffer:
    """Positional reads from a stream of blocks, zero-padded at both ends. `start` must not decrease between calls."""

    def __init__(self, blocks: Iterable[Audio], channel_count: int) -> None:
        self._blocks = iter(blocks)
        self._buffer: Audio = np.zeros((0, channel_count), np.float32)
        self.end_position = 0  # after the last sample taken from the stream

    def read_frames(self, start: int, frame_count: int) -> Audio:
        parts = [self._buffer]
        while self.end_position < start + frame_count and (block := next(self._blocks, None)) is not None:
            self.end_position += len(block)
            parts.append(block)
            if self.end_position <= start:
                parts = [block[:0]]
        buffered = np.concatenate(parts) if len(parts) > 1 else parts[0]
        self._buffer = buffered[max(0, start - (self.end_position - len(buffered))) :]
        return slice_padded(self._buffer, min(0, start), frame_count)

    def iterate_blocks(self, start: int, frame_count: int | None = None) -> Iterator[Audio]:
        """Yield `frame_count` frames from `start`, or all frames up to the end of the stream."""
        stop = sys.maxsize if frame_count is None else start + frame_count
        for position in range(start, stop, BLOCK_FRAMES):
            block = self.read_frames(position, min(BLOCK_FRAMES, stop - position))
            if frame_count is None and position >= self.end_position:
                return
            yield block[: self.end_position - position] if frame_count is None else block


def slice_padded(samples: NDArray, start: int, frame_count: int) -> Audio:
    """Return `frame_count` rows of `samples` from `start` as float32, zero-padded beyond either end."""
    padded = np.zeros((frame_count, *samples.shape[1:]), np.float32)
    inside = samples[max(0, start) : max(0, start + frame_count)]
    padded[max(0, -start) :][: len(inside)] = inside
    return padded


def stack_channels(
    streams: Sequence[Iterable[Audio]], channel_counts: Sequence[int], leading_count: int | None = None
) -> Iterator[Audio]:
    """Stack the channels of `streams` as the first one arrives, until the first `leading_count` have all ended."""
    buffers, position = [*map(SampleBuffer, streams[1:], channel_counts[1:], strict=True)], 0
    padding = np.zeros((BLOCK_FRAMES, channel_counts[0]), np.float32)
    for first in chain(streams[0], repeat(padding)):
        others = [buffer.read_frames(position, len(first)) for buffer in buffers]
        block = np.hstack([first, *others]) if others else first
        if first is padding:
            end_position = max([position, *(buffer.end_position for buffer in buffers)][:leading_count])
            if not len(block := block[: end_position - position]):
                return
        position += len(block)
        yield block


def resample_to_reference(blocks: Iterable[Audio], channel_count: int, clock: Clock) -> Iterator[Audio]:
    """Convert audio from `clock` to the reference clock, starting at its sample 0. Bit-exact without drift."""
    filled = _fill_gaps(SampleBuffer(blocks, channel_count), channel_count, clock.gaps) if clock.gaps else blocks
    return _apply_offset_and_drift(filled, channel_count, clock)


def resample_from_reference(blocks: Iterable[Audio], channel_count: int, clock: Clock) -> Iterator[Audio]:
    """Invert `resample_to_reference`."""
    buffer = SampleBuffer(_apply_offset_and_drift(blocks, channel_count, clock.get_inverse()), channel_count)
    position = skipped_count = 0
    for gap in clock.gaps:
        yield from buffer.iterate_blocks(position + skipped_count, gap.position - position)
        position, skipped_count = gap.position, skipped_count + gap.frame_count
    yield from buffer.iterate_blocks(position + skipped_count)


def _fill_gaps(buffer: SampleBuffer, channel_count: int, gaps: Sequence[Gap]) -> Iterator[Audio]:
    position = 0
    for gap in gaps:
        yield from buffer.iterate_blocks(position, gap.position - position)
        yield from generate_silence(gap.frame_count, channel_count)
        position = gap.position
    yield from buffer.iterate_blocks(position)


def _apply_offset_and_drift(blocks: Iterable[Audio], channel_count: int, clock: Clock) -> Iterator[Audio]:
    start = math.floor(clock.offset) - 2 * HALF_TAP_COUNT if clock.drift else round(clock.offset)
    shifted = SampleBuffer(blocks, channel_count).iterate_blocks(start) if start else blocks
    return resample_blocks(shifted, 1 + clock.drift, 1, channel_count, clock.offset - start if clock.drift else 0)
