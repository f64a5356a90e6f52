"""Drawing conversation turns, and gating a voice with them."""

import numpy as np
from numpy.typing import NDArray

from nullsteer.lab.scene import Scene, Turns

FADE_SECONDS = 0.02  # at both ends of an interval
MAX_GAP_SECONDS = 0.4  # between two turns

Intervals = list[tuple[float, float]]


def draw_turns(scene: Scene, rng: np.random.Generator) -> list[Intervals]:
    """Return each talker's intervals. Each round has one turn per talker, and consecutive turns differ in talker."""
    turns, talker_count = scene.turns or Turns(), len(scene.talkers)
    intervals: list[Intervals] = [[] for _ in range(talker_count)]
    start, previous = rng.uniform(0, MAX_GAP_SECONDS), -1
    while start < scene.seconds:
        order = rng.permutation(talker_count)
        for talker in order[::-1] if order[0] == previous else order:
            end, previous = start + rng.uniform(turns.shortest, turns.longest), talker
            intervals[talker].append((start, end))
            start = max(end - rng.uniform(-MAX_GAP_SECONDS, turns.overlap), (start + end) / 2)
    return intervals


def create_speech_gate(intervals: Intervals | None, scene: Scene) -> NDArray:
    if intervals is None:
        return np.ones(scene.sample_count)
    gate = np.zeros(scene.sample_count)
    for start, end in intervals:
        segment = gate[round(start * scene.rate) : round(end * scene.rate)]
        elapsed = np.arange(len(segment)) / scene.rate
        np.maximum(segment, (np.minimum(elapsed, end - start - elapsed) / FADE_SECONDS).clip(0, 1), out=segment)
    return gate
