"""Pipes and signals, on the real command."""

import io
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile

import nullsteer

RATE = 16_000
RAW = f"--raw f32le --rate {RATE}"


def test_separate_uses_live_preset_for_pipe(spawn_command, conversation_audio):
    out, _ = spawn_command("separate - -o -").communicate(Path("talk.wav").read_bytes())
    np.testing.assert_allclose(
        soundfile.read(io.BytesIO(out))[0], nullsteer.separate(conversation_audio, RATE, "live"), atol=2**-15
    )


def test_separate_resamples_pipe_to_output_rate(spawn_command, conversation_audio):
    out, _ = spawn_command(f"separate - {RAW} --output-rate 48000").communicate(conversation_audio.tobytes())
    talkers = np.frombuffer(out, np.float32).reshape(-1, 2)
    np.testing.assert_allclose(talkers[::3], nullsteer.separate(conversation_audio, RATE, "live"), atol=1e-5)


def test_separate_delays_pipe_only_by_latency(spawn_command, conversation_audio):
    process, separator = spawn_command(f"separate - {RAW}"), nullsteer.Separator(RATE)
    for number, block in enumerate(np.split(conversation_audio[:3330], 10)):
        process.stdin.write(block.tobytes())
        process.stdin.flush()
        expected = separator.process(block)[0 if number else separator.latency :].tobytes()
        assert process.stdout.read(len(expected)) == expected
    process.stdin.close()
    assert (process.stdout.read(), process.wait()) == (separator.flush().tobytes(), 0)


def test_separate_rejects_empty_pipe(spawn_command):
    process = spawn_command(f"separate - {RAW}")
    out, errors = process.communicate(b"")
    assert (process.returncode, out, b"holds no audio" in errors) == (3, b"", True)


@pytest.mark.parametrize("arguments", ["separate talk.wav -o - --labels l.txt", "config"])
def test_cli_exits_silently_when_stdout_closes(spawn_command, conversation_audio, files, arguments):
    process = spawn_command(arguments)
    process.stdout.close()
    assert (process.stderr.read(), process.wait(), files()) == (b"", 141, ["talk.wav"])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_separate_leaves_no_partial_output_on_signal(spawn_command, conversation_audio, files, number, code):
    process = spawn_command(f"separate - {RAW} -o out.wav --directions d.csv")
    process.stdin.write(
        np.tile(conversation_audio, (4, 1)).tobytes()
    )  # exceeds the pipe's buffer, so processing has begun
    process.stdin.flush()
    process.send_signal(number)
    assert (process.wait(), b"Traceback" in process.stderr.read()) == (code, False)
    temporary_files = (
        [name for name in files() if name.startswith(".nullsteer-partial")] if number == signal.SIGKILL else []
    )
    assert files() == [*temporary_files, "talk.wav"]
