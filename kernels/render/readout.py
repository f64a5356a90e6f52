"""Each talker's direction as it is reported, to Python and to the callers of an exported library."""

import math
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND
from nullsteer.kernels.runtime.compile import c_function
from nullsteer.kernels.runtime.platform import array_at
from nullsteer.kernels.runtime.state import Double1, Int1, Real1, StridedReal1
from nullsteer.kernels.spatial.azimuth import UNKNOWN_AZIMUTH


class DirectionReadout(NamedTuple):
    """The arrays are (talkers,), and other stages write them."""

    delays: StridedReal1  # seconds by which the first microphone hears the talker after the second
    is_located: Int1  # empty where any talker who has spoken has a delay
    speech_seconds: Double1
    azimuths: Real1  # degrees; empty without a microphone array
    spacing: float  # metres; NaN where it is unknown, or where there is an array


@c_function
def read_directions(state: DirectionReadout, delays_address: int, degrees_address: int) -> None:
    """Fill two float32 arrays of (talkers,). An unknown value is NaN."""
    delays = array_at(delays_address, (len(state.delays),), np.float32)
    degrees = array_at(degrees_address, (len(state.delays),), np.float32)
    for k in range(len(delays)):
        is_known = state.is_located[k] != 0 if len(state.is_located) else state.speech_seconds[k] > 0
        delays[k], degrees[k] = state.delays[k] if is_known else math.nan, math.nan
        if is_known and len(state.azimuths) and state.azimuths[k] != UNKNOWN_AZIMUTH:
            degrees[k] = state.azimuths[k]
        elif is_known and state.spacing > 0:
            degrees[k] = math.degrees(math.asin(min(max(delays[k] * SPEED_OF_SOUND / state.spacing, -1.0), 1.0)))
