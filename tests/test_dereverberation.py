from functools import cache

import numpy as np
import pytest
from scenes import RATE

from nullsteer import Separator, separate
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

DEREVERB = {"dereverb": True}
TALKERS = [Talker(-40, speaks=[(0, 5), (10, 15)]), Talker(35, speaks=[(5, 10), (15, 20)])]


@cache
def simulate_room(rt60):
    return simulate(Scene(TALKERS, Room((6, 5, 3), rt60), Array(0.1), seconds=20))


def score_outputs(images, outputs):
    return np.array([si_sdr(images[:, k, k], outputs[:, k]) for k in (0, 1)])


@pytest.mark.parametrize(("preset", "min_gain_db"), [("offline", 4), ("live", 2), ("pi", 2)])
def test_dereverb_brings_each_talker_nearer_to_a_dry_room(preset, min_gain_db):
    (mixture, wet), dry = simulate_room(0.6), simulate_room(0.15)[1]
    outputs = separate(mixture, RATE, preset, settings=DEREVERB)
    assert (score_outputs(dry, outputs) - score_outputs(dry, wet.diagonal(axis1=1, axis2=2))).min() > min_gain_db


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_dereverb_keeps_the_voices_of_a_dry_room(preset):
    mixture, images = simulate_room(0.15)
    assert score_outputs(images, separate(mixture, RATE, preset, settings=DEREVERB)).min() > 12


@pytest.mark.parametrize("rate", [8000, 44_100, 48_000])
def test_dereverb_adds_no_latency(rate):
    assert Separator(rate, settings=DEREVERB).latency == Separator(rate).latency
