import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.spatial.mixture import (
    DIAGONAL_LOADING,
    MIN_PRIOR,
    accumulate_statistics,
    create_mixture,
    update_covariances,
)


@pytest.mark.parametrize("mic_count", [2, 5])
def test_mixture_follows_the_equations_of_em(complex_noise, levels, mic_count):
    x, weights, priors = complex_noise(40, mic_count, 32), levels(40, 32), levels(40, 3) ** 4
    state, u = create_mixture(weights, priors, mic_count), x / np.linalg.norm(x, axis=1, keepdims=True)
    covariances = np.broadcast_to(np.eye(mic_count), (3, 32, mic_count, mic_count))
    for _ in range(3):
        forms = np.einsum("tif,kfij,tjf->tkf", u.conj(), np.linalg.inv(covariances), u).real
        posteriors = priors[..., None] / (np.linalg.det(covariances).real * forms**mic_count)
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        priors = np.einsum("tf,tkf->tk", weights, posteriors) / weights.sum(axis=1, keepdims=True) + MIN_PRIOR
        covariances = np.einsum("tf,tkf,tif,tjf->kfij", weights, posteriors / forms, u, u.conj())
        covariances /= np.einsum("kfii->kf", covariances)[..., None, None]
        covariances += DIAGONAL_LOADING * np.eye(mic_count)
        accumulate_statistics(state, x)
        update_covariances(state)
        assert_allclose(state.posteriors, posteriors, atol=3e-3)
        assert_allclose(state.priors, priors, atol=1e-3)
