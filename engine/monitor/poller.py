"""Poll the status of `nullsteer live`, and keep the last minutes of it for pages that open later."""

import asyncio
import logging
import time
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

from nullsteer.errors import DeviceError, SettingsError
from nullsteer.live.client import ControlRequest
from nullsteer.live.host import read_temperature
from nullsteer.monitor.connection import RECONNECT_SECONDS, open_connection

STATUS_INTERVAL_SECONDS = 0.1
SAMPLE_INTERVAL_SECONDS = 1
HISTORY_SECONDS = 300
METRIC_NAMES = "audio_load", "learner_load", "xruns", "delay_ms"

log = logging.getLogger("nullsteer")


class StatusPoller:
    def __init__(self, socket_path: Path | None) -> None:
        self.socket_path = socket_path
        self.status: dict[str, Any] = {"state": "away", "problem": None}
        self.history: deque[dict[str, Any]] = deque(maxlen=HISTORY_SECONDS // SAMPLE_INTERVAL_SECONDS)

    async def poll_status(self) -> NoReturn:
        while True:
            try:
                async with open_connection(self.socket_path) as connection:
                    while True:
                        self._set_status(await connection.send_request(ControlRequest("status")))
                        await asyncio.sleep(STATUS_INTERVAL_SECONDS)
            except (DeviceError, SettingsError) as error:
                if str(error) != self.status["problem"]:
                    log.warning(f"waiting: {error}")
                self._set_status({"state": "away", "problem": str(error)})
            await asyncio.sleep(RECONNECT_SECONDS)

    def _set_status(self, status: dict[str, Any]) -> None:
        if self.status["state"] == "away" and status["state"] != "away":
            log.info("connected to `nullsteer live`")
        self.status, now = status, time.monotonic()
        if not self.history or now // SAMPLE_INTERVAL_SECONDS > self.history[-1]["time"] // SAMPLE_INTERVAL_SECONDS:
            metrics = {name: status[name] for name in METRIC_NAMES} if status["state"] == "running" else {}
            self.history.append({"time": now, "temperature": read_temperature()} | metrics)
