"""Estimates an echo's bulk delay, in whole hops, from the phase coherence of the microphones with past references."""

from typing import Any, NamedTuple

from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Complex1, Complex2, Complex3, Real1

MAX_DELAY_SECONDS = 0.5
COHERENCE_SECONDS = 0.8  # time constant
CHANCE_RATIO = 1.2  # to the coherence of unrelated signals, above which it counts
HYSTERESIS_RATIO = 2.0  # of another delay's excess coherence to the current one's


class Coherence(NamedTuple):
    """Between the phases of several signals and those of several regressors, over the bins of speech."""

    alpha: float
    cross: Adaptive[Complex3] = Shape("regressors", "signals", "bins")
    chance: Adaptive[Real1] = Shape("regressors")  # the expected mean square of `cross` for unrelated signals
    excess: Adaptive[Real1] = Shape("regressors")  # its mean square above CHANCE_RATIO times that


def create_coherence(regressors: int, signals: int, grid: Grid) -> Coherence:
    alpha = grid.get_alpha(COHERENCE_SECONDS)
    return allocate_state(Coherence, alpha=alpha, regressors=regressors, signals=signals, bins=grid.speech_width)


@formula
def normalize_phase(z: Any) -> Any:
    return z / sqrt(abs_squared(z) + EPSILON)


@kernel
def update_coherence(state: Coherence, row: int, phases: Complex2, regressor: Complex1) -> None:
    """Add one frame for regressor `row`. `phases` is (signals, bins), of unit magnitude."""
    cross, alpha, cross_power, product_power = state.cross[row], state.alpha, 0.0, 0.0
    for f in lanes(cross.shape[1]):
        x = conj(normalize_phase(regressor[f]))
        for k in range(len(cross)):
            product = phases[k, f] * x
            cross[k, f] += alpha * (product - cross[k, f])
            cross_power, product_power = cross_power + abs_squared(cross[k, f]), product_power + abs_squared(product)
    state.chance[row] = (1 - alpha) ** 2 * state.chance[row] + alpha**2 * sum_lanes(product_power) / cross.size
    state.excess[row] = max(sum_lanes(cross_power) / cross.size - CHANCE_RATIO * state.chance[row], 0.0)


@kernel
def select_delay(state: Coherence, reference_count: int, delay_hops: int) -> int:
    """The new delay: one hop less than the most coherent lag. `state` has a row for each lag and reference."""
    excess, best, current_excess = state.excess, 0, 0.0
    for row in range(len(excess)):
        best = row if excess[row] > excess[best] else best
        if max(row // reference_count - 1, 0) == delay_hops:
            current_excess = max(current_excess, excess[row])
    if excess[best] > max(HYSTERESIS_RATIO * current_excess, (CHANCE_RATIO - 1) * state.chance[best]):
        return max(best // reference_count - 1, 0)
    return delay_hops
