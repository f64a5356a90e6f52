"""File modes: an output is never more permissive than its inputs or the file that it replaces."""

import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nullsteer.files.interrupts import remove_on_signal

READ = 0o444
READ_WRITE = 0o666
ALL_PERMISSIONS = 0o777


def create_file(path: Path, templates: Sequence[Path]) -> None:
    """Create an empty file. It is recreated rather than restricted, since chmod does not affect open descriptors."""
    path.touch(READ_WRITE & _get_allowed_mode(templates), exist_ok=False)
    if (status := path.stat()).st_mode & ALL_PERMISSIONS & ~(allowed := _get_allowed_mode(templates, status.st_gid)):
        path.unlink()
        path.touch(READ_WRITE & allowed, exist_ok=False)


def create_directories(directory: Path, templates: Sequence[Path]) -> None:
    """Create `directory` and its missing parents."""
    if not directory.is_dir():
        if directory.parent != directory:
            create_directories(directory.parent, templates)
        remove_on_signal(directory)
        directory.mkdir(_get_allowed_mode(templates), exist_ok=True)
        restrict_mode(directory, templates)


def restrict_mode(path: Path, templates: Sequence[Path]) -> None:
    status = path.stat()
    if excess := status.st_mode & ALL_PERMISSIONS & ~_get_allowed_mode(templates, status.st_gid):
        with suppress(PermissionError):  # FAT file systems have no per-file modes
            path.chmod(stat.S_IMODE(status.st_mode) & ~excess)


def get_permission_templates(inputs: Iterable[Path]) -> list[Path]:
    """Return the paths whose modes limit a new directory: the inputs and their directories."""
    return [template for path in inputs if path.is_file() for template in (path, path.resolve().parent)]


def _get_allowed_mode(templates: Iterable[Path], group: int | None = None) -> int:
    """Return the most permissive mode that `templates` allow for a path of `group`. Owner bits are never removed."""
    allowed = ALL_PERMISSIONS
    for template in templates:
        with suppress(OSError):  # a missing template imposes no limit
            status = template.stat()
            mode = status.st_mode
            if stat.S_ISREG(mode):
                # Read permission on a file implies search permission on its output directory.
                mode |= (mode & READ) >> 2
            elif not stat.S_ISDIR(mode):
                continue
            if group not in (None, status.st_gid):  # different groups: allow only what both group and others have
                shared = mode & mode >> 3 & stat.S_IRWXO
                mode = shared << 3 | shared
            allowed &= mode | stat.S_IRWXU
    return allowed
