"""Estimates a talker's azimuth by steered response power, and finds the talker nearest a direction.

A spatial covariance gives a cross-correlation for each pair of microphones, and a direction's response is their sum
at its delays. Elevation shortens the delays, so it is searched too, and then discarded.
"""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND, get_line_azimuth
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.lanes import lanes, make_complex, sum_lanes
from nullsteer.kernels.runtime.state import Complex1, Complex2, Real1, Real2, aligned_copy

LAG_SECONDS = 1 / 96_000  # a correlation's resolution: a twelfth of a cycle at 8 kHz
STEP_DEGREES = 2
ELEVATIONS_DEGREES = 0, 10, 20, 28, 35, 42, 49, 56, 63, 70
HYSTERESIS_DEGREES = 5  # in favour of the selected talker
UNKNOWN_AZIMUTH = -1.0


class AzimuthSearch(NamedTuple):
    mic_count: int
    steering: Complex2 = Shape("lag_count", "bins")
    lags: Real2 = Shape(0, "directions")  # a row for each pair: fractional indices into `correlation`
    azimuths: Real1 = Shape("directions")  # none where the positions are unknown
    cross: Complex1 = Shape("bins")
    correlation: Real1 = Shape("lag_count")
    response: Real1 = Shape("directions")


def create_azimuth_search(positions: Any, frequencies: Any) -> AzimuthSearch:
    """A linear array resolves neither its two sides nor elevation: it searches the side towards +x and +y."""
    if positions is None or len(positions) < 2:
        sizes = dict.fromkeys(["bins", "lag_count", "directions"], 0)
        return allocate_state(AzimuthSearch, mic_count=0, **sizes)
    positions, line = np.asarray(positions), get_line_azimuth(positions)
    azimuths, elevations = np.arange(0.0, 360, STEP_DEGREES).ravel(), np.array(ELEVATIONS_DEGREES)
    if line is not None:
        broadside = (line + 134) % 180 - 44
        azimuths, elevations = (broadside + np.arange(-90, 91, STEP_DEGREES)).round() % 360, elevations[:1]
    elif np.ptp(positions[:, 2]):
        elevations = np.concatenate([elevations, -elevations[1:]])
    a, e = np.radians(np.meshgrid(azimuths, elevations)).reshape(2, -1)
    directions = np.array([np.cos(a) * np.cos(e), np.sin(a) * np.cos(e), np.sin(e)])
    delays = np.array([first - second for first, second in combinations(positions, 2)]) @ directions / SPEED_OF_SOUND
    max_lag = math.ceil(np.abs(delays).max() / LAG_SECONDS) + 1
    lag_seconds = np.arange(-max_lag, max_lag + 1) * LAG_SECONDS
    return allocate_state(
        AzimuthSearch,
        mic_count=len(positions),
        steering=aligned_copy(np.exp(-2j * np.pi * np.outer(lag_seconds, frequencies))),
        lags=aligned_copy(delays / LAG_SECONDS + max_lag),
        azimuths=aligned_copy(np.tile(azimuths, len(elevations))),
        bins=len(frequencies),
        lag_count=len(lag_seconds),
        directions=len(a),
    )


@kernel
def estimate_azimuth(state: AzimuthSearch, covariance: Real2, weights: Real1) -> float:
    """Return degrees. `covariance` is (mics², bins) in the planes of hermitian.py, and `weights` is (bins,)."""
    mics, cross, correlation, response, pair = state.mic_count, state.cross, state.correlation, state.response, 0
    response[:] = 0
    for i in range(mics):
        for j in range(i + 1, mics):
            for f in lanes(len(cross)):
                confidence = weights[f] / (weights[f] + 1)
                cross[f] = make_complex(covariance[i * mics + j, f], covariance[j * mics + i, f]) * confidence
            for lag in range(len(correlation)):
                total = 0.0
                for f in lanes(len(cross)):
                    total += (cross[f] * state.steering[lag, f]).real
                correlation[lag] = sum_lanes(total)
            for direction in range(len(response)):
                lag = int(state.lags[pair, direction])
                fraction = state.lags[pair, direction] - lag
                response[direction] += correlation[lag] + fraction * (correlation[lag + 1] - correlation[lag])
            pair += 1
    best = 0
    for direction in range(len(response)):
        best = direction if response[direction] > response[best] else best
    return state.azimuths[best] if len(response) else UNKNOWN_AZIMUTH


class Sector(NamedTuple):
    tolerance_degrees: float
    mirror_degrees: float  # the azimuth across which directions are mirrored, for a linear array
    is_mirrored: int


@formula
def _get_angle(a: float, b: float) -> float:
    return abs((a - b + 180) % 360 - 180)


@kernel
def find_nearest_talker(sector: Sector, azimuths: Real1, target_degrees: float, selected: int) -> int:
    nearest, min_angle = NO_TALKER, sector.tolerance_degrees
    for k in range(len(azimuths)):
        angle = _get_angle(azimuths[k], target_degrees)
        if sector.is_mirrored:
            angle = min(angle, _get_angle(2 * sector.mirror_degrees - azimuths[k], target_degrees))
        angle -= HYSTERESIS_DEGREES * (k == selected)
        if azimuths[k] != UNKNOWN_AZIMUTH and angle <= min_angle:
            nearest, min_angle = k, angle
    return nearest
