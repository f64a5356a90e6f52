import json
from pathlib import Path

import fast_bss_eval
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from nullsteer.cli import build_app
from nullsteer.errors import NullsteerError
from nullsteer.lab.evaluate import evaluate_files
from nullsteer.lab.gains import gains
from nullsteer.lab.si_sdr import si_sdr

RATE = 16_000
A, B, NOISE = 0.1 * np.random.default_rng(0).standard_normal((3, 6 * RATE))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_wav(name, *channels, rate=RATE):
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, np.column_stack(channels), rate, "FLOAT")
    return [Path(name)]


def test_si_sdr_ignores_level_and_scores_silence_lowest():
    assert si_sdr(1e-9 * A, -3e-9 * (A + 0.1 * B)) == pytest.approx(20, abs=0.1)
    assert (si_sdr(A, 0 * A), si_sdr(A, A)) == pytest.approx((-120, 120), abs=0.01)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_evaluate_files_finds_known_ratios_in_swapped_order(scale):
    estimates = write_wav("out.wav", scale * (B + 0.1 * A + 0.01 * NOISE), scale * (A + 0.316 * B + 0.1 * NOISE))
    first, second = evaluate_files(
        estimates, write_wav("ref.wav", scale * A, scale * B), write_wav("mix.wav", A + B)
    ).talkers
    assert (first.estimate, second.estimate) == ("out.wav:2", "out.wav:1")
    assert (first.sdr, first.sir, first.sar) == pytest.approx((9.6, 10, 20.4), abs=0.3)
    assert (second.sir, second.sar, second.sir_gain) == pytest.approx((20, 40, 20), abs=0.3)
    assert first.leak is None


def test_evaluate_files_equals_bss_eval_for_one_window():
    estimates = np.array(
        [np.convolve(A, [1, 0.5, 0.2], "full")[:-2] + 0.2 * B + 0.1 * NOISE, B + 0.3 * A + 0.2 * NOISE]
    )
    result = evaluate_files(write_wav("out.wav", *estimates), write_wav("ref.wav", A, B), window=60)
    expected = np.transpose(fast_bss_eval.bss_eval_sources(np.array([A, B]), estimates)[:3])
    assert np.array([(t.sdr, t.sir, t.sar) for t in result.talkers]) == pytest.approx(expected, abs=0.01)


def test_evaluate_files_shows_a_swap_over_time():
    swapped = np.arange(len(A)) >= 4 * RATE
    estimates = write_wav("out.wav", np.where(swapped, B, A), np.where(swapped, A, B))
    talker = evaluate_files(estimates, write_wav("ref.wav", A, B)).talkers[0]
    assert [window.sir > 0 for window in talker.over_time] == [True, True, False]
    assert talker.sir == pytest.approx(3, abs=0.3)


def test_evaluate_reports_leak_and_silent_windows_from_directories():
    time = np.arange(len(A)) / RATE
    a, b = A * (time < 2), B * (time >= 4)
    (
        write_wav("scene/talker-1.wav", a, np.roll(a, 1)),
        write_wav("scene/talker-2.wav", b, b),
        write_wav("scene/mixture.wav", a + b),
    )
    write_wav("out/x.wav", a + 0.01 * b), write_wav("out/y.wav", b + 0.1 * a), write_wav("out/z.wav", 0 * a)
    result = CliRunner().invoke(build_app(), ["evaluate", "out", "-r", "scene", "--json"])
    first, second = json.loads(result.stdout)["talkers"]
    assert (first["estimate"], second["estimate"]) == ("x.wav", "y.wav")
    assert (first["leak"], first["leak_gain"], second["leak"]) == pytest.approx((-40, 40, -20), abs=0.2)
    assert [window["sdr"] is None for window in first["over_time"]] == [False, True, True]


def test_evaluate_warns_of_unequal_lengths():
    write_wav("out.wav", (A + 0.1 * B)[: 2 * RATE], 0 * B[: 2 * RATE]), write_wav("ref.wav", A, B)
    table = CliRunner().invoke(build_app(), ["evaluate", "out.wav", "-r", "ref.wav", "--over-time"]).stdout
    first, second = (line.split() for line in table.splitlines()[1:3])
    assert first[:2] == ["ref.wav:1", "out.wav:1"]
    assert (float(first[3]), float(second[3])) == pytest.approx((20, -100), abs=0.2)
    assert "0 to 2 s" in table
    assert "out.wav ends 4 s before ref.wav" in table


@pytest.mark.parametrize(
    ("estimates", "message"),
    [
        (lambda: [Path("absent.wav")], "does not exist"),
        (lambda: [Path(__file__)], "not audio"),
        (lambda: [Path(__file__).parent], "holds no talkers"),
        (lambda: write_wav("out.wav", A), "fewer estimates"),
        (lambda: write_wav("out.wav", A, B, rate=8000), "out.wav is at 8000 Hz"),
        (lambda: write_wav("out.wav", A[:9], B[:9]), "too short"),
        (lambda: write_wav("out.wav", A, np.nan * B), "NaN"),
        (lambda: write_wav("x.wav", A, B) + write_wav("y.wav", A), "differ in their channels"),
    ],
)
def test_evaluate_files_rejects_invalid_estimates(estimates, message):
    with pytest.raises(NullsteerError, match=message):
        evaluate_files(estimates(), write_wav("ref.wav", A, B))


def test_evaluate_files_rejects_a_silent_reference():
    with pytest.raises(NullsteerError, match=r"ref\.wav:2 is silent"):
        evaluate_files(write_wav("out.wav", A, B), write_wav("ref.wav", A, 0 * B))


def test_gains_are_relative_to_the_best_microphone():
    images = np.stack([np.column_stack([A, 0.5 * A]), np.column_stack([0.5 * B, B])], axis=1)
    estimates = np.column_stack([B + 0.05 * A, A + 0.05 * B])
    assert gains(images, images.sum(axis=1), estimates, RATE) == pytest.approx((20, 20, 20), abs=0.2)
