"""A talker's signature: the normalized spatial covariance of their speech, for each bin.

It is a weighted mean of u·uᴴ, where u has the microphones' phases, the square roots of their magnitudes and a length of
one, so that the phase at a faint microphone still counts. The planes are those of dsp/hermitian.py, with those off the
diagonal scaled by √2: the Euclidean distance between two signatures is then the Frobenius norm.
"""

import math
from typing import Any

import numpy as np

from nullsteer.kernels.dsp.hermitian import from_planes, to_planes
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lane_index, lanes, sqrt
from nullsteer.kernels.runtime.state import Complex2, Complex3, Real2
from nullsteer.kernels.spatial.beamformer import add_covariance


def get_plane_scales(mic_count: int) -> Any:
    """Return (mics², 1) factors: 1 for the diagonal planes, and √2 for the others."""
    return np.where(np.eye(mic_count), 1, math.sqrt(2)).reshape(-1, 1).astype(np.float32)


def convert_to_matrices(planes: Any) -> Any:
    """Convert planes of (..., mics², bins) to Hermitian matrices of (..., mics, mics, bins) with unit trace."""
    return from_planes(planes / get_plane_scales(math.isqrt(planes.shape[-2])))


def convert_to_planes(matrices: Any) -> Any:
    return to_planes(matrices) * get_plane_scales(matrices.shape[-2])


@kernel
def add_directions(x: Complex3, weights: Real2, u: Complex2, planes: Real2) -> None:
    """Add weights·u·uᴴ of each frame of `x` to `planes`, without the √2. `u` is scratch of (mics, LANES)."""
    first = lane_index(0)
    for frame in range(len(x)):
        for f in lanes(planes.shape[1]):
            magnitude_sum = 1e-15
            for mic in range(len(u)):
                magnitude = sqrt(abs_squared(x[frame, mic, f])) + 1e-15
                u[mic, first], magnitude_sum = x[frame, mic, f] / sqrt(magnitude), magnitude_sum + magnitude
            add_covariance(u, first, weights[frame, f] / magnitude_sum, planes, f)
