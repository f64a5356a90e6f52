"""The peak of a cross-correlation."""

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.state import Real1


@kernel
def find_peak(correlation: Real1, max_lag: int, sign: float) -> tuple[float, float]:
    """The height and the parabolically interpolated lag of the maximum of circular sign·correlation within ±max_lag."""
    best = 0
    for lag in range(-max_lag, max_lag + 1):
        if sign * correlation[lag] > sign * correlation[best]:
            best = lag
    before, peak, after = sign * correlation[best - 1], sign * correlation[best], sign * correlation[best + 1]
    return peak, best + min(max(0.5 * (after - before) / max(2 * peak - before - after, EPSILON), -0.5), 0.5)
