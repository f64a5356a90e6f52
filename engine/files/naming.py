"""Output file names."""

import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from nullsteer.errors import SettingsError
from nullsteer.files.containers import AUDIO_EXTENSIONS, LOSSLESS_FORMATS
from nullsteer.files.source import STANDARD_STREAM

MAX_STEM_BYTES = 230  # most file systems take names of 255 bytes


def get_output_paths(output: Path | None, input_paths: Sequence[Path], keep_names: bool = False) -> list[Path]:
    """Return each talker's output path; equal paths are channels of one file. `input_paths` has each talker's input."""
    is_one_file = output is not None and (output == STANDARD_STREAM or output.suffix.lower() in AUDIO_EXTENSIONS)
    if keep_names:
        if output is None or is_one_file or STANDARD_STREAM in input_paths:
            raise SettingsError("--keep-names expects files as inputs, and an output directory: add -o DIRECTORY.")
        return [output / (input_path.stem + _get_output_extension(input_path)) for input_path in input_paths]
    if output is not None and is_one_file:
        return [output] * len(input_paths)
    if output is None and input_paths[0] == STANDARD_STREAM:
        return [STANDARD_STREAM] * len(input_paths)
    return [
        (output or input_path.parent) / make_talker_filename(input_path, number)
        for number, input_path in enumerate(input_paths, 1)
    ]


def is_talker_file(path: Path) -> bool:
    """Return whether `path` is named like an output."""
    return re.search(r"-talker\d$", path.stem) is not None


def make_talker_filename(input_path: Path, number: int) -> str:
    stem = "stdin" if input_path == STANDARD_STREAM else input_path.stem
    if len(encoded := os.fsencode(stem)) > MAX_STEM_BYTES:
        # The checksum distinguishes names that differ only in the truncated part.
        stem = f"{encoded[:MAX_STEM_BYTES].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return f"{stem}-talker{number}{_get_output_extension(input_path).lower()}"


def _get_output_extension(input_path: Path) -> str:
    return input_path.suffix if input_path.suffix.lower() in LOSSLESS_FORMATS else ".wav"
