"""From a signature to the delays between the microphones, and to an azimuth where their positions are known."""

from typing import Any

import numpy as np

from nullsteer.graph.geometry import get_max_delay
from nullsteer.kernels.runtime.state import aligned_copy
from nullsteer.kernels.spatial.azimuth import create_azimuth_search, estimate_azimuth
from nullsteer.kernels.spatial.delay import create_delay_search, estimate_delay
from nullsteer.offline.segments import SIGNATURE_BINS

MIN_WEIGHT = 0.3  # of a signature's mean bin, for it to give a direction


class Locator:
    def __init__(self, bin_hz: float, mic_count: int, positions: Any) -> None:
        """`positions` is (mics, 3) in metres, or None."""
        self.frequencies_hz: Any = bin_hz * np.arange(SIGNATURE_BINS)
        self._delay_search = create_delay_search(mic_count, bin_hz, get_max_delay(positions))
        self._azimuth_search = create_azimuth_search(positions, self.frequencies_hz)

    def estimate_delay(self, planes: Any, weight: Any, first: int, second: int) -> tuple[float, float]:
        """Return the delay in seconds of microphone `first` after `second`, and its fit from 0 to 1."""
        return estimate_delay(self._delay_search, *_normalize_planes(planes, weight), first, second)

    def estimate_direction(self, planes: Any, weight: Any) -> tuple[float, float]:
        """Return the delay of microphone 1 after microphone 2, and the azimuth. An unknown value is NaN."""
        if weight.mean() < MIN_WEIGHT:
            return np.nan, np.nan
        delay = self.estimate_delay(planes, weight, 0, min(1, len(planes) - 1))[0]
        if not len(self._azimuth_search.azimuths):
            return delay, np.nan
        return delay, estimate_azimuth(self._azimuth_search, *_normalize_planes(planes, weight))


def _normalize_planes(planes: Any, weight: Any) -> tuple[Any, Any]:
    return aligned_copy(planes / (weight + 1e-9)), aligned_copy(weight)
