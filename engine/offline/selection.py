"""One output from a recording's talkers: whoever is nearest a direction."""

from typing import Any

import numpy as np

from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.spatial.azimuth import UNKNOWN_AZIMUTH, Sector, find_nearest_talker
from nullsteer.offline.rendering import Rendered


def select_direction(sector: Sector, target_degrees: float, rendered: Rendered, hop: int) -> Rendered:
    signals, is_active, has_failed, directions = rendered
    selected = [NO_TALKER]
    for azimuths in np.nan_to_num(directions[:, :, 1], nan=UNKNOWN_AZIMUTH):
        selected.append(find_nearest_talker(sector, np.ascontiguousarray(azimuths), target_degrees, selected[-1]))
    is_selected: Any = np.equal.outer(selected[1:], range(len(signals)))
    output, frames = np.zeros_like(signals[:1]), np.arange(len(is_selected))
    for talker in np.flatnonzero(is_selected.any(axis=0)):
        output += signals[talker] * np.interp(np.arange(signals.shape[1]) / hop, frames, is_selected[:, talker])
    direction = np.where(is_selected.any(axis=1, keepdims=True), directions[frames, selected[1:]], np.nan)
    is_active, has_failed = ((flags & is_selected).any(axis=1, keepdims=True) for flags in (is_active, has_failed))
    return Rendered(signals=output, is_active=is_active, has_failed=has_failed, directions=direction[:, None])
