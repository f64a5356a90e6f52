"""Running a preset on a whole scene, or on a stream of blocks."""

import numpy as np
from numpy.typing import NDArray

from nullsteer import Separator, separate
from nullsteer.config.loading import load_settings, read_presets
from nullsteer.lab.scene import Scene

BLOCK_SIZE = 256
PRESETS = sorted(read_presets(), key=lambda name: (load_settings(name).learner != "tracker", name != "offline", name))
STREAM_PRESETS = [name for name in PRESETS if load_settings(name).driver != "offline"]


def separate_scene(preset: str, scene: Scene, mixture: NDArray) -> NDArray:
    """Only streaming presets get the spacing, which is known for a device but rarely for a recording."""
    return separate(mixture, scene.rate, preset, scene.array.spacing if preset in STREAM_PRESETS else None)


def process_stream(separator: Separator, mixture: NDArray, block_size: int = BLOCK_SIZE) -> NDArray:
    talkers = np.empty((len(mixture), len(separator.active)), np.float32)
    for start in range(0, len(mixture), block_size):
        separator.process(mixture[start : start + block_size], talkers[start : start + block_size])
    return talkers
