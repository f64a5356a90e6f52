"""Estimates the delay of a talker between two microphones from their signature, by GCC-PHAT."""

from typing import NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.peaks import find_peak
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, make_complex, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import Complex2, Real1, Real2

LAG_COUNT = 2048
MAGNITUDE_FLOOR = 0.03  # of a signature's entry, below which its phase counts less
CONFIDENT_WEIGHT = 0.5  # at which a bin counts half


class DelaySearch(NamedTuple):
    mic_count: int
    lag_seconds: float
    max_lag: int
    cross: Complex2 = Shape(1, fft.get_padded_bin_count(LAG_COUNT))
    correlation: Real2 = Shape(1, LAG_COUNT)


def create_delay_search(mic_count: int, bin_hz: float, max_delay_seconds: float) -> DelaySearch:
    lag_seconds = 1 / (bin_hz * LAG_COUNT)
    max_lag = min(int(max_delay_seconds / lag_seconds) + 1, LAG_COUNT // 2 - 2)
    return allocate_state(DelaySearch, mic_count=mic_count, lag_seconds=lag_seconds, max_lag=max_lag)


@kernel
def estimate_delay(
    state: DelaySearch, signature: Real2, weights: Real1, first: int, second: int
) -> tuple[float, float]:
    """Return the seconds by which microphone `first` hears the talker after `second`, and the fit from 0 to 1."""
    if first == second:
        return 0.0, 1.0
    low, high, size, confidence_sum = min(first, second), max(first, second), state.mic_count, EPSILON
    for f in lanes(len(weights)):
        cross = make_complex(signature[low * size + high, f], signature[high * size + low, f])
        confidence = weights[f] / (weights[f] + CONFIDENT_WEIGHT)
        state.cross[0, f] = cross * (confidence / (sqrt(abs_squared(cross)) + MAGNITUDE_FLOOR))
        confidence_sum += confidence
    fft.inverse_fft(state.cross, state.correlation)
    peak, lag = find_peak(state.correlation[0], state.max_lag, 1.0)
    return state.lag_seconds * (lag if first < second else -lag), peak * (LAG_COUNT / 2) / sum_lanes(confidence_sum)
