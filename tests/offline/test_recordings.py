"""Recordings as people bring them, through `analyse`: no voice is lost, and each is under the right name."""

import numpy as np
import pytest
from scenes import RATE, compute_ratio_db, compute_sdr, simulate_scene

from nullsteer import analyse, separate
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.offline import store


def get_kept_db(output, image):
    return 20 * np.log10(abs(output @ image) / (image @ image) + 1e-9)


def get_lavaliers(host_count=2):
    """The mixture and the images of the first hosts of a panel, on their own microphones."""
    images = simulate_scene("panel").images[: 30 * RATE, :host_count, :host_count]
    return images.sum(axis=1) + np.random.default_rng(0).normal(0, 0.01 * images.std(), images[:, 0].shape), images


def test_analyse_denoises_a_mono_recording():
    mixture, images = simulate_scene("cafe")
    result, speech = analyse(mixture[:, :1], RATE), images[:, :, 0].sum(axis=1)
    assert si_sdr(speech, result.talkers[:, 0]) > si_sdr(speech, mixture[:, 0]) + 5
    assert result.notes == [] and result.verdict.talkers == 1


@pytest.mark.parametrize(
    ("gains", "cause"),
    [([1, 1], "2 is a copy"), ([1, -1], "2 is a copy"), ([1, 0.25], "2 is a copy"), ([0, 1], "1 is dead")],
)
def test_analyse_takes_one_signal_on_two_channels_for_mono(gains, cause):
    mono = simulate_scene("cafe").mixture[: 6 * RATE, :1]
    result = analyse(mono * np.float32(gains), RATE)
    assert compute_ratio_db(result.talkers - separate(mono, RATE) * gains, result.talkers) < -60
    assert len(result.notes) == 1 and cause in result.notes[0]


def test_analyse_keeps_a_silent_recording_silent():
    result = analyse(np.zeros((RATE, 2)), RATE)
    assert not result.talkers.any() and result.notes == ["the input is silent, and so is the output"]


def test_analyse_gives_mix_tracks_the_same_mix_of_the_cleaned_lavaliers():
    (lavaliers, images), mix = get_lavaliers(), np.array([[0.8, 0.3], [0.3, 0.8]])
    result = analyse(np.hstack([lavaliers @ mix, lavaliers]), RATE)
    assert compute_sdr(images, result.talkers[:, 2:]) > compute_sdr(images, lavaliers) + 10
    np.testing.assert_allclose(result.talkers[:, :2], result.talkers[:, 2:] @ mix, atol=1e-4)
    assert [note[:35] for note in result.notes] == [f"channel {k} is a mix of channels 3, 4" for k in (1, 2)]


def test_analyse_keeps_a_listeners_short_words_on_their_own_track():
    images = simulate_scene("interview").images[: 20 * RATE]
    host, other = images[:, np.argmax(images.std(axis=(0, 2))), 0], simulate_scene("seated").images[:, 1, 1]
    word = other[np.convolve(abs(other), np.ones(RATE * 3 // 10), "valid").argmax() :][: RATE * 3 // 10]
    listener, spans = np.zeros_like(host), [slice(second * RATE, second * RATE + len(word)) for second in (4, 9, 17)]
    for span in spans:
        listener[span] = 0.5 * host.std() / word.std() * word * np.hanning(len(word)) ** 0.2
    talkers = separate(np.column_stack([host + 0.2 * np.roll(listener, 40), listener + 0.2 * np.roll(host, 40)]), RATE)
    assert min(get_kept_db(talkers[span, 1], listener[span]) for span in spans) > -3


@pytest.mark.parametrize("bleed_gain", [0.15, 0.4])
def test_analyse_does_not_take_gated_tracks_for_dead_ones(bleed_gain):
    voices, gates = np.einsum("tkk->tk", simulate_scene("seated").images), np.zeros((16 * RATE, 2))
    gates[: 13 * RATE, 0] = gates[11 * RATE : 14 * RATE, 1] = 1
    images = np.stack([(voices * gates)[:, [k]] * np.roll([1, bleed_gain], k) for k in range(2)], axis=1)
    images[:, [0, 1], [1, 0]] = np.roll(images[:, [0, 1], [1, 0]], 40, axis=0)
    mixture = images.sum(axis=1)
    result = analyse(mixture * gates, RATE)
    assert compute_sdr(images * gates[:, None], result.talkers) > compute_sdr(images * gates[:, None], mixture * gates)
    assert result.notes == []


def test_analyse_reports_a_guest_without_a_microphone_and_keeps_their_speech():
    images = simulate_scene("panel").images[:, :3, :2]
    result = analyse(images.sum(axis=1), RATE)
    assert "more than 2 talkers, perhaps 3" in result.notes[0]
    assert max(map(get_kept_db, result.talkers.T, images[:, 2].T, strict=True)) > -4


def test_analyse_passes_outages_through_and_keeps_the_talkers_on_their_outputs():
    mixture, images = (np.concatenate([signal] * 2) for signal in simulate_scene("seated"))
    outages = [slice(8 * RATE, 11 * RATE), slice(16 * RATE, 19 * RATE)]
    for outage in outages:
        mixture[outage, 1] = 0
    result = analyse(mixture, RATE)
    assert all(si_sdr(mixture[outage, 0], result.talkers[outage, 0]) > 20 for outage in outages)
    assert min(compute_sdr(images, result.talkers, *span) for span in [(1, 7.5), (11.5, 15.5), (19.5, 32)]) > 18
    assert not any("talkers" in note for note in result.notes)


def test_analyse_uses_a_state_file_for_the_order_of_the_outputs_alone(tmp_path):
    settings = {"state": tmp_path / "seats.json"}
    separate(simulate_scene("seated").mixture, RATE, settings=settings)
    mixture, images = simulate_scene("one side")
    assert (
        compute_sdr(images, separate(mixture, RATE, settings=settings))
        > compute_sdr(images, separate(mixture, RATE)) - 0.1
    )


def test_analyse_gives_the_same_when_its_segments_go_to_a_temporary_file(monkeypatch):
    mixture = simulate_scene("seated").mixture[: 4 * RATE]
    expected = separate(mixture, RATE)
    monkeypatch.setattr(store, "MAX_MEMORY_BYTES", 1000)
    np.testing.assert_array_equal(separate(mixture, RATE), expected)


@pytest.mark.parametrize("gains", [(1, 0.02), (1, 0.005), (0.01, 1)])
def test_analyse_keeps_a_very_quiet_host_on_their_own_track(gains):
    tracks = np.einsum("tkk->tk", simulate_scene("turns").images) * np.float32(gains)
    assert min(map(si_sdr, tracks.T, separate(tracks, RATE).T, strict=True)) > 25
