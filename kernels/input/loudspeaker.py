"""The parameters that all echo paths share: the loudspeaker's volume, its clock and its distortion.

Every bin of every microphone depends on each, so weighted least squares tracks them far faster than the paths' own
filters could. The distortion is a memoryless polynomial before the linear paths: a Hammerstein model.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.lanes import conj, lanes, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Complex3, Real1, Real2, aligned_copy

GAIN, SHIFT, FIRST_TERM = range(3)  # indices in the parameter vector: relative gain, delay in samples, polynomial
TERM_COUNT = 3
PARAMETER_COUNT = FIRST_TERM + TERM_COUNT
TRACKING_SECONDS = 0.25  # time constant of the gain and the shift
DISTORTION_SECONDS = 10.0  # time constant
DRIFT_SECONDS = 1.0  # time constant with which a persistent shift becomes clock drift
PEAK_SECONDS = 120.0  # time constant
GAIN_DEVIATION = 0.03  # prior standard deviation of one step
SHIFT_DEVIATION_SECONDS = 6e-6
TERM_DEVIATION = 0.1
MAX_DRIFT_RATIO = 5e-4
MAX_STEP = 0.5
MAX_COEFFICIENT = 4.0
ITERATION_COUNT = 20


class Loudspeaker(NamedTuple):
    decays: Real1  # (PARAMETER_COUNT,) square roots of the forgetting factors
    ridge: Real1  # (PARAMETER_COUNT,)
    drift_alpha: float
    max_drift: float
    peak_decay: float
    information: Adaptive[Real2] = Shape(PARAMETER_COUNT, PARAMETER_COUNT)
    gradient: Real1 = Shape(PARAMETER_COUNT)
    step: Real1 = Shape(PARAMETER_COUNT)
    drift: Adaptive[Real1] = Shape(1)  # samples per hop
    coefficients: Adaptive[Real1] = Shape(TERM_COUNT)
    peak: Adaptive[Real1] = Shape(1)  # of the references, decaying


def create_loudspeaker(grid: Grid, rate: int) -> Loudspeaker:
    time_constants = [TRACKING_SECONDS] * FIRST_TERM + [DISTORTION_SECONDS] * TERM_COUNT
    deviations = np.array([GAIN_DEVIATION, SHIFT_DEVIATION_SECONDS * rate] + [TERM_DEVIATION] * TERM_COUNT)
    return allocate_state(
        Loudspeaker,
        decays=aligned_copy(np.sqrt([1 - grid.get_alpha(seconds) for seconds in time_constants])),
        ridge=aligned_copy(deviations**-2),
        drift_alpha=grid.get_alpha(DRIFT_SECONDS),
        max_drift=MAX_DRIFT_RATIO * grid.hop_seconds * rate,
        peak_decay=1 - grid.get_alpha(PEAK_SECONDS),
    )


@kernel
def apply_distortion(linear: float, coefficients: Real1, peak: float, x: Real1, out: Real1) -> None:
    """out = x·(linear + a·|u| + b·u + c·u²), with coefficients (a, b, c) and u = x / peak, clipped to ±1."""
    scale, one = np.float32(1 / max(peak, 1e-30)), np.float32(1)
    gain, a, b, c = np.float32(linear), coefficients[0], coefficients[1], coefficients[2]
    for i in range(len(out)):
        u = min(max(x[i] * scale, -one), one)
        out[i] = x[i] * (gain + a * abs(u) + u * (b + c * u))


@formula
def _clip_value(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@formula
def _get_weighted_product(a: Complex2, b: Complex2, weight: Real1) -> float:
    product = 0.0
    for mic in range(len(a)):
        for f in lanes(len(weight)):
            product += weight[f] * (a[mic, f] * conj(b[mic, f])).real
    return sum_lanes(product) / len(a)


@kernel
def update_loudspeaker(state: Loudspeaker, jacobian: Complex3, error: Complex2, weight: Real1) -> None:
    """One Gauss-Newton step, solved by Gauss-Seidel. The caller applies its gain and shift to the paths.

    `jacobian` is (PARAMETER_COUNT, mics, bins), `error` (mics, bins), and `weight` each bin's inverse variance.
    """
    information, step = state.information, state.step
    for i in range(PARAMETER_COUNT):
        state.gradient[i], step[i] = _get_weighted_product(jacobian[i], error, weight), 0
        for j in range(i, PARAMETER_COUNT):
            product = _get_weighted_product(jacobian[i], jacobian[j], weight)
            information[i, j] = information[j, i] = state.decays[i] * state.decays[j] * information[i, j] + product
    for _ in range(ITERATION_COUNT):
        for i in range(PARAMETER_COUNT):
            residual = state.gradient[i] - state.ridge[i] * step[i]
            for j in range(PARAMETER_COUNT):
                residual -= information[i, j] * step[j]
            step[i] = _clip_value(step[i] + residual / (information[i, i] + state.ridge[i]), MAX_STEP)
    state.drift[0] = _clip_value(state.drift[0] + state.drift_alpha * step[SHIFT], state.max_drift)
    for term in range(TERM_COUNT):
        state.coefficients[term] = _clip_value(state.coefficients[term] + step[FIRST_TERM + term], MAX_COEFFICIENT)
