"""`nullsteer export`, through a C program, FFmpeg and ctypes. By default it links the objects that Python runs."""

import ctypes
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from live.rigs import NULLSTEER, require_packages, wait_until
from numpy.testing import assert_array_equal
from scenes import compute_ratio_db, load_double_talk

from nullsteer import Separator

MIXTURE, _, RATE = load_double_talk()
SPEECH = np.ascontiguousarray(MIXTURE[: 4 * RATE])
BLOCK_FRAMES = 100
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
PRESETS = ["live", "pi", "blockwise", "decorrelation", "online-ica"]

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="export is for Linux"),
    pytest.mark.xdist_group("export"),
]


def run_export(directory, *options):
    return subprocess.run([NULLSTEER, "export", "-o", directory, *options], capture_output=True, text=True)


@pytest.fixture(scope="module")
def export_library(tmp_path_factory):
    """Exports at RATE, once for each list of options, and builds host.c beside the library."""

    @cache
    def export_library(*options):
        directory = tmp_path_factory.mktemp("export")
        result = run_export(directory, "--rate", str(RATE), *options)
        assert result.returncode == 0, result.stderr
        cross = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.17", "-O2", "-rtlib=none"]
        flags = [f"-I{directory}", f"-L{directory}", "-lnullsteer", f"-Wl,-rpath,{directory}", "-Wall", "-Werror"]
        compiler = cross if "aarch64" in options else ["cc"]
        subprocess.run([*compiler, Path(__file__).with_name("host.c"), "-o", directory / "host", *flags], check=True)
        return directory

    return export_library


def run_host(directory, audio, *controls, emulator=()):
    """Return the output and the status."""
    command = [*emulator, directory / "host", 0, BLOCK_FRAMES, *controls]
    result = subprocess.run([*map(str, command)], input=audio.tobytes(), capture_output=True, check=True)
    status = json.loads(result.stderr)
    return np.frombuffer(result.stdout, np.float32).reshape(-1, status["output_count"]), status


def run_ffmpeg(directory, options, rate=RATE):
    require_packages(shutil.which("ffmpeg"), "ffmpeg")
    source = ["-f", "f32le", "-ar", str(rate), "-ac", "2", "-i", "-"]
    command = ["ffmpeg", "-v", "error", *source, "-af", f"ladspa=file={directory}/libnullsteer.so:{options}"]
    return subprocess.run([*command, "-f", "f32le", "-"], input=SPEECH.tobytes(), capture_output=True)


def assert_same_status(status, separator):
    talkers = zip(separator.active, separator.directions, strict=True)
    expected = [(is_active, delay, np.nan if degrees is None else degrees) for is_active, (delay, degrees) in talkers]
    assert_array_equal(np.float32(status["talkers"]), np.float32(expected))
    assert (status["rate"], status["latency"], status["has_fault"]) == (
        RATE,
        separator.latency,
        bool(separator.problem),
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_library_matches_separator_to_the_bit(export_library, preset):
    directory, separator = export_library("--preset", preset, "--spacing", "6cm"), Separator(RATE, 2, preset, 0.06)
    output, status = run_host(directory, SPEECH)
    assert_array_equal(output, separator.process(SPEECH))
    assert_same_status(status, separator)
    assert np.isfinite(np.float32(status["talkers"])).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_library_is_under_5_mb_and_needs_only_libc(export_library, preset):
    library = export_library("--preset", preset, "--spacing", "6cm") / "libnullsteer.so"
    needed = re.findall(r"NEEDED.*\[(\w+)", subprocess.check_output(["readelf", "-d", library], text=True))
    assert library.stat().st_size < 5e6
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread"}


def test_library_matches_separator_with_an_array_a_reference_and_toward(export_library):
    settings = {"array": "respeaker-usb", "reference": 6, "toward": 30}
    audio = np.column_stack([SPEECH[:, 0], SPEECH, np.roll(SPEECH, 2, axis=0), MIXTURE[-len(SPEECH) :, 0]])
    separator = Separator(RATE, 6, settings=settings)
    output, status = run_host(export_library(*(f"--{key}={value}" for key, value in settings.items())), audio)
    assert_array_equal(output, separator.process(audio))
    assert_same_status(status, separator)


def test_library_starts_from_a_state_file_with_one_talker(export_library, tmp_path):
    settings = {"state": str(tmp_path / "state.json")}
    earlier = Separator(RATE, settings=settings)
    earlier.process(MIXTURE)
    earlier.save_state()
    separator = Separator(RATE, settings=settings)
    separator.talker(2)
    controls = [0, "talker", 0, 0, "toward", 10]  # neither is possible with one output and no spacing
    output, status = run_host(export_library("--state", settings["state"], "--talker", "2"), SPEECH, *controls)
    assert_array_equal(output, separator.process(SPEECH)[:, :1])
    assert status["refusals"] == 2
    stored = Separator(RATE, settings=settings).pipeline._voices.embeddings[0]
    library = export_library("--state", settings["state"], "--talker", "2") / "libnullsteer.so"
    assert stored.any() and stored[:4].tobytes() not in library.read_bytes(), "a voice must stay in the state file"


def test_library_controls_match_separator(export_library):
    separator = Separator(RATE, spacing=0.06)
    steps = [
        ("talker", 3, lambda: None),
        ("toward", "nan", lambda: None),
        ("talker", 2, lambda: separator.talker(2)),
        ("toward", -40, lambda: separator.toward(-40)),
        ("talker", 0, lambda: separator.talker(None)),
        ("bypassed", 1, separator.bypass),
        ("bypassed", 0, separator.resume),
        ("frozen", 1, separator.freeze),
        ("frozen", 0, separator.thaw),
        ("reset", 0, lambda: separator.reset(keep_audio=True)),
    ]
    controls, expected = [], []
    for (name, value, apply), block in zip(steps, np.split(SPEECH, len(steps)), strict=True):
        controls += [len(expected) * len(block), name, value]
        apply()
        expected.append(separator.process(block))
    output, status = run_host(export_library("--preset", "live", "--spacing", "6cm"), SPEECH, *controls)
    assert_array_equal(output, np.concatenate(expected))
    assert status["refusals"] == 2


def test_library_reports_a_dead_channel(export_library):
    assert run_host(export_library("--preset", "live", "--spacing", "6cm"), SPEECH * np.float32([1, 0]))[1]["has_fault"]


def test_library_worker_thread_gives_the_inline_output_if_it_is_on_time(export_library):
    library = ctypes.CDLL(export_library("--preset", "live", "--spacing", "6cm") / "libnullsteer.so")
    library.nullsteer_create.restype = ctypes.c_void_p
    earlier_tasks = set(Path("/proc/self/task").iterdir())
    state, output = ctypes.c_void_p(library.nullsteer_create(1)), np.empty_like(SPEECH)
    (worker,) = set(Path("/proc/self/task").iterdir()) - earlier_tasks
    for start in range(0, len(SPEECH), 256):
        library.nullsteer_process(state, SPEECH[start:].ctypes, output[start:].ctypes, ctypes.c_size_t(256))
        wait_until(lambda: (worker / "stat").read_text().split()[2] == "S")
    assert library.nullsteer_get_missed_deadlines(state) == 0
    library.nullsteer_destroy(state)
    wait_until(lambda: not worker.exists())
    assert_array_equal(output, Separator(RATE, spacing=0.06).process(SPEECH))


def test_ladspa_inline_plugin_matches_separator_and_reports_its_latency(export_library):
    separator = Separator(RATE, spacing=0.06)
    separator.talker(2)
    expected = np.concatenate([separator.process(SPEECH), separator.flush()])[separator.latency :]
    options = "plugin=nullsteer_inline:controls=c0=2:latency=1"
    result = run_ffmpeg(export_library("--preset", "live", "--spacing", "6cm"), options)
    assert_array_equal(np.frombuffer(result.stdout, np.float32).reshape(-1, 2), expected)


def test_ladspa_plugin_is_only_delayed_when_bypassed(export_library):
    separator = Separator(RATE, spacing=0.06)
    separator.bypass()
    result = run_ffmpeg(export_library("--preset", "live", "--spacing", "6cm"), "plugin=nullsteer:controls=c3=1")
    output = np.frombuffer(result.stdout, np.float32).reshape(-1, 2)
    assert_array_equal(output[RATE:], separator.process(SPEECH)[RATE:])


def test_ladspa_plugin_refuses_another_rate(export_library):
    result = run_ffmpeg(export_library("--preset", "live", "--spacing", "6cm"), "plugin=nullsteer", rate=44_100)
    assert result.returncode and b"44100 Hz; expected 16000 Hz" in result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates the other architecture")
@pytest.mark.parametrize("preset", os.environ.get("AARCH64_PRESETS", "live").split())
def test_library_for_aarch64_agrees_with_separator(export_library, preset):
    """Rounding differs, and adaptation feeds it back."""
    require_packages(shutil.which("qemu-aarch64-static") and ARM_ROOT.exists(), "qemu-user-static libc6-arm64-cross")
    emulator, audio = ["qemu-aarch64-static", "-cpu", "cortex-a53", "-L", ARM_ROOT], SPEECH[: 2 * RATE]
    output, _ = run_host(export_library("--preset", preset, "--target", "aarch64"), audio, emulator=emulator)
    expected = Separator(RATE, preset=preset).process(audio)
    print(agreement := compute_ratio_db(expected, output - expected))
    assert agreement > 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--preset", "offline"], "offline"),
        (["--talker", "3"], "--talker"),
        (["--set", "output_rate=16000"], "output_rate=16000"),
        (["--target", "riscv"], "riscv"),
    ],
)
def test_export_refuses_invalid_options(tmp_path, options, message):
    result = run_export(tmp_path / "output", *options)
    assert (result.returncode, message in result.stderr, [*tmp_path.iterdir()]) == (2, True, [])


def test_export_replaces_files_only_with_force(tmp_path):
    (header := tmp_path / "nullsteer.h").write_text("the user's")
    assert "--force" in run_export(tmp_path).stderr
    assert ([*tmp_path.iterdir()], header.read_text()) == ([header], "the user's")
    assert run_export(tmp_path, "--force").returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["libnullsteer.so", "nullsteer.h"]
    assert "nullsteer_create" in header.read_text()
