import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.state import aligned_zeros, complex_zeros
from nullsteer.kernels.spatial.signature import add_directions, convert_to_matrices, convert_to_planes, get_plane_scales


@pytest.mark.parametrize("mic_count", [1, 2, 5])
def test_add_directions_sums_weighted_outer_products(complex_noise, levels, mic_count):
    x, weights, planes = complex_noise(7, mic_count, 32), levels(7, 32), aligned_zeros(mic_count**2, 32)
    add_directions(x, weights, complex_zeros(mic_count, LANES), planes)
    u = x / np.sqrt(abs(x) * abs(x).sum(axis=1, keepdims=True))
    expected = np.einsum("tf,tif,tjf->ijf", weights, u, u.conj())
    assert_allclose(convert_to_matrices(planes * get_plane_scales(mic_count)), expected, atol=1e-5)
    assert_allclose(
        np.square(convert_to_planes(expected)).sum(axis=0), np.square(abs(expected)).sum(axis=(0, 1)), rtol=1e-5
    )
