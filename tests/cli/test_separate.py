import os
import pty
import resource
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scenes import load_double_talk
from scipy.signal import resample

import nullsteer
from nullsteer.lab.si_sdr import si_sdr

RATE = 16_000
QUANTIZATION_STEP = 2**-15


def read_channels(*names):
    return np.column_stack([soundfile.read(name)[0] for name in names])


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", ["talk-talker1.wav", "talk-talker2.wav"]),
        ("-o new/out.FLAC", ["new/out.FLAC"]),
        ("-o 話者", ["話者/talk-talker1.wav", "話者/talk-talker2.wav"]),
    ],
)
def test_separate_writes_same_audio_as_api(run_command, conversation_audio, files, flags, names):
    result = run_command(f"separate talk.wav {flags}")
    assert (result.returncode, result.stdout) == (0, "")
    assert files() == sorted(["talk.wav", *names])
    assert all(f"wrote {name}" in result.stderr for name in names)
    np.testing.assert_allclose(
        read_channels(*names), nullsteer.separate(conversation_audio, RATE), atol=QUANTIZATION_STEP
    )


def test_separate_applies_flags_to_settings(run_command, conversation_audio):
    run_command("separate talk.wav -o out.wav --preset live --spacing 6cm --channels 2,1 --set crosstalk.enabled=no")
    expected = nullsteer.separate(
        conversation_audio[:, ::-1], RATE, "live", 0.06, settings={"crosstalk.enabled": False}
    )
    np.testing.assert_allclose(read_channels("out.wav"), expected, atol=QUANTIZATION_STEP)


def test_separate_accepts_one_file_per_microphone(run_command, conversation_audio):
    soundfile.write("left.wav", conversation_audio[:, 0], RATE)
    soundfile.write("right.flac", conversation_audio[:, 1], RATE)
    assert run_command("separate left.wav right.flac").returncode == 0
    talkers = read_channels("left-talker1.wav", "right-talker2.flac")
    np.testing.assert_allclose(talkers, nullsteer.separate(conversation_audio, RATE), atol=QUANTIZATION_STEP)


def test_separate_writes_directions_labels_and_report(run_command, conversation_audio):
    assert (
        run_command("separate talk.wav --spacing 0.06 --directions d.csv --labels l.rttm --report r.html").returncode
        == 0
    )
    last = np.genfromtxt("d.csv", delimiter=",", names=True)[-1]
    assert [last["seconds"], last["talker1_degrees"], last["talker2_degrees"]] == pytest.approx([3, -40, 50], rel=0.3)
    assert {line.split()[7] for line in Path("l.rttm").read_text().splitlines()} == {"talker1", "talker2"}
    assert "talk.wav" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("missing.wav", 3, "missing.wav does not exist"),
        ("x" * 300, 3, "name too long"),
        (".", 3, "nullsteer batch"),
        ("mono.wav --preset blockwise", 3, "mono"),
        ("empty.wav -o new", 3, "holds no audio"),
        ("mono.wav empty.wav", 3, "empty.wav holds no audio"),
        ("talk.wav --reference 3", 2, "--reference from 1 to 2"),
        ("talk.wav --reference 1,2", 3, "no microphone"),
        ("talk.wav --reference missing.wav", 3, "missing.wav does not exist"),
        ("talk.wav --reference many.wav", 3, "mono or stereo"),
        ("talk.wav --reference mono.wav -o mono.wav --force", 4, "is an input"),
        ("talk.wav --talkers auto --preset live", 2, "--preset offline"),
        ("talk.wav --talkers auto -o mono.wav", 4, "--force"),
        ("talk.wav --output-rate 44100 -o out.opus", 4, "at 44100 Hz"),
        ("talk.wav --keep-names", 2, "-o DIRECTORY"),
        ("talk.wav --keep-names -o . --force", 4, "is an input"),
        ("slow.wav", 3, "rate=4000"),
        ("many.wav", 3, "--channels 1,2"),
        ("mine.txt", 3, "not audio"),
        ("talk.wav --channels 1,3", 2, "no channel 3"),
        ("talk.wav --spacing 4", 2, "4cm"),
        ("talk.wav --preset liev", 2, "did you mean live"),
        ("talk.wav --rate 8000", 2, "--raw"),
        ("talk.wav --raw S16 --rate 8000", 2, "s16le"),
        ("talk.wav --labels l.json", 2, ".rttm"),
        ("talk.wav --directions -", 2, "Name a file"),
        ("- --preset offline --set driver=offline", 2, "--preset live"),
        ("talk.wav -o talk.wav --force", 4, "is an input"),
        ("talk.wav -o mono.wav", 4, "--force"),
        ("talk.wav -o out.m4a", 4, "cannot be written"),
        ("talk.wav -o mine.txt/out.wav", 4, "not a directory"),
        ("talk.wav --labels mine.txt", 4, "--force"),
        ("talk.wav --report mine.txt", 4, "--force"),
        ("talk.wav --report talk.wav --force", 4, "is an input"),
        ("talk.wav --directions a.txt --labels sub/../a.txt --force", 4, "two outputs"),
        ("talk.wav --directions talk-talker2.wav", 4, "two outputs"),
        ("talk.wav -o out --directions out", 4, "two outputs"),
    ],
)
def test_separate_rejects_invalid_arguments_before_processing(
    run_command, conversation_audio, files, monkeypatch, arguments, code, message
):
    monkeypatch.setattr("nullsteer.jobs.job.Separation", None)
    soundfile.write("mono.wav", conversation_audio[:, 0], RATE)
    soundfile.write("empty.wav", conversation_audio[:0], RATE)
    soundfile.write("slow.wav", conversation_audio, 4000)
    soundfile.write("many.wav", np.tile(conversation_audio, 5), RATE)
    Path("mine.txt").write_text("my notes")
    before = {name: Path(name).read_bytes() for name in files()}
    result = run_command(f"separate {arguments}")
    assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert {name: Path(name).read_bytes() for name in files()} == before


def test_separate_prints_same_verdict_as_api(run_command, conversation_audio):
    result = nullsteer.analyse(conversation_audio, RATE, spacing=0.06)
    lines = run_command("separate talk.wav --spacing 0.06 --labels l.txt").stderr.splitlines()
    assert lines[:3] == [f"nullsteer: {line}" for line in ["2 talkers in 0:03.0", *result.verdict.output_summaries]]
    labels = [f"{start:.3f}\t{end:.3f}\ttalker{talker + 1}" for start, end, talker in result.segments]
    assert Path("l.txt").read_text().splitlines() == labels
    np.testing.assert_array_equal(result.talkers, nullsteer.separate(conversation_audio, RATE, spacing=0.06))
    assert [direction.degrees for direction in result.directions] == pytest.approx([-40, 50], rel=0.3)


def test_separate_limits_modes_to_input_and_replaced_file(run_command, conversation_audio):
    def get_modes():
        return {path.stat().st_mode & 0o777 for path in Path("out").iterdir()}

    command = "separate talk.wav -o out --labels out/l.txt --directions out/d.csv --force"
    for mode in 0o600, 0o644:
        Path("talk.wav").chmod(mode)
        run_command(command)
        assert (get_modes(), Path("out").stat().st_mode & 0o777) == ({0o600}, 0o700)


def test_separate_resamples_to_output_rate(run_command, conversation_audio):
    assert run_command("separate talk.wav -o out.flac --output-rate 44100").returncode == 0
    talkers, rate = soundfile.read("out.flac")
    assert (rate, len(talkers)) == (44_100, 3 * 44_100)
    assert si_sdr(resample(nullsteer.separate(conversation_audio, RATE)[:, 0], len(talkers)), talkers[:, 0]) > 30


def test_separate_overwrites_with_force(run_command, conversation_audio):
    Path("out.wav").write_text("old")
    assert run_command("separate talk.wav -o out.wav --force").returncode == 0
    assert read_channels("out.wav").shape == conversation_audio.shape


def test_separate_prints_decoder_and_engine_warnings(run_command, conversation_audio):
    soundfile.write("cut.wav", conversation_audio * [1, 0], RATE)
    os.truncate("cut.wav", 44 + 4 * RATE)
    result = run_command("separate cut.wav -o out.wav")
    assert "cut short" in result.stderr and "channel 2 is dead" in result.stderr
    assert (result.returncode, read_channels("out.wav").shape) == (0, (RATE, 2))


def test_separate_names_missing_extra_for_report(run_command, conversation_audio, files, monkeypatch):
    monkeypatch.delitem(sys.modules, "nullsteer.lab.report", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    result = run_command("separate talk.wav --report r.html")
    assert (result.returncode, "[lab]" in result.stderr, files()) == (6, True, ["talk.wav"])


def test_separate_leaves_no_output_when_disk_is_full(run_command, conversation_audio, files):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = run_command("separate talk.wav -o out.wav --labels l.txt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.returncode, "Cannot write out.wav" in result.stderr, files()) == (4, True, ["talk.wav"])


def test_separate_shows_progress_on_terminal(spawn_command, conversation_audio):
    controller, terminal = pty.openpty()
    process, output = spawn_command("separate talk.wav", stderr=terminal, env=os.environ | {"TERM": "xterm"}), b""
    os.close(terminal)
    with os.fdopen(controller, "rb", buffering=0) as reader, suppress(OSError):  # how Linux ends a terminal's output
        while text := reader.read(4096):
            output += text
    assert (process.wait(), b"Separating" in output, b"100%" in output) == (0, True, True)


def test_separate_keeps_quality_with_two_recorders(run_command):
    mixture, references, _ = load_double_talk()
    offset, ppm, settled = RATE // 2, 100, slice(-6 * RATE, None)

    def apply_clock(signal):
        return resample(signal, round(len(signal) * (1 + ppm / 1e6)))[offset:]

    soundfile.write("a.wav", mixture[:, 0], RATE)
    soundfile.write("b.wav", apply_clock(mixture[:, 1]), RATE)
    assert "0.500 s later" in run_command("separate a.wav b.wav").stderr
    baseline = nullsteer.separate(mixture, RATE)
    for k, (name, retime) in enumerate([("a-talker1.wav", np.asarray), ("b-talker2.wav", apply_clock)]):
        expected, talker = retime(references[:, k]), soundfile.read(name)[0]
        assert len(talker) == len(expected)
        assert si_sdr(expected[settled], talker[settled]) > si_sdr(references[settled, k], baseline[settled, k]) - 2


def test_separate_corrects_drift_within_file_unless_no_sync(run_command):
    mixture, references, _ = load_double_talk()
    drifting, expected = (resample(signal[:, 1], len(signal) + 16)[: len(signal)] for signal in (mixture, references))
    soundfile.write("usb.wav", np.column_stack([mixture[:, 0], drifting]), RATE)
    assert "ppm faster than channel 1: corrected" in run_command("separate usb.wav -o on.wav").stderr
    assert "ppm" not in run_command("separate usb.wav -o off.wav --no-sync").stderr
    locked = si_sdr(references[:, 1], nullsteer.separate(mixture, RATE)[:, 1])
    assert si_sdr(expected, read_channels("on.wav")[:, 1]) > locked - 2
    np.testing.assert_allclose(
        read_channels("on.wav"), nullsteer.analyse(read_channels("usb.wav"), RATE).talkers, atol=QUANTIZATION_STEP
    )


@pytest.mark.parametrize("microphones", ["", "--channels 1"])
def test_separate_treats_reference_file_like_reference_channel(run_command, conversation_audio, microphones):
    playback = np.random.default_rng(0).integers(-3000, 3000, len(conversation_audio)) * QUANTIZATION_STEP
    microphones_audio = conversation_audio / 2 + np.column_stack([np.roll(playback, 40), np.roll(playback, 42)]) / 2
    soundfile.write("room.wav", microphones_audio, RATE, "FLOAT")
    soundfile.write("played.flac", np.concatenate([playback, np.zeros(RATE)]), RATE)  # longer than the recording
    soundfile.write("both.wav", np.column_stack([microphones_audio, playback]), RATE, "FLOAT")
    assert run_command(f"separate room.wav --reference played.flac -o file.wav {microphones}").returncode == 0
    assert run_command(f"separate both.wav --reference 3 -o channel.wav {microphones}").returncode == 0
    np.testing.assert_array_equal(read_channels("file.wav"), read_channels("channel.wav"))
    assert read_channels("file.wav").shape == (len(conversation_audio), 1 if microphones else 2)
    assert abs(np.corrcoef(read_channels("file.wav")[RATE:, 0], np.roll(playback, 40)[RATE:])[0, 1]) < 0.1
