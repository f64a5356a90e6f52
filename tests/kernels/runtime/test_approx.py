import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.runtime import approx
from nullsteer.kernels.runtime.lanes import lanes
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

POINT_COUNT = 4096


@pytest.mark.parametrize(
    ("approximate", "exact", "points", "tolerance"),
    [
        (approx.log, np.log, np.geomspace(1e-37, 1e37, POINT_COUNT), {"atol": 1e-4}),
        (approx.exp, lambda x: np.exp(x.clip(-80, 80)), np.linspace(-100, 100, POINT_COUNT), {"rtol": 2e-4}),
        (approx.tanh, np.tanh, np.r_[0, np.geomspace(1e-6, 1e3, POINT_COUNT - 2), 1e30], {"atol": 2e-3}),
    ],
    ids=["log", "exp", "tanh"],
)
def test_approximation_has_its_stated_accuracy(compiled, approximate, exact, points, tolerance):
    @compiled
    def apply_function(x, y):
        for f in lanes(len(x)):
            y[f] = approximate(x[f])

    x, y = aligned_copy(points), aligned_zeros(POINT_COUNT)
    apply_function(x, y)
    assert_allclose(y, exact(x.astype(float)), **tolerance)
