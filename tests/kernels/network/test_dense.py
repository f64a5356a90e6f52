import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.network.dense import multiply_matrices
from nullsteer.kernels.runtime.state import aligned_zeros


@pytest.mark.parametrize(
    ("row_count", "inner_count", "column_count"), [(4, 1, 16), (8, 24, 32), (12, 7, 48), (96, 64, 80)]
)
def test_multiply_matrices_matches_numpy(noise, row_count, inner_count, column_count):
    left, right, bias = noise(row_count, inner_count), noise(inner_count, column_count), noise(row_count)
    product = aligned_zeros(row_count, column_count) + np.nan
    multiply_matrices(left, right, bias, product)
    assert_allclose(product, left @ right + bias[:, None], atol=1e-4)
