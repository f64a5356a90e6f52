"""Floors for the tracker's presets, about 2 dB under what they reach on the bundled voices."""

import warnings

import numpy as np
import pytest
from scenes import RATE, SCENES, compute_ratio_db, compute_sdr, simulate_scene
from scipy.signal import butter, sosfiltfilt

import nullsteer
from nullsteer.api.drivers import create_driver
from nullsteer.config.loading import load_settings
from nullsteer.graph.chunk import OutputChunk
from nullsteer.kernels.dsp.geometry import delay_to_degrees
from nullsteer.lab.si_sdr import si_sdr

pytestmark = pytest.mark.filterwarnings("error", "ignore:1 talker was found")

PRESETS = ["offline", "live", "pi"]
FLOORS = {  # SI-SDR in dB, in the order of PRESETS
    "seated": (21, 16.5, 15),
    "echoey": (15, 8.5, 7),
    "moving": (17.5, 13.5, 12.5),
    "walking": (10, 6.5, 6),
    "one side": (17, 7, 6),
    "2 cm": (17, 12, 11),
    "2 m": (18, None, None),
    "coincident": (21, 12, 10),
    "short and far": (10.5, 5, 4),
    "far and close together": (14, None, None),
    "far and moving": (8, None, None),
    "three": (7, 5.5, 5),
    "four": (9.5, None, None),
    "turns": (26, 17.5, 15),
    "8 kHz": (21, 17, 16),
    "44.1 kHz": (21, 14.5, 13),
    "48 kHz": (21, 14.5, 13),
    "96 kHz": (21, 14.5, 13),
}


def separate_scene(name, preset, **settings):
    return nullsteer.separate(simulate_scene(name).mixture, SCENES[name].rate, preset, settings=settings)


def collect_metadata(name, preset):
    driver = create_driver(load_settings(preset), RATE, 2)
    driver.run_diarization(lambda: [simulate_scene(name).mixture.copy()])
    chunks = driver.process_blocks([simulate_scene(name).mixture.copy()])
    return OutputChunk(*map(np.concatenate, zip(*chunks, strict=True)))


@pytest.mark.parametrize(
    ("name", "preset", "floor"),
    [(name, *pair) for name, floors in FLOORS.items() for pair in zip(PRESETS, floors, strict=True) if pair[1]],
)
def test_separate_recovers_each_talkers_image(name, preset, floor):
    assert compute_sdr(simulate_scene(name).images, separate_scene(name, preset), rate=SCENES[name].rate) > floor


@pytest.mark.parametrize(("preset", "floor"), [("offline", 18), ("live", 11)])
def test_separate_converges_in_the_first_seconds(preset, floor):
    assert compute_sdr(simulate_scene("seated").images, separate_scene("seated", preset), 1, 3) > floor


@pytest.mark.parametrize(("preset", "gain"), [("offline", 16), ("live", 6)])
def test_separate_improves_the_band_above_8_khz(preset, gain):
    highpass = butter(8, 8200, "highpass", fs=48_000, output="sos")
    mixture, images, talkers = (
        sosfiltfilt(highpass, x, axis=0) for x in (*simulate_scene("48 kHz"), separate_scene("48 kHz", preset))
    )
    assert compute_sdr(images, talkers, rate=48_000) - compute_sdr(images, mixture, rate=48_000) > gain


@pytest.mark.parametrize(("preset", "max_leak_db"), [("offline", -33), ("live", -14)])
def test_separate_assigns_a_single_talker_to_the_output_on_its_side(preset, max_leak_db):
    talkers, image = separate_scene("alone", preset)[2 * RATE :], simulate_scene("alone").images[2 * RATE :, 0, 1]
    assert compute_ratio_db(talkers[:, 0], talkers[:, 1]) < max_leak_db
    assert si_sdr(image, talkers[:, 1]) > -max_leak_db - 1


@pytest.mark.parametrize("preset", PRESETS)
def test_separate_keeps_outputs_through_long_monologues(preset):
    talkers = separate_scene("monologues", preset)
    for start, stop, active_output in (2, 55, 1), (60, 110, 0), (130, 140, 1):
        span = talkers[start * RATE : stop * RATE]
        assert compute_ratio_db(span[:, 1 - active_output], span[:, active_output]) < -13
    assert compute_sdr(simulate_scene("monologues").images[:, ::-1], talkers, 141) > 11


@pytest.mark.parametrize("name", ["turned", "new seat"])
def test_separate_recovers_within_3_s_of_a_move(name):
    assert compute_sdr(simulate_scene(name).images, separate_scene(name, "live"), 11, 14) > 11.5


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_driver_tracks_directions_within_5_degrees(preset):
    metadata = collect_metadata("moving", preset)
    angles = delay_to_degrees(metadata.delays, 0.04)
    assert np.median(angles[(metadata.times > 3) & (metadata.times < 7)], axis=0) == pytest.approx([-30, 60], abs=5)
    assert np.median(angles[metadata.times > 11], axis=0) == pytest.approx([-30, 20], abs=5)


def test_driver_reports_no_direction_before_the_first_speech():
    metadata = collect_metadata("turns", "offline")
    assert np.isnan(metadata.delays[metadata.times < 2, 1]).all()
    assert np.isfinite(metadata.delays[metadata.times > 4]).all()


@pytest.mark.parametrize(("preset", "max_fraction"), [("offline", 0.1), ("live", 0.15)])
def test_driver_activity_has_few_misses_and_false_alarms(preset, max_fraction):
    metadata, frame = collect_metadata("turns", preset), round(0.032 * RATE)
    images = np.pad(simulate_scene("turns").images[:, :, 0], [(frame // 2, frame), (0, 0)])
    power = np.array([np.mean(images[round(time * RATE) :][:frame] ** 2, axis=0) for time in metadata.times])
    expected = power > 1e-3 * np.quantile(power, 0.99, axis=0)
    tolerated = np.array([expected[max(n - 6, 0) : n + 7].any(axis=0) for n in range(len(expected))])
    assert (expected & ~metadata.active).sum() < max_fraction * expected.sum()
    assert (metadata.active & ~tolerated).sum() < max_fraction * expected.sum()


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_gate_mutes_pauses_and_keeps_speech(preset):
    gated, images = separate_scene("turns", preset, gate=True), simulate_scene("turns").images
    assert not gated[9 * RATE : 15 * RATE - RATE // 4, 1].any()
    assert compute_sdr(images, gated) > 12


@pytest.mark.parametrize(("preset", "gain"), [("offline", 0.5), ("live", 1)])
def test_postfilter_improves_a_reverberant_scene(preset, gain):
    images, unfiltered = (
        simulate_scene("echoey").images,
        separate_scene("echoey", preset, **{"crosstalk.enabled": False}),
    )
    assert compute_sdr(images, separate_scene("echoey", preset)) > compute_sdr(images, unfiltered) + gain


def test_separate_warns_and_preserves_input_without_speech():
    noise = np.random.default_rng(0).standard_normal((10 * RATE, 2), np.float32)
    with pytest.warns(UserWarning, match="no talker was found"):
        talkers = nullsteer.separate(noise, RATE)
    assert min(si_sdr(noise[:, k], talkers[:, k]) for k in range(2)) > 10


def test_separate_joins_offline_windows_without_loss():
    with warnings.catch_warnings(action="error"):
        talkers = separate_scene("seated", "offline", **{"offline.window_s": 8})
    assert min(compute_sdr(simulate_scene("seated").images, talkers, start, start + 2) for start in range(2, 14)) > 14


def test_separate_loses_little_at_5_ms_latency():
    assert nullsteer.Separator(RATE, settings={"fir.lookahead_ms": 1}).latency == RATE // 200
    images, low_latency = simulate_scene("echoey").images, separate_scene("echoey", "live", **{"fir.lookahead_ms": 1})
    assert compute_sdr(images, low_latency) > compute_sdr(images, separate_scene("echoey", "live")) - 1.5


def test_separate_is_independent_of_the_core_count(monkeypatch):
    results = []
    for core_count in 1, 2:
        monkeypatch.setattr("os.process_cpu_count", lambda core_count=core_count: core_count)
        results.append(separate_scene("turns", "offline", **{"offline.window_s": 8}))
    np.testing.assert_array_equal(*results)
