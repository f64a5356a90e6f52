"""The server of `nullsteer control`: lines of JSON on a Unix socket that only its user can open.

Each connection has a thread that accesses only the controls, the status and the histories, so no client can block the
audio, the supervisor or another client.
"""

import logging
import os
import socket
import socketserver
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from nullsteer.api.controls import Controls
from nullsteer.errors import OutputError, SettingsError
from nullsteer.files.pcm import encode_pcm
from nullsteer.kernels.runtime.controls import create_controls
from nullsteer.live import client, sinks
from nullsteer.live.client import ControlRequest, encode_json_line
from nullsteer.live.events import EventBroadcaster
from nullsteer.live.options import LiveOptions
from nullsteer.live.portaudio import POLL_INTERVAL_SECONDS
from nullsteer.live.session import Session
from nullsteer.live.threads import start_daemon

MAX_REQUEST_BYTES = 1024
MAX_ERROR_LENGTH = 200
MAX_CONNECTIONS = 64
CHANNELS_INTERVAL_SECONDS = 0.02
ENCODING = "s16le"
SYNTAX_ERROR = 'the request is not JSON: expected a line such as {"command": "toward", "value": 90}'

log = logging.getLogger("nullsteer")


class ControlServer:
    """Holds the control values until `attach_session` hands them to an engine."""

    def __init__(self, options: LiveOptions, events: EventBroadcaster) -> None:
        self.values = create_controls()
        self._options, self._events = options, events
        self._session: Session | None = None
        self._talker_count = options.channel_layout.talkers
        self._values_lock, self._connection_slots = threading.Lock(), threading.Semaphore(MAX_CONNECTIONS)
        if options.talker:
            self.get_controls().talker(options.talker)
        if options.settings.toward is not None:
            self.get_controls().toward(options.settings.toward)

    def get_controls(self) -> Controls:
        return Controls(self.values, self._options.settings, self._talker_count, bool(self._options.talker))

    def attach_session(self, session: Session) -> None:
        with self._values_lock:
            session.pipeline.tables.controls[:] = self.values
            self.values, self._session = session.pipeline.tables.controls, session

    def start_listening(self, stack: ExitStack) -> None:
        """Serve until `stack` closes. The default socket is optional, so that a second instance can run."""
        given_path = self._options.socket
        if not client.HAS_UNIX_SOCKETS:
            if given_path:
                raise OutputError(f"--socket={given_path} is unsupported: Python has no Unix sockets on Windows")
            return
        path = given_path or client.get_default_socket_path()
        server = socketserver.ThreadingUnixStreamServer(str(path), self._serve_connection, bind_and_activate=False)  # type: ignore[arg-type]
        server.daemon_threads, server.request_queue_size = True, socket.SOMAXCONN
        stack.enter_context(server)
        try:
            _prepare_socket_path(path, is_default=not given_path)
            server.server_bind()
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)  # no client can connect before `server_activate`
            server.server_activate()
        except OSError as error:
            message = f"cannot listen at {path} ({error.strerror or error})"
            if given_path:
                raise OutputError(f"{message}: choose another --socket") from None
            log.warning(f"{message}, so `nullsteer control` will not reach this process: give it a --socket")
        else:
            start_daemon(server.serve_forever, POLL_INTERVAL_SECONDS)
            stack.callback(server.shutdown)

    def _serve_connection(self, connection: socket.socket, *_: object) -> None:
        with suppress(OSError), connection.makefile("rb") as stream, ExitStack() as stack:
            if not self._connection_slots.acquire(blocking=False):
                return connection.sendall(_encode_error(f"{MAX_CONNECTIONS} connections are open already: close one"))
            stack.callback(self._connection_slots.release)
            while line := stream.readline(MAX_REQUEST_BYTES + 1):
                if len(line) > MAX_REQUEST_BYTES:
                    return connection.sendall(_encode_error(f"expected a request of at most {MAX_REQUEST_BYTES} bytes"))
                try:
                    for data in self._handle_request(msgspec.json.decode(line, type=ControlRequest)):
                        connection.sendall(data)  # even empty data detects a closed connection
                except (SettingsError, msgspec.ValidationError) as error:
                    connection.sendall(_encode_error(str(error)))
                except ValueError, msgspec.DecodeError, RecursionError:
                    connection.sendall(_encode_error(SYNTAX_ERROR))

    def _handle_request(self, request: ControlRequest) -> Iterator[bytes]:
        if request.command in client.AUDIO_COMMANDS:
            while not (session := self._session):
                time.sleep(POLL_INTERVAL_SECONDS)
                yield b""
            yield from _stream_audio(session, request.command)
        elif request.command == "events":
            with self._events.open_subscription() as lines:
                yield self._encode_status()
                yield from lines
        else:
            if request.command != "status":
                arguments = [] if request.value is None else [None if request.value == "all" else request.value]
                with self._values_lock:
                    getattr(self.get_controls(), request.command)(*arguments)
            yield self._encode_status()

    def _encode_status(self) -> bytes:
        status = msgspec.structs.replace(self._events.latest_status, controls=self.get_controls().controls)
        return encode_json_line(status)


def _stream_audio(session: Session, command: str) -> Iterator[bytes]:
    """Yield a header, and then the output for `audio`, or every microphone and every talker for `channels`."""
    options, layout, name = session.options, session.pipeline.channels, f"a reader of `control {command}`"
    header = {"event": command, "rate": session.output_rate, "channels": options.output_count, "encoding": ENCODING}
    columns, input_count, interval = session.output_columns, 0, sinks.PIPE_INTERVAL_SECONDS
    if command == "channels":
        columns, input_count, interval = session.talker_columns, layout.microphones, CHANNELS_INTERVAL_SECONDS
        geometry = "array" if options.settings.array else "spacing" if options.settings.spacing else None
        header |= {"channels": input_count + layout.talkers, "microphones": input_count, "geometry": geometry}
    blocks = sinks.stream_history(session, columns, name, interval, session.frame_count, input_count)
    yield encode_json_line(header)
    for block in blocks:
        yield encode_pcm(block, ENCODING) if len(block) else b""


def _encode_error(message: str) -> bytes:
    return encode_json_line({"event": "error", "error": message[:MAX_ERROR_LENGTH]})


def _prepare_socket_path(path: Path, is_default: bool) -> None:
    """Create the directory, and remove a stale socket. Raise OSError if `path` is in use."""
    path.parent.mkdir(0o700, parents=not is_default, exist_ok=True)
    if is_default and path.parent.lstat().st_uid != os.getuid():
        raise OSError("its directory belongs to another user")
    with suppress(FileNotFoundError):
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise OSError("it exists and is not a socket")
        with suppress(ConnectionRefusedError), client.connect_socket(path):
            raise OSError("another process listens there")
        path.unlink()
