import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.matrices import create_selections, invert_matrices, multiply_vectors
from nullsteer.kernels.runtime.state import aligned_copy, complex_zeros

WIDTH = 32
every_size = pytest.mark.parametrize("size", range(2, 9))


def compute_inverse(m):
    inverse = complex_zeros(*m.shape)
    invert_matrices(m, inverse, complex_zeros(*m.shape))
    return inverse


@every_size
def test_multiply_vectors_multiplies_each_bin(complex_noise, size):
    w, x, y = complex_noise(size, size, WIDTH), complex_noise(size, WIDTH), complex_zeros(size, WIDTH)
    multiply_vectors(w, x, y)
    assert_allclose(y, np.einsum("kmf,mf->kf", w, x), atol=1e-5)


@every_size
def test_invert_matrices_pivots_past_zero(complex_noise, size):
    m = complex_noise(size, size, WIDTH)
    m[0, 0, ::2] = 0
    assert_allclose(
        np.einsum("ikf,kjf->ijf", compute_inverse(m), m), create_selections(range(size), size, WIDTH), atol=1e-4
    )


@every_size
@pytest.mark.parametrize("entry", [0j, 1 + 0j])
def test_invert_matrices_is_finite_for_singular_matrix(size, entry):
    assert np.isfinite(compute_inverse(aligned_copy(np.full((size, size, WIDTH), entry)))).all()
