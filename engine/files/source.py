"""One input, independent of its format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nullsteer.errors import InputError
from nullsteer.files.pcm import Audio

STANDARD_STREAM = Path("-")
STDIN_PATH = Path("/dev/stdin")
STDOUT_PATH = Path("/dev/stdout")
STDIN = 0
STDOUT = 1
BLOCK_FRAMES = 2**15


@dataclass(eq=False)
class Source:
    path: Path
    rate: int
    channel_count: int
    frame_count: int | None  # an estimate for compressed or damaged files
    subtype: str  # libsndfile's name for the sample format
    read_blocks: Callable[[], Iterator[Audio]]  # each call rereads a file from its start
    warnings: list[str] = field(default_factory=list)
    damaged_ranges: set[range] = field(default_factory=set)  # frames replaced by silence so far
    tags: dict[str, str] = field(default_factory=dict)  # by soundfile's attribute name
    chunks: list[tuple[bytes, bytes]] = field(default_factory=list)  # WAV metadata: name and body

    def add_warning(self, text: str) -> None:
        """Add a warning once, however often the file is read."""
        if (warning := f"{self.path} {text}") not in self.warnings:
            self.warnings.append(warning)

    def warn_truncated(self, frame_count: int) -> None:
        self.add_warning(f"is unfinished or cut short: all {frame_count / self.rate:.1f} s in it were read.")

    def make_empty_error(self) -> InputError:
        return InputError(f"{self.path} holds no audio: expected at least one sample. Copy or record it again.")


def check_format(path: Path, actual: tuple[int, int], expected: tuple[int, int]) -> None:
    """Raise InputError if the (rate, channel count) of a later part of `path` differs from that of its first."""
    if actual != expected:
        raise InputError(f"{path} changes its rate and channel count from {expected} to {actual}. Export it as WAV.")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Translate an OSError into an InputError that names `path` and gives a hint."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        if path.is_dir():  # Windows reports this as EACCES
            raise InputError(f"{path} is a directory: expected a file, or use nullsteer batch.") from error
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its name, permissions and disk.") from error


def is_pipe(path: Path) -> bool:
    return path in (STANDARD_STREAM, STDIN_PATH) or path.is_fifo() or path.is_char_device()


def generate_silence(frame_count: int, channel_count: int) -> Iterator[Audio]:
    for position in range(0, frame_count, BLOCK_FRAMES):
        yield np.zeros((min(BLOCK_FRAMES, frame_count - position), channel_count), np.float32)
