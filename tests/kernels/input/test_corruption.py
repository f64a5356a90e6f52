import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import load_double_talk

from nullsteer.kernels.input.corruption import MAX_AMPLITUDE, BurstDetector, drop_corrupt_samples
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_zeros

RATE = 16_000
BLOCK_SIZE = 32
SPEECH = load_double_talk()[0][: 6 * RATE].T.astype(np.float32)
BURST = slice(4 * RATE, 4 * RATE + 4 * BLOCK_SIZE)
RANDOM_VALUES = np.random.default_rng(0).uniform(-1, 1, RATE)


@pytest.fixture
def filter_audio(run_blocks):
    def run_filter(audio):
        buffer = aligned_zeros(2, BLOCK_SIZE)
        state = allocate_state(BurstDetector, block_seconds=BLOCK_SIZE / RATE, input_buffer=buffer, mics=2)
        return run_blocks(buffer, audio, (drop_corrupt_samples, state)), state.burst_counts.tolist()

    return run_filter


@pytest.mark.parametrize(
    ("values", "burst_count"), [(np.nan, 0), (-np.inf, 0), (2 * MAX_AMPLITUDE, 0), (RANDOM_VALUES[: 4 * BLOCK_SIZE], 1)]
)
def test_drop_corrupt_samples_zeroes_corruption_and_keeps_speech(filter_audio, values, burst_count):
    corrupt, expected = SPEECH.copy(), SPEECH.copy()
    corrupt[1, BURST], expected[1, BURST] = values, 0
    result, counts = filter_audio(corrupt)
    assert_array_equal(result, expected)
    assert counts == [0, burst_count]


@pytest.mark.parametrize("offset", [1, 16, 31])
def test_drop_corrupt_samples_removes_unaligned_burst(filter_audio, offset):
    corrupt = SPEECH.copy()
    corrupt[1, BURST.start + offset :][: 4 * BLOCK_SIZE] = RANDOM_VALUES[: 4 * BLOCK_SIZE]
    result, counts = filter_audio(corrupt)
    assert np.count_nonzero((result != SPEECH) & (result != 0)) <= 3
    assert counts == [0, 1]


def test_drop_corrupt_samples_passes_lasting_noise(filter_audio):
    noisy = SPEECH.copy()
    noisy[1, 4 * RATE : 5 * RATE] = RANDOM_VALUES
    late = slice(4 * RATE + RATE // 10, None)
    assert_array_equal(filter_audio(noisy)[0][:, late], noisy[:, late])


def test_drop_corrupt_samples_keeps_clap_on_both_microphones(filter_audio, noise):
    clap = SPEECH.copy()
    clap[:, BURST] += 0.5 * noise(2, 4 * BLOCK_SIZE)
    assert_array_equal(filter_audio(clap)[0], clap)


@pytest.mark.parametrize("scale", [0.01, 1, 2**15])
@pytest.mark.parametrize("earlier_level", [0, 0.003, 0.1, 1], ids=["silence", "room", "quiet talker", "talker"])
def test_drop_corrupt_samples_keeps_plosive_on_close_microphone(filter_audio, noise, earlier_level, scale):
    """It is white, peaks at half of full scale, and reaches the other microphone 3 ms later and 20 dB lower."""
    audio = earlier_level * SPEECH * (np.arange(SPEECH.shape[1]) < 3 * RATE)
    plosive = noise(RATE // 10) * np.exp(-np.arange(RATE // 10) / 160)
    for channel, delay, peak in (0, 0, 0.5), (1, 48, 0.05):
        audio[channel, BURST.start + delay :][: len(plosive)] += peak / abs(plosive).max() * plosive
    audio = (scale * audio).astype(np.float32)
    result, counts = filter_audio(audio)
    assert_array_equal(result, audio)
    assert counts == [0, 0]


def test_drop_corrupt_samples_keeps_loud_fricative_beside_a_shadowed_microphone(filter_audio, noise):
    audio, fricative = 0.1 * SPEECH, np.diff(noise(RATE // 10 + 1)) * np.hanning(RATE // 10) ** 4
    audio[:, BURST.start :][:, : len(fricative)] += np.outer([0.9, 0.09], fricative / abs(fricative).max())
    assert_array_equal(filter_audio(audio)[0], audio)
