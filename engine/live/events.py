"""The status and the talkers' start and stop events as lines of JSON. Publishing never waits for a subscriber."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TextIO

from nullsteer.files.atomic import translate_write_errors
from nullsteer.live.client import encode_json_line
from nullsteer.live.status import Status

STATUS_INTERVAL_SECONDS = 0.25
MAX_QUEUED_LINES = 1000  # a subscriber that is further behind loses the oldest


def write_lines(lines: Iterable[bytes], stream: TextIO) -> None:
    with translate_write_errors("the status"):
        for line in lines:
            os.write(stream.fileno(), line)  # unbuffered, or a closed pipe would fail again at exit


class EventBroadcaster:
    def __init__(self) -> None:
        self.latest_status, self._next_status_time = Status("starting"), 0.0
        self._queues: list[SimpleQueue[bytes]] = []

    def publish_status(self, status: Status) -> None:
        previously_active = {index for index, talker in enumerate(self.latest_status.talkers) if talker.active}
        for index, talker in enumerate(status.talkers):
            if talker.active != (index in previously_active):
                event = {"event": "start" if talker.active else "stop", "talker": index + 1, "seconds": status.seconds}
                self._broadcast_line(encode_json_line(event | {"degrees": talker.degrees}))
        if time.monotonic() >= self._next_status_time or status.state != self.latest_status.state:
            self._broadcast_line(encode_json_line(status))
            self._next_status_time = time.monotonic() + STATUS_INTERVAL_SECONDS
        self.latest_status = status

    def close_subscriptions(self) -> None:
        self._broadcast_line(b"")

    @contextmanager
    def open_subscription(self) -> Iterator[Iterator[bytes]]:
        """Yield a blocking iterator over the lines from now until `close_subscriptions`."""
        self._queues.append(queue := SimpleQueue[bytes]())
        try:
            yield iter(queue.get, b"")
        finally:
            self._queues.remove(queue)

    def _broadcast_line(self, line: bytes) -> None:
        for queue in self._queues.copy():
            if queue.qsize() >= MAX_QUEUED_LINES:
                with suppress(Empty):
                    queue.get_nowait()
            queue.put(line)
