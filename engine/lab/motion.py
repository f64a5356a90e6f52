"""Rendering the image of a stationary, swaying or moving talker."""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy.signal import oaconvolve

from nullsteer.lab.acoustics import RoomModel
from nullsteer.lab.scene import Scene

STEP_SECONDS = 0.016  # between two positions
SWAY_STEP_METRES = 0.0125  # between two responses of a swaying head
SWAY_RANGE_HZ = 0.04, 0.35


def render_image(voice: NDArray, index: int, scene: Scene, room: RoomModel, rng: np.random.Generator) -> NDArray:
    """Return (samples, mics). Each position's response filters only the cross-faded intervals spent near it."""
    step = round(STEP_SECONDS * scene.rate)
    knots = np.arange(0, scene.sample_count + step, step)
    positions, trajectory = _compute_trajectory(index, scene, room, knots / scene.rate, rng)
    image = np.zeros((scene.sample_count, scene.array.mic_count))
    for position_index, position in enumerate(positions):
        weights = np.maximum(1 - abs(trajectory - position_index), 0)
        get_responses = cache(partial(room.compute_impulse_responses, position))
        for first, last in np.flatnonzero(np.diff(weights > 0, prepend=False, append=False)).reshape(-1, 2):
            near = slice(max(first - 1, 0), last + 1)
            start, stop = near.start * step, min(last * step, scene.sample_count)
            segment = voice[start:stop] * np.interp(np.arange(start, stop), knots[near], weights[near])
            for mic, response in enumerate(get_responses() if segment.any() else []):
                filtered = oaconvolve(segment, response)[: scene.sample_count - start]
                image[start : start + len(filtered), mic] += filtered
    return image


def _compute_trajectory(
    index: int, scene: Scene, room: RoomModel, times: NDArray, rng: np.random.Generator
) -> tuple[list[NDArray], NDArray]:
    """Return a talker's positions, and a fractional index into them for each time. A path has one per degree."""
    talker, label = scene.talkers[index], f"talker {index + 1}"
    height = np.array([0, 0, talker.height])
    if talker.path:
        angles, trajectory = np.unique(np.interp(times, *np.transpose(talker.path)).round(), return_inverse=True)
        return [room.get_source_position(angle, talker.distance, height, label) for angle in angles], trajectory
    steps = round(talker.sway / SWAY_STEP_METRES)
    axis = np.random.default_rng([scene.seed, 2, index]).standard_normal(3) * [1, 1, 0.3]
    offsets = np.outer(np.linspace(-talker.sway, talker.sway, 2 * steps + 1) * bool(steps), axis / np.linalg.norm(axis))
    positions = [room.get_source_position(talker.angle or 0, talker.distance, height + at, label) for at in offsets]
    sway = np.sin(2 * np.pi * (np.outer(times, rng.uniform(*SWAY_RANGE_HZ, 4)) + rng.random(4))).mean(axis=1)
    return positions, steps * (1 + sway)
