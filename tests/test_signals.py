"""Robustness to the faults of real recordings."""

import warnings
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import RATE, compute_ratio_db, compute_sdr, simulate_scene
from scipy.signal import butter, resample_poly, sosfilt

import nullsteer
from nullsteer.config.loading import read_presets

SCENE = "echoey"
TRACKERS = ["offline", "live", "pi"]
MAX_LOSS_DB = 3


def separate(mixture, preset, rate=RATE):
    return nullsteer.separate(mixture, rate, preset)


@cache
def compute_baseline_sdr(preset):
    return compute_sdr(simulate_scene(SCENE).images, separate(simulate_scene(SCENE).mixture, preset))


def get_times(x):
    return np.arange(len(x))[:, None] / RATE


def add_hum(x, frequency):
    return x + x.std() * sum(np.sin(2 * np.pi * frequency * n * get_times(x) + n) / n**2 for n in range(1, 6)) * [
        1,
        0.8,
    ]


def add_transient(x):
    elapsed = get_times(x) - 2
    transient = np.exp(-20 * elapsed.clip(0)) * (elapsed > 0) * np.random.default_rng(0).standard_normal(x.shape)
    return x + 40 * x.std() * transient


def add_non_finite(x):
    x = x.copy()
    x[6 * RATE :][:400], x[9 * RATE], x[10 * RATE, 1] = np.nan, np.inf, -1e30
    return x


FAULTS = {
    "DC": lambda x: x + np.array([0.05, -0.1]),
    "50 Hz": lambda x: add_hum(x, 50.03),
    "60 Hz": lambda x: add_hum(x, 59.98),
    "-80 dBFS": lambda x: x * 1e-4 / abs(x).max(),
    "one weak": lambda x: x * [1, 0.1],
    "one reversed": lambda x: x * [1, -1],
    "clipping": lambda x: x.clip(*np.quantile(x, [0.0005, 0.9995])),
    "transient": add_transient,
    "non-finite": add_non_finite,
}


@pytest.mark.parametrize("preset", TRACKERS)
@pytest.mark.parametrize("fault", FAULTS)
def test_separate_tolerates_a_fault(fault, preset):
    mixture, images = simulate_scene(SCENE)
    assert compute_sdr(images, separate(FAULTS[fault](mixture), preset)) > compute_baseline_sdr(preset) - MAX_LOSS_DB


@pytest.mark.parametrize("preset", TRACKERS)
@pytest.mark.parametrize("gains", [(0.1, 0.1), (10, 10), (1, 2), (1, 0.1), (0.5, 1)])
def test_separate_tolerates_a_gain_step(gains, preset):
    mixture, images = simulate_scene(SCENE)
    gain_curve = np.where(get_times(mixture) < 8, 1, gains)
    talkers = separate(mixture * gain_curve, preset)
    halves = [compute_sdr(images * gain_curve[:, None], talkers, *span) for span in [(4, 8), (8.2, 16)]]
    assert np.mean(halves) > compute_baseline_sdr(preset) - MAX_LOSS_DB


@pytest.mark.parametrize("delay_seconds", [0.5, 3, 40])
@pytest.mark.filterwarnings("ignore")
def test_separate_tolerates_a_channel_that_starts_late(delay_seconds):
    mixture, images = simulate_scene(SCENE)
    before = np.resize(mixture, (round(delay_seconds * RATE), 2)) * np.float32([1, 0])
    assert (
        compute_sdr(images, separate(np.vstack([before, mixture]), "offline")[len(before) :])
        > compute_baseline_sdr("offline") - MAX_LOSS_DB
    )


def test_separate_keeps_a_gain_step_across_offline_windows():
    mixture, images = simulate_scene(SCENE)
    gain_curve = np.where(get_times(mixture) < 3.5, 1, [1, 3])
    talkers = nullsteer.separate(mixture * gain_curve, RATE, settings={"offline.window_s": 8})
    assert compute_sdr(images * gain_curve[:, None], talkers) > 13
    assert compute_ratio_db(talkers[-4 * RATE :, 1], 3 * images[-4 * RATE :, 1, 1]) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("preset", TRACKERS)
def test_separate_does_not_mistake_a_new_talker_at_cardioids_for_a_gain_step(preset):
    talkers = separate(simulate_scene("coincident turns").mixture, preset)
    for start, active_output in (2, 0), (10, 1):
        span = talkers[start * RATE :][: 6 * RATE]
        assert compute_ratio_db(span[:, 1 - active_output], span[:, active_output]) < -10


@pytest.mark.parametrize("preset", TRACKERS)
@pytest.mark.parametrize(("start_seconds", "noise_gain"), [(0, 0), (8, 0), (0, 0.03), (8, 0.03)])
def test_separate_keeps_its_state_through_minutes_without_speech(start_seconds, noise_gain, preset):
    (mixture, images), pause = simulate_scene(SCENE), slice(start_seconds * RATE, (start_seconds + 120) * RATE)
    paused = np.insert(mixture, [pause.start] * (pause.stop - pause.start), 0, axis=0)
    noise = sosfilt(butter(1, 500, fs=RATE, output="sos"), np.random.default_rng(0).standard_normal(len(paused) + 1))
    paused += noise_gain * mixture.std() / noise.std() * np.column_stack([noise[1:], noise[:-1]])
    with warnings.catch_warnings(action="error"):
        talkers = separate(paused, preset)
    unpaused = separate(np.delete(paused, pause, axis=0), preset)
    assert compute_sdr(images, np.delete(talkers, pause, axis=0)) > compute_sdr(images, unpaused) - MAX_LOSS_DB
    assert noise_gain or not talkers[pause][RATE:-RATE].any()


@pytest.mark.parametrize("preset", TRACKERS)
def test_separate_handles_narrowband_speech_at_48_khz(preset):
    mixture, images = (resample_poly(signal, 1, 2) for signal in simulate_scene(SCENE))
    talkers = resample_poly(separate(resample_poly(mixture, 6, 1), preset, 48_000), 1, 6)
    assert (
        compute_sdr(images, talkers, rate=8000)
        > compute_sdr(images, separate(mixture, preset, 8000), rate=8000) - MAX_LOSS_DB
    )


@pytest.mark.parametrize("preset", read_presets())
def test_separate_is_scale_invariant(preset):
    mixture = simulate_scene("seated").mixture[: 8 * RATE]
    talkers = separate(mixture, preset)
    for gain in 2.0**-13, 2.0**15:
        assert compute_ratio_db(separate(gain * mixture, preset) / gain - talkers, talkers) < -100
    # With a gain that is no power of two, rounding changes some decisions.
    assert compute_ratio_db(separate(0.37 * mixture, preset) / 0.37 - talkers, talkers) < -25


@pytest.mark.parametrize("preset", [name for name in read_presets() if name != "offline"])
@pytest.mark.parametrize(
    ("gains", "message"),
    [
        ([1, 1], "channel 2 is a copy"),
        ([1, -1], "channel 2 is a copy"),
        ([0, 1], "channel 1 is dead"),
        ([0, 0], "silent"),
    ],
)
def test_separate_passes_one_signal_through_with_a_warning(gains, message, preset):
    mixture = simulate_scene(SCENE).mixture[: 6 * RATE, :1] * np.float32(gains)
    with pytest.warns(UserWarning, match=message):
        talkers = separate(mixture, preset)
    assert_allclose(talkers[RATE // 2 :], mixture[RATE // 2 :], atol=1e-3)


def test_separate_excludes_a_dead_channel_among_three():
    with pytest.warns(UserWarning, match="channel 2 is dead, so it is left out"):
        separate(simulate_scene("three").mixture[: 3 * RATE] * [1, 0, 1], "live", RATE)


@pytest.mark.parametrize("preset", read_presets())
@pytest.mark.parametrize("sample_count", [1, 5 * RATE])
def test_separate_is_bounded_for_a_pure_tone(sample_count, preset):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(sample_count)[:, None] / RATE + [1, 1.3])
    with warnings.catch_warnings(action="ignore"):
        talkers = separate(tone, preset)
    assert talkers.shape == tone.shape
    assert abs(talkers).max() < 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("preset", ["offline", "live"])
def test_separate_tolerates_a_fade_through_denormals(preset):
    mixture, images = simulate_scene(SCENE)
    talkers = separate(np.vstack([mixture, mixture * np.geomspace(1, 1e-46, len(mixture))[:, None]]), preset)
    assert (
        np.isfinite(talkers).all()
        and compute_sdr(images, talkers[: len(images)]) > compute_baseline_sdr(preset) - MAX_LOSS_DB
    )


def test_separator_detects_a_copied_channel_after_a_gain_step():
    mixture, separator = simulate_scene(SCENE).mixture, nullsteer.Separator(RATE)
    separator.process(mixture * np.where(get_times(mixture) < 8, 1, [1, 1.5]))
    separator.process(mixture[: 8 * RATE, [0, 0]])
    assert "channel 2 is a copy" in separator.problem


def test_separator_reports_a_dead_channel_and_recovers():
    (mixture, images), separator = simulate_scene("seated"), nullsteer.Separator(RATE)
    separator.process(mixture[: 8 * RATE] * [1, 0])
    assert "channel 2 is dead" in separator.problem
    talkers = np.concatenate([separator.process(mixture), separator.flush()])[separator.latency :]
    assert separator.problem is None
    assert compute_sdr(images, talkers) > 13
