"""MP3 frames. Parsed here because libsndfile stops at joins and corrupt frames, and FFmpeg loses the timing there."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from mmap import mmap
from typing import NamedTuple

from nullsteer.files.splice import Part

SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\x02-\x04]\0")  # a layer III frame or an ID3v2 tag
TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICS")
MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
RATES_HZ = (44_100, 48_000, 32_000, 0)
RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by the header's version bits
XING = struct.Struct(">4sII")  # name, flags of the fields that follow, frame count
MIN_SEQUENCE_FRAMES = 3  # consecutive valid headers, which other data rarely matches
RESERVOIR_BYTES = 511  # the maximum offset of a frame's data before its header
MAX_MISSING_FRAME_RATIO = 4  # over the estimate from corrupt bytes; beyond it the file is also truncated


class Frame(NamedTuple):
    size: int
    sample_count: int
    xing_offset: int  # the end of the side information


@dataclass
class Link:
    """One of several concatenated MP3 streams."""

    header: bytes  # of its first frame
    xing_range: range  # the first frame if it is a Xing header, and otherwise empty
    declared_count: int = 0  # of frames; 0 if unknown
    frame_count: int = 0
    runs: list[tuple[range, int]] = field(default_factory=list)  # contiguous bytes and their frame count

    def add_frame(self, span: range) -> None:
        run, count = self.runs.pop() if self.runs and self.runs[-1][0].stop == span.start else (span, 0)
        self.runs.append((range(run.start, span.stop), count + 1))
        self.frame_count += 1


def find_parts(data: mmap) -> list[Part]:
    """Return a part for each link, with corrupt frames replaced by silent ones."""
    links, end = list[Link](), 0
    for start, frame in _find_frames(data):
        span, xing_start = range(start, start + frame.size), start + frame.xing_offset
        name, flags, count = XING.unpack(data[xing_start : xing_start + XING.size].ljust(XING.size))
        if name in (b"Xing", b"Info") and flags & 1:
            links.append(Link(data[start : start + 4], span, declared_count=count))
        else:
            if not links or links[-1].frame_count == links[-1].declared_count > 0 or TAG.match(data, end):
                links.append(Link(data[start : start + 4], span[:0]))
            links[-1].add_frame(span)
        end = span.stop
    return [_repair_link(link) for link in links if link.frame_count]


def get_id3_size(data: mmap, position: int) -> int:
    """Return the size of the ID3v2 tag at `position`, or 0. Cover art in a tag can contain false frame headers."""
    header = data[position : position + 10]
    return len(header) + sum(byte << 7 * k for k, byte in enumerate(header[:5:-1])) if header[:3] == b"ID3" else 0


@lru_cache(1024)
def _parse_header(header: bytes) -> Frame | None:
    if len(header) < 4 or header[0] != 0xFF or not SYNC.match(header):
        return None
    version, is_mono = header[1] >> 3 & 3, header[3] >> 6 == 3
    kilobits = (MPEG_1_KILOBITS if version == 3 else MPEG_2_KILOBITS)[header[2] >> 4]
    rate = RATES_HZ[header[2] >> 2 & 3] // RATE_DIVISORS[version]
    if not (kilobits and rate):
        return None
    sample_count, side_bytes = (1152, 17 if is_mono else 32) if version == 3 else (576, 9 if is_mono else 17)
    return Frame(sample_count * 125 * kilobits // rate + (header[2] >> 1 & 1), sample_count, 4 + side_bytes)


def _find_frames(data: mmap) -> Iterator[tuple[int, Frame]]:
    position = 0
    while match := SYNC.search(data, position):
        position = match.start()
        if not _is_frame_sequence(data, position):
            position += get_id3_size(data, position) or 1
            continue
        while (frame := _parse_header(data[position : position + 4])) and position + frame.size <= len(data):
            yield position, frame
            position += frame.size
        position += bool(frame)  # skip a truncated last frame


def _is_frame_sequence(data: mmap, position: int) -> bool:
    formats = set()
    for _ in range(MIN_SEQUENCE_FRAMES):
        if (frame := _parse_header(header := data[position : position + 4])) is None:
            return False
        formats.add((header[1], header[2] >> 2 & 3, frame.xing_offset))
        position += frame.size
    return len(formats) == 1


def _repair_link(link: Link) -> Part:
    header = bytes([0xFF, link.header[1] | 1, 0x90 | link.header[2] & 0x0C, link.header[3]])  # bitrate index 9, no CRC
    frame = _parse_header(header)
    assert frame
    mean_size = sum(len(run) for run, _ in link.runs) / link.frame_count
    ends = [link.xing_range.stop, *(run.stop for run, _ in link.runs)]
    lost_counts = [(run.start - end) / mean_size for (run, _), end in zip(link.runs, ends, strict=False)]
    # Frame sizes vary, so the declared frame count measures the loss better than the byte count.
    missing_count, estimate = link.declared_count - link.frame_count, sum(lost_counts)
    scale = missing_count / estimate if 0 < missing_count <= MAX_MISSING_FRAME_RATIO * math.ceil(estimate) else 1

    extents, damaged_ranges, frame_index, remainder = list[bytes | range](), [], 0, 0.0
    for (run, run_count), lost_count in zip(link.runs, lost_counts, strict=True):
        silent_count = round(remainder := remainder + scale * lost_count)
        if lost_count:
            stop = frame_index + silent_count + math.ceil(RESERVOIR_BYTES / mean_size) + 1
            damaged_ranges.append(range(max(0, frame_index - 2) * frame.sample_count, stop * frame.sample_count))
        extents += [*[header.ljust(frame.size, b"\0")] * silent_count, run]
        frame_index, remainder = frame_index + silent_count + run_count, remainder - silent_count
    xing = (header.ljust(frame.xing_offset, b"\0") + XING.pack(b"Xing", 1, frame_index)).ljust(frame.size, b"\0")
    return Part([link.xing_range if link.declared_count else xing, *extents], damaged_ranges=damaged_ranges)
