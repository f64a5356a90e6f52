"""Turns, swaying heads, noise, and any number of talkers and microphones. Floors are about 2 dB under the results."""

from functools import cache

import numpy as np
import pytest
from scenes import RATE, SCENES, compute_ratio_db, simulate_scene
from scipy.ndimage import binary_dilation

from bench.common.scoring import compute_talker_gains
from nullsteer import analyse, separate
from nullsteer.lab.acoustics import get_microphone_offsets
from nullsteer.lab.si_sdr import si_sdr

PRESETS = ["offline", "live"]
GAINS = {  # of SI-SDR in dB: the mean and the worst talker's, in the order of PRESETS
    "interview": [(23, 21), (17, 15)],
    "table": [(20.5, 17), (11, 8)],
    "panel": [(15.5, 12), (13.5, 12)],
    "ring": [(10, 9.5), (9, 8.5)],
    "cafe": [(10.5, 10.5), (7.5, 6)],
}
for_each_preset = pytest.mark.parametrize("preset", PRESETS)


@cache
def analyse_scene(name, preset):
    return analyse(simulate_scene(name).mixture, RATE, preset, talkers=len(SCENES[name].talkers))


def compute_gains(images, mixture, talkers):
    return compute_talker_gains(images, mixture, talkers, RATE)


def detect_speech(image, times):
    power = np.convolve(image**2, np.ones(RATE // 32), "same")[(times * RATE).astype(int).clip(max=len(image) - 1)]
    return power > 3e-3 * np.quantile(power, 0.99)


@for_each_preset
@pytest.mark.parametrize("name", GAINS)
def test_analyse_improves_each_talker_on_one_output(name, preset):
    result = compute_gains(*simulate_scene(name)[::-1], analyse_scene(name, preset).talkers)
    min_mean, min_worst = GAINS[name][PRESETS.index(preset)]
    assert result.mean() > min_mean and result.min() > min_worst
    assert analyse_scene(name, preset).notes == []


@pytest.mark.parametrize("name", [*GAINS, "swaying alone"])
def test_separate_counts_talkers_with_auto(name):
    assert separate(simulate_scene(name).mixture, RATE, talkers="auto").shape[1] == len(SCENES[name].talkers)


@for_each_preset
def test_analyse_assigns_close_talkers_to_their_microphones_outputs(preset):
    images, talkers = simulate_scene("panel").images, analyse_scene("panel", preset).talkers
    assert min(si_sdr(images[:, k, k], talkers[:, k]) for k in range(4)) > 14


@pytest.mark.parametrize(("preset", "max_leak_db"), [("offline", -30), ("live", -15)])
def test_analyse_keeps_a_single_swaying_talker_on_one_output(preset, max_leak_db):
    result = analyse(simulate_scene("swaying alone").mixture, RATE, preset)
    image = simulate_scene("swaying alone").images[:, 0, 0]
    assert compute_ratio_db(result.talkers[:, 1], result.talkers[:, 0]) < max_leak_db
    assert si_sdr(image, result.talkers[:, 0]) > -max_leak_db - 8
    assert result.notes == ["1 talker was found, so 1 output is silent"]


@pytest.mark.parametrize(("preset", "max_leak_db"), [("offline", -15), ("live", -10)])
@pytest.mark.parametrize("name", ["walking alone", "pacing alone"])
def test_analyse_keeps_a_single_moving_talker_on_one_output(name, preset, max_leak_db):
    first, second = np.sort(analyse(simulate_scene(name).mixture, RATE, preset).talkers.std(axis=0))[:-3:-1]
    assert compute_ratio_db(second, first) < max_leak_db


@pytest.mark.parametrize(("preset", "min_sdr_db"), [("offline", 35), ("live", 30)])
@pytest.mark.parametrize("track_count", [2, 4])
@pytest.mark.parametrize("noise_rms", [0, 1e-5])
def test_analyse_preserves_tracks_without_bleed(preset, min_sdr_db, track_count, noise_rms):
    tracks = np.einsum("tkk->tk", simulate_scene("panel").images)[:, :track_count]
    talkers = analyse(tracks + np.random.default_rng(0).normal(0, noise_rms, tracks.shape), RATE, preset).talkers
    assert min(map(si_sdr, tracks.T, talkers.T, strict=True)) > min_sdr_db


def test_analyse_preserves_long_turns_without_bleed_offline():
    tracks = np.einsum("tkk->tk", simulate_scene("interview").images)
    result = analyse(tracks, RATE)
    assert min(map(si_sdr, tracks.T, result.talkers.T, strict=True)) > 35 and result.notes == []


def test_analyse_warns_of_too_few_outputs():
    assert "more than 2 talkers" in analyse(simulate_scene("table").mixture, RATE).notes[0]


@for_each_preset
@pytest.mark.parametrize("fault", ["dead", "a copy"])
def test_analyse_excludes_a_faulty_microphone_among_four(preset, fault):
    mixture, images = simulate_scene("ring")
    result = analyse(np.column_stack([mixture[:, :3], mixture[:, 0] * (fault != "dead")]), RATE, preset, talkers=2)
    assert f"channel 4 is {fault}" in result.notes[0]
    assert compute_gains(images, mixture, result.talkers).mean() > GAINS["ring"][PRESETS.index(preset)][0] - 2


@pytest.mark.parametrize(("preset", "max_fraction"), [("offline", 0.03), ("live", 0.08)])
@pytest.mark.parametrize("case", ["noise", "a quiet talker", "a transient"])
def test_gate_mutes_little_speech(preset, max_fraction, case):
    mixture, images = simulate_scene("cafe" if case == "noise" else "turns")
    if case == "a quiet talker":
        mixture = mixture - 0.82 * images[:, 1]
    if case == "a transient":
        mixture = (
            0.01 * mixture
            + np.exp(-np.arange(len(mixture)) / 800)[:, None] * np.sin(np.arange(len(mixture)) / 40)[:, None]
        )
    talkers = analyse(mixture, RATE, preset, settings={"gate": True}).talkers
    times = np.arange(0, len(mixture), 64) / RATE
    is_scored = times > 0.5 * (case == "a transient")  # the transient masks speech until then
    for k in range(2):
        assert np.mean(talkers[::64, k][detect_speech(images[:, k, k], times) & is_scored] == 0) < max_fraction


@for_each_preset
@pytest.mark.parametrize("name", ["cafe", "table"])
def test_analyse_segments_have_few_misses_and_false_alarms(name, preset):
    images, times = simulate_scene(name).images, np.arange(0, SCENES[name].seconds, 0.032)
    expected = np.transpose([detect_speech(image, times) for image in images[:, :, 0].T])
    labels, tolerated = np.zeros_like(expected), binary_dilation(expected, np.ones((19, 1)))
    for start, end, talker in analyse_scene(name, preset).segments:
        labels[(start <= times) & (times < end), talker] = True
    labels = labels[:, (expected.T.astype(int) @ labels).argmax(axis=1)]
    assert max((expected & ~labels).sum(), (labels & ~tolerated).sum()) < 0.12 * expected.sum()


@for_each_preset
def test_noise_db_limits_suppression_and_background_has_the_noise(preset):
    (mixture, images), result = simulate_scene("cafe"), analyse_scene("cafe", preset)
    noise, is_pause = mixture - images.sum(axis=1), ~detect_speech(images[:, 0, 0], np.arange(len(mixture)) / RATE)
    assert si_sdr(noise[:, 0], result.background[:, 0]) > si_sdr(noise[:, 0], mixture[:, 0]) + 6
    is_pause &= ~detect_speech(images[:, 1, 0], np.arange(len(mixture)) / RATE)
    attenuated = separate(mixture, RATE, preset, settings={"noise_db": 6})
    assert compute_ratio_db(attenuated[is_pause, 0], noise[is_pause, 0]) == pytest.approx(-6, abs=2)
    assert compute_ratio_db(result.talkers[is_pause, 0], noise[is_pause, 0]) < -14


@for_each_preset
def test_toward_selects_the_talker_at_an_azimuth_or_silence(preset):
    (mixture, images), array = simulate_scene("ring"), {"array": get_microphone_offsets(SCENES["ring"]).tolist()}
    for k, azimuth in enumerate([20, 140]):
        result = analyse(mixture, RATE, preset, settings=array | {"toward": azimuth + 10}, talkers=2)
        assert result.directions[0].degrees == pytest.approx(azimuth, abs=10)
        assert compute_gains(images[:, [k]], mixture, result.talkers)[0] > GAINS["ring"][PRESETS.index(preset)][1] - 2
    assert not analyse(mixture, RATE, preset, settings=array | {"toward": 270}, talkers=2).talkers[RATE:].any()
