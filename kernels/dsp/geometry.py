"""Converts delays and positions to angles. It imports no Numba, so that the lab can use it too."""

from typing import Any

import numpy as np

SPEED_OF_SOUND = 343.0  # metres per second


def delay_to_degrees(delays: Any, spacing: float) -> Any:
    """The angle from broadside, positive towards microphone 2."""
    return np.degrees(np.arcsin(np.clip(delays * SPEED_OF_SOUND / spacing, -1, 1)))


def get_line_azimuth(positions: Any) -> float | None:
    """The azimuth of the line through `positions`, (mics, 3), seen from above. None if they are not collinear."""
    planar = np.asarray(positions)[:, :2]
    _, extents, axes = np.linalg.svd(planar - planar.mean(0))
    return float(np.degrees(np.arctan2(axes[0, 1], axes[0, 0]))) if extents[1] < 0.01 * extents[0] else None
