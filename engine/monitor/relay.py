"""Relay between the control socket and one page's WebSocket.

To the page: JSON events (`status`, `history`, `channels`, `error`), and binary chunks of interleaved 16-bit samples.
From the page: the control socket's requests as text, and an empty binary message that acknowledges each chunk.
"""

import asyncio
import math
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiohttp import WSMsgType, web

from nullsteer.errors import DeviceError, SettingsError
from nullsteer.live.client import AUDIO_COMMANDS, ControlRequest
from nullsteer.monitor.connection import RECONNECT_SECONDS, open_connection
from nullsteer.monitor.poller import HISTORY_SECONDS, STATUS_INTERVAL_SECONDS, StatusPoller

CHUNK_SECONDS = 0.04
SAMPLE_BYTES = 2
MAX_PENDING_CHUNKS = 25  # further chunks are dropped, so that a slow link causes gaps and not a growing delay


class Relay:
    def __init__(self, websocket: web.WebSocketResponse, poller: StatusPoller) -> None:
        self._websocket, self._poller = websocket, poller
        self._pending_chunk_count = 0

    async def relay_until_closed(self) -> None:
        """Return when the WebSocket closes."""
        with suppress(ConnectionError):  # also within the TaskGroup's ExceptionGroup
            async with asyncio.TaskGroup() as group:
                senders = group.create_task(self._send_status()), group.create_task(self._send_audio())
                await self._receive_messages()
                for sender in senders:
                    sender.cancel()

    async def _receive_messages(self) -> None:
        async for message in self._websocket:
            if message.type == WSMsgType.BINARY:
                self._pending_chunk_count -= 1
            elif message.type == WSMsgType.TEXT:
                try:
                    await self._forward_request(msgspec.json.decode(message.data, type=ControlRequest))
                except (DeviceError, SettingsError, msgspec.DecodeError) as error:
                    await self._websocket.send_json({"event": "error", "error": str(error)})

    async def _forward_request(self, request: ControlRequest) -> None:
        if request.command in ("events", *AUDIO_COMMANDS):
            raise SettingsError(f"command={request.command!r} starts a stream: expected a control such as 'freeze'")
        async with open_connection(self._poller.socket_path) as connection:
            await connection.send_request(request)

    async def _send_status(self) -> NoReturn:
        last_sample_time = -math.inf
        while True:
            if samples := [sample for sample in self._poller.history if sample["time"] > last_sample_time]:
                last_sample_time = samples[-1]["time"]
                await self._websocket.send_json({"event": "history", "seconds": HISTORY_SECONDS, "samples": samples})
            await self._websocket.send_json(self._poller.status | {"event": "status"})
            await asyncio.sleep(STATUS_INTERVAL_SECONDS)

    async def _send_audio(self) -> NoReturn:
        while True:
            try:
                with suppress(DeviceError):  # the status reports the outage
                    await self._stream_channels()
            except SettingsError as error:
                await self._websocket.send_json({"event": "error", "error": f"the server sends no audio: {error}"})
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _stream_channels(self) -> None:
        async with open_connection(self._poller.socket_path) as connection:
            header = await connection.send_request(
                ControlRequest("channels"), timeout=None
            )  # sent once there is a device
            await self._websocket.send_json(header)
            chunk_size = round(CHUNK_SECONDS * header["rate"]) * header["channels"] * SAMPLE_BYTES
            while chunk := await connection.reader.readexactly(chunk_size):
                if self._pending_chunk_count < MAX_PENDING_CHUNKS:
                    self._pending_chunk_count += 1
                    await self._websocket.send_bytes(chunk)
