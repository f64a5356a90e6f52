"""One step of EM for a mixture of complex angular central Gaussians (Ito, Araki and Nakatani, 2016).

Each class has a covariance B for each bin, and a prior for each frame that all bins share, so no bin needs aligning.
For a bin's unit vector u and q = uᴴ·B⁻¹·u:

    posterior ∝ prior / (det B · q^mics),   B ∝ Σ weight·posterior·u·uᴴ/q,   prior = Σ weight·posterior / Σ weight
"""

from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp.hermitian import from_planes, to_planes
from nullsteer.kernels.runtime.approx import exp, log
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, lane_index, lanes, sum_lanes
from nullsteer.kernels.runtime.state import Complex3, Real2, Real3, aligned_copy, aligned_zeros
from nullsteer.kernels.spatial.beamformer import add_covariance

MIN_PRIOR = 0.01
DIAGONAL_LOADING = 1e-4  # of the trace


class Mixture(NamedTuple):
    weights: Real2  # (frames, bins)
    priors: Real2  # (frames, classes)
    inverses: Real3  # (classes, mics², bins): the planes of B⁻¹, with those off the diagonal doubled
    log_determinants: Real2  # (classes, bins)
    sums: Real3  # like `inverses`: the planes of the next B
    posteriors: Real3  # (frames, classes, bins)
    outer: Real2  # (mics², LANES)
    scores: Real3  # (3, classes, LANES): the log-likelihoods, q, and the sums for the next priors


def create_mixture(weights: Real2, priors: Any, mic_count: int) -> Mixture:
    """Create a mixture whose first EM step estimates each B from `priors` alone."""
    (frame_count, width), class_count = weights.shape, priors.shape[1]
    inverses = aligned_zeros(class_count, mic_count**2, width)
    inverses[:, :: mic_count + 1] = 1
    return Mixture(
        weights=weights,
        priors=aligned_copy(priors + 1e-6),
        inverses=inverses,
        log_determinants=aligned_zeros(class_count, width),
        sums=aligned_zeros(*inverses.shape),
        posteriors=aligned_zeros(frame_count, class_count, width),
        outer=aligned_zeros(mic_count**2, LANES),
        scores=aligned_zeros(3, class_count, LANES),
    )


@kernel
def accumulate_statistics(state: Mixture, x: Complex3) -> None:
    """Fill `posteriors`, add to `sums`, and replace `priors`."""
    outer, first, (class_count, plane_count, width) = state.outer, lane_index(0), state.sums.shape
    likelihoods, forms, counts = state.scores[0], state.scores[1], state.scores[2]
    for frame in range(len(x)):
        weight_sum = 1e-9
        for k in range(class_count):
            counts[k, first] = 0
        for f in lanes(width):
            length, best, normalizer = 1e-12, -1e30, 0.0
            for mic in range(x.shape[1]):
                length += abs_squared(x[frame, mic, f])
            for plane in range(plane_count):
                outer[plane, first] = 0
            add_covariance(x[frame], f, 1 / length, outer, first)
            for k in range(class_count):
                form = 0.0
                for plane in range(plane_count):
                    form += state.inverses[k, plane, f] * outer[plane, first]
                forms[k, first] = max(form, 1e-3)
                likelihoods[k, first] = -x.shape[1] * log(forms[k, first]) - state.log_determinants[k, f]
                best = max(best, likelihoods[k, first])
            for k in range(class_count):
                likelihoods[k, first] = state.priors[frame, k] * exp(likelihoods[k, first] - best)
                normalizer += likelihoods[k, first]
            weight_sum += state.weights[frame, f]
            for k in range(class_count):
                state.posteriors[frame, k, f] = likelihoods[k, first] / normalizer
                weight = state.weights[frame, f] * state.posteriors[frame, k, f]
                counts[k, first] += weight
                weight /= forms[k, first]
                for plane in range(plane_count):
                    state.sums[k, plane, f] += weight * outer[plane, first]
        for k in range(class_count):
            state.priors[frame, k] = sum_lanes(counts[k, first]) / sum_lanes(weight_sum) + MIN_PRIOR


def update_covariances(state: Mixture) -> None:
    """Estimate each B from `sums`, and clear them."""
    covariances = np.moveaxis(from_planes(state.sums), -1, 1)
    identity, traces = np.eye(covariances.shape[-1]), np.trace(covariances, axis1=2, axis2=3).real
    covariances = covariances / (traces[..., None, None] + 1e-9) + DIAGONAL_LOADING * identity
    state.inverses[:] = to_planes(np.moveaxis(np.linalg.inv(covariances) * (2 - identity), 1, -1))
    state.log_determinants[:], state.sums[:] = np.linalg.slogdet(covariances).logabsdet, 0
