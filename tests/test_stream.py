"""What a voice assistant or a robot needs of a stream."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import OFFICE, RATE, SCENES, simulate_scene
from scipy.signal import butter, sosfilt

from nullsteer import Separator, analyse, separate
from nullsteer.lab.acoustics import get_microphone_offsets
from nullsteer.lab.scene import Array, Scene, Talker
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

pytestmark = pytest.mark.filterwarnings("ignore:.*silent")

RING = Array(count=4, radius=0.032)
RING_SETTINGS = {"array": get_microphone_offsets(SCENES["ring"]).tolist()}


@cache
def simulate_talker(angle, seconds=8):
    """(samples, mics) before the ring. The azimuth is 90° − `angle`."""
    return simulate(Scene([Talker(angle, 1.5)], OFFICE, RING, seconds=seconds)).images[:, 0]


def add_fan(audio, level):
    noise = np.random.default_rng(0).standard_normal(len(audio) + 4)
    rumble = sosfilt(butter(1, [80, 400], "bandpass", fs=RATE, output="sos"), noise)
    return audio + level / rumble.std() * np.column_stack([rumble[mic : mic + len(audio)] for mic in range(4)])


@pytest.mark.parametrize("talker_count", [1, 2, None])
def test_live_first_word_is_on_average_no_worse_than_the_microphone(talker_count):
    """Without a count, the talker is chosen by direction."""
    gains = []
    for angle in 40, -20, 100:
        word = simulate_talker(angle)[RATE : 2 * RATE]
        mixture = add_fan(np.pad(word, [(20 * RATE, 0), (0, 0)]), 0.3 * word.std())
        settings = RING_SETTINGS | ({"talkers": talker_count} if talker_count else {"toward": 90 - angle})
        outputs = separate(mixture, RATE, "live", settings=settings)[-RATE:]
        microphone = max(si_sdr(word[:, mic], mixture[-RATE:, mic]) for mic in range(4))
        gains.append(max(si_sdr(image, output) for image in word.T for output in outputs.T) - microphone)
    assert np.mean(gains) > 0


@pytest.mark.parametrize("angle", range(-165, 180, 30))
def test_live_keeps_a_first_word_with_four_free_outputs(angle):
    for word in np.split(simulate_talker(angle, seconds=4), 4):
        mixture = np.pad(word, [(RATE, 0), (0, 0)]) + np.random.default_rng(0).normal(
            0, word.std() / 100, (2 * RATE, 4)
        )
        assert separate(mixture, RATE, "live")[RATE:].std(axis=0).max() > 0.5 * word.std()


def test_live_labels_no_talker_in_echo_with_a_reference():
    echo = simulate_talker(-100, seconds=16)
    reference = np.roll(echo[:, 0], -200)
    mixture = add_fan(echo, 0.003 * echo.std())
    assert sum(end - start for start, end, _ in analyse(mixture, RATE, "live").segments) > 10
    result = analyse(np.column_stack([mixture, reference]), RATE, "live", reference=5)
    assert sum(end - start for start, end, _ in result.segments) < 0.5


def test_live_reduces_noise_on_one_microphone():
    mixture, images = simulate_scene("cafe")
    speech, output = images[:, :, 0].sum(axis=1), separate(mixture[:, :1], RATE, "live")[:, 0]
    assert si_sdr(speech, output) > si_sdr(speech, mixture[:, 0]) + 3


def test_live_single_output_recovers_within_half_a_second_when_array_turns():
    image = simulate_talker(40)
    image = np.vstack([image[: 5 * RATE], np.roll(image[5 * RATE :], 1, axis=1)])
    output = separate(add_fan(image, 0.03 * image.std()), RATE, "live", talkers=1)
    after = slice(11 * RATE // 2, 13 * RATE // 2)
    assert si_sdr(image[after, 0], output[after, 0]) > 15


def test_talker_all_mixes_every_talker_on_the_output_of_toward():
    mixture, outputs = simulate_scene("ring").mixture[: 3 * RATE], []
    for number in 1, 2, None:
        separator = Separator(RATE, 4, settings=RING_SETTINGS | {"toward": 20}, talkers=2)
        separator.talker(number)
        outputs.append(separator.process(mixture))
    assert outputs[2].shape == (len(mixture), 1) and outputs[0].any() and outputs[1].any()
    assert_allclose(outputs[2], outputs[0] + outputs[1], atol=1e-6)


def test_process_selects_channels_without_allocating():
    mixture = np.array(simulate_scene("ring").mixture[:RATE], np.float32)
    separator, out = Separator(RATE, 4, settings={"channels": [4, 2]}), np.empty((RATE, 2), np.float32)
    tracemalloc.start()
    separator.process(mixture, out)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < out.nbytes / 10
    assert_array_equal(out, Separator(RATE).process(mixture[:, [3, 1]]))


def test_reset_of_eight_microphones_takes_several_ticks_and_restores_the_initial_state():
    separator = Separator(48_000, 8)
    state, tick = separator.pipeline.tables.state_tree, separator.pipeline.timing.block_size
    initial = state.take_snapshot(adaptive_only=True)
    noise = np.random.default_rng(0).standard_normal((9600, 8), np.float32)
    separator.process(noise)
    separator.reset(keep_audio=True)
    is_restored = []
    for block in np.split(noise[: 40 * tick], 40):
        separator.process(block)
        is_restored.append(all(np.array_equal(state[name].array, array) for name, array in initial.items()))
    assert not is_restored[0] and any(is_restored)
