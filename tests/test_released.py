"""Every kind of file that a release stored still opens. tests/released has the files, by version."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import soundfile
import yaml
from scenes import load_double_talk

from nullsteer import analyse
from nullsteer.config.loading import load_settings

RELEASED = Path(__file__).with_name("released")
CONFIGS = sorted(path for path in RELEASED.glob("*/*.yaml") if path.stem != "array")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_load_settings_keeps_every_stored_value_except_removed_ones(path):
    settings, stored = msgspec.to_builtins(load_settings("blockwise", path)), yaml.safe_load(path.read_text("utf-8"))
    if stored["crosstalk"]["method"] != "paper":
        stored["crosstalk"]["method"] = "model"
    for key in "short_rounds", "long_frame_ms", "long_rounds":
        del stored["offline"][key]
    for key in "quick_ms", "steady_ms":
        del stored["tracker"][key]
    for key, expected in stored.items():
        actual = {inner: settings[key][inner] for inner in expected} if isinstance(expected, dict) else settings[key]
        assert actual == expected, key


@pytest.mark.parametrize(
    ("name", "channels", "reference"), [("array.csv", None, None), ("array.yaml", (1, 2, 3), (4,))]
)
def test_load_settings_reads_a_stored_array(name, channels, reference):
    settings = load_settings(overrides={"array": RELEASED / "0.2.0" / name})
    assert np.allclose(settings.array, [(0.04, 0, 0), (-0.02, 0.035, 0), (-0.02, -0.035, 0)])
    assert (settings.channels, settings.reference) == (channels, reference)


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_analyse_reads_and_updates_a_stored_state_file(preset, tmp_path):
    path = Path(shutil.copy(RELEASED / "0.2.0" / "seats.json", tmp_path))
    stored, (mixture, _, rate) = path.read_bytes(), load_double_talk()
    assert analyse(mixture[: 6 * rate], rate, preset, settings={"state": path}).notes == []
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() != stored  # a rejected file would be left unchanged


def test_batch_skips_a_recording_with_a_stored_manifest(tmp_path):
    """The audio is not stored, so the manifest gets the fingerprint of a new input."""
    (tmp_path / "in").mkdir()
    (output_directory := tmp_path / "out" / "a-wav").mkdir(parents=True)
    mixture, _, rate = load_double_talk()
    soundfile.write(tmp_path / "in" / "a.wav", mixture[:rate], rate)
    text = (RELEASED / "0.2.0" / "batch-manifest.json").read_text()
    manifest, fingerprint = json.loads(text), hashlib.sha256((tmp_path / "in" / "a.wav").read_bytes()).hexdigest()
    (output_directory / ".source").write_text(text.replace(manifest["fingerprints"][0], fingerprint))
    for name in manifest["outputs"]:
        soundfile.write(output_directory / name, np.zeros(rate), rate)
    before = {path: path.read_bytes() for path in output_directory.iterdir()}
    subprocess.run([Path(sys.executable).with_name("nullsteer"), "batch", "in", "-o", "out"], cwd=tmp_path, check=True)
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()} == before
