"""WAV headers and RIFF-style chunks. Parsed here because libsndfile and FFmpeg trust stale or wrapped size fields."""

import math
import re
import struct
from collections import deque
from collections.abc import Iterator
from io import BufferedReader
from mmap import mmap
from typing import NamedTuple

from nullsteer.errors import InputError
from nullsteer.files.pcm import ENCODINGS, PADDED_24, PcmFormat

CHUNK = struct.Struct("<4sI")  # name, size
FMT = struct.Struct("<HHIIHH")  # tag, channels, rate, bytes per second, bytes per frame, bits per sample
DS64 = struct.Struct("<QQQI")  # RF64's sizes: file, data, frames, further entries
SIGNATURE_BYTES = 12  # RIFF, the file size, WAVE
INTEGER_TAG = 1
FLOAT_TAG = 3
EXTENSIBLE_TAG = 0xFFFE
SUBFORMAT_TAG_FIELD = slice(24, 26)
UNKNOWN_SIZE = 2**32 - 1
READ_BYTES = 2**18
METADATA_SEARCH_BYTES = 2**22  # enough for cover art
METADATA = re.compile(rb"LIST|id3 |ID3 |cue |bext|iXML|axml|_PMX|smpl|JUNK|PEAK|COMM|COMT|MARK|INST|NAME|ANNO|APPL")
APPENDED_TAG = re.compile(rb"ID3[\x02-\x04]\0|TAG[\0 -~]{5}|APETAGEX")  # taggers add these outside any chunk
CHUNK_NAME = re.compile(rb"\w[\w ]{3}|\(c\) ")
ENCODING_OF_FMT = {(FLOAT_TAG if e.is_float else INTEGER_TAG, e.sample_bytes): name for name, e in ENCODINGS.items()}


class DeclaredSize(NamedTuple):
    """The sizes that a header declares."""

    data_bytes: int
    trailing_bytes: int  # after the audio
    chunk_header: struct.Struct = CHUNK


class Header(NamedTuple):
    format: PcmFormat
    size: DeclaredSize


def iterate_chunks(data: bytes | mmap, position: int, header: struct.Struct = CHUNK) -> Iterator[tuple[bytes, range]]:
    """Yield the name and the body's byte range of each chunk from `position` on. A body may exceed `data`."""
    while position + header.size <= len(data):
        position += not CHUNK_NAME.match(data, position)  # a padding byte, which not every writer adds
        if position + header.size > len(data) or not data[position : position + 4].strip(b"\0"):
            return
        name, size = header.unpack_from(data, position)
        yield name, (body := range(position + header.size, position + header.size + size))
        position = body.stop


def read_header(stream: BufferedReader, already_read: bytes = b"") -> Header | None:
    """Read up to the first sample, without seeking. Return None unless this is little-endian, uncompressed WAV."""
    signature = already_read + stream.read(SIGNATURE_BYTES - len(already_read))
    if signature[:4] not in (b"RIFF", b"RF64", b"BW64") or signature[8:] != b"WAVE":
        return None
    riff_size, position = CHUNK.unpack_from(signature)[1], len(b"WAVE")
    pcm, rf64_data_size = None, None
    while len(chunk := stream.read(CHUNK.size)) == CHUNK.size:
        name, size = CHUNK.unpack(chunk)
        position += CHUNK.size
        if name == b"data":
            size = rf64_data_size or size
            return Header(pcm, DeclaredSize(size, riff_size - position - size)) if pcm else None
        body = b"".join(deque(read_bytes(stream, size + size % 2), DS64.size))  # a large chunk is not buffered
        position += size + size % 2
        if name == b"fmt " and len(body) >= FMT.size:
            pcm = _parse_fmt(body)
        elif name == b"ds64" and len(body) >= DS64.size:
            riff_size, rf64_data_size, _, _ = DS64.unpack_from(body)
    return None


def read_bytes(stream: BufferedReader, byte_count: float = math.inf) -> Iterator[bytes]:
    """Yield bytes as they arrive, until `byte_count` were read or the stream ends."""
    while byte_count > 0 and (data := stream.read1(int(min(byte_count, READ_BYTES)))):
        byte_count -= len(data)
        yield data


def read_piped_data(stream: BufferedReader, header: Header) -> Iterator[bytes]:
    """Yield the audio bytes after `header`, even beyond its declared size, and b"" at each further header."""
    yield from read_bytes(stream, header.size.data_bytes)
    while (following := stream.read(CHUNK.size + 1)).startswith(b"RIFF"):  # arecord restarts every 2 GB
        if (next_header := read_header(stream, following)) is None or next_header.format != header.format:
            raise InputError(f"The piped audio changes its format: expected {header.format} throughout.")
        header = next_header
        yield b""
        yield from read_bytes(stream, header.size.data_bytes)
    if _is_audio_end(following, header.size):
        deque(read_bytes(stream), 0)  # drain the pipe, so that the writer gets no EPIPE
    else:
        yield following
        yield from read_bytes(stream)


def find_audio_range(data: mmap, start: int, declared: DeclaredSize) -> range:
    """Return the actual byte range of the audio that begins at `start`. A 32-bit size may have wrapped around."""
    for stop in range(start + declared.data_bytes, len(data) + 1, 2**32):
        if _is_audio_end(data[stop : stop + declared.chunk_header.size + 1], declared):
            return range(start, stop)
    for match in METADATA.finditer(data, max(start, len(data) - METADATA_SEARCH_BYTES)):
        for name, body in iterate_chunks(data, match.start(), declared.chunk_header):
            if not CHUNK_NAME.match(name):
                break
            if len(data) - body.stop in (0, 1):  # a sequence of chunks that ends with the file, or with its padding
                return range(start, match.start())
    return range(start, len(data))


def build_stream_header(pcm: PcmFormat) -> bytes:
    """Return a minimal header for audio of unknown length."""
    return CHUNK.pack(b"RIFF", UNKNOWN_SIZE) + b"WAVE" + _build_fmt_chunk(pcm) + CHUNK.pack(b"data", UNKNOWN_SIZE)


def build_file_header(pcm: PcmFormat, data_bytes: int, chunks: bytes = b"", padding: int = 0) -> bytes:
    """Return a WAV header below 4 GB and RF64 above. Both have the same size, so a growing file can switch."""
    chunks = _build_fmt_chunk(pcm) + chunks
    riff_size = len(b"WAVE") + CHUNK.size + DS64.size + len(chunks) + CHUNK.size + data_bytes + padding
    if riff_size < UNKNOWN_SIZE:
        reserved = build_chunk(b"JUNK", bytes(DS64.size))
        return CHUNK.pack(b"RIFF", riff_size) + b"WAVE" + reserved + chunks + CHUNK.pack(b"data", data_bytes)
    sizes = build_chunk(b"ds64", DS64.pack(riff_size, data_bytes, data_bytes // pcm.frame_bytes, 0))
    return CHUNK.pack(b"RF64", UNKNOWN_SIZE) + b"WAVE" + sizes + chunks + CHUNK.pack(b"data", UNKNOWN_SIZE)


def build_chunk(name: bytes, body: bytes) -> bytes:
    return CHUNK.pack(name, len(body)) + body + bytes(len(body) % 2)


def _build_fmt_chunk(pcm: PcmFormat) -> bytes:
    tag = FLOAT_TAG if ENCODINGS[pcm.encoding].is_float else INTEGER_TAG
    body = FMT.pack(tag, pcm.channel_count, pcm.rate, pcm.rate * pcm.frame_bytes, pcm.frame_bytes, pcm.bit_depth)
    return build_chunk(b"fmt ", body)


def _parse_fmt(body: bytes) -> PcmFormat | None:
    tag, channel_count, rate, _, frame_bytes, bit_depth = FMT.unpack_from(body)
    if not (rate and channel_count) or frame_bytes % channel_count:
        return None
    if (tag, bit_depth, frame_bytes) == (INTEGER_TAG, 24, 4 * channel_count):
        return PcmFormat(rate, channel_count, PADDED_24)
    if tag == EXTENSIBLE_TAG:
        tag = int.from_bytes(body[SUBFORMAT_TAG_FIELD], "little")
    encoding = ENCODING_OF_FMT.get((tag, frame_bytes // channel_count))
    return PcmFormat(rate, channel_count, encoding) if encoding else None


def _is_audio_end(following: bytes, declared: DeclaredSize) -> bool:
    """Return whether the bytes `following` the declared end of the audio are metadata or the end of the file."""
    padding = declared.data_bytes % 2  # chunks should start at even offsets, but not every writer pads
    return len(following) <= padding or any(_is_metadata(following[skip:], declared) for skip in {0, padding})


def _is_metadata(data: bytes, declared: DeclaredSize) -> bool:
    if METADATA.match(data) or APPENDED_TAG.match(data):
        return True
    chunks = iterate_chunks(data, 0, declared.chunk_header)
    return bool(CHUNK_NAME.match(data)) and any(body.stop <= declared.trailing_bytes for _, body in chunks)
