"""Finding and reading the files that `evaluate` compares."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nullsteer.errors import InputError
from nullsteer.files.containers import AUDIO_EXTENSIONS
from nullsteer.files.decoders import open_source
from nullsteer.files.source import Source, is_pipe
from nullsteer.files.timeline import SampleBuffer

MIXTURE_STEM = "mixture"


def find_talker_files(paths: Sequence[Path]) -> list[Path]:
    """Replace each directory in `paths` by its audio files, except the mixture."""
    files = []
    for path in paths:
        found = [file for file in _list_audio_files(path) if file.stem != MIXTURE_STEM] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no talkers' audio: expected audio files, or a directory of them")
        files += found
    return files


def find_mixture_files(paths: Sequence[Path]) -> list[Path]:
    """Return the first mixture in the directories among `paths`, or no file."""
    return [file for path in paths for file in _list_audio_files(path) if file.stem == MIXTURE_STEM][:1]


def _list_audio_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.glob("[!.]*") if file.suffix.lower() in AUDIO_EXTENSIONS)


class TrackSet:
    """One file with a channel per talker, or a file per talker with a channel per microphone."""

    def __init__(self, paths: Sequence[Path], stack: ExitStack) -> None:
        if pipe := next(filter(is_pipe, paths), None):
            raise InputError(f"{pipe} is a pipe, which cannot be scored: expected a file")
        self.sources = [open_source(path, None, stack) for path in paths]
        self.lengths = [*map(_count_samples, self.sources)]
        counts = [source.channel_count for source in self.sources]
        if len(set(counts)) > 1:
            raise InputError(f"{', '.join(map(str, paths))} differ in their channels, {counts}: expected one count")
        names = [os.fsencode(path.name).decode(errors="replace") for path in paths]
        self.names = names if len(paths) > 1 else [f"{names[0]}:{channel + 1}" for channel in range(counts[0])]
        self._buffers = [SampleBuffer(source.read_blocks(), source.channel_count) for source in self.sources]

    def read_window(self, window: slice) -> NDArray:
        """Return (samples, talkers, mics). Windows must be read in order."""
        blocks = [buffer.read_frames(window.start, window.stop - window.start) for buffer in self._buffers]
        return np.stack(blocks, axis=1, dtype=float).reshape(len(blocks[0]), len(self.names), -1)


def _count_samples(source: Source) -> int:
    """Decode all of `source`, since the length in its header may be an estimate."""
    sample_count = 0
    for block in source.read_blocks():
        if not np.isfinite(block).all():
            raise InputError(f"{source.path} holds NaN or infinity, which cannot be scored: expected finite samples")
        sample_count += len(block)
    return sample_count
