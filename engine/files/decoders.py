"""Opening one input: uncompressed WAV and pipes directly, other audio by libsndfile, video and the rest by FFmpeg."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path

from nullsteer.errors import InputError, SettingsError, require_extra
from nullsteer.files import wav
from nullsteer.files.metadata import read_chunks
from nullsteer.files.pcm import ENCODINGS, PADDED_24, Audio, PcmFormat, decode_pcm
from nullsteer.files.sndfile import open_with_libsndfile, read_properties
from nullsteer.files.source import STANDARD_STREAM, STDIN, Source, is_pipe, translate_read_errors

RAW_EXAMPLE = "--raw s16le --rate 48000 --raw-channels 2"
NONZERO_BYTE = re.compile(rb"[^\0]")


def open_source(path: Path, raw_format: PcmFormat | None, stack: ExitStack, all_tracks: bool = False) -> Source:
    """A pipe stays open until `stack` closes. With `raw_format`, the input has no header."""
    with translate_read_errors(path):
        if is_pipe(path) or raw_format:
            return _open_stream(path, raw_format, stack)
        with path.open("rb") as file:
            if not file.peek():
                raise InputError(f"{path} is empty: expected an audio file. Copy or record it again.")
            header, audio_start = wav.read_header(file), file.tell()  # first: on Windows, mmap moves the position
            with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                if header:
                    return _open_wav(path, data, header, wav.find_audio_range(data, audio_start, header.size))
                if path.suffix.lower() == ".raw":
                    raise SettingsError(f"{path} has no header. Describe its audio: {RAW_EXAMPLE}")
                if source := open_with_libsndfile(path, data):
                    return source
    with require_extra("video", f"{path} is not a plain audio file. If it is M4A or video, it"):
        import av  # noqa: F401

    from nullsteer.files.ffmpeg import open_with_ffmpeg

    return open_with_ffmpeg(path, all_tracks)


def _open_stream(path: Path, raw_format: PcmFormat | None, stack: ExitStack) -> Source:
    stream = stack.enter_context(os.fdopen(os.dup(STDIN), "rb") if path == STANDARD_STREAM else path.open("rb"))
    if stream.isatty():
        raise InputError(f"The input {path} is a terminal: expected a pipe or a file.")
    header = None if raw_format else wav.read_header(stream)
    if (pcm := header.format if header else raw_format) is None:
        raise InputError(f"{path} has no PCM WAV header. Use ffmpeg -i FILE -f wav -, or for raw audio {RAW_EXAMPLE}")

    def read_blocks() -> Iterator[Audio]:
        with translate_read_errors(path):
            if stream.seekable() and raw_format:
                stream.seek(0)
            yield from _decode_stream(wav.read_piped_data(stream, header) if header else wav.read_bytes(stream), pcm)

    return Source(path, pcm.rate, pcm.channel_count, None, ENCODINGS[pcm.encoding].subtype, read_blocks)


def _open_wav(path: Path, data: mmap, header: wav.Header, audio_range: range) -> Source:
    pcm = header.format
    if pcm.encoding == PADDED_24 and _has_zero_low_bytes(data, audio_range):
        pcm = replace(pcm, encoding="s32le")

    def read_blocks() -> Iterator[Audio]:
        with translate_read_errors(path), path.open("rb") as file:
            file.seek(audio_range.start)
            yield from _decode_stream(wav.read_bytes(file, len(audio_range)), pcm)

    frame_count = len(audio_range) // pcm.frame_bytes
    source = Source(path, pcm.rate, pcm.channel_count, frame_count, ENCODINGS[pcm.encoding].subtype, read_blocks)
    source.chunks = read_chunks(data, audio_range)
    if source.chunks and (properties := read_properties(path, [range(len(data))])):
        source.tags = properties.tags
    if header.size.data_bytes not in (len(audio_range), wav.UNKNOWN_SIZE):
        source.warn_truncated(frame_count)
    return source


def _has_zero_low_bytes(data: mmap, audio_range: range) -> bool:
    """Detect 24-bit samples in the high bytes of four. arecord uses the low bytes, with the same header."""
    if (match := NONZERO_BYTE.search(data, audio_range.start, audio_range.stop)) is None:
        return False
    start = match.start() - (match.start() - audio_range.start) % 4
    return not any(data[start : min(start + wav.READ_BYTES, audio_range.stop) : 4])


def _decode_stream(buffers: Iterable[bytes], pcm: PcmFormat) -> Iterator[Audio]:
    """Yield each frame as soon as its last byte has arrived. An empty buffer discards an incomplete frame."""
    pending = b""
    for buffer in buffers:
        pending = pending + buffer if buffer else b""
        if complete_size := len(pending) - len(pending) % pcm.frame_bytes:
            yield decode_pcm(pending[:complete_size], pcm.encoding, pcm.channel_count)
            pending = pending[complete_size:]
