"""Ogg pages (RFC 3533). Parsed here because libsndfile omits gaps and chained streams, and FFmpeg mistimes chains."""

import struct
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from nullsteer.files.splice import Extents, Part

PAGE = struct.Struct("<4sBBqIIIB")  # magic, version, flags, granule, serial, number, checksum, segments
CHECKSUM_FIELD = slice(22, 26)
FIRST_PAGE_FLAG = 2
LAST_PAGE_FLAG = 4
OPUS_GRANULE_RATE_HZ = 48_000
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# The WAV channel index of each stream channel (Vorbis I, 4.3.9; RFC 7845, 5.1.1.2).
STREAM_ORDER = {
    3: [0, 2, 1], 5: [0, 2, 1, 3, 4], 6: [0, 2, 1, 4, 5, 3], 7: [0, 2, 1, 5, 6, 4, 3], 8: [0, 2, 1, 6, 7, 4, 5, 3],
}  # fmt: skip


class Page(NamedTuple):
    span: range
    body: int
    flags: int
    granule: int  # samples up to the page's end; 0 in a header, and −1 if no packet ends there
    serial: int
    number: int


def find_parts(data: mmap) -> list[Part]:
    """Return a part for each contiguous run of pages, or none unless every link holds only Vorbis or Opus."""
    links: list[list[Page]] = []
    for page in _find_pages(data):
        if page.flags & FIRST_PAGE_FLAG:
            links.append([page])
        elif links and page.serial == links[-1][0].serial:
            links[-1].append(page)
        else:
            return []
    if not all(data[link[0].body : link[0].body + 7] in (b"\x01vorbis", b"OpusHea") for link in links):
        return []
    return [part for link in links for part in _split_at_gaps(data, link)]


def _find_pages(data: mmap) -> Iterator[Page]:
    """Yield the pages with a valid checksum."""
    start = 0
    while 0 <= (start := data.find(b"OggS", start)) <= len(data) - PAGE.size:
        _, _, flags, granule, serial, number, _, segments = PAGE.unpack_from(data, start)
        body = start + PAGE.size + segments
        end = body + sum(data[start + PAGE.size : body])
        if is_valid := _compute_checksum(page := data[start:end]) == page[CHECKSUM_FIELD]:
            yield Page(range(start, end), body, flags, granule, serial, number)
        start = end if is_valid else start + 1


def _compute_checksum(page: bytes) -> bytes:
    """Ogg's CRC-32 equals zlib's with reversed bit order and no inversion."""
    blanked = page[: CHECKSUM_FIELD.start] + bytes(4) + page[CHECKSUM_FIELD.stop :]
    checksum = zlib.crc32(blanked.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4, "big").translate(REVERSED_BITS)


def _split_at_gaps(data: mmap, link: list[Page]) -> Iterator[Part]:
    first, body = data[link[0].span.start : link[0].span.stop], link[0].body - link[0].span.start
    header_after_gap = bytearray(first)
    if first[body : body + 4] == b"Opus":
        # Pre-skip applies at the start of the stream, but not after a gap.
        pre_skip = slice(body + 10, body + 12)
        rate = OPUS_GRANULE_RATE_HZ
        granule = int.from_bytes(first[pre_skip], "little")
        header_after_gap[pre_skip] = bytes(2)
        header_after_gap[CHECKSUM_FIELD] = _compute_checksum(bytes(header_after_gap))
    else:
        rate, granule = int.from_bytes(first[body + 12 : body + 16], "little") or 1, 0
    first_audio = 1 + max((index for index, page in enumerate(link) if page.granule == 0), default=0)
    header = range(link[0].span.stop, link[first_audio - 1].span.stop)
    gaps = [index for index in range(first_audio, len(link)) if link[index].number != link[index - 1].number + 1]
    for start, stop in zip([first_audio, *gaps], [*gaps, len(link)], strict=True):
        if (end := max((page.granule for page in link[start:stop]), default=0)) > 0:
            pages = range(link[start].span.start, link[stop - 1].span.stop)
            extents: Extents = [bytes(header_after_gap) if start in gaps else first, header, pages]
            is_truncated = stop == len(link) and not link[-1].flags & LAST_PAGE_FLAG
            yield Part(extents, (end - granule) / rate if start in gaps else None, is_truncated=is_truncated)
            granule = end
