"""The time-frequency grid of an STFT. It converts constants in hertz and seconds to filter coefficients."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.kernels.runtime.lanes import LANES

MAX_SPEECH_HZ = 8000.0  # speech has too little energy above it for any estimate


class Grid(NamedTuple):
    width: int  # bins, padded to whole lanes
    bin_hz: float
    hop_seconds: float

    @property
    def frequencies(self) -> NDArray[np.float64]:
        return np.arange(self.width, dtype=np.float64) * self.bin_hz

    @property
    def speech_width(self) -> int:
        """The number of bins up to MAX_SPEECH_HZ, in whole lanes."""
        return max(min(round(MAX_SPEECH_HZ / self.bin_hz), self.width - 1) // LANES, 1) * LANES

    def get_pole(self, hertz: float) -> float:
        """The pole with which `smooth_bins` decays by e over `hertz`."""
        return math.exp(-self.bin_hz / hertz) if hertz else 0.0

    def get_alpha(self, seconds: float) -> float:
        """The weight of a new frame in a moving average with the time constant `seconds`."""
        return 1 - math.exp(-self.hop_seconds / seconds)
