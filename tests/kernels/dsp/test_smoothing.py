import pytest
from equations import smooth_zero_phase
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.runtime.state import aligned_zeros


@pytest.mark.parametrize("pole", [0.0, 0.3, 0.98])
@pytest.mark.parametrize("width", [16, 80])
def test_smooth_bins_filters_up_then_down_in_place_or_not(noise, pole, width):
    x, y = noise(width), aligned_zeros(width)
    expected = smooth_zero_phase(x, pole)
    smooth_bins(x, pole, y)
    smooth_bins(x, pole, x)
    assert_allclose([x, y], [expected, expected], atol=1e-5)
