import numpy as np
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.resampling import create_sinc_filters, interpolate_samples
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

TAP_COUNT = 48


def test_interpolate_samples_reads_sinusoids_between_samples():
    frequencies, positions, out = np.array([0.05, 0.3]), np.linspace(0, 100, 77), aligned_zeros(77, 2)
    audio = aligned_copy(np.sin(2 * np.pi * np.outer(frequencies, np.arange(200))))
    interpolate_samples(create_sinc_filters(TAP_COUNT, 1.0), audio, positions, out)
    assert_allclose(out, np.sin(2 * np.pi * np.outer(positions + TAP_COUNT // 2 - 1, frequencies)), atol=2e-4)
