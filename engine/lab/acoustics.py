"""Impulse responses and diffuse noise at an array in a shoebox room, by the image method."""

import numpy as np
import pyroomacoustics as pra
from numpy.typing import NDArray
from pyroomacoustics.directivities import Cardioid
from scipy.signal import istft

from nullsteer.errors import SettingsError
from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND
from nullsteer.lab.scene import Scene

DEFAULT_SPACING_METRES = 0.04
DEFAULT_CENTRE = (0.49, 0.33, 0.47)  # fractions of the room's size; at its exact centre reflections would coincide
MIN_DISTANCE_METRES = 0.01  # from a talker to a microphone
MAX_REFLECTION_ORDER = 150  # cost and memory grow with its cube
NOISE_FRAME_SIZE = 1024
PINK_CORNER_HZ = 100


class RoomModel:
    def __init__(self, scene: Scene) -> None:
        self.rate, self.size, self.xy = scene.rate, np.array(scene.room.size), scene.array.xy
        self.absorption, self.max_order = _fit_wall_absorption(scene.room.rt60, self.size)
        self.centre = np.array(scene.array.centre or self.size * DEFAULT_CENTRE)
        self.mic_positions = self.centre + get_microphone_offsets(scene)
        for number, mic in enumerate(self.mic_positions, 1):
            self._check_inside(mic, f"microphone {number}", "change array.centre")

    def get_source_position(self, angle: float, distance: float, offset: NDArray, label: str) -> NDArray:
        position = self.centre + distance * _get_unit_vector(angle) + offset
        self._check_inside(position, f"{label} at {angle:g}°", "reduce its distance")
        if np.linalg.norm(self.mic_positions - position, axis=1).min() < MIN_DISTANCE_METRES:
            raise SettingsError(f"{label} at {angle:g}° is on top of a microphone with distance={distance:g}")
        return position

    def compute_impulse_responses(self, position: NDArray) -> list[NDArray]:
        """Return the response from `position` to each microphone."""
        room = pra.ShoeBox(self.size, self.rate, materials=pra.Material(self.absorption), max_order=self.max_order)
        cardioids = [Cardioid(_get_unit_vector(side * self.xy / 2)) for side in (-1, 1)] if self.xy else None
        room.add_microphone_array(pra.MicrophoneArray(self.mic_positions.T, self.rate, directivity=cardioids))
        room.add_source(position)
        room.compute_rir()
        return [response for (response,) in room.rir]

    def generate_diffuse_noise(self, sample_count: int, rng: np.random.Generator) -> NDArray:
        """Return (samples, mics) of spherically isotropic pink noise with unit power."""
        frequencies = np.fft.rfftfreq(NOISE_FRAME_SIZE, 1 / self.rate)[:, None, None]
        shape = len(frequencies), len(self.mic_positions), 2 * (2 * sample_count // NOISE_FRAME_SIZE + 2)
        white = rng.standard_normal(shape, np.float32).view(np.complex64)
        pink = white / np.sqrt(np.maximum(frequencies, PINK_CORNER_HZ))
        distances = np.linalg.norm(self.mic_positions[:, None] - self.mic_positions, axis=2)
        coherence = np.sinc(2 * frequencies * distances / SPEED_OF_SOUND)
        if self.xy:
            coherence *= np.where(np.eye(2), 1, (3 + np.cos(np.radians(self.xy))) / 4)
        powers, axes = np.linalg.eigh(coherence)
        root = (axes * np.sqrt(powers.clip(0))[:, None]) @ axes.mT  # the symmetric root is smooth across bins
        _, noise = istft((root @ pink).astype(np.complex64), window="cosine", freq_axis=0, time_axis=2)
        noise = noise.T[:sample_count]
        return noise / noise.std()

    def _check_inside(self, position: NDArray, label: str, hint: str) -> None:
        if not np.all((position > 0) & (position < self.size)):
            where = f"{position.round(2).tolist()}, outside the room of {self.size.tolist()} m"
            raise SettingsError(f"{label} is at {where}: {hint}, or increase room.size")


def get_microphone_offsets(scene: Scene) -> NDArray:
    """Return (mics, 3) positions relative to the array's centre."""
    array = scene.array
    if array.radius:
        return np.array([array.radius * _get_unit_vector(360 * mic / array.count) for mic in range(array.count)])
    if array.each:
        offsets = [(t.distance - array.each) * _get_unit_vector(t.angle or 0) + [0, 0, t.height] for t in scene.talkers]
        return np.array(offsets)
    spacing = array.spacing if array.spacing is not None else 0 if array.xy else DEFAULT_SPACING_METRES
    return np.array(array.positions or np.outer(np.arange(array.count) - (array.count - 1) / 2, [spacing, 0, 0]))


def _get_unit_vector(angle: float) -> NDArray:
    return np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle)), 0])


def _fit_wall_absorption(rt60: float, size: NDArray) -> tuple[float, int]:
    """Return the walls' absorption and the reflection order."""
    if rt60 == 0:
        return 1.0, 0
    try:
        absorption, order = pra.inverse_sabine(rt60, size)
    except ValueError:
        raise SettingsError(f"room.rt60={rt60:g} is too short for size {size.tolist()}: raise it, or give 0") from None
    if order > MAX_REFLECTION_ORDER:
        max_rt60 = rt60 * MAX_REFLECTION_ORDER / (order + 2)
        raise SettingsError(f"room.rt60={rt60:g} is too long for size {size.tolist()}: expected under {max_rt60:.2f} s")
    return absorption, order
