import numpy as np
import pytest
from equations import GRID
from numpy.testing import assert_allclose

from nullsteer.kernels.input import loudspeaker
from nullsteer.kernels.input.loudspeaker import FIRST_TERM, PARAMETER_COUNT, SHIFT
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

RATE = 16_000


def test_apply_distortion_evaluates_polynomial_of_clipped_input(noise):
    x, out = noise(100), aligned_zeros(100)
    loudspeaker.apply_distortion(0.5, aligned_copy([0.1, -0.2, 0.3]), 1.5, x, out)
    u = np.clip(x / 1.5, -1, 1)
    assert_allclose(out, x * (0.5 + 0.1 * abs(u) - 0.2 * u + 0.3 * u**2), atol=1e-6)


def test_update_loudspeaker_solves_regularized_normal_equations(complex_noise, levels):
    state, information, steps = loudspeaker.create_loudspeaker(GRID, RATE), 0, []
    for _ in range(3):
        jacobian, error = complex_noise(PARAMETER_COUNT, 2, GRID.width), complex_noise(2, GRID.width)
        weight = levels(GRID.width)
        loudspeaker.update_loudspeaker(state, jacobian, error, weight)
        information *= np.outer(state.decays, state.decays)
        information += np.einsum("f,imf,jmf->ij", weight, jacobian, jacobian.conj()).real / 2
        gradient = np.einsum("f,imf,mf->i", weight, jacobian, error.conj()).real / 2
        steps.append(np.linalg.solve(information + np.diag(state.ridge), gradient))
        assert_allclose(state.step, steps[-1], atol=1e-5)
    assert_allclose(state.coefficients, np.sum(steps, axis=0)[FIRST_TERM:], atol=1e-5)
    assert state.drift[0] == pytest.approx(state.drift_alpha * np.sum(steps, axis=0)[SHIFT], abs=1e-6)


def test_update_loudspeaker_limits_step_coefficients_and_drift(complex_noise, levels):
    state, jacobian = loudspeaker.create_loudspeaker(GRID, RATE), complex_noise(PARAMETER_COUNT, 1, GRID.width)
    for _ in range(30):
        loudspeaker.update_loudspeaker(state, jacobian, 1000 * jacobian.sum(axis=0), levels(GRID.width))
    assert_allclose(state.step, loudspeaker.MAX_STEP)
    assert_allclose(state.coefficients, loudspeaker.MAX_COEFFICIENT)
    assert state.drift[0] == pytest.approx(state.max_drift)
