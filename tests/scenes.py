"""Simulated scenes with the bundled voices, and simple metrics."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from nullsteer.lab.scene import Array, Room, Scene, Talker, Turns
from nullsteer.lab.si_sdr import si_sdr

RATE = 16_000
DRY = Room(rt60=0.13)
HALL = Room((7, 6, 3), 0.4)
CLOSE = Array(spacing=0.04)
PAIR = [Talker(-30), Talker(40)]
SWAY = [(0, 20), (5, 60), (10, 20), (15, 60), (20, 20)]

OFFICE = Room((5.5, 4.5, 2.7), 0.3)


def create_swaying_talkers(*angles, distance=1.0):
    return [Talker(angle, distance, height=0.3, sway=0.05) for angle in angles]


SCENES = {
    "interview": Scene(
        create_swaying_talkers(-35, 30), OFFICE, Array(0.1), turns=Turns(10, 25, 2), seconds=70, noise=-25
    ),
    "table": Scene(create_swaying_talkers(-60, 0, 55), OFFICE, Array(0.12), turns=Turns(), seconds=30, noise=-25),
    "panel": Scene(
        create_swaying_talkers(-135, -45, 45, 135, distance=0.8),
        OFFICE,
        Array(count=4, each=0.2),
        turns=Turns(),
        seconds=36,
    ),
    "ring": Scene(
        create_swaying_talkers(70, -50, distance=1.2), OFFICE, Array(count=4, radius=0.032), seconds=20, noise=-14
    ),
    "cafe": Scene(create_swaying_talkers(-35, 30), OFFICE, Array(0.1), turns=Turns(), seconds=24, noise=-5),
    "swaying alone": Scene(create_swaying_talkers(-20), OFFICE, Array(0.15), seconds=30, noise=-30),
    "walking alone": Scene([Talker(path=[(0, -50), (10, 40), (20, -50)])], array=Array(0.05, 4), seconds=20),
    "pacing alone": Scene([Talker(path=[(0, -60), (6, 30), (12, -60), (18, 30)])], OFFICE, Array(0.1), seconds=20),
    "seated": Scene(PAIR, DRY, CLOSE, seconds=16),
    "echoey": Scene(PAIR, Room(rt60=0.3), CLOSE, seconds=16),
    "moving": Scene([Talker(-30), Talker(path=[(7, 60), (8, 20)])], DRY, CLOSE, seconds=16),
    "walking": Scene([Talker(path=[(0, -50), (8, -20), (16, -50)]), Talker(path=SWAY)], array=CLOSE, seconds=16),
    "one side": Scene([Talker(10), Talker(55)], array=CLOSE, seconds=16),
    "2 cm": Scene(PAIR, array=Array(spacing=0.02), seconds=16),
    "2 m": Scene([Talker(-40, 2), Talker(30, 2)], Room((7, 6, 3), 0.25), Array(spacing=2), seconds=16),
    "coincident": Scene(PAIR, array=Array(xy=90), seconds=16),
    "coincident turns": Scene(
        [Talker(-40, speaks=[(0, 8)]), Talker(40, speaks=[(8, 16)])], DRY, Array(xy=90), seconds=16, hiss=None
    ),
    "short and far": Scene([Talker(-10, 2), Talker(25, 2)], HALL, Array(spacing=0.3), seconds=8),
    "far and close together": Scene([Talker(20, 1.8), Talker(35, 1.8)], HALL, Array(spacing=0.16), seconds=10),
    "far and moving": Scene(
        [Talker(path=[(0, -20), (10, -45)], distance=1.9), Talker(path=[(0, 10), (10, 35)], distance=1.9)],
        HALL,
        Array(spacing=0.25),
        seconds=10,
    ),
    "three": Scene([Talker(-50), Talker(0), Talker(50)], array=Array(spacing=0.04, count=3), seconds=16),
    "four": Scene([Talker(angle) for angle in (-60, -20, 20, 60)], DRY, Array(spacing=0.1, count=4), seconds=16),
    "alone": Scene([Talker(35)], array=CLOSE, seconds=30),
    "turns": Scene(
        [Talker(-30, speaks=[(0, 3), (7, 11), (19, 22)]), Talker(40, speaks=[(2.5, 7.5), (15, 19.5)])],
        array=CLOSE,
        seconds=22,
    ),
    "monologues": Scene(
        [Talker(45, speaks=[(0, 55), (130, 150)]), Talker(-20, speaks=[(58, 110), (140, 150)])],
        array=CLOSE,
        seconds=150,
    ),
    "turned": Scene(
        [Talker(path=[(8, -40), (8.05, 0)]), Talker(path=[(8, 15), (8.05, 55)])], DRY, Array(spacing=0.08), seconds=16
    ),
    "new seat": Scene([Talker(-35), Talker(path=[(8, 15), (8.05, 60)])], DRY, Array(spacing=0.08), seconds=16),
    "48 kHz": Scene(PAIR, DRY, CLOSE, 48_000, seconds=16),
    "44.1 kHz": Scene(PAIR, DRY, CLOSE, 44_100, seconds=16),
    "8 kHz": Scene(PAIR, DRY, CLOSE, 8000, seconds=16),
    "96 kHz": Scene(PAIR, DRY, CLOSE, 96_000, seconds=16),
}


@cache
def simulate_scene(name):
    """Return the mixture and the images, read-only since the tests share them."""
    from nullsteer.lab.simulate import simulate  # the kernels' tests run where the simulator is not installed

    arrays = simulate(SCENES[name])
    for array in arrays:
        array.flags.writeable = False
    return arrays


def load_double_talk():
    """Return the mixture, references and rate of 12 s of double talk, stored so that no simulator is needed.

    The room is dry and the microphones are 6 cm apart. One sits at −40°; the other moves from 50° to 25° after 6 s.
    """
    paths = (Path(__file__).with_name("duet") / f"{name}.flac" for name in ("mixture", "references"))
    return *(soundfile.read(path, dtype="float32")[0] for path in paths), RATE


def compute_sdr(images, talkers, start=4, stop=None, rate=RATE):
    """Return the mean SI-SDR of output k against talker k at microphone k, with no permutation."""
    span = slice(round(start * rate), stop and round(stop * rate))
    return np.mean([si_sdr(images[span, k, k], talkers[span, k]) for k in range(talkers.shape[1])])


def compute_ratio_db(signal, reference):
    return 10 * np.log10(np.sum(np.square(signal, dtype=float)) / np.sum(np.square(reference, dtype=float)) + 1e-30)
