"""Devices that no rig can imitate, and invalid options."""

import gc
import weakref

import numpy as np
import pytest
from live.rigs import NULLSTEER, make_speech

from nullsteer.config.loading import load_settings
from nullsteer.errors import DeviceError, SettingsError
from nullsteer.live import portaudio
from nullsteer.live.devices import find_device, plan_route
from nullsteer.live.doctor import check_microphones
from nullsteer.live.options import LiveOptions
from nullsteer.live.portaudio import Device, DeviceUnavailableError
from nullsteer.live.session import Session
from nullsteer.live.sinks import choose_recording_path

DEVICES = [
    Device(0, "Headphones: - (hw:0,0)", "ALSA", 0, 8, 44_100),
    Device(1, "Array: USB Audio (hw:1,0)", "ALSA", 6, 0, 16_000),
    Device(2, "Codec: USB Audio (hw:2,0)", "ALSA", 2, 1, 48_000),
]


@pytest.mark.parametrize("name", ["codec", "Codec: USB Audio", "Codec: USB Audio (hw:1,0)"])
def test_find_device_ignores_the_card_number(name):
    assert find_device(DEVICES, name, "input") == DEVICES[2]


def test_find_device_requires_exactly_one_match():
    with pytest.raises(DeviceError, match="several"):
        find_device(DEVICES, "USB", "input")
    with pytest.raises(DeviceUnavailableError, match="no input named 'Headphones'"):
        find_device(DEVICES, "Headphones", "input")


@pytest.fixture
def make_route(monkeypatch):
    """Plan on devices that open only at their own rate, with all their channels."""
    monkeypatch.setattr(portaudio, "scan_devices", lambda: DEVICES)
    monkeypatch.setattr(
        portaudio,
        "supports_format",
        lambda direction, port: port[1:] == (port.device.rate, port.device.get_channel_count(direction)),
    )
    return lambda **options: plan_route(LiveOptions(load_settings(), **options), 48_000)


def test_plan_route_negotiates_the_only_supported_formats(make_route):
    route = make_route(input="array", output="head", talker=2)
    assert route.input == (DEVICES[1], 16_000, 6) and route.output == (DEVICES[0], 44_100, 8)
    assert route.output_indices == (0, 0, -1, -1, -1, -1, -1, -1) and not route.is_duplex
    assert "has no playback" in make_route(device="array").notices[-1]
    assert make_route(device="codec", talker=1).output_indices == (0,)
    with pytest.raises(DeviceError, match="--talker"):
        make_route(device="codec")


@pytest.mark.parametrize(
    ("settings", "expected_indices", "expected_output_count"),
    [
        ({}, [0, 1], 2),
        ({"talkers": 3}, [0, 1], 3),
        ({"reference": 2}, [0, 1], 1),
        ({"reference": "4,3"}, [0, 1, 3, 2], 2),
        ({"channels": "2,3,4,5,6", "reference": 6, "talkers": 2}, [1, 2, 3, 4, 5], 2),
        ({"array": "respeaker-usb", "toward": 0}, [1, 2, 3, 4, 5], 1),
        ({"array": [[0, 0], [0, 0.1], [0.1, 0]], "reference": 1}, [1, 2, 3, 0], 3),
    ],
)
def test_live_options_derive_input_indices_and_output_count(settings, expected_indices, expected_output_count):
    options = LiveOptions(load_settings(overrides=settings))
    assert (options.input_indices, options.output_count) == (expected_indices, expected_output_count)


def test_session_keeps_its_pipeline_alive_while_portaudio_holds_a_stream(make_route, monkeypatch):
    states = []
    monkeypatch.setattr(portaudio, "start_stream", lambda ports, block, callback, state: states.append(state))
    session = Session(route := make_route(input="codec"))
    session.start_streams(route)
    pipeline = weakref.ref(session.pipeline)
    del session
    gc.collect()
    assert pipeline().engine.address == states[0].state.shared.engine_address


def test_plan_route_rejects_a_block_over_half_the_deadline(make_route):
    with pytest.raises(SettingsError, match=r"--block=8192 .* expected at most"):
        make_route(input="codec", block_size=8192)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"device": "2"}, "numbers change"),
        ({"output": "hw:1,0"}, "numbers change"),
        ({"device": ""}, "not a device name"),
        ({"device": "a", "input": "b"}, "conflicts"),
        ({"rate": 48}, "48000"),
        ({"block_size": 0}, "at least"),
        ({"talker": 3}, "1 to 2"),
        ({"duration": float("nan")}, "positive"),
        ({"raw": True}, "--output -"),
    ],
)
def test_live_options_reject_invalid_values(options, expected_text):
    with pytest.raises(SettingsError, match=expected_text):
        LiveOptions(load_settings(), **options)


def test_choose_recording_path_never_reuses_a_name(tmp_path):
    for record, is_restart in [(tmp_path, False)] * 3 + [(tmp_path / "talk.wav", False), (tmp_path / "talk.wav", True)]:
        choose_recording_path(record, True, is_restart).touch(exist_ok=False)
    assert len(list(tmp_path.glob("talk*.wav"))) == 5


@pytest.mark.parametrize(
    ("mixing", "grade", "expected_text"),
    [
        ([[1, 0], [0, 0]], "failed", "channel 2 is dead"),
        ([[1, -1], [0, 0]], "failed", "channel 2 is a copy"),
        ([[0, 0], [0, 0]], "failed", "silent"),
        ([[100, 0], [0, 100]], "failed", "clipping"),
        ([[9.999, 0], [0, 9.999]], "warning", "will clip"),
        ([[1e-4, 0], [0, 1e-4]], "warning", "turn up"),
    ],
)
def test_check_microphones_reports_wiring_and_level_faults(mixing, grade, expected_text):
    findings = check_microphones(np.clip(make_speech(2) @ mixing, -1, 1), load_settings())
    (finding,) = [finding for finding in findings if finding.grade != "ok"]
    assert finding.grade == grade and expected_text in finding.text


@pytest.mark.parametrize("command", ["live", "devices"])
def test_commands_name_the_package_when_portaudio_is_missing(bare_rig, command):
    (bare_rig.directory / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    bare_rig.environment["PYTHONPATH"] = str(bare_rig.directory)
    result = bare_rig.run_command(NULLSTEER, command)
    assert result.returncode == 6 and "apt install libportaudio2" in result.stderr and "Traceback" not in result.stderr
