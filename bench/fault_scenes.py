"""Short scenes for `bench.ablate`, each with one fault or difficulty that some heuristic exists for."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter, resample_poly

from bench.common.scenes import RATE, simulate_scene
from bench.common.speech import VoicePaths, read_voice
from nullsteer.lab.scene import Array, Room, Scene, Talker, Turns
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

SECONDS = 14
MIN_SDR_DB = -30.0  # of a silent output
TIMES = np.arange(SECONDS * RATE)[:, None] / RATE
IS_LATE = TIMES > SECONDS / 2


class Recording(NamedTuple):
    mixture: NDArray  # (samples, channels)
    images: NDArray  # (samples, talkers, mics)
    options: dict[str, Any]  # of `separate`
    start_seconds: float = 4  # of the score
    is_ordered: bool = False  # whether talker k must be on output k

    def compute_sdr(self, outputs: NDArray) -> float:
        """The talkers' mean scale-invariant SDR, each against its image at the best-matching microphone."""
        start = round(self.start_seconds * RATE)
        table = np.array(
            [
                [np.nanmax([MIN_SDR_DB, *(si_sdr(image, output) for image in talker)]) for output in outputs[start:].T]
                for talker in self.images[start:].transpose(1, 2, 0)
            ]
        )
        return float(np.mean(table.diagonal() if self.is_ordered else table[linear_sum_assignment(-table)]))


def _create_room(*talkers: Talker, array: Array | None = None, noise: float = -30, **changes: Any) -> Scene:
    scene = Scene([*talkers], Room((5.5, 4.6, 2.8), 0.25), array or Array(0.08), RATE, SECONDS, noise=noise)
    return replace(scene, **changes)


def _create_talkers(*angles: float, distance: float = 1.0) -> list[Talker]:
    return [Talker(angle, distance, sway=0.04) for angle in angles]


WALKER = Talker(path=[(0, -50), (SECONDS / 2, 30), (SECONDS, -50)])
ROOMS = {
    "pair": _create_room(*_create_talkers(-35, 30)),
    "one side": _create_room(*_create_talkers(10, 50)),
    "turns": _create_room(*_create_talkers(-35, 30), turns=Turns(2, 4, 1)),
    "three microphones": _create_room(*_create_talkers(-35, 30), array=Array(0.06, 3)),
    "three before a pair": _create_room(*_create_talkers(-60, 0, 60), turns=Turns(2, 4, 1)),
    "a microphone each": _create_room(
        *_create_talkers(-120, 0, 120, distance=0.8), array=Array(count=3, each=0.2), turns=Turns(2, 4, 1)
    ),
    "cardioids": _create_room(
        Talker(-40, speaks=[(0, 7)]), Talker(40, speaks=[(7, SECONDS)]), array=Array(xy=90), noise=-50
    ),
    "alone": _create_room(*_create_talkers(-20)),
    "hall": _create_room(Talker(-20, 2.0), room=Room((7, 6, 3), 0.7), array=Array(0.1, 4)),
    "ring": _create_room(*_create_talkers(-80, 100), array=Array(count=4, radius=0.032), turns=Turns(2, 4, 0)),
    "walking alone": _create_room(WALKER),
    "one walks": _create_room(WALKER, Talker(65)),
    "loud noise": _create_room(*_create_talkers(-35, 30), turns=Turns(2, 4, 1), noise=-7),
}


class SceneBuilder:
    """`create_recording` takes a key of ROOMS, or the name of a fault's method without `_create_`."""

    def __init__(self, voice_paths: VoicePaths, seed: int) -> None:
        self._voice_paths, self._seed = voice_paths, seed
        self.create_recording = cache(self._build_recording)

    def _build_recording(self, name: str) -> Recording:
        if name not in ROOMS:
            return getattr(self, f"_create_{name.replace(' ', '_')}")()
        mixture, images = simulate_scene(replace(ROOMS[name], seed=self._seed), self._voice_paths)
        return Recording(mixture, images, {"talkers": max(images.shape[1], 2)})

    def _create_noise(self, *shape: int) -> NDArray:
        return np.random.default_rng(self._seed).standard_normal(shape)

    def _change_mixture(self, change: Callable[[NDArray], NDArray], room: str = "pair") -> Recording:
        recording = self.create_recording(room)
        return recording._replace(mixture=change(recording.mixture))

    def _apply_gains(self, gains: Any, room: str = "pair") -> Recording:
        recording = self.create_recording(room)
        gains = np.broadcast_to(gains, recording.mixture.shape)
        return recording._replace(mixture=recording.mixture * gains, images=recording.images * gains[:, None])

    def _create_ordered(self) -> Recording:
        return self.create_recording("one side")._replace(is_ordered=True)

    def _create_ordered_microphones(self) -> Recording:
        return self.create_recording("a microphone each")._replace(is_ordered=True)

    def _create_dc_offset(self) -> Recording:
        return self._change_mixture(lambda x: np.add(x, [0.05, -0.1]))._replace(start_seconds=0)

    def _create_hum(self) -> Recording:
        hum = sum(np.sin(2 * np.pi * 50.05 * n * TIMES + n) / n for n in range(1, 6)) * np.array([1, 0.8])
        return self._change_mixture(lambda x: x + x.std() * hum)

    def _create_bursts(self) -> Recording:
        is_corrupt = (TIMES % 3 > 2.99) & np.array([False, True])
        return self._change_mixture(lambda x: np.where(is_corrupt, np.tanh(self._create_noise(*x.shape)), x))

    def _create_bang(self) -> Recording:
        envelope = np.exp(-20 * abs(TIMES - 2)) * (TIMES > 2)
        return self._change_mixture(lambda x: x + 40 * x.std() * envelope * self._create_noise(*x.shape))

    def _create_dead_microphone(self) -> Recording:
        def replace_first(x: NDArray) -> NDArray:
            return np.column_stack([1e-4 * x.std() * self._create_noise(len(x)), x[:, 1:]])

        return self._change_mixture(replace_first, "three microphones")

    def _create_copied_microphone(self) -> Recording:
        return self._change_mixture(lambda x: x[:, [0, 1, 0]], "three microphones")

    def _create_mixed_channel(self) -> Recording:
        return self._change_mixture(lambda x: np.column_stack([x.mean(axis=1), x]))

    def _create_isolated_tracks(self) -> Recording:
        images = self.create_recording("pair").images * np.eye(2) * np.where(TIMES % 6 < 3, [1, 0], [0, 1])[:, None]
        return Recording(images.sum(axis=1), images, {})

    def _create_quiet_track(self) -> Recording:
        images = self.create_recording("isolated tracks").images * [1, 0.005]
        return Recording(images.sum(axis=1), images, {})

    def _create_alone_in_a_hall(self) -> Recording:
        return self.create_recording("hall")._replace(options={})

    def _create_spare_outputs(self) -> Recording:
        return self.create_recording("ring")._replace(options={}, start_seconds=0)

    def _create_changed_seats(self) -> Recording:
        """The pair's turns twice, then their mirror image twice."""
        images = self.create_recording("turns").images
        images = np.concatenate([images, images, images[..., ::-1], images[..., ::-1]])
        return Recording(images.sum(axis=1), images, {"talkers": 2}, start_seconds=SECONDS)

    def _create_late_recorder(self) -> Recording:
        return self._change_mixture(lambda x: x * np.where(TIMES < 3.5, [1, 0], 1))

    def _create_long_pause(self) -> Recording:
        recording = self._apply_gains(TIMES > SECONDS - 4)
        fan = lfilter([1], [1, -0.95], self._create_noise(len(TIMES) + 1))
        fan *= 0.3 * recording.mixture.std() / fan.std()
        return recording._replace(mixture=recording.mixture + np.column_stack([fan[1:], fan[:-1]]))

    def _create_reversed_microphone(self) -> Recording:
        return self._apply_gains([1, -1])

    def _create_weak_microphone(self) -> Recording:
        return self._apply_gains([1, 0.1])

    def _create_gain_step(self) -> Recording:
        return self._apply_gains(np.where(IS_LATE, [1, 2], 1))

    def _create_loose_plug(self) -> Recording:
        is_loose = (abs(TIMES - 3) < 1) & np.array([False, True])
        return self._change_mixture(lambda x: np.where(is_loose, 0.01 * x.std() * self._create_noise(*x.shape), x))

    def _create_echo(self, change: Callable[[NDArray], NDArray] = lambda echoes: echoes[:, 0]) -> Recording:
        """One microphone, 6 dB below a clipping loudspeaker. `change` gets its echo from two positions."""
        recording = self.create_recording("alone")
        played = np.resize(read_voice(self._voice_paths[self._seed % len(self._voice_paths)], RATE)[::-1], len(TIMES))
        played *= 0.9 / abs(played).max()
        scene = replace(ROOMS["alone"], talkers=[Talker(160, 0.15), Talker(110, 0.25)], noise=None)
        echoes = simulate(scene, [np.tanh(1.5 * played)] * 2).images[:, :, 0]
        microphone = recording.mixture[:, 0] + 2 * recording.mixture.std() / echoes.std() * change(echoes)
        return Recording(np.column_stack([microphone, played]), recording.images[:, :, :1], {"reference": 2})

    def _create_late_echo(self) -> Recording:
        return self._create_echo(lambda echoes: np.roll(echoes[:, 0], round(0.35 * RATE)))

    def _create_changing_volume(self) -> Recording:
        return self._create_echo(lambda echoes: echoes[:, 0] * (1 + 0.3 * np.sin(1.5 * TIMES[:, 0])))

    def _create_drifting_clock(self) -> Recording:
        return self._create_echo(lambda echoes: resample_poly(echoes[:, 0], 10_001, 10_000)[: len(echoes)])

    def _create_moved_loudspeaker(self) -> Recording:
        return self._create_echo(lambda echoes: np.where(IS_LATE[:, 0], echoes[:, 1], echoes[:, 0]))

    def _create_muted_loudspeaker(self) -> Recording:
        return self._create_echo(lambda echoes: 3 * echoes[:, 0] * ~IS_LATE[:, 0])._replace(start_seconds=SECONDS / 2)
