"""The control protocol and its client. This module does not import the engine, so `nullsteer control` starts fast."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal

import msgspec

from nullsteer.errors import DeviceError, MissingDependencyError, SettingsError

HAS_UNIX_SOCKETS = hasattr(socket, "AF_UNIX")
SERVICE_SOCKET_PATH = Path("/run/nullsteer/control")
RESPONSE_TIMEOUT_SECONDS = 10
AUDIO_COMMANDS = "audio", "channels"

Command = Literal[
    "status", "talker", "toward", "freeze", "thaw", "bypass", "resume", "reset", "events", "audio", "channels"
]


class ControlRequest(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    command: Command
    value: int | float | Literal["all"] | None = None

    def __post_init__(self) -> None:
        expected = {"talker": "a talker's number, or all", "toward": "a number of degrees"}.get(self.command)
        if (self.value is None) != (expected is None):
            raise SettingsError(f"value={self.value} is invalid for {self.command}: expected {expected or 'no value'}")


def encode_json_line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def decode_response(line: bytes) -> dict[str, Any]:
    """Raise SettingsError if the server rejected the request."""
    response = msgspec.json.decode(line, type=dict[str, Any])
    if "error" in response:
        raise SettingsError(response["error"])
    return response


def get_default_socket_path() -> Path:
    if runtime_directory := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime_directory, "nullsteer", "control")
    return Path(tempfile.gettempdir(), f"nullsteer-{os.getuid()}", "control")


def connect_socket(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection:  # closes it if `connect` fails
        connection.settimeout(RESPONSE_TIMEOUT_SECONDS)
        connection.connect(os.fspath(path))
        return connection.dup()


def connect_to_server(socket_path: Path | None) -> socket.socket:
    """Connect to `socket_path`, or else to the default socket or the service's."""
    if not HAS_UNIX_SOCKETS:
        raise MissingDependencyError("control needs Unix sockets, which Python lacks on Windows: use `Separator` there")
    paths = [socket_path] if socket_path else [get_default_socket_path(), SERVICE_SOCKET_PATH]
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            with suppress(PermissionError):
                # Root may use any user's socket, unless that user has created it at root's default path.
                if path.stat().st_uid == os.getuid() or (os.getuid() == 0 and path != get_default_socket_path()):
                    return connect_socket(path)
            raise DeviceError(f"{path} belongs to another user: run this as that user, or with sudo")
    raise DeviceError(f"no server listens at {' or '.join(map(str, paths))}: start `nullsteer live`, or give --socket")


@contextmanager
def send_request(request: ControlRequest, socket_path: Path | None) -> Iterator[tuple[dict[str, Any], BufferedReader]]:
    """Yield the first line of the response, and the stream that follows it."""
    with connect_to_server(socket_path) as connection, connection.makefile("rb") as stream:
        if request.command in AUDIO_COMMANDS:
            connection.settimeout(None)  # the server responds once it has a device
        try:
            with suppress(BrokenPipeError):  # a full server responds with an error without reading the request
                connection.sendall(encode_json_line(request))
            response = decode_response(stream.readline())
        except OSError, msgspec.DecodeError:
            raise DeviceError(f"the server did not respond to {request.command}: see its log, and try again") from None
        connection.settimeout(None)
        yield response, stream
