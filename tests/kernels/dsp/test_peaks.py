import numpy as np
import pytest

from nullsteer.kernels.dsp.peaks import find_peak
from nullsteer.kernels.runtime.state import aligned_copy

LAGS = np.fft.fftfreq(64, 1 / 64)


@pytest.mark.parametrize(("lag", "sign"), [(3.3, 1.0), (-0.4, 1.0), (-7.8, -1.0)])
def test_find_peak_interpolates_parabola_within_max_lag(lag, sign):
    correlation = np.where(LAGS == 20, 5, 1 - (LAGS - lag) ** 2)
    height, found = find_peak(aligned_copy(sign * correlation), 10, sign)
    assert (height, found) == pytest.approx((1 - (lag - round(lag)) ** 2, lag), abs=1e-4)
