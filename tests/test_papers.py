"""Quality floors for the papers' presets, on the bundled voices."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter, resample_poly

import nullsteer
from nullsteer import sounds
from nullsteer.lab.gains import gains
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.simulate import simulate

SPACING = 0.04
SECONDS = 12
PRESETS = ["blockwise", "online-ica", "decorrelation"]
EXAMPLE_1 = [  # the second paper's channel: [microphone][source] taps
    [[0, 1, 0.4], [0.4, 0.4], [0, 0, 0.25]],
    [[0.4, 0.3], [1, 0.4, 1], [0.4, 0.4]],
    [[0, 0, 0, 0.25], [0, 0, 0.5], [0, 1, 0.5]],
]


@cache
def simulate_seated(rate):
    talkers = [Talker(angle=-25), Talker(angle=50)]
    return simulate(Scene(talkers, Room(rt60=0.13), Array(spacing=SPACING), rate, SECONDS))


@cache
def load_voices(rate, seconds):
    """Dry, from the simulator's own reader."""
    scene = Scene([Talker(angle=0, voice=name) for name in sounds.VOICES], Room(rt60=0), rate=rate, seconds=seconds)
    return simulate(scene).images[:, :, 0].T


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("rate", "spacing"), [(8000, SPACING), (16_000, None), (48_000, None)])
def test_paper_presets_separate_seated_talkers_at_any_rate(preset, rate, spacing):
    mixture, images = simulate_seated(rate)
    talkers = nullsteer.separate(mixture, rate, preset, spacing)
    result = gains(*(resample_poly(signal, 8000, rate) for signal in (images, mixture, talkers)), 8000)
    assert result.sir > 20
    assert result.sdr > 9.5
    assert abs(talkers).max() < 1.2 * abs(mixture).max()
    assert talkers.std() == pytest.approx(images.std(), rel=0.2)


@pytest.mark.parametrize("renderer", ["stft", "fir"])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0], [1, 0, 2]], ids=str)  # a bad start fails only some orders
def test_decorrelation_solves_second_papers_example(renderer, order):
    images = np.transpose(
        [[*map(lfilter, row, [1] * 3, load_voices(8000, 20)[order], strict=True)] for row in EXAMPLE_1]
    )
    talkers = nullsteer.separate(images.sum(axis=1), 8000, "decorrelation", settings={"renderer": renderer})
    late = slice(-SECONDS * 8000, None)
    assert gains(images[late], images[late].sum(axis=1), talkers[late], 8000).sir > 12


def test_decorrelation_takes_eight_microphones():
    rng = np.random.default_rng(0)
    sources = np.transpose([np.roll(load_voices(8000, 20)[k % 3], k * 20_000) for k in range(8)])
    mixture = sources @ (np.eye(8) + 0.2 * rng.standard_normal((8, 8)) * (1 - np.eye(8)))
    talkers = nullsteer.separate(mixture, 8000, "decorrelation", settings={"decorrelation.start": 0})
    before, after = (np.std((signal - sources)[-40_000:]) for signal in (mixture, talkers))
    assert after < 0.55 * before


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("level", [1e-4, 3e4])
@pytest.mark.parametrize(("filtered", "tolerance"), [(False, 1e-3), (True, 0.02)])  # the filter magnifies rounding
def test_paper_presets_are_invariant_to_level(preset, level, filtered, tolerance):
    mixture, settings = simulate_seated(8000).mixture, {"crosstalk.enabled": filtered}
    expected, other = (
        nullsteer.separate(k * mixture, 8000, preset, SPACING, settings=settings) / k for k in (1, level)
    )
    assert np.std(other - expected) < tolerance * expected.std()


@pytest.mark.parametrize("preset", PRESETS)
def test_paper_presets_tolerate_digital_silence(preset):
    mixture, images = simulate_seated(8000)
    silence = np.zeros((20 * 8000, 2), np.float32)
    talkers = nullsteer.separate(np.vstack([silence, mixture, silence, mixture]), 8000, preset, SPACING)
    assert_allclose(talkers[: len(silence) - 8000], 0)
    assert abs(talkers).max() < 1.2 * abs(mixture).max()
    assert gains(images, mixture, talkers[-len(mixture) :], 8000).sir > 20
