"""Devices that appear and disappear, through ALSA."""

import signal
import socket
import time

import numpy as np
import pytest
from live.rigs import NULLSTEER, RATE, make_speech, wait_until


def count_log_lines(live, text):
    return sum(text in line for line in live.log_lines)


def has_located_all(status):
    return all(talker["delay_ms"] is not None for talker in status["talkers"])


def test_live_waits_for_a_missing_device_and_resumes_after_a_replug(pulse):
    systemd = pulse.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(pulse.directory / "notify"))
    systemd.settimeout(60)
    pulse.environment["NOTIFY_SOCKET"] = str(pulse.directory / "notify")
    live = pulse.start_live("--device", "rig", "--block", 512)
    del pulse.environment["NOTIFY_SOCKET"]
    assert "there is no input named 'rig'" in live.wait_for_status("waiting")["problem"]
    for _ in range(40):  # more than the socket holds, and several attempts long
        assert systemd.recv(100).split() == [b"READY=1", b"WATCHDOG=1"]
    assert count_log_lines(live, "") == 1

    pulse.start_server()
    pulse.play_audio(make_speech(10))
    before = live.wait_for_status(predicate=has_located_all)
    pulse.server.kill()
    live.wait_for_status("waiting")
    time.sleep(1.5)
    pulse.start_server()
    after = live.wait_for_status()
    assert after["seconds"] > before["seconds"] and has_located_all(after), "it keeps what it learned"
    pulse.play_audio(make_speech(10))
    wait_until(lambda: pulse.record_audio("ears.monitor", 0.5).any())
    live.stop_process()
    assert count_log_lines(live, "waiting") == 1 + count_log_lines(live, "resumed") >= 2


def test_live_resumes_after_a_server_stall_and_stops_during_one(pulse):
    pulse.start_server()
    live = pulse.start_live("--device", "rig", "--block", 512)
    live.wait_for_status()
    pulse.server.send_signal(signal.SIGSTOP)
    wait_until(lambda: count_log_lines(live, "has stopped"))
    pulse.server.send_signal(signal.SIGCONT)
    wait_until(lambda: count_log_lines(live, "resumed"))
    live.wait_for_status()

    pulse.server.send_signal(signal.SIGSTOP)
    assert live.stop_process()["state"] == "stopped"


@pytest.mark.parametrize("devices", [["--device", "rig"], ["--input", "microphones", "--output", "headphones"]])
def test_live_restores_the_delay_after_a_load_spike(pulse, devices):
    pulse.start_server()
    pulse.play_audio(np.tile(make_speech(10), (3, 1)))
    live = pulse.start_live(*devices, "--rate", RATE, "--block", 512)
    live.wait_for_status(seconds=2)
    live.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    live.process.send_signal(signal.SIGCONT)
    live.wait_for_status(seconds=5, predicate=lambda status: status["delay_ms"] < 300)
    wait_until(lambda: pulse.record_audio("ears.monitor", 0.5).any())


def test_live_with_a_duration_fails_if_the_device_never_appears(bare_rig):
    result = bare_rig.run_command(NULLSTEER, "live", "--device", "absent", "--duration", 1)
    assert (
        result.returncode == 5
        and "no audio arrived within --duration=1: there is no input named 'absent'" in result.stderr
    )


def test_live_never_follows_a_removed_source_or_sink_to_the_default(sound_server):
    def run_pactl(*arguments):
        return sound_server.run_command("pactl", *arguments).stdout.strip()

    def count_streams():
        """Count only those of `nullsteer live`: the virtual microphone has one too."""
        listing = run_pactl("list", "sink-inputs") + run_pactl("list", "source-outputs")
        return listing.count('application.name = "ALSA plug-in')

    sound_server.environment |= {"PULSE_SOURCE": "pair.monitor", "PULSE_SINK": "talker_sink"}
    pair = run_pactl("load-module", "module-null-sink", "sink_name=pair")
    live = sound_server.start_live("--device", "pulse", "--talker", 1, "--block", 512)
    assert "the sink talker_sink does not exist" in live.wait_for_status("waiting")["problem"]
    sink = run_pactl("load-module", "module-null-sink", "sink_name=talker_sink", "channels=1", "norewinds=1")
    run_pactl("load-module", "module-remap-source", "master=talker_sink.monitor", "source_name=talker")
    run_pactl("set-default-source", "talker")
    for module, name in (pair, "pair.monitor"), (sink, "talker_sink"):
        live.wait_for_status()
        assert count_streams() == 2
        run_pactl("unload-module", module)
        live.wait_for_status(
            "waiting", predicate=lambda status, name=name: f"{name} does not exist" in status["problem"]
        )
        wait_until(lambda: count_streams() == 0, 10)
        run_pactl("load-module", "module-null-sink", "sink_name=pair")
