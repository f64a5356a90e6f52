import numpy as np
import pytest

from nullsteer.kernels.papers import level_detector
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import aligned_copy

RATE = 8000
BLOCK_SIZE = 16
NOISE_POWER = 1e-6
TIMES = np.arange(4 * RATE) / RATE


def create_envelope(start, stop, power=1.0):
    return power**0.5 * ((start <= TIMES) & (stop > TIMES))


@pytest.fixture
def get_speech_times(clock, noise, run_stage):
    """When each output has speech, given its envelope over a faint background."""

    def run_detector(*envelopes):
        audio = (np.array(envelopes) + NOISE_POWER**0.5) * np.sign(noise(2, len(TIMES)))
        fields = {"counters": clock, "block_size": BLOCK_SIZE, "rate": RATE, "source": aligned_copy(np.tile(audio, 2))}
        state, flags = allocate_state(level_detector.LevelDetector, lag=0, outputs=2, **fields), []
        for clock[SAMPLE_COUNT] in range(BLOCK_SIZE, len(TIMES) + 1, BLOCK_SIZE):
            run_stage(level_detector.detect_speech, state)
            flags.append(state.speech.copy())
        return [TIMES[::BLOCK_SIZE][column > 0] for column in np.transpose(flags)]

    return run_detector


def test_detect_speech_flags_word_from_onset_until_decay(get_speech_times):
    first, second = get_speech_times(create_envelope(1, 2), 0 * TIMES)
    assert 1 < first[0] < 1.05 and 2 < first[-1] < 2.2
    assert len(first) == round((first[-1] - first[0]) * RATE / BLOCK_SIZE) + 1
    assert len(second) == 0


@pytest.mark.parametrize(("level_db", "is_speech"), [(-20, False), (-8, True)])
def test_detect_speech_ignores_crosstalk_far_below_other_output(get_speech_times, level_db, is_speech):
    assert (
        bool(len(get_speech_times(create_envelope(1, 2), create_envelope(1, 2, 10 ** (level_db / 10)))[1])) == is_speech
    )


def test_detect_speech_ignores_noise_present_from_start(get_speech_times):
    assert [len(times) for times in get_speech_times(create_envelope(0, 4), create_envelope(0, 4))] == [0, 0]
