"""Directions in degrees, where the microphones' positions are known."""

from typing import Any

import numpy as np

from nullsteer.config.limits import MAX_SPACING_METRES
from nullsteer.config.settings import Settings
from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND, delay_to_degrees, get_line_azimuth
from nullsteer.kernels.spatial import azimuth

SPACING_TOLERANCE = 1.1


def get_mic_positions(settings: Settings, mic_count: int) -> Any:
    """(mics, 3), or None. With only a spacing they lie along y, so that an azimuth is the angle from broadside."""
    if mic_count < 2 or not (settings.array or settings.spacing):
        return None
    return np.array(settings.array) if settings.array else np.outer(range(mic_count), [0, settings.spacing or 0, 0])


def get_max_delay(positions: Any) -> float:
    """Return the seconds that a delay between two of the microphones cannot exceed. `positions` may be None."""
    metres = MAX_SPACING_METRES if positions is None else np.linalg.norm(np.ptp(positions, axis=0))
    return float(SPACING_TOLERANCE * metres / SPEED_OF_SOUND)


def get_reported_degrees(settings: Settings, delays: Any, azimuths: Any) -> Any:
    """Azimuths with the setting `array`, angles from broadside with `spacing`, and otherwise NaN."""
    if settings.array:
        return np.where(np.isnan(delays) | (azimuths == azimuth.UNKNOWN_AZIMUTH), np.nan, azimuths)
    return delay_to_degrees(delays, settings.spacing or np.nan)


def create_sector(settings: Settings, positions: Any) -> azimuth.Sector:
    line, tolerance = get_line_azimuth(positions), settings.toward_within
    return azimuth.Sector(tolerance_degrees=tolerance, mirror_degrees=line or 0.0, is_mirrored=line is not None)
