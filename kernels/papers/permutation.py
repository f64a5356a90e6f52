"""Permutation alignment. Each bin is separated independently, so its outputs are in an arbitrary order.

For each pair of outputs, four cues are summed: the fitted delays, which microphone each talker is louder at, the
envelope correlation, and the null directions of Mukai et al., which need the spacing and fail where the phase wraps.
"""

import cmath
import math
from typing import Any, NamedTuple

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND
from nullsteer.kernels.dsp.matrices import EPSILON, invert_matrices, swap_rows
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.papers.output_order import OutputOrder, update_output_order
from nullsteer.kernels.papers.scaling import project_back
from nullsteer.kernels.papers.tdoa import Directions, fit_delays, swap_delays
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lanes, sqrt, sum_lanes, where
from nullsteer.kernels.runtime.state import Adaptive, Complex3, Int1, Real1, Real3

LEVEL_WEIGHT = 3.6  # relative to delays that fit perfectly
ENVELOPE_WEIGHT = 36.0
NULL_WEIGHT = 1e4  # per radian: where the paper's rule applies, it decides
MAX_VOWEL_HZ = 2500.0  # the envelope cue fades above it: a talker's fricatives come between its vowels
PHASE_FLOOR = 0.03  # where two talkers' phases differ by less, the delay cue is weak
LOW_BAND_HZ = 1200.0  # the bins below it may overrule the fitted delays
LOW_BAND_MARGIN = 0.16  # by which their mean delay cue must be negative for that


class Aligner(NamedTuple):
    enabled: int  # 0 fits the delays and keeps the order
    update_interval: int  # jobs
    spacing: float  # metres; 0 disables the null directions
    pole: float  # of the smoothing across bins
    margin: float  # by which the other order must fit better
    w: Complex3  # (talkers, mics, bins)
    talker_state: Real3  # (talkers, any, bins), permuted with `w`
    correlation: Real3  # (talkers, talkers, bins) of the envelopes; zero if the estimator has none
    directions: Directions
    order: OutputOrder
    job_count: Adaptive[Int1] = Shape(1)
    agreement: Real1 = Shape("bins")  # positive where two outputs are in the right order
    mixing: Complex3 = Shape("talkers", "talkers", "bins")
    scratch: Complex3 = Shape("talkers", "talkers", "bins")


@formula
def get_null_direction(w1: complex, w2: complex, omega: float, spacing: float) -> float:
    """(7) of Mukai et al., with the minus sign that it lacks in print: the angle that the row (w1, w2) nulls."""
    sine = cmath.phase(-w1 * w2.conjugate()) * SPEED_OF_SOUND / (spacing * omega)
    return math.asin(min(max(sine, -1.0), 1.0))


@helper
def _add_null_cue(w: Complex3, spacing: float, bin_hz: float, agreement: Real1) -> None:
    """Section 2.3 of Mukai et al.: the first output nulls the greater angle."""
    for f in range(1, min(int(SPEED_OF_SOUND / (2 * spacing * bin_hz)), len(agreement))):
        omega = 2 * math.pi * bin_hz * f
        first = get_null_direction(w[0, 0, f], w[0, 1, f], omega, spacing)
        agreement[f] += NULL_WEIGHT * (first - get_null_direction(w[1, 0, f], w[1, 1, f], omega, spacing))


@helper
def _compute_level_cue(mixing: Complex3, a: int, b: int, cue: Real1) -> float:
    """From −1 to 1: whether each talker is louder at its own microphone, whatever the gains. Returns the mean."""
    total = 0.0
    for f in lanes(len(cue)):
        direct, crossed = abs_squared(mixing[a, a, f] * mixing[b, b, f]), abs_squared(mixing[a, b, f] * mixing[b, a, f])
        cue[f] = (direct - crossed) / (direct + crossed + EPSILON)
        total += cue[f]
    return sum_lanes(total) / len(cue)


@formula
def _get_delay_cue(directions: Directions, a: int, b: int, f: Any) -> Any:
    """From −1 to 1: whether two outputs' phases differ as their fitted delays predict."""
    observed, model, similarity, norm = directions.observed, directions.model, 0.0, PHASE_FLOOR
    for path in range(observed.shape[1]):
        product = (observed[a, path, f] - observed[b, path, f]) * conj(model[a, path, f] - model[b, path, f])
        similarity, norm = similarity + product.real, norm + sqrt(abs_squared(product))
    return similarity / norm


@helper
def _sum_cues(state: Aligner, a: int, b: int, mean_level: float) -> None:
    """Turn the level cue in `agreement` into its weighted sum with the delay cue and the envelope cue."""
    directions, c, agreement, quality, low_band = state.directions, state.correlation, state.agreement, 0.0, 0.0
    # The many high bins determine the delays, but the low ones hold the speech, so they decide the talkers' order.
    for f in lanes(min(int(LOW_BAND_HZ / directions.bin_hz), len(agreement))):
        low_band += _get_delay_cue(directions, a, b, f) + LOW_BAND_MARGIN
    if sum_lanes(low_band) < 0:
        swap_delays(directions, a, b)
    for path in range(len(c) - 1):
        quality += (directions.quality[a, path] + directions.quality[b, path]) / 2
    for f in lanes(len(agreement)):
        envelope_weight = ENVELOPE_WEIGHT / (1 + (f.start * directions.bin_hz / MAX_VOWEL_HZ) ** 4)
        agreement[f] *= LEVEL_WEIGHT * mean_level * abs(mean_level)
        agreement[f] += max(quality, 0.0) * _get_delay_cue(directions, a, b, f)
        agreement[f] += envelope_weight * (c[a, a, f] + c[b, b, f] - c[a, b, f] - c[b, a, f])


@helper
def _swap_permuted_bins(state: Aligner, a: int, b: int) -> bool:
    """Swap two outputs in the bins whose agreement is below −margin. True if there were any."""
    has_swapped = False
    for f in lanes(len(state.agreement)):
        is_permuted = state.agreement[f] < -state.margin
        if sum_lanes(where(is_permuted, 1, 0)):
            has_swapped = True
            swap_rows(state.w, a, b, f, is_permuted)
            swap_rows(state.directions.observed, a, b, f, is_permuted)
            swap_rows(state.correlation, a, b, f, is_permuted)
            swap_rows(state.talker_state, a, b, f, is_permuted)
    return has_swapped


@kernel
def align_permutations(state: Aligner) -> None:
    state.job_count[0] += 1
    if (state.job_count[0] - 1) % state.update_interval:
        return
    directions, agreement, mixing, c = state.directions, state.agreement, state.mixing, state.correlation
    has_changed = False
    invert_matrices(state.w, mixing, state.scratch)
    fit_delays(directions, mixing)
    for b in range(len(mixing) if state.enabled else 0):
        for a in range(b):
            mean_level = _compute_level_cue(mixing, a, b, agreement)
            if update_output_order(state.order, directions, a, b, mean_level):
                swap_delays(directions, a, b)
                agreement[:] = -math.inf
                for k in range(len(c)):
                    for f in lanes(len(agreement)):
                        c[k, a, f], c[k, b, f] = c[k, b, f], c[k, a, f]
            else:
                _sum_cues(state, a, b, mean_level)
                smooth_bins(agreement, state.pole, agreement)
                if state.spacing:
                    _add_null_cue(state.w, state.spacing, directions.bin_hz, agreement)
            if _swap_permuted_bins(state, a, b):
                has_changed = True
                invert_matrices(state.w, mixing, state.scratch)
    if has_changed:
        if state.spacing:  # the paper's scaling needs the delays of the new order
            fit_delays(directions, mixing)
        project_back(state.w, mixing, state.w)
