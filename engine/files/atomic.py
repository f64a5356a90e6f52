"""Atomic file creation: write to a temporary file, then rename it."""

import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nullsteer.errors import OutputError
from nullsteer.files.interrupts import clean_up_after, defer_signals
from nullsteer.files.permissions import create_directories, create_file, get_permission_templates

ERRNO_HINTS = {
    errno.ENOSPC: "Free some space, or write to another disk",
    errno.EDQUOT: "Free some space, or write to another disk",
    errno.EFBIG: "Write to a disk that takes larger files",
    errno.ENAMETOOLONG: "Choose a shorter name",
    errno.EPIPE: "The program that was reading it has stopped",
}


@contextmanager
def translate_write_errors(target: Path | str) -> Iterator[None]:
    """Translate an OSError into an OutputError that names `target` and gives a hint."""
    try:
        yield
    except OSError as error:
        hint = ERRNO_HINTS.get(error.errno or 0, "Choose a directory that you can write to")
        raise OutputError(f"Cannot write {target}: {error.strerror or error}. {hint}.") from error


def check_output_path(path: Path, force: bool, inputs: Sequence[Path] = ()) -> None:
    """Raise OutputError if `path` is an input or not a regular file, or exists while `force` is false."""
    with translate_write_errors(path):
        try:
            path.stat()  # `exists` would hide EACCES and ENAMETOOLONG
        except FileNotFoundError, NotADirectoryError:
            return
        if any(source.exists() and source.samefile(path) for source in inputs):
            raise OutputError(f"{path} is an input, and inputs are never replaced. Choose another name.")
        if not path.is_file():
            raise OutputError(f"{path} is a directory, a pipe or a device: expected a regular file or a new name.")
        if not force:
            raise OutputError(f"{path} exists. Choose another name, or replace it with --force.")


@contextmanager
def create_files_atomically(paths: Sequence[Path], force: bool, inputs: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """Yield an empty temporary file with the extension of each path. They are renamed only if the block succeeds.

    Their modes are no more permissive than those of `inputs` or of the files that they replace.
    """
    for path in paths:
        check_output_path(path, force, inputs)
    with ExitStack() as stack:
        temporary_paths = [stack.enter_context(_create_temporary_file(path, inputs)) for path in paths]
        yield temporary_paths
        for path, temporary_path in zip(paths, temporary_paths, strict=True):
            with translate_write_errors(path), temporary_path.open("rb+") as file:
                os.fsync(file.fileno())  # or a power failure could leave an empty file
            check_output_path(path, force, inputs)  # another process may have created it since
        with defer_signals():
            for path, temporary_path in zip(paths, temporary_paths, strict=True):
                with translate_write_errors(path):
                    temporary_path.replace(path)


@contextmanager
def create_file_atomically(path: Path, force: bool, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """`create_files_atomically` for one file. An OSError in the block becomes an OutputError."""
    with create_files_atomically([path], force, inputs) as (temporary_path,), translate_write_errors(path):
        yield temporary_path


def make_temporary_name() -> str:
    """Return a hidden name that is short, since the final name may be at the file system's limit."""
    return f".nullsteer-partial-{secrets.token_hex(6)}"


@contextmanager
def _create_temporary_file(path: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    # Not from tempfile, whose files ignore the umask.
    temporary_path = path.with_name(make_temporary_name() + path.suffix)

    def remove_file() -> None:
        with suppress(OSError):  # it was renamed, or could not be created
            temporary_path.unlink()

    with clean_up_after(remove_file):
        with translate_write_errors(path):
            create_directories(path.parent, get_permission_templates(inputs))
            create_file(temporary_path, [*inputs, path])
        yield temporary_path
