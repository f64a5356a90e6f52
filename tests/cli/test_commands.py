"""The command as a whole, `config` and `demo`."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import soundfile

import nullsteer
from nullsteer.config.loading import load_settings, read_presets
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.sounds import load_demo_recording


def run_without(packages, *arguments):
    program = f"import sys; sys.modules.update(dict.fromkeys({packages})); from nullsteer.cli import main; main()"
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)


def test_help_imports_no_heavy_package():
    assert "separate" in run_without(["numba", "numpy", "rich"], "--help")


def test_version_flag_prints_the_installed_version(run_command):
    assert run_command("--version").stdout == f"nullsteer {metadata.version('nullsteer')}\n"


def test_config_lists_the_presets(run_command):
    assert re.findall(r"^(\S+)  +\w", run_command("config").stdout, re.MULTILINE) == [*read_presets()]


def test_config_prints_a_file_that_it_accepts(run_command):
    Path("mine.yaml").write_text(run_command("config --preset blockwise --spacing 4cm --set gate=yes").stdout, "utf-8")
    assert run_command("config --check mine.yaml").stdout == "mine.yaml is valid.\n"
    assert load_settings(file=Path("mine.yaml")) == load_settings("blockwise", None, {"spacing": 0.04, "gate": True})


def test_config_check_names_an_unknown_key(run_command):
    Path("mine.yaml").write_text("spaceing: 0.04")
    result = run_command("config --check mine.yaml")
    assert (result.returncode, result.stderr) == (2, "nullsteer: unknown key spaceing: did you mean spacing?\n")


def test_demo_needs_no_extra_or_portaudio_and_prints_its_true_gains():
    output = run_without(["sounddevice", "av", "matplotlib", "pyroomacoustics", "fast_bss_eval", "jinja2"], "demo")
    mixture, references, _ = load_demo_recording()
    matches = re.findall(r"(\S+\.wav) +(\S+) dB", output)
    assert len(matches) == 2
    for (name, gain), reference, microphone in zip(matches, references.T, mixture.T, strict=True):
        measured = si_sdr(reference, soundfile.read(name)[0]) - si_sdr(reference, microphone)
        assert 3 < measured == pytest.approx(float(gain), abs=0.06)


def test_demo_overwrites_nothing(run_command, files):
    Path("mixture-talker2.wav").write_text("mine")
    assert run_command("demo -o .").returncode == run_command("demo -o .").returncode == 0
    assert (len(files()), Path("mixture-talker2.wav").read_text()) == (7, "mine")


def test_version_attribute_matches_the_project_and_the_command(run_command):
    expected = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert (nullsteer.__version__, run_command("--version").stdout) == (expected, f"nullsteer {expected}\n")
    assert not hasattr(nullsteer, "version")
