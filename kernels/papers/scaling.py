"""Resolves the scaling ambiguity: in each bin, every row of W has an arbitrary complex factor."""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.matrices import EPSILON, invert_matrices
from nullsteer.kernels.papers.tdoa import Directions
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sqrt, where
from nullsteer.kernels.runtime.state import Adaptive, Complex3

MAX_ROW_GAIN = 300.0  # a stronger filter amplifies little but the microphones' own noise
# Nulling one plane wave and passing another takes a gain of about 2, and more as the phase differences shrink towards
# low frequencies. Stronger rows were estimated while one talker was silent, and would amplify the other.
PLANE_WAVE_GAIN = 2.0
SMALL_PHASE_HZ = 1000.0
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Scaling(NamedTuple):
    w: Complex3  # (talkers, mics, bins)
    scaled: Adaptive[Complex3]
    directions: Directions
    mixing: Complex3  # like `w`
    scratch: Complex3


@helper
def project_back(w: Complex3, mixing: Complex3, scaled: Complex3) -> None:
    """Multiply row k of `w` by entry (k, k) of its inverse `mixing`: output k becomes its talker at microphone k."""
    for k in range(len(w)):
        for mic in range(len(w)):
            for f in lanes(w.shape[2]):
                scaled[k, mic, f] = mixing[k, k, f] * w[k, mic, f]


@helper
def _limit_gain(w: Complex3) -> None:
    for k in range(len(w)):
        for f in lanes(w.shape[2]):
            squared_norm = EPSILON
            for mic in range(len(w)):
                squared_norm += abs_squared(w[k, mic, f])
            scale = min(MAX_ROW_GAIN / sqrt(squared_norm), 1)
            for mic in range(len(w)):
                w[k, mic, f] *= scale


@kernel
def scale_by_microphone(state: Scaling) -> None:
    invert_matrices(state.w, state.mixing, state.scratch)
    project_back(state.w, state.mixing, state.scaled)
    _limit_gain(state.scaled)


@kernel
def scale_by_direction(state: Scaling) -> None:
    """Section 2.3 of Mukai et al.: the columns of W⁻¹ get equal norms, and each output zero phase towards its talker.

    The limit on a row's gain is a departure.
    """
    w, mixing, steering = state.w, state.mixing, state.directions.model
    invert_matrices(w, mixing, state.scratch)
    for k in range(2):
        for f in lanes(w.shape[2]):
            gain = sqrt(0.5 * (abs_squared(mixing[0, k, f]) + abs_squared(mixing[1, k, f])))
            boost = SMALL_PHASE_HZ / (state.directions.bin_hz * (LANE_NUMBERS[lane_index(0)] + f.start) + 1)
            squared_norm = abs_squared(w[k, 0, f]) + abs_squared(w[k, 1, f]) + EPSILON
            gain = min(gain, PLANE_WAVE_GAIN * sqrt((1 + boost * boost) / squared_norm))
            response = w[k, 0, f] + w[k, 1, f] * steering[k, 0, f]
            if k == 1:  # relative to its own microphone
                response *= conj(steering[k, 0, f])
            phase = where(abs_squared(response) > EPSILON, conj(response) / sqrt(abs_squared(response)), 1)
            state.scaled[k, 0, f], state.scaled[k, 1, f] = gain * phase * w[k, 0, f], gain * phase * w[k, 1, f]
    _limit_gain(state.scaled)
