"""Frames in which only one of several microphones sounds, as before a second recorder was started.

They say nothing of positions and would mislead the beamformers, so they are muted for the separation and pass through.
"""

from typing import Any

import numpy as np

from nullsteer.kernels.runtime.state import Real2
from nullsteer.offline.activity import dilate_flags
from nullsteer.offline.initialization import interpolate_frames
from nullsteer.offline.refinement import Refiner

MARGIN_SECONDS = 0.1


def find_outages(refiner: Refiner) -> Any:
    """Return a flag for each frame within MARGIN_SECONDS of an outage."""
    return dilate_flags(refiner.is_single_mic, MARGIN_SECONDS)


def mute_frames(signals: Real2, is_muted: Any) -> Real2:
    return signals * interpolate_frames(1 - is_muted[None].astype(np.float32))
