import json

import numpy as np
import pytest
from scenes import RATE, compute_sdr, simulate_scene

from nullsteer import NullsteerError, Separator, analyse, separate

pytestmark = pytest.mark.filterwarnings("ignore:.*silent")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "seats.json"


def write_state(path, name="seated"):
    separator = Separator(RATE, settings={"state": path})
    separator.process(simulate_scene(name).mixture)
    separator.save_state()
    return path.read_bytes()


def test_state_file_speeds_up_separation_and_has_mode_0600(path):
    write_state(path, "one side")
    mixture, images = (signal[6 * RATE : 8 * RATE] for signal in simulate_scene("one side"))
    cold, warm = (
        compute_sdr(images, separate(mixture, RATE, "live", settings=state), 0, 1) for state in ({}, {"state": path})
    )
    assert warm > cold + 2
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_state_file_gives_a_lone_talker_the_stored_output(path, preset):
    write_state(path, "one side")
    alone = simulate_scene("one side").images[:, 0]
    assert separate(alone, RATE, preset).std(axis=0).argmax() == 1
    levels = separate(alone, RATE, preset, settings={"state": path}).std(axis=0)
    assert levels[0] > 10 * levels[1]
    assert len(json.loads(path.read_text())["seats"]) == 2


@pytest.mark.parametrize(("writer", "reader"), [("live", "offline"), ("offline", "live")])
@pytest.mark.parametrize("is_same_encoder", [True, False])
def test_state_file_follows_the_voice_to_the_other_position(path, writer, reader, is_same_encoder):
    separate(simulate_scene("seated").mixture[: 10 * RATE], RATE, writer, settings={"state": path})
    content = json.loads(path.read_text())
    for seat in content["seats"]:
        seat["voice"]["encoder"] += not is_same_encoder
    path.write_text(json.dumps(content))
    mirrored = simulate_scene("seated").images[10 * RATE :, 0, ::-1]
    levels = separate(mirrored, RATE, reader, settings={"state": path})[4 * RATE :].std(axis=0)
    assert levels.argmax() == (0 if is_same_encoder else 1)


def test_state_file_restores_directions_at_another_rate(path):
    write_state(path)
    directions = Separator(48_000, spacing=0.04, settings={"state": path}).directions
    assert [direction.degrees for direction in directions] == pytest.approx([-30, 40], abs=6)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:999], "truncated"),
        (lambda text: b"\xff\x00" * 9, "decode"),
        (lambda text: b"[]", "Expected"),
        (lambda text: text.replace(b'"version":1', b'"version":2'), "later release"),
        (lambda text: text.replace(b'"microphones":2', b'"microphones":3'), "another array"),
        (lambda text: text.replace(b'"hertz":[0.0,', b'"hertz":['), "signature.real has shape"),
        (lambda text: text.replace(b'"output":2', b'"output":1'), "outputs [1, 1]"),
        (lambda text: text.replace(b'"embedding":[', b'"embedding":[0,'), "voice.embedding has 65 values"),
    ],
)
def test_state_file_is_reported_and_unchanged_if_invalid(path, corrupt, message):
    path.write_bytes(corrupted := corrupt(write_state(path)))
    notes = analyse(simulate_scene("seated").mixture[: 4 * RATE], RATE, "live", settings={"state": path}).notes
    assert message in notes[0] and path.read_bytes() == corrupted
    with pytest.warns(UserWarning, match="seats.json.new"):
        assert np.isfinite(Separator(RATE, settings={"state": path}).directions[0].delay)


def test_state_file_raises_if_path_is_not_writable(path):
    path.touch()
    with pytest.raises(NullsteerError, match="Cannot write"):
        separate(simulate_scene("seated").mixture, RATE, settings={"state": path / "seats.json"})


def test_state_file_of_0_2_0_opens(path):
    """One talker 0.1 ms nearer the first microphone, as 0.2.0 wrote it."""
    hertz = np.arange(256) * 31.25
    u = np.exp(-2j * np.pi * np.outer([0, 1e-4], hertz)) / np.sqrt(2)
    matrix = (u[:, None] * u.conj()).round(4)
    signature = {"weight": [5] * 256, "real": matrix.real.tolist(), "imaginary": matrix.imag.tolist()}
    seats = [{"output": 2, "microphone": 2, "seconds": 9, "signature": signature}]
    content = {"microphones": 2, "array": None, "hertz": hertz.tolist(), "everyone": signature, "seats": seats}
    path.write_text(json.dumps({"format": "nullsteer seats", "version": 1} | content))
    first, second = Separator(RATE, settings={"state": path}).directions
    assert np.isnan(first.delay) and second.delay == pytest.approx(-1e-4, abs=3e-6)
