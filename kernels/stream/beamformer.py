"""The worker's stage that learns each slot's distortionless beamformer from the network's past estimates.

The equations are those of spatial/beamformer.py. The correlation with the estimate is renewed while the slot is active,
and the covariance mostly while the others are, so neither a pause nor a monologue erases a talker.
"""

from typing import NamedTuple

from nullsteer.kernels.dsp.hermitian import get_element
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.stft import Analysis, analyse_frames
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sqrt, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Complex3, Int1, Real1, Real2, Real4
from nullsteer.kernels.spatial.beamformer import (
    add_correlation,
    add_covariance,
    compute_weights,
    count_planes,
    solve_filter,
)

ACTIVE_FRACTION = 0.05  # of its microphone's energy: a slot then counts as half active
IDLE_RATE = 0.1  # of the covariance's update while no other slot is active
PRIOR_WEIGHT = 0.2  # of the filter that passes the reference microphone


class Beamformers(NamedTuple):
    rate: float  # the fraction of the statistics that a frame replaces
    level_rate: float
    reference_mics: Int1  # (slots,)
    microphones: Complex2  # (mics, bins)
    estimates: Complex2  # (slots, bins)
    demixing: Adaptive[Complex3]  # (slots, mics, bins)
    statistics: Adaptive[Real4] = Shape("slots", "sweeps", "planes", LANES)
    level: Adaptive[Real1] = Shape("bins")  # the microphones' mean power
    activities: Real1 = Shape("slots")  # from 0 to 1
    scratch: Real2 = Shape(2, "padded_bins")
    weights: Real2 = Shape(2, "bins")
    system: Real2 = Shape("planes", LANES)
    solution: Real2 = Shape("parts", LANES)


def create_beamformers(
    microphones: Complex2, estimates: Complex2, demixing: Complex3, reference_mics: Int1, rate: float, level_rate: float
) -> Beamformers:
    slot_count, mic_count, width = demixing.shape
    return allocate_state(
        Beamformers,
        rate=rate,
        level_rate=level_rate,
        reference_mics=reference_mics,
        microphones=microphones,
        estimates=estimates,
        demixing=demixing,
        slots=slot_count,
        bins=width,
        padded_bins=width + 2 * LANES,
        sweeps=width // LANES,
        planes=count_planes(mic_count),
        parts=2 * mic_count,
    )


@helper
def analyze_estimates(state: Analysis) -> None:
    """A stage of its own, so that a profile lists it apart from the microphones' analysis."""
    analyse_frames(state)


@helper
def _measure_activities(state: Beamformers) -> float:
    """Fill `state.activities`, and return their sum."""
    activity_sum = 0.0
    for slot in range(len(state.estimates)):
        microphone, estimate = state.microphones[state.reference_mics[slot]], state.estimates[slot]
        energy = rest_energy = 0.0
        for f in lanes(len(estimate)):
            energy = energy + abs_squared(estimate[f])
            rest_energy = rest_energy + abs_squared(microphone[f] - estimate[f])
        state.activities[slot] = sum_lanes(energy) / (sum_lanes(energy + ACTIVE_FRACTION * rest_energy) + EPSILON)
        activity_sum += state.activities[slot]
    return activity_sum


@helper
def _update_slot(state: Beamformers, slot: int, interference: float) -> None:
    x = state.microphones
    estimate = state.estimates[slot]
    mic = state.reference_mics[slot]
    activity = state.activities[slot]
    out, system, covariance_planes = lane_index(0), state.system, len(x) * len(x)
    compute_weights(x[mic], estimate, state.level, state.scratch, state.weights)
    for f in lanes(len(estimate)):
        planes = state.statistics[slot, f.start // LANES]
        for plane in range(len(planes)):
            planes[plane, out] *= 1 - state.rate * (interference if plane < covariance_planes else activity)
        add_covariance(x, f, interference * state.weights[0, f], planes, out)
        add_correlation(x, f, activity * state.weights[1, f] * estimate[f], planes, out)
        for plane in range(len(planes)):
            system[plane, out] = planes[plane, out]
        solve_filter(system, mic, True, state.solution)
        prior = PRIOR_WEIGHT / (sqrt(abs_squared(get_element(planes[covariance_planes:], mic))) + PRIOR_WEIGHT)
        for column in range(len(x)):
            state.demixing[slot, column, f] = (1 - prior) * conj(get_element(state.solution, column))
        state.demixing[slot, mic, f] += prior


@kernel
def update_beamformers(state: Beamformers) -> None:
    """Update every slot's statistics and demixing row. A frame of digital silence is skipped."""
    x, level, energy = state.microphones, state.level, 0.0
    for mic in range(len(x)):
        for f in lanes(len(level)):
            energy += abs_squared(x[mic, f])
    if sum_lanes(energy) < EPSILON:
        return
    for f in lanes(len(level)):
        summed = 0.0
        for mic in range(len(x)):
            summed += abs_squared(x[mic, f])
        level[f] += state.level_rate * (summed * (1 / len(x)) - level[f])
    activity_sum = _measure_activities(state)
    for slot in range(len(state.estimates)):
        _update_slot(state, slot, min(activity_sum - state.activities[slot] + IDLE_RATE, 1.0))
