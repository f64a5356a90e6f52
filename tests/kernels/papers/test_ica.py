import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.papers.ica import Ica, update_ica
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_copy, complex_zeros

WIDTH = 32


def normalize_rows(w):
    return w / np.linalg.norm(w, axis=1, keepdims=True)


def apply_equations_5_and_6(w, x, level, iterations, step, gain):
    w = normalize_rows(w) / level[:, None]
    for _ in range(iterations):
        y = np.einsum("kmf,nmf->nkf", w, x)
        phi = np.tanh(gain * abs(y)) * np.exp(1j * np.angle(y))
        average = np.einsum("nif,njf->ijf", phi, y.conj()) / len(x)
        w = w + step * np.einsum("ikf,kmf->imf", np.eye(2)[:, :, None] - average, w)
    return normalize_rows(w)


def create_ica(x, w, iterations, step, gain=100.0, forgetting_factor=0.0):
    options = {"iterations": iterations, "step": step, "gain": gain, "forgetting_factor": forgetting_factor}
    return allocate_state(Ica, spectra=aligned_copy(x), w=w, frames=len(x), bins=WIDTH, **options)


def estimate_demixing(x, iterations=20, step=0.1):
    state = create_ica(x, create_selections([0, 1], 2, WIDTH), iterations, step)
    update_ica(state)
    return state.w


@pytest.mark.parametrize(("frames", "iterations", "gain", "decay"), [(31, 20, 100.0, 0.0), (1, 1, 1.0, 0.9)])
def test_update_ica_follows_equations_from_previous_block(complex_noise, frames, iterations, gain, decay):
    state = create_ica(complex_zeros(frames, 2, WIDTH), complex_noise(2, 2, WIDTH), iterations, 0.02, gain, decay)
    magnitudes = []
    for _ in range(3):
        state.spectra[:] = x = complex_noise(frames, 2, WIDTH)
        magnitudes.append(abs(np.einsum("kmf,nmf->nkf", normalize_rows(state.w), x)).mean(axis=0))
        level = np.average(magnitudes[::-1], axis=0, weights=decay ** np.arange(len(magnitudes)))
        expected = apply_equations_5_and_6(state.w, x, level, iterations, 0.02, gain)
        update_ica(state)
        assert_allclose(state.w, expected, atol=2e-4)


def test_update_ica_separates_sparse_sources(complex_noise, noise):
    mixing = np.array([[1, 0.6j], [-0.5, 1]])
    w = estimate_demixing(mixing @ (complex_noise(400, 2, WIDTH) * noise(400, 2, WIDTH) ** 2), iterations=100)
    overall = abs(np.einsum("kmf,mj->kjf", w, mixing))
    assert (overall[[0, 1], [1, 0]] < 0.05 * overall[[0, 1], [0, 1]]).all()


@pytest.mark.parametrize("level", [1e-7, 1e9])
def test_update_ica_is_invariant_to_level(complex_noise, level):
    x = complex_noise(31, 2, WIDTH)
    assert_allclose(estimate_demixing(level * x), estimate_demixing(x), atol=1e-4)


def test_update_ica_ignores_silence():
    assert_array_equal(estimate_demixing(complex_zeros(31, 2, WIDTH)), create_selections([0, 1], 2, WIDTH))


def test_update_ica_keeps_unit_rows_with_one_source_and_max_step(complex_noise):
    w = estimate_demixing(complex_noise(31, 1, WIDTH) * complex_noise(2, WIDTH), iterations=1000, step=1.0)
    assert_allclose(np.linalg.norm(w, axis=1), 1, rtol=1e-4)
