"""Decoding with libsndfile. It trusts header sizes and stops at the first error, so it reads a repaired view."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from nullsteer.files import mp3, ogg, wav
from nullsteer.files.pcm import Audio
from nullsteer.files.source import BLOCK_FRAMES, Source, check_format, generate_silence, translate_read_errors
from nullsteer.files.splice import Extents, Part, SplicedReader

UNKNOWN_FRAMES = 2**63 - 1  # libsndfile's sentinel
AU_SIZE_OFFSET = 8
FLAC_COUNT_OFFSET = 21  # from the magic to the 36-bit frame count
CAF_SIGNATURE_BYTES = 8
CHUNK_HEADERS = {b"RIFF": "<4sI", b"RIFX": ">4sI", b"FORM": ">4sI", b"caff": ">4sQ"}  # by the file's magic
FINE_FRAMES = 256  # the resolution at which corruption is located
SKIP_GROWTH = 1.1
MAX_DAMAGE_SECONDS = 600
TRUNCATION_TOLERANCE_SECONDS = 0.1  # an MP3's declared length is accurate only to a few frames


class Properties(NamedTuple):
    format: str
    subtype: str
    layout: tuple[int, int]  # rate and channel count
    frame_count: int
    tags: dict[str, str]


class _ForwardReader(soundfile.SoundFile):
    """Disables soundfile's seek after each read, which glitches in MP3 and fails in unfinalized FLAC."""

    def seekable(self) -> bool:
        return False


def open_with_libsndfile(path: Path, data: mmap) -> Source | None:
    """`data` maps the file at `path`. Return None if libsndfile does not support the format."""
    # libsndfile detects MP3 only by its first bytes, and rejects some unfinalized headers.
    header = read_properties(path, [range(len(data))])
    if header.format == "MP3" if header else path.suffix.lower() == ".mp3":
        parts = mp3.find_parts(data) if not header or header.subtype == "MPEG_LAYER_III" else []
    else:
        parts = ogg.find_parts(data) if header and header.format == "OGG" else [Part(_repair_size_field(data))]
    properties = [read_properties(path, part.extents) for part in parts]
    if (first := next(filter(None, properties), None)) is None:
        return None
    for later in filter(None, properties):
        check_format(path, later.layout, first.layout)
    frame_counts = [each.frame_count if each else 0 for each in properties]
    frame_count = header.frame_count if header and header.format == "FLAC" else sum(frame_counts)
    order = ogg.STREAM_ORDER.get(first.layout[1]) if first.format == "OGG" else None

    def read_blocks() -> Iterator[Audio]:
        blocks = _concatenate_parts(source, parts, frame_counts)
        return (block.take(np.argsort(order), axis=1) for block in blocks) if order else blocks

    estimate = frame_count if frame_count < UNKNOWN_FRAMES else None
    source = Source(path, *first.layout, estimate, first.subtype, read_blocks, tags=header.tags if header else {})
    return source


def read_properties(path: Path, extents: Extents) -> Properties | None:
    """Return None if libsndfile cannot open `extents` of the file."""
    with suppress(soundfile.LibsndfileError), _open_extents(path, extents) as file:
        layout = file.samplerate, file.channels
        return Properties(file.format, file.subtype, layout, file.frames, file.copy_metadata())
    return None


@contextmanager
def _open_extents(path: Path, extents: Extents) -> Iterator[soundfile.SoundFile]:
    with translate_read_errors(path), path.open("rb") as file:
        reader = SplicedReader(file, extents)
        try:
            with _ForwardReader(reader) as sound_file:
                yield sound_file
        finally:
            if reader.error:
                raise reader.error


def _repair_size_field(data: mmap) -> Extents:
    """Return the file with its header's length corrected, or marked as unknown. It is stale if the recorder crashed."""
    magic, flac_start = data[:4], mp3.get_id3_size(data, 0)
    position, patch = 0, b""
    if magic == b".snd":
        position, patch = AU_SIZE_OFFSET, b"\xff" * 4
    elif data[flac_start : flac_start + 4] == b"fLaC" and len(data) > flac_start + FLAC_COUNT_OFFSET + 5:
        position = flac_start + FLAC_COUNT_OFFSET
        patch = struct.pack(">BI", data[position] & 0xF0, 0)
    elif magic in CHUNK_HEADERS:
        header, is_caf = struct.Struct(CHUNK_HEADERS[magic]), magic == b"caff"
        for name, body in wav.iterate_chunks(data, CAF_SIGNATURE_BYTES if is_caf else wav.SIGNATURE_BYTES, header):
            if name in (b"data", b"SSND"):
                declared_end = len(data) if is_caf else header.size + header.unpack_from(data)[1]
                declared = wav.DeclaredSize(body.stop - body.start, declared_end - body.stop, header)
                size = len(wav.find_audio_range(data, body.start, declared))
                position = body.start - header.size
                patch = header.pack(name, size if is_caf else min(size, wav.UNKNOWN_SIZE))
                break
    return [range(position), patch, range(position + len(patch), len(data))]


def _concatenate_parts(source: Source, parts: list[Part], frame_counts: list[int]) -> Iterator[Audio]:
    """Yield the audio of `parts`, with silence for the gaps between them and for their damaged ranges."""
    position = expected_end = 0
    for part, frame_count in zip(parts, frame_counts, strict=True):
        start = position
        if part.seconds_after_gap is not None:
            expected_end += round(part.seconds_after_gap * source.rate)
            if (start := max(position, expected_end - frame_count)) > position:
                source.damaged_ranges.add(range(position, start))
                yield from generate_silence(start - position, source.channel_count)
        damaged_ranges = {range(start + span.start, start + span.stop) for span in part.damaged_ranges}
        source.damaged_ranges |= damaged_ranges
        position = start
        for block in _decode_part(source, part, start):
            for span in damaged_ranges:
                block[max(0, span.start - position) : max(0, span.stop - position)] = 0
            position += len(block)
            yield block
        expected_end = position if part.seconds_after_gap is None else expected_end
        if part.is_truncated:
            source.warn_truncated(position)
    if position < (source.frame_count or 0) - TRUNCATION_TOLERANCE_SECONDS * source.rate:
        source.warn_truncated(position)


def _decode_part(source: Source, part: Part, start: int) -> Iterator[Audio]:
    """After an error, read up to it in small blocks, then seek past it by growing distances until a read succeeds."""
    position = skip = fine_until = 0
    while skip < MAX_DAMAGE_SECONDS * source.rate and not position < (source.frame_count or 0) < position + skip:
        try:
            with _open_extents(source.path, part.extents) as file:
                if position + skip:
                    file.seek(position + skip)
                while len(block := file.read(FINE_FRAMES if position < fine_until else BLOCK_FRAMES, "float32", True)):
                    if skip:
                        source.damaged_ranges.add(range(start + position, start + position + skip))
                        yield from generate_silence(skip, source.channel_count)
                    position, skip = position + skip + len(block), 0
                    yield block
                return
        except soundfile.LibsndfileError:
            if position < fine_until:
                skip = round(skip * SKIP_GROWTH) + FINE_FRAMES
            fine_until = position + skip + BLOCK_FRAMES
