"""systemd integration: the unit file and the watchdog notifications."""

import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
lazy from pwd import getpwnam, getpwuid, struct_passwd

from nullsteer.errors import MissingDependencyError, OutputError, SettingsError
from nullsteer.files.atomic import create_file_atomically

READ_PERMISSION = 0o4
SEARCH_PERMISSION = 0o1
USER_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
UNQUOTED_ARGUMENT = re.compile(r"[\w/.,:=+-]+", re.ASCII)
ESCAPED_CHARACTER = re.compile(r'[\\"\x00-\x1f\x7f]')
USER_CACHE_DIRECTIVES = "# It loads the kernels that this user has already compiled."
SERVICE_CACHE_DIRECTIVES = "CacheDirectory=nullsteer\nEnvironment=NULLSTEER_CACHE=%C/nullsteer"


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(message.encode(), socket.MSG_DONTWAIT, re.sub("^@", "\0", address))


def _quote_argument(argument: str) -> str:
    if UNQUOTED_ARGUMENT.fullmatch(argument):
        return argument
    return '"' + ESCAPED_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", argument).replace("%", "%%") + '"'


def find_account(user: str | None) -> struct_passwd | None:
    """Return the account of `user`, by default the invoking user even under sudo. Return None if that is root."""
    if sys.platform != "linux":
        raise MissingDependencyError("a service needs systemd, which only Linux has: here, start `nullsteer live`")
    name = user or os.environ.get("SUDO_USER")
    with suppress(KeyError):
        account = getpwnam(name) if name else getpwuid(os.getuid())
        if account.pw_uid and USER_NAME.fullmatch(account.pw_name):
            return account
    if user is not None:
        raise SettingsError(f"--user={user!r} is invalid: expected an existing user other than root")
    return None


def _traverse_path(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield every directory, symlink and file that opening the absolute `path` passes through."""
    for component in [*reversed(path.parents), path]:
        component = Path(os.path.realpath(component.parent), component.name)  # one name per link, so that loops end
        if component not in visited:
            visited.add(component)
            yield component
            if component.is_symlink():
                yield from _traverse_path(component.parent / component.readlink(), visited)


def find_access_error(account: struct_passwd | None, paths: Iterable[Path]) -> str | None:
    """Return why `account` cannot read one of `paths`, by their modes: os.access checks only the current user."""
    user_id, group_ids = (account.pw_uid, os.getgrouplist(account.pw_name, account.pw_gid)) if account else (-1, [])
    for path in paths:
        for component in _traverse_path(path, set()):
            with suppress(FileNotFoundError):
                status = component.lstat()  # a symlink permits everything, and its target is checked next
                shift = 6 if status.st_uid == user_id else 3 if status.st_gid in group_ids else 0
                if not status.st_mode >> shift & (SEARCH_PERMISSION if component.is_dir() else READ_PERMISSION):
                    user = account.pw_name if account else "the service"
                    hint = "give its owner as --user, or move it to a directory such as /opt"
                    return f"{user} cannot read {path}, as {component} denies access: {hint}"
    return None


def render_unit(program: Path, arguments: list[str], account: struct_passwd | None, paths: Iterable[Path]) -> str:
    """Return a unit that starts once the file systems of `paths` are mounted."""
    words = [str(program), *(argument.replace("$", "$$") for argument in arguments)]  # systemd expands only these
    template = files("nullsteer.live").joinpath("nullsteer.service").read_text("utf-8")
    owner = f"User={account.pw_name}" if account else "DynamicUser=yes"
    cache = USER_CACHE_DIRECTIVES if account and Path(account.pw_dir).is_dir() else SERVICE_CACHE_DIRECTIVES
    mounts = " ".join(_quote_argument(os.path.normpath(path)) for path in paths)
    return template.format(command=" ".join(map(_quote_argument, words)), user=owner, paths=mounts, cache=cache)


def install_unit(text: str, path: Path, force: bool) -> None:
    if path.parent.exists() and not os.access(path.parent, os.W_OK):
        raise OutputError(f"Cannot write {path}. Run this command with sudo.")
    with create_file_atomically(path, force) as temporary_path:
        temporary_path.write_text(text, "utf-8", "surrogateescape")
