"""Pin a stream to the source or sink that PULSE_SOURCE or PULSE_SINK names.

If that is removed, PulseAudio and PipeWire move the stream to the default, so a virtual microphone would capture itself
or play on the loudspeakers. PipeWire has a property against this. PulseAudio, through ALSA, can only be monitored.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from nullsteer.live.portaudio import DeviceUnavailableError, Direction
from nullsteer.live.threads import start_daemon

NODE_KINDS: dict[Direction, str] = {"input": "source", "output": "sink"}
REMOVAL_EVENT = re.compile(r"'remove' on (\w+ #\d+)")
PACTL_TIMEOUT_SECONDS = 5


def get_target_name(direction: Direction) -> str | None:
    return os.environ.get(f"PULSE_{NODE_KINDS[direction].upper()}") or None


def make_missing_error(direction: Direction) -> DeviceUnavailableError:
    kind, name = NODE_KINDS[direction], get_target_name(direction)
    return DeviceUnavailableError(f"the {kind} {name} does not exist: see `pactl list short {kind}s`")


def disable_stream_moves() -> None:
    """Set PipeWire's property for the streams that are opened from now on."""
    if any(map(get_target_name, NODE_KINDS)) and "node.dont-reconnect" not in os.environ.get("PULSE_PROP", ""):
        os.environ["PULSE_PROP"] = f"{os.environ.get('PULSE_PROP', '')} node.dont-reconnect=true".strip()


def _find_targets(directions: Iterable[Direction]) -> Iterator[tuple[str, Direction]]:
    """Yield each target as pactl's events name it, such as "sink #3", with its direction."""
    for direction in directions:
        try:
            command = ["pactl", "list", "short", f"{NODE_KINDS[direction]}s"]
            listing = subprocess.run(command, capture_output=True, timeout=PACTL_TIMEOUT_SECONDS).stdout
        except subprocess.TimeoutExpired:
            raise DeviceUnavailableError("the sound server does not respond: restart it") from None
        for node_id, name, *_ in (os.fsdecode(line).split("\t") for line in listing.splitlines()):
            if get_target_name(direction) in (name, node_id):
                yield f"{NODE_KINDS[direction]} #{node_id}", direction


def _wait_for_removal(events: Iterable[str], targets: dict[str, Direction]) -> None:
    for event in filter(None, map(REMOVAL_EVENT.search, events)):
        if event[1] in targets:
            raise make_missing_error(targets[event[1]])


@contextmanager
def watch_removals(directions: Iterable[Direction]) -> Iterator[Future[None]]:
    """Yield a future that fails with DeviceUnavailableError once the target of one of `directions` is removed."""
    directions = [*filter(get_target_name, directions)]
    if not directions or not shutil.which("pactl"):
        yield Future()
        return
    environment = os.environ | {"LC_ALL": "C"}
    with subprocess.Popen(["pactl", "subscribe"], stdout=subprocess.PIPE, env=environment, text=True) as process:
        try:
            yield start_daemon(_wait_for_removal, process.stdout, dict(_find_targets(directions)))
        finally:
            process.kill()
