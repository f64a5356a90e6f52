"""Content and delay, through a real PortAudio stream."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from live.rigs import NULLSTEER, PERIOD_FRAMES, RATE, TIMEOUT_SECONDS, estimate_lag, make_speech, wait_until

from nullsteer import Separator
from nullsteer.config.loading import load_settings, read_presets

STREAMING_PRESETS = [name for name in read_presets() if load_settings(name).driver == "stream"]
DEVICE_OPTIONS = "--device", "rig", "--rate", RATE, "--block", PERIOD_FRAMES
STEP_16 = 2**-15
STEP_24 = 2**-23


def read_resident_mb(live):
    """Exclude JACK's shared memory."""
    memory = dict(re.findall(r"Rss(\w+):\s*(\d+)", Path(f"/proc/{live.process.pid}/status").read_text()))
    return (int(memory["Anon"]) + int(memory["File"])) * 1024 / 1e6


def start_paced(jack, device, *options, **streams):
    """Stop the device's clock while the worker runs, so no deadline is missed once this returns."""
    live = jack.start_live(*DEVICE_OPTIONS, *options, **streams)
    live.wait_for_status()
    stat = live.find_thread("learner") / "stat"

    def wait_for_worker():
        with suppress(OSError):
            while stat.read_text().split()[2] == "R":
                time.sleep(0.0005)

    device.before_block = wait_for_worker
    live.wait_for_status(seconds=0.1)
    return live


def compute_expected(recorded, mixture, separator):
    """Return the separator's output for `mixture` after the recording's leading silence, and that silence's length."""
    lag = estimate_lag(recorded.sum(1), mixture.sum(1)) - separator.latency
    silence_frames = PERIOD_FRAMES * round(lag / PERIOD_FRAMES)
    separator.process(np.zeros((silence_frames, 2)))
    return separator.process(mixture), silence_frames


@pytest.mark.parametrize("preset", STREAMING_PRESETS)
def test_live_plays_and_records_the_output_of_the_separator(jack, preset):
    device, mixture, recording_path = jack.add_device(), make_speech(3), jack.directory / "talkers.wav"
    live = start_paced(jack, device, "--preset", preset, "--record", recording_path)
    played = device.play_signal(mixture)
    live.stop_process()

    recorded, separator = soundfile.read(recording_path)[0], Separator(RATE, preset=preset)
    expected, silence_frames = compute_expected(recorded, mixture, separator)
    device_lag = estimate_lag(played[:, 0], expected[:, 0])
    np.testing.assert_allclose(played[device_lag:], expected[:-device_lag], atol=1e-6)
    np.testing.assert_allclose(recorded[silence_frames:][: len(played) - RATE], expected[:-RATE], atol=1e-6 + STEP_24)
    assert device_lag <= 2 * PERIOD_FRAMES
    if preset == "live":
        assert (device_lag + separator.latency) / RATE <= 0.016


def test_live_plays_one_talker_from_selected_channels_without_the_postfilter(jack):
    device, mixture, recording_path = (
        jack.add_device(inputs=6, outputs=4),
        make_speech(3),
        jack.directory / "talkers.wav",
    )
    options = "--channels", "5,2", "--talker", 2, "--set", "crosstalk.enabled=false", "--record", recording_path
    live = start_paced(jack, device, *options)
    played = device.play_signal(mixture @ np.array([[0, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0]], np.float32))
    live.stop_process(signal.SIGINT)

    separator = Separator(RATE, settings={"crosstalk.enabled": False})
    expected = compute_expected(soundfile.read(recording_path)[0], mixture, separator)[0][:, 1]
    lag = estimate_lag(played[:, 0], expected)
    np.testing.assert_allclose(played[lag:], np.outer(expected[:-lag], [1, 1, 0, 0]), atol=1e-6)


def test_live_pipes_one_talker_from_a_capture_only_device_at_its_rate(jack):
    device, pipe = jack.add_device(outputs=0), jack.directory / "pipe.wav"
    device.signal = make_speech(3)
    with pipe.open("wb") as stdout:
        options = (
            "--rate",
            16_000,
            "--talker",
            2,
            "--output",
            "-",
            "--record",
            jack.directory / "all",
            "--duration",
            1.5,
        )
        live = jack.start_live("--device", "rig", *options, stdout=stdout)
    assert live.process.wait(TIMEOUT_SECONDS) == 0
    (piped, rate), (recorded, _) = soundfile.read(pipe), soundfile.read(*(jack.directory / "all").iterdir())
    assert rate == RATE and piped.any()
    np.testing.assert_allclose(piped, recorded[:, 1], atol=STEP_16)
    assert "nullsteer: rig does not support 16000 Hz, so it runs at 48000 Hz" in live.log_lines


def test_live_is_not_blocked_by_the_pipe_and_exits_when_it_closes(jack):
    jack.add_device()
    live = jack.start_live("--input", "rig", "--output", "-", "--raw-output", stdout=subprocess.PIPE)
    live.wait_for_status(seconds=1)  # a pipe holds a third of that
    assert live.process.stdout.read(1000) == bytes(1000)
    live.process.stdout.close()
    assert live.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGPIPE


def test_live_reports_activity_and_directions(jack):
    device, mixture = jack.add_device(), make_speech(4)
    live = start_paced(jack, device, "--spacing", "4cm")
    device.play_signal(mixture)
    device.signal = None
    status = live.wait_for_status(predicate=lambda status: not any(talker["active"] for talker in status["talkers"]))
    assert live.stop_process()["state"] == "stopped"

    separator = Separator(RATE, spacing=0.04)
    separator.process(mixture)
    for number, (talker, direction) in enumerate(zip(status["talkers"], separator.directions, strict=True), 1):
        assert np.sign(talker["degrees"]) == np.sign(direction.degrees) == np.sign(talker["delay_ms"])
        transitions = [event["event"] for event in live.events if event.get("talker") == number]
        assert transitions and transitions == ["start", "stop"] * (len(transitions) // 2)


def test_live_reports_a_copied_channel_until_it_recovers(jack):
    device, mixture = jack.add_device(), make_speech(2)
    live = jack.start_live(*DEVICE_OPTIONS)
    live.wait_for_status()
    device.signal = mixture[:, [0, 0]]
    assert "channel 2 is a copy" in live.wait_for_status(predicate=lambda status: status["problem"])["problem"]
    wait_until(lambda: any("is a copy" in line for line in live.log_lines))
    device.signal = mixture
    live.wait_for_status(predicate=lambda status: not status["problem"])
    assert sum("is a copy" in line for line in live.log_lines) == 1


def test_live_attenuates_feedback_and_stays_below_the_ceiling(jack):
    device, live = jack.add_device(), jack.start_live(*DEVICE_OPTIONS)
    live.wait_for_status()
    played = device.play_signal(np.sign(make_speech(2)) * 4)
    assert 0.5 < np.abs(played).max() < 0.981
    wait_until(lambda: any("feedback" in line for line in live.log_lines))


def test_live_plays_nothing_unless_a_device_is_named(jack):
    live = jack.start_live()
    assert live.wait_for_status()["device"]
    assert "no output was named" in live.log_lines[0] and "playing" not in live.log_lines[1]


def test_live_continues_when_a_full_disk_stops_the_recording(jack):
    device, recording_path, max_bytes = jack.add_device(), jack.directory / "talkers.wav", 1_000_000
    live = jack.start_live(*DEVICE_OPTIONS, "--record", recording_path)
    live.wait_for_status()
    resource.prlimit(live.process.pid, resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    wait_until(lambda: any("the recording has stopped" in line for line in live.log_lines))
    assert device.play_signal(make_speech(1)).any()
    live.stop_process()
    assert soundfile.info(recording_path).frames > 0


def test_live_recording_survives_sigkill_and_is_never_overwritten(jack):
    jack.add_device()
    recording_path = jack.directory / "talkers.wav"
    live = jack.start_live(*DEVICE_OPTIONS, "--record", recording_path)
    seconds = live.wait_for_status(seconds=2.5)["seconds"]
    live.process.kill()
    assert soundfile.info(recording_path).duration > seconds - 2
    result = jack.run_command(NULLSTEER, "live", *DEVICE_OPTIONS, "--record", recording_path)
    assert result.returncode == 4 and "--force" in result.stderr


def test_live_resamples_between_separate_devices(jack):
    microphones, headphones = jack.add_device("microphones", outputs=0), jack.card("headphones", inputs=0)
    live = jack.start_live("--input", "micro", "--output", "head")
    live.wait_for_status()
    microphones.signal = make_speech(2)
    assert headphones.play_signal(np.zeros((2 * RATE, 0))).std() > 0.1 * microphones.signal.std()
    assert 10 < live.wait_for_status()["delay_ms"] < 100


def test_live_resumes_after_the_server_dies(jack):
    live = jack.start_live("--device", "system", "--record", jack.directory / "talkers.wav")
    live.wait_for_status()
    jack.server.kill()
    jack.server.wait()
    live.wait_for_status("waiting")
    jack.start_server()
    live.wait_for_status()
    live.stop_process()
    assert sum("waiting" in line for line in live.log_lines) == sum("resumed" in line for line in live.log_lines) == 1
    assert all(soundfile.info(path).frames for path in jack.directory.glob("talkers*.wav"))


@pytest.mark.parametrize("preset", ["live", "blockwise"])
def test_live_makes_no_allocations_after_warm_up_and_has_constant_memory(jack, preset):
    counter, file = jack.compile_library("count_allocations.c"), jack.directory / "allocations"
    counts = np.memmap(file, np.int64, "w+", shape=65_536)
    jack.add_device().signal = make_speech(4)
    assert (
        jack.run_command(NULLSTEER, "live", *DEVICE_OPTIONS, "--preset", preset, "--duration", 0.1).returncode == 0
    )  # may compile
    jack.environment |= {"LD_PRELOAD": counter, "ALLOCATIONS": str(file)}
    live = jack.start_live("--input", "rig", "--output", "system", "--preset", preset)
    live.wait_for_status()
    threads = [int(task.name) % len(counts) for task in [*live.find_threads("audio"), live.find_thread("learner")]]

    def read_counts(seconds):
        live.wait_for_status(seconds=seconds)
        return counts[threads].tolist(), counts[live.process.pid % len(counts)], read_resident_mb(live)

    (before, main_before, memory_before), (after, main_after, memory) = read_counts(2.5), read_counts(5.5)
    assert after == before
    assert main_after > main_before, "the counter is loaded"
    assert memory < 200 and memory - memory_before < 2


def test_live_shows_a_panel_and_restores_the_cursor(jack):
    jack.add_device().signal = make_speech(2)
    reader, writer = pty.openpty()
    process = jack.spawn_process(
        NULLSTEER, "live", *DEVICE_OPTIONS, stderr=writer, env=jack.environment | {"TERM": "xterm"}
    )
    os.close(writer)
    output = b""
    with suppress(OSError), os.fdopen(reader, "rb", 0) as terminal:  # it raises once the process has ended
        while b"talking" not in output:
            output += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        while True:
            output += terminal.read(4096)
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert all(word in output for word in (b"running: rig", b"microphone 2", b"talker 2", b"xruns", b"\x1b[?25h"))


def test_devices_doctor_and_live_handle_stereo_and_mono_devices(jack):
    device = jack.add_device()
    jack.add_device("mono", inputs=1, outputs=0)
    listing = jack.run_command(NULLSTEER, "devices").stdout
    assert re.search(r"rig +JACK +2 +2 +48000 +--device", listing) and re.search("mono .* --input", listing)
    result = jack.run_command(NULLSTEER, "live", "--device", "mono", "--preset", "blockwise")
    assert result.returncode == 5 and "need more than one" in result.stderr
    recording_path = jack.directory / "mono.wav"
    assert (
        jack.run_command(NULLSTEER, "live", "--input", "mono", "--record", recording_path, "--duration", 1).returncode
        == 0
    )
    assert soundfile.info(recording_path).channels == 1

    device.signal = make_speech(3)
    result = jack.run_command(NULLSTEER, "doctor", *DEVICE_OPTIONS)
    assert result.returncode == 0 and result.stdout.count("ok  ") >= 4
    assert not np.any(device.received[:])


def test_profile_measures_the_round_trip(jack):
    jack.add_device().is_loopback = True
    command = NULLSTEER, "profile", "--json", "--seconds", 1, "--block", PERIOD_FRAMES, "--device"
    result = json.loads(jack.run_command(*command, "rig").stdout)
    assert result["round_trip_measured"]
    assert result["round_trip_ms"] == pytest.approx(
        1000 * (Separator(RATE).latency + 2 * PERIOD_FRAMES) / RATE, abs=0.01
    )
    result = jack.run_command(*command, "system")
    assert result.returncode == 5 and "cable" in result.stderr


def test_live_frees_the_memory_of_compiling(jack, tmp_path):
    jack.add_device()
    jack.environment["NULLSTEER_CACHE"] = str(tmp_path)
    sizes_mb = []
    for _ in range(2):
        live = jack.start_live(*DEVICE_OPTIONS)
        live.wait_for_status(seconds=1)
        sizes_mb.append(read_resident_mb(live))
        assert "stopped" not in [event.get("state") for event in live.events]
        live.stop_process()
    assert sizes_mb[0] < sizes_mb[1] + 10
