"""Talkers are identified by voice, on the bundled voices, which the encoder was not trained on."""

from functools import cache

import numpy as np
import pytest
from scenes import OFFICE, RATE
from scipy.signal import resample_poly

from nullsteer import analyse, separate
from nullsteer.lab.scene import Array, Scene, Talker
from nullsteer.lab.simulate import simulate

pytestmark = pytest.mark.filterwarnings("ignore:.*silent")

TURN_SECONDS = 5
TURN_COUNT = 8
SEATS = {  # each person's angle in each of their turns
    "move": ([-50, -50, 60, 60], [0, 0, -50, -50]),
    "rotation": ([-50, -50, 0, 0], [0, 0, 50, 50]),
    "apart": ([-50] * 4, [40] * 4),
    "adjacent": ([0] * 4, [8] * 4),
}


@cache
def simulate_turns(name, voices=("ljspeech", "john")):
    """Two people alternate before a pair of microphones."""
    talkers = [
        Talker(
            SEATS[name][turn % 2][turn // 2],
            speaks=[(turn * TURN_SECONDS + 0.3, (turn + 1) * TURN_SECONDS)],
            voice=voices[turn % 2],
        )
        for turn in range(TURN_COUNT)
    ]
    return simulate(Scene(talkers, OFFICE, Array(0.06), seconds=TURN_COUNT * TURN_SECONDS, noise=-30)).mixture


def assert_outputs_alternate(outputs, skipped_seconds=0):
    """In each turn, after `skipped_seconds`, the person's own output has at least 85% of the energy."""
    turns = outputs.reshape(TURN_COUNT, -1, outputs.shape[1])
    energies = np.square(turns[:, round(skipped_seconds / TURN_SECONDS * turns.shape[1]) :]).sum(axis=1)
    first, second = energies[:2].argmax(axis=1)
    assert first != second
    assert (energies[range(TURN_COUNT), [first, second] * (TURN_COUNT // 2)] > 0.85 * energies.sum(axis=1)).all()


@pytest.mark.parametrize("name", ["move", "adjacent"])
def test_offline_gives_each_voice_one_output(name):
    outputs = separate(simulate_turns(name), RATE, talkers="auto")
    assert outputs.shape[1] == 2
    assert_outputs_alternate(outputs)


@pytest.mark.parametrize(("talkers", "voices"), [("auto", ("ljspeech", "john")), (2, ("ljspeech", "cori"))])
def test_offline_labels_and_routes_every_turn_of_a_mono_recording(talkers, voices):
    microphone = simulate_turns("adjacent", voices)[:, :1]
    result = analyse(microphone, RATE, talkers=talkers)
    assert len({talker for _, _, talker in result.segments}) == result.talkers.shape[1] == 2
    assert_outputs_alternate(result.talkers)
    assert np.square(result.talkers.sum(axis=1) - microphone[:, 0]).sum() < 0.02 * np.square(microphone).sum()


def test_offline_counts_one_talker_in_a_mono_monologue():
    assert separate(simulate_turns("move", ("john", "john"))[:, :1], RATE, talkers="auto").shape[1] == 1


@pytest.mark.parametrize(
    ("name", "preset", "talker_count", "rate"), [("move", "live", 2, RATE), ("rotation", "pi", 3, 3 * RATE)]
)
def test_stream_returns_a_moved_talker_to_their_output_within_3_seconds(name, preset, talker_count, rate):
    mixture = resample_poly(simulate_turns(name), rate, RATE)
    assert_outputs_alternate(separate(mixture, rate, preset, talkers=talker_count), skipped_seconds=3.3)


def test_stream_settles_two_people_with_the_same_voice_on_two_outputs():
    turns = separate(simulate_turns("apart", ("john", "john")), RATE, "live").reshape(TURN_COUNT, -1, 2)
    energies = np.square(turns[TURN_COUNT // 2 :]).sum(axis=1)
    assert energies.argmax(axis=1).tolist() in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert (energies.max(axis=1) > 0.95 * energies.sum(axis=1)).all()
