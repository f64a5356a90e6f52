"""Each talker's time difference of arrival (TDOA): the delays that best fit the phases of its column of W⁻¹.

For two microphones that column is the direction which the other output nulls. A delay is positive when the sound
reaches the first microphone later. A talker has one path to each microphone but the first.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.grid import MAX_SPEECH_HZ, Grid
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.peaks import find_peak
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sqrt
from nullsteer.kernels.runtime.state import Adaptive, Complex1, Complex3, Real2, Real3

BAND_HZ = 62.5  # bins are pooled into bands of this width, which resolve delays up to ±8 ms


class Directions(NamedTuple):
    bin_hz: float
    band_bins: int
    band_count: int
    max_delay_seconds: float  # between neighbouring microphones
    observed: Complex3 = Shape("talkers", "paths", "bins")  # the phase relative to the first microphone
    model: Adaptive[Complex3] = Shape("talkers", "paths", "bins", fill=1)  # the phase that the delay predicts
    delay: Adaptive[Real2] = Shape("talkers", "paths")  # seconds
    quality: Adaptive[Real2] = Shape("talkers", "paths")  # of the fit, from 0 to 1
    bands: Complex3 = Shape("talkers", "paths", "lag_bins")
    correlation: Real3 = Shape("talkers", "paths", "lags")  # from −1 to 1


def create_directions(talkers: int, grid: Grid, max_delay_seconds: float, lags: int) -> Directions:
    band_bins = max(1, round(BAND_HZ / grid.bin_hz))
    sizes = {"talkers": talkers, "paths": talkers - 1, "bins": grid.width, "lags": lags}
    return allocate_state(
        Directions,
        bin_hz=grid.bin_hz,
        band_bins=band_bins,
        band_count=min(int(MAX_SPEECH_HZ / grid.bin_hz), grid.width - LANES, band_bins * lags // 2) // band_bins,
        max_delay_seconds=max_delay_seconds,
        lag_bins=fft.get_padded_bin_count(lags),
        **sizes,
    )


@helper
def _fill_plane_wave(radians_per_bin: float, sign: float, wave: Complex1) -> None:
    """wave[f] = sign·e^(j·radians_per_bin·f)"""
    rotation, phase = cmath.exp(1j * radians_per_bin), sign + 0j
    for i in range(LANES):
        wave[i] = phase
        phase *= rotation
    current = wave[lane_index(0)]
    for f in lanes(len(wave)):
        wave[f] = current
        current *= phase * sign


@helper
def _pool_bands(state: Directions, observed: Complex1, bands: Complex1) -> None:
    scale = state.correlation.shape[2] / (2 * ((state.band_count - 1) * state.band_bins + EPSILON))
    for band in range(1, state.band_count):
        start = band * state.band_bins - state.band_bins // 2
        phases = observed[start : start + state.band_bins]
        real = imag = np.float32(0)
        for i in range(len(phases)):
            real, imag = real + phases[i].real, imag + phases[i].imag
        bands[band] = scale * complex(real, -imag)


@kernel
def fit_delays(state: Directions, mixing: Complex3) -> None:
    """By GCC-PHAT on `mixing`, (mics, talkers, bins)."""
    talkers, paths, lags = state.correlation.shape
    for k in range(talkers):
        for path in range(paths):
            for f in lanes(mixing.shape[2]):
                cross = mixing[1 + path, k, f] * conj(mixing[0, k, f])
                state.observed[k, path, f] = cross / sqrt(abs_squared(cross) + EPSILON)
            _pool_bands(state, state.observed[k, path], state.bands[k, path])
    fft.inverse_fft(state.bands.reshape(talkers * paths, -1), state.correlation.reshape(talkers * paths, -1))

    lag_seconds = 1 / (state.bin_hz * state.band_bins * lags)
    for path in range(paths):
        max_lag, polarity = min(int(state.max_delay_seconds * (path + 1) / lag_seconds) + 1, lags // 2 - 2), 0.0
        for k in range(talkers):
            correlation = state.correlation[k, path]
            polarity += find_peak(correlation, max_lag, 1.0)[0] - find_peak(correlation, max_lag, -1.0)[0]
        sign = 1.0 if polarity >= 0 else -1.0  # a microphone may be wired in reverse
        for k in range(talkers):
            state.quality[k, path], lag = find_peak(state.correlation[k, path], max_lag, sign)
            state.delay[k, path] = lag * lag_seconds
            _fill_plane_wave(2 * math.pi * state.bin_hz * state.delay[k, path], sign, state.model[k, path])


@helper
def swap_delays(state: Directions, a: int, b: int) -> None:
    for path in range(state.delay.shape[1]):
        state.delay[a, path], state.delay[b, path] = state.delay[b, path], state.delay[a, path]
        state.quality[a, path], state.quality[b, path] = state.quality[b, path], state.quality[a, path]
        for f in lanes(state.model.shape[2]):
            state.model[a, path, f], state.model[b, path, f] = state.model[b, path, f], state.model[a, path, f]
