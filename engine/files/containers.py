"""Choosing and writing output file formats."""

import io
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from nullsteer.errors import OutputError
from nullsteer.files import wav
from nullsteer.files.ogg import STREAM_ORDER
from nullsteer.files.pcm import ENCODING_OF_SUBTYPE, ENCODINGS, Audio, PcmFormat, encode_pcm, quantize_samples

LOSSLESS_FORMATS = {
    ".wav": "WAV", ".wave": "WAV", ".bwf": "WAV", ".rf64": "RF64", ".w64": "W64", ".flac": "FLAC", ".caf": "CAF",
    ".aiff": "AIFF", ".aif": "AIFF", ".aifc": "AIFF", ".au": "AU",
}  # fmt: skip
LOSSY_FORMATS = {
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".oga": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
READ_ONLY_EXTENSIONS = {
    ".3g2", ".3gp", ".3gpp", ".aac", ".ac3", ".amr", ".ape", ".asf", ".avi", ".dts", ".dv", ".eac3", ".flv", ".m2t",
    ".m2ts", ".m4a", ".m4b", ".m4v", ".mka", ".mkv", ".mov", ".mp2", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv",
    ".pcm", ".raw", ".spx", ".ts", ".tta", ".vob", ".weba", ".webm", ".wma", ".wmv", ".wv",
}  # fmt: skip
AUDIO_EXTENSIONS = frozenset({*LOSSLESS_FORMATS, *LOSSY_FORMATS, *READ_ONLY_EXTENSIONS})
FALLBACK_SUBTYPE = "PCM_24"
OTHER_BYTE_SUBTYPE = {"PCM_U8": "PCM_S8", "PCM_S8": "PCM_U8"}
MAX_32_BIT_FILE_BYTES = 2**32 - 2**16  # the limit of 32-bit size fields, minus a header
MAX_OGG_CHANNELS = 5  # more are coded as surround sound
SPACE_PROBE_BYTES = 2**16


class Container(NamedTuple):
    format: str  # both as libsndfile names them
    subtype: str

    @property
    def is_clipping(self) -> bool:
        return self.subtype not in ("FLOAT", "DOUBLE")


def choose_container(path: Path, subtype: str, rate: int, channel_count: int, frame_count: int) -> Container:
    """Return the container for the extension of `path`, with `subtype` if the format supports it."""
    extension, format = path.suffix.lower(), LOSSLESS_FORMATS.get(path.suffix.lower())
    if format:
        candidates = [subtype, OTHER_BYTE_SUBTYPE.get(subtype, subtype), FALLBACK_SUBTYPE]
        subtype = next(s for s in candidates if s in ENCODING_OF_SUBTYPE and soundfile.check_format(format, s))
        if frame_count * channel_count * ENCODINGS[ENCODING_OF_SUBTYPE[subtype]].sample_bytes > MAX_32_BIT_FILE_BYTES:
            if format in ("AIFF", "AU"):
                raise OutputError(f"{path} would exceed the 4 GB limit of {format}. Use .wav or .flac.")
            format = "RF64" if format == "WAV" else format
    elif extension in LOSSY_FORMATS:
        format, subtype = LOSSY_FORMATS[extension]
    else:
        raise OutputError(f"{extension} files cannot be written: expected .wav, .flac, .mp3, .ogg or .opus.")
    if format == "OGG" and channel_count > MAX_OGG_CHANNELS:
        raise OutputError(f"{extension} keeps only the bass of one of {channel_count} channels. Use .flac or .wav.")
    try:
        soundfile.write(io.BytesIO(), np.zeros((1, channel_count)), rate, subtype, format=format)
    except soundfile.LibsndfileError as error:
        raise OutputError(f"{extension} cannot hold {channel_count} channel(s) at {rate} Hz. Use .wav.") from error
    return Container(format, subtype)


def write_audio_file(
    path: Path,
    container: Container,
    rate: int,
    channel_count: int,
    blocks: Iterable[Audio],
    tags: Mapping[str, str] = {},
) -> None:
    """Write `blocks` with libsndfile. Raise OSError on any failure."""
    encoding = ENCODINGS[ENCODING_OF_SUBTYPE.get(container.subtype, "f32le")]
    order = STREAM_ORDER.get(channel_count) if container.format == "OGG" else None
    name = str(path) if os.name == "nt" else os.fsencode(path)  # Windows would decode bytes as ANSI
    try:
        with soundfile.SoundFile(name, "w", rate, channel_count, container.subtype, format=container.format) as file:
            for tag, text in tags.items():
                with suppress(soundfile.LibsndfileError, UnicodeError):  # not every format has every tag
                    setattr(file, tag, text)
            for block in blocks:
                block = block[:, order] if order else block
                # libsndfile's own conversion rounds down in some formats.
                file.write(block if encoding.is_float else quantize_samples(block, encoding.sample_bytes))
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts on a short write
        _check_free_space(path)
        raise OSError(str(error)) from error
    _check_free_space(path)


def write_wav(path: Path, pcm: PcmFormat, chunks: bytes, blocks: Iterable[Audio]) -> None:
    """Write WAV with metadata `chunks` before the audio. It is written here because libsndfile cannot add chunks."""
    with path.open("wb") as file:
        file.write(wav.build_file_header(pcm, 0, chunks))
        size = sum(file.write(encode_pcm(block, pcm.encoding)) for block in blocks)
        padding = file.write(bytes(size % 2))
        file.seek(0)
        file.write(wav.build_file_header(pcm, size, chunks, padding))


def _check_free_space(path: Path) -> None:
    """Raise the OSError of a test write: libsndfile hides errno, and its encoders ignore failed writes."""
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(SPACE_PROBE_BYTES))
        file.truncate(size)
