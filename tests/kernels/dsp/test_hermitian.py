import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.hermitian import from_planes, to_planes


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_to_planes_stores_upper_triangle_and_from_planes_inverts_it(complex_noise, size):
    samples = complex_noise(size, 3 * size, 16)
    matrices = np.einsum("itf,jtf->ijf", samples, samples.conj())
    planes = to_planes(matrices)
    for i, j in zip(*np.triu_indices(size, 1), strict=True):
        assert_allclose(planes[i * size + j] + 1j * planes[j * size + i], matrices[i, j], atol=1e-5)
    assert_allclose(from_planes(planes), matrices, atol=1e-5)
