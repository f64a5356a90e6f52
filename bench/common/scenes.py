"""Kinds of scene for the lab's simulator. A seed picks the voices, their levels, the positions and the noise."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from bench.common.speech import VoicePaths, read_voice
from nullsteer.lab.scene import MAX_SECONDS, Array, Room, Scene, Talker, Turns
from nullsteer.lab.simulate import Simulation, simulate

RATE = 16_000
SECONDS = 20
SPACING_METRES = 0.04


def _create_scene(*talkers: Talker, rt60: float = 0.2, spacing: float = SPACING_METRES) -> Scene:
    return Scene([*talkers], Room(rt60=rt60), Array(spacing, len(talkers)), RATE, SECONDS)


def _create_moving_talker(centre: float, amplitude: float, period: float) -> Talker:
    return Talker(path=[(time, centre + amplitude * np.sin(2 * np.pi * time / period)) for time in range(SECONDS + 1)])


def create_pair_scenes(seed: int) -> dict[str, Scene]:
    left, right = np.random.default_rng(seed).uniform([-45, 25], [-20, 50])
    stationary = Talker(angle=left), Talker(angle=right)
    moving = Talker(path=[(14, left), (15, left - 30)]), Talker(path=[(8, right + 20), (9, right - 20)])
    alternating = (
        Talker(angle=left, speaks=[(0, 2.5), (4.5, 9), (16, 18)]),
        Talker(angle=right, speaks=[(2, 5), (12, 20)]),
    )
    distant = Talker(angle=left + 10, distance=1.7), Talker(angle=right - 20, distance=1.5)
    kinds = {
        "seated, dry": _create_scene(*stationary, rt60=0.13),
        "seated, echoey": _create_scene(*stationary, rt60=0.3),
        "moving": _create_scene(*moving, rt60=0.13),
        "walking": _create_scene(_create_moving_talker(left - 5, 15, 16), _create_moving_talker(right, 20, 11)),
        "turns": _create_scene(*alternating),
        "wide pair": _create_scene(*stationary, spacing=0.2),
        "one side, noisy": replace(_create_scene(Talker(angle=right - 20), Talker(angle=right + 25)), noise=-20),
        "short, far": replace(_create_scene(*distant, rt60=0.35, spacing=0.25), seconds=10),
    }
    return {kind: replace(scene, seed=seed) for kind, scene in kinds.items()}


def create_conversations(seed: int) -> dict[str, Scene]:
    """Return scenes with swaying talkers, an RT60 of 0.25 to 0.4 s, and noise."""
    rng = np.random.default_rng([seed, 2])
    room, pair = Room((5.5, 4.6, 2.8), rng.uniform(0.25, 0.4)), Array(rng.uniform(0.04, 0.2))

    def create_scene(
        angles: ArrayLike, array: Array, turns: Turns | None, noise: float = -25, metres: float = 1
    ) -> Scene:
        talkers = [Talker(a + rng.uniform(-8, 8), metres, height=0.3, sway=0.05) for a in np.ravel(angles).tolist()]
        seconds = max(40, 4 * turns.longest if turns else 0)
        return Scene(talkers, room, replace(array, centre=(2.6, 2.1, 0.9)), RATE, seconds, -45, noise, seed, turns)

    return {
        "two talk at once": create_scene([-35, 30], pair, None),
        "interview": create_scene([-35, 30], pair, Turns(8, 30, 2)),
        "two in loud noise": create_scene([-35, 30], pair, Turns(2, 5, 2), noise=-7),
        "three before one pair": create_scene([-60, 0, 60], pair, Turns(2, 5, 1.5)),
        "four, a microphone each": create_scene(
            [-135, -45, 45, 135], Array(count=4, each=0.2), Turns(2, 5, 1.5), -35, 0.8
        ),
        "two at once on a ring of four": create_scene([-40, 75], Array(count=4, radius=0.032), None, -11, 1.3),
    }


def create_seated_scene(seconds: float, rate: int = RATE, channel_count: int = 2) -> Scene:
    """As many talkers as microphones, spread evenly."""
    talkers = [Talker(angle=angle) for angle in np.linspace(-40, 45, channel_count)]
    return replace(_create_scene(*talkers), seconds=seconds, rate=rate)


def simulate_scene(scene: Scene, voice_paths: VoicePaths) -> Simulation:
    """Each talker gets a different voice if there are enough, with a random offset and level."""
    rng = np.random.default_rng([scene.seed, 1])  # independent of the positions and the noise
    voice_indices = np.resize(rng.permutation(len(voice_paths)), len(scene.talkers))
    voices = [read_voice(voice_paths[voice_index], scene.rate) for voice_index in voice_indices]
    talkers = [
        replace(talker, skip=rng.uniform(0, min(len(voice) / scene.rate, MAX_SECONDS)), level=rng.uniform(-2, 2))
        for talker, voice in zip(scene.talkers, voices, strict=True)
    ]
    return simulate(replace(scene, talkers=talkers), voices)
