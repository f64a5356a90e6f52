"""An asyncio client of the control socket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nullsteer.errors import DeviceError
from nullsteer.live.client import ControlRequest, connect_to_server, decode_response, encode_json_line

RESPONSE_TIMEOUT_SECONDS = 3
RECONNECT_SECONDS = 0.5


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send_request(
        self, request: ControlRequest, timeout: float | None = RESPONSE_TIMEOUT_SECONDS
    ) -> dict[str, Any]:
        """Return the first line of the response. Raise SettingsError if the server rejects `request`."""
        self.writer.write(encode_json_line(request))
        response = decode_response(await asyncio.wait_for(self.reader.readuntil(), timeout))
        if response.get("event") not in ("status", "channels"):
            raise DeviceError("the socket's response is not from `nullsteer live`: check --socket")
        return response


@asynccontextmanager
async def open_connection(socket_path: Path | None) -> AsyncIterator[Connection]:
    """Connect to the server. An I/O failure, here or within the block, is raised as DeviceError."""
    try:
        reader, writer = await asyncio.open_unix_connection(sock=connect_to_server(socket_path))
        with closing(writer):
            yield Connection(reader, writer)
    except TimeoutError:
        raise DeviceError(f"the server did not respond within {RESPONSE_TIMEOUT_SECONDS} s") from None
    except EOFError, ConnectionError:
        raise DeviceError("the server closed the connection") from None
    except (OSError, asyncio.LimitOverrunError, msgspec.DecodeError) as error:
        raise DeviceError(f"cannot read the control socket: {error}") from None
