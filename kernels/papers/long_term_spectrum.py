"""The long-term spectrum. Dividing powers by it removes the input's level and spectral tilt."""

from typing import NamedTuple

from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Real1, Real2

MEAN_SECONDS = 10.0  # time constant
SMOOTHING_HZ = 76.0
POWER_FLOOR = 1e-4  # of the mean over bins: limits the gain of an empty band
MAX_POWER_RATIO = 100.0  # of a frame to the spectrum, after a tenth of MEAN_SECONDS: limits the effect of a bang
MAX_IMBALANCE_RATIO = 6.0  # of two channels' powers: more is taken for a gain mismatch, and compensated
DEAD_POWER_RATIO = 10**-5.5  # to the loudest channel: limits that compensation


class LongTermSpectrum(NamedTuple):
    speech_width: int
    alpha: float
    pole: float
    frame_count: Adaptive[Real1] = Shape(1)  # float32 saturates after days, when it no longer matters
    psd: Adaptive[Real2] = Shape("channels", "bins")
    inverse_psd: Adaptive[Real2] = Shape("channels", "bins")  # gains / common_psd
    common_psd: Real1 = Shape("bins")  # smoothed
    gains: Real1 = Shape("channels")


def create_long_term_spectrum(grid: Grid, channels: int) -> LongTermSpectrum:
    alpha, pole = grid.get_alpha(MEAN_SECONDS), grid.get_pole(SMOOTHING_HZ)
    return allocate_state(
        LongTermSpectrum, speech_width=grid.speech_width, alpha=alpha, pole=pole, channels=channels, bins=grid.width
    )


@helper
def _get_mean(values: Real1, count: int) -> float:
    total = 0.0
    for f in lanes(count):
        total += values[f]
    return sum_lanes(total) / count


@kernel
def invert_spectrum(state: LongTermSpectrum) -> None:
    psd, common, gains, (channels, width), max_power = state.psd, state.common_psd, state.gains, state.psd.shape, 0.0
    for k in range(channels):
        gains[k] = _get_mean(psd[k], state.speech_width)
        max_power = max(max_power, gains[k])
    for k in range(channels):
        ratio = max_power / (gains[k] + DEAD_POWER_RATIO * max_power + EPSILON)
        gains[k] = max(min((ratio / MAX_IMBALANCE_RATIO) ** 2, ratio), 1)
    for f in lanes(width):
        power = 0.0
        for k in range(channels):
            power += psd[k, f] * (gains[k] / channels)
        common[f] = power
    smooth_bins(common, state.pole, common)
    floor = POWER_FLOOR * _get_mean(common, state.speech_width) + EPSILON
    for f in lanes(width):
        inverse = 1 / (common[f] + floor)
        for k in range(channels):
            state.inverse_psd[k, f] = gains[k] * inverse


@kernel
def update_spectrum(state: LongTermSpectrum, x: Complex2) -> None:
    """Add one frame, (channels, bins). Until MEAN_SECONDS the spectrum is a plain mean."""
    alpha, is_settled = max(state.alpha, 1 / (state.frame_count[0] + 1)), state.frame_count[0] * state.alpha > 0.1
    for k in range(len(x)):
        for f in lanes(state.psd.shape[1]):
            power = abs_squared(x[k, f])
            power = min(power, MAX_POWER_RATIO / state.inverse_psd[k, f]) if is_settled else power
            state.psd[k, f] += alpha * (power - state.psd[k, f])
    state.frame_count[0] += 1
    invert_spectrum(state)
