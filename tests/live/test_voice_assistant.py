"""docs/voice-assistant.md: its commands, with a Wyoming client in place of Home Assistant."""

import re
import shlex
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from live.rigs import NULLSTEER, RESPEAKER, estimate_lag, require_packages, wait_until
from scenes import OFFICE, RATE

from nullsteer.config.arrays import ARRAYS
from nullsteer.lab.scene import Array, Scene, Talker
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

PAGE = Path(__file__).parents[2] / "docs/voice-assistant.md"
SECONDS = 20


def connect_when_listening(path):
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        return connection.makefile("rwb")


def receive_audio(stream, seconds):
    from wyoming.event import Event, read_event, write_event

    write_event(Event("run-satellite"), stream)
    audio = b""
    while len(audio) < 2 * seconds * RATE:
        if (event := read_event(stream)).type == "audio-chunk":
            assert (event.data["rate"], event.data["width"], event.data["channels"]) == (RATE, 2, 1)
            audio += event.payload
    return np.frombuffer(audio, "<i2") / 2**15


@pytest.mark.parametrize("hears_all_directions", [False, True])
def test_satellite_streams_the_user_without_the_assistants_voice(alsa, hears_all_directions):
    require_packages(find_spec("wyoming_satellite"), "wyoming-satellite", installer="pip")
    box, _, satellite, variant = (
        shlex.split(block.replace("\\\n", "")) for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    )
    array = Array(positions=[(x, y, 0) for x, y in ARRAYS["respeaker-usb"].microphones])
    scene = Scene([Talker(-120 if hears_all_directions else 90), Talker(-30, 0.2)], OFFICE, array, RATE, SECONDS)
    played = np.random.default_rng(0).normal(0, 0.1, SECONDS * RATE)
    user = simulate(scene).images[:, 0]
    echo = simulate(scene, [played, played]).images[:, 1]
    microphones = user + echo * user.std() / echo.std()
    alsa.set_input(np.column_stack([microphones[:, 0], microphones, np.roll(played, -100)]))
    alsa.set_devices(RESPEAKER)
    alsa.environment["PATH"] = f"{Path(NULLSTEER).parent}:{alsa.environment['PATH']}"

    live = alsa.start_live(*box[2:])
    overrides = ["--uri", f"unix://{alsa.directory}/satellite", *(variant if hears_all_directions else [])]
    live.wait_for_status(seconds=2)
    alsa.spawn_process(sys.executable, *satellite[1:], *overrides)
    with wait_until(lambda: connect_when_listening(alsa.directory / "satellite")) as stream:
        output = receive_audio(stream, seconds=4)[RATE:]
    expected = np.tile(user[:, 0], 2)
    assert si_sdr(expected[estimate_lag(expected, output) :][: len(output)], output) > 8
