import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.files.resampling import Resampler, resample_blocks

RATES = [(48_000, 16_000), (16_000, 48_000), (44_100, 48_000), (48_000, 44_100), (192_000, 8000), (8000, 191_999)]


def make_tones(frequencies_hz, rate):
    return np.sin(2 * np.pi * np.arange(rate // 4)[:, None] * frequencies_hz / rate).astype(np.float32)


@pytest.mark.parametrize(("rate", "new_rate"), RATES)
def test_resample_blocks_preserves_phase_and_level_for_any_block_size(rate, new_rate):
    frequencies_hz = np.array([100, 0.45 * min(rate, new_rate)])
    audio = make_tones(frequencies_hz, rate)
    boundaries = np.sort(np.random.default_rng(0).integers(0, len(audio), 300))
    result = np.concatenate([*resample_blocks(np.split(audio, boundaries), rate, new_rate, 2)])
    assert_array_equal(result, np.concatenate([*resample_blocks([audio], rate, new_rate, 2)]))
    assert len(result) == round(len(audio) * new_rate / rate)
    middle = slice(new_rate // 100, new_rate // 5)
    assert_allclose(result[middle], make_tones(frequencies_hz, new_rate)[middle], atol=3e-4)


def test_resample_blocks_suppresses_aliases():
    result = np.concatenate(
        [*resample_blocks([make_tones(np.array([8700, 12_000, 23_000]), 48_000)], 48_000, 16_000, 3)]
    )
    assert np.abs(result[100:-100]).max() < 2e-4


def test_resampler_buffers_two_milliseconds():
    assert len(Resampler(48_000, 16_000, 1).process_block(np.zeros((4800, 1), np.float32))) == 1600 - 32


def test_resampler_does_not_buffer_at_equal_rates(audio):
    resampler = Resampler(16_000, 16_000, 2)
    assert_array_equal(resampler.process_block(audio), audio)
    assert len(resampler.flush_output()) == 0
