import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import load_double_talk

from nullsteer.kernels.input.hum import create_hum_filter, remove_hum
from nullsteer.kernels.runtime.state import aligned_zeros

RATE = 8000
BLOCK_SIZE = 16
TIMES = np.arange(5 * RATE) / RATE


@pytest.fixture
def filter_audio(run_blocks):
    def run_filter(audio):
        state = create_hum_filter(aligned_zeros(len(audio), BLOCK_SIZE), RATE)
        return run_blocks(state.microphones, audio, (remove_hum, state))

    return run_filter


@pytest.fixture
def clean(noise):
    """Noise, and a voice whose pitch glides through the mains frequencies."""
    voice = np.sin(2 * np.pi * np.cumsum(150 + 60 * np.sin(2 * np.pi * 1.3 * TIMES)) / RATE)
    return np.float32(0.02) * (noise(2, len(TIMES)) + voice.astype(np.float32))


def assert_unchanged(result, audio):
    """Noise can look like a faint tone for a moment."""
    assert np.mean(result == audio) > 0.98
    assert_allclose(result, audio, atol=0.01 * audio.std())


def test_remove_hum_passes_clean_input(filter_audio, clean):
    assert_unchanged(filter_audio(clean), clean)


@pytest.mark.parametrize("frequencies", [[0], [50], [60], [0, 50, 150, 250], [60, 120, 180]])
def test_remove_hum_cleans_only_affected_channel(filter_audio, clean, frequencies):
    hum = 0.1 * np.cos(2 * np.pi * np.outer(frequencies, TIMES) + 1).sum(axis=0)
    result = filter_audio(clean + np.outer([1, 0], hum))
    assert np.mean((result - clean)[0, -RATE:] ** 2) < 1e-3 * np.mean(hum**2)
    assert_unchanged(result[1], clean[1])


def test_remove_hum_finds_no_offset_in_speech_excerpts(filter_audio):
    speech = load_double_talk()[0][::2].T
    for start in np.random.default_rng(0).integers(speech.shape[1] - RATE, size=200):
        excerpt = speech[:, start : start + RATE // 5]
        assert abs(filter_audio(excerpt) - excerpt)[:, -BLOCK_SIZE:].max() < 0.01 * speech.std()
