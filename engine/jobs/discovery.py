"""Finding the recordings of a batch, and assigning each an output directory."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nullsteer.errors import InputError
from nullsteer.files.containers import AUDIO_EXTENSIONS
from nullsteer.files.naming import is_talker_file


class BatchEntry(NamedTuple):
    name: Path  # the input file, or the directory of the input files
    input_paths: tuple[Path, ...]
    output_directory: Path
    mirrored_directories: tuple[tuple[Path, Path], ...] = ()  # (output ancestor, input directory), from the root down


class BatchListing(NamedTuple):
    entries: list[BatchEntry]
    ignored_paths: list[Path]  # files without an audio or video extension


def find_batch_entries(inputs: Sequence[Path], output_root: Path, group_by_directory: bool = False) -> BatchListing:
    """Map recordings to directories that mirror the input tree. monday/a.mp3 gets monday/a-mp3, to avoid collisions.

    With `group_by_directory`, the files of one directory are the microphones of one recording.
    """
    # A symlink to a file keeps its own position in the tree.
    directories = {path: (path if path.is_dir() else path.parent).resolve() for path in inputs}
    recordings, ignored_paths = dict[Path, Path](), []  # by resolved path
    for input_path, directory in directories.items():
        resolved = directory if input_path.is_dir() else directory / input_path.name
        for path, is_recording in _find_files(input_path, frozenset([output_root.resolve()]) - {resolved}):
            if is_recording:
                recordings.setdefault(resolved / path.relative_to(input_path), path)
            else:
                ignored_paths.append(path)
    if not recordings:
        raise InputError(f"There are no recordings in {', '.join(map(str, inputs))}: expected audio or video files.")

    root, groups, entries = Path(os.path.commonpath([*directories.values()])), dict[Path, list[Path]](), []
    if group_by_directory and any(resolved.parent == root for resolved in recordings):
        root = root.parent
    for resolved, path in recordings.items():
        groups.setdefault((resolved.parent if group_by_directory else resolved).relative_to(root), []).append(path)
    for relative, paths in groups.items():
        name = paths[0].parent if group_by_directory else paths[0]
        subdirectory = relative if group_by_directory else relative.with_name(f"{name.stem}-{name.suffix[1:]}")
        mirrored_directories = tuple((output_root / parent, root / parent) for parent in reversed(relative.parents))
        entries.append(BatchEntry(name, tuple(paths), output_root / subdirectory, mirrored_directories))
    return BatchListing(entries, ignored_paths)


def _find_files(path: Path, excluded_directories: frozenset[Path]) -> Iterator[tuple[Path, bool]]:
    """Yield (path, is_recording). An unlistable path counts as a recording, so that opening it reports the cause."""
    try:
        children = sorted(path.iterdir(), key=_get_natural_sort_key)
    except OSError:
        yield path, True
        return
    excluded_directories |= {path.resolve()}  # prevents symlink cycles
    for child in children:
        if child.name.startswith(".") or (child.is_dir() and child.resolve() in excluded_directories):
            continue
        if child.is_dir():
            yield from _find_files(child, excluded_directories)
        elif not is_talker_file(child):
            yield child, child.suffix.lower() in AUDIO_EXTENSIONS


def _get_natural_sort_key(path: Path) -> tuple[str, str]:
    """Sort track 2 before track 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name
