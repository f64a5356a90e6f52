import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nullsteer.kernels.input import validity
from nullsteer.kernels.input.validity import STATUS_COPY, STATUS_DEAD, STATUS_OK
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.schedule import FAULT
from nullsteer.kernels.runtime.state import aligned_zeros

RATE = 8000
BLOCK_SIZE = 16


def create_validity(counters, mics):
    sizes = {"mics": mics, "block_size": BLOCK_SIZE, "block_seconds": BLOCK_SIZE / RATE}
    return allocate_state(validity.Validity, counters=counters, microphones=aligned_zeros(mics, BLOCK_SIZE), **sizes)


@pytest.fixture
def classify_audio(run_blocks):
    def run_check(state, audio):
        run_blocks(state.microphones, audio, (validity.check_microphones, state))
        return state.channel_status.tolist()

    return run_check


@pytest.mark.parametrize(
    ("mixing", "expected", "passes_through"),
    [
        ([[1, 0], [0, 1]], [STATUS_OK, STATUS_OK], False),
        ([[0, 0], [0, 0]], [STATUS_OK, STATUS_OK], False),
        ([[1, 0], [0, 0.05]], [STATUS_OK, STATUS_OK], False),
        ([[1, 0], [1, 0.03]], [STATUS_OK, STATUS_OK], False),
        ([[1, 0]], [STATUS_OK], False),
        ([[0, 1e-4], [1, 0]], [STATUS_DEAD, STATUS_OK], True),
        ([[1, 0], [-1, 0]], [STATUS_OK, STATUS_COPY], True),
        ([[1, 1], [0, 0], [1, 1]], [STATUS_OK, STATUS_DEAD, STATUS_COPY], True),
        ([[1, 0], [0, 0], [0, 1]], [STATUS_OK, STATUS_DEAD, STATUS_OK], False),
    ],
    ids=["usable", "silent", "weak", "close", "mono", "dead", "reversed copy", "dead and copy", "one of three"],
)
@pytest.mark.parametrize("offset", [0, 0.25])
def test_check_microphones_classifies_each_fault(
    clock, noise, classify_audio, mixing, expected, passes_through, offset
):
    assert (
        classify_audio(create_validity(clock, len(mixing)), np.array(mixing) @ noise(2, 2 * RATE) + offset) == expected
    )
    assert bool(clock[FAULT]) == passes_through


def test_check_microphones_readmits_channel_in_first_block_with_signal(clock, noise, classify_audio):
    state = create_validity(clock, 2)
    assert classify_audio(state, noise(2, RATE) * [[1], [0]]) == [STATUS_OK, STATUS_DEAD]
    assert classify_audio(state, noise(2, BLOCK_SIZE)) == [STATUS_OK, STATUS_OK]
    assert not clock[FAULT]


def test_check_microphones_finds_dead_channel_after_late_start_of_other(clock, noise, classify_audio):
    state = create_validity(clock, 2)
    classify_audio(state, noise(2, RATE // 2) * [[1], [0]])
    assert classify_audio(state, noise(2, 5 * RATE)) == [STATUS_OK, STATUS_OK]
    assert classify_audio(state, noise(2, RATE) * [[0], [1]]) == [STATUS_DEAD, STATUS_OK]


@pytest.mark.parametrize(("fault", "gains"), [(0, [[1], [0]]), (1, 1)])
def test_silence_unusable_zeroes_excluded_channel_unless_passing_through(clock, noise, run_blocks, fault, gains):
    state, audio, clock[FAULT] = create_validity(clock, 2), noise(2, BLOCK_SIZE), fault
    state.usable[1] = 0
    assert_array_equal(run_blocks(state.microphones, audio, (validity.silence_unusable, state)), audio * gains)


def test_find_unusable_channels_sets_bits_of_dead_and_copied_channels(noise):
    audio = np.array([[1, 0], [0, 0], [-1, 0], [0, 1], [0, 0]]) @ noise(2, 100)
    assert validity.find_unusable_channels((audio @ audio.T).ravel(), 5) == 0b00100_10010
