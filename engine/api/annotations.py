"""Writing talker directions and speech segments to text files, incrementally."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.errors import SettingsError
from nullsteer.files.atomic import create_file_atomically
from nullsteer.graph.chunk import OutputChunk

LABEL_LINES = {
    ".rttm": "SPEAKER {name} 1 {start:.3f} {duration:.3f} <NA> <NA> talker{number} <NA> <NA>\n",
    ".txt": "{start:.3f}\t{end:.3f}\ttalker{number}\n",
}
CELL_FORMATS = {"delay_ms": "z.4f", "degrees": "z.1f"}

ChunkWriter = Callable[[OutputChunk], None]


class Segment(NamedTuple):
    """An interval of one talker's speech."""

    start: float  # seconds
    end: float
    talker: int  # from 0


class Segmenter:
    """Converts activity flags to segments. Each flag applies until the next one."""

    def __init__(self) -> None:
        self._ended: list[Segment] = []
        self._started: dict[int, float] = {}

    def add_activity(self, times: NDArray[np.float64], active: NDArray[np.bool_]) -> None:
        was_active = np.array([[talker in self._started for talker in range(active.shape[1])]])
        for frame_index, talker in np.argwhere(np.diff(active, axis=0, prepend=was_active)).tolist():
            if active[frame_index, talker]:
                self._started[talker] = float(times[frame_index])
            else:
                self._ended.append(Segment(self._started.pop(talker), float(times[frame_index]), talker))

    def get_segments(self, duration: float) -> list[Segment]:
        """Return all segments sorted by start. Open segments end at `duration`, in seconds."""
        segments = self._ended + [Segment(start, duration, talker) for talker, start in self._started.items()]
        return sorted(Segment(start, min(end, duration), talker) for start, end, talker in segments if start < duration)


@contextmanager
def open_directions_file(
    path: Path, talker_count: int, has_geometry: bool, force: bool, inputs: Sequence[Path] = ()
) -> Iterator[ChunkWriter]:
    """Write CSV with a row per metadata frame. A talker's cells are empty until their first detection."""
    units = ["delay_ms", "degrees"] if has_geometry else ["delay_ms"]
    columns = [(talker, unit) for talker in range(talker_count) for unit in units]

    def write_chunk(chunk: OutputChunk) -> None:
        values = {"delay_ms": chunk.delays * 1000, "degrees": chunk.degrees}
        for row, seconds in enumerate(chunk.times):
            cells = (format(values[unit][row, talker], CELL_FORMATS[unit]) for talker, unit in columns)
            print(f"{seconds:z.3f}", *("" if cell == "nan" else cell for cell in cells), sep=",", file=file)

    with create_file_atomically(path, force, inputs) as temporary_path, temporary_path.open("w") as file:
        print("seconds", *(f"talker{talker + 1}_{unit}" for talker, unit in columns), sep=",", file=file)
        yield write_chunk


def get_label_format(path: Path) -> str:
    if path.suffix.lower() not in LABEL_LINES:
        raise SettingsError(f"--labels {path}: expected the extension .rttm for RTTM, or .txt for Audacity.")
    return LABEL_LINES[path.suffix.lower()]


@contextmanager
def open_labels_file(
    path: Path, name: str, rate: int, force: bool, inputs: Sequence[Path] = ()
) -> Iterator[ChunkWriter]:
    """Write RTTM or Audacity labels, by the extension. `name` is the RTTM file ID."""
    line = get_label_format(path)
    name = re.sub(r"\s+", "_", name) or "recording"  # RTTM's fields are separated by spaces
    segmenter, frame_count = Segmenter(), 0

    def write_chunk(chunk: OutputChunk) -> None:
        nonlocal frame_count
        frame_count += len(chunk.talkers)
        segmenter.add_activity(chunk.times, chunk.active)

    with create_file_atomically(path, force, inputs) as temporary_path:
        yield write_chunk
        lines = (
            line.format(name=name, start=start, end=end, duration=end - start, number=talker + 1)
            for start, end, talker in segmenter.get_segments(frame_count / rate)
        )
        temporary_path.write_text("".join(lines), encoding="utf-8", errors="replace")
