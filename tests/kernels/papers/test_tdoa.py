import numpy as np
import pytest
from equations import GRID, create_plane_waves
from numpy.testing import assert_allclose

from nullsteer.kernels.papers.tdoa import create_directions, fit_delays
from nullsteer.kernels.runtime.state import aligned_copy


def fit_directions(mixing, max_delay_seconds=0.002):
    directions = create_directions(len(mixing), GRID, max_delay_seconds, 1024)
    fit_delays(directions, aligned_copy(mixing))
    return directions


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("delays", [[-7e-5, 3e-5], [1.5e-3, 0], [-4e-4, 1e-4, 6e-4], [-3e-4, -1e-4, 5e-5, 2e-4]])
def test_fit_delays_recovers_plane_waves_at_any_scale_and_polarity(complex_noise, delays, polarity):
    size = len(delays)
    waves = create_plane_waves(delays, size)
    waves[1] *= polarity
    directions = fit_directions(waves * complex_noise(size, GRID.width))
    assert_allclose(directions.delay, np.outer(delays, range(1, size)), atol=3e-7)
    assert_allclose(directions.quality, 1, atol=0.03)
    assert_allclose(directions.model, waves[1:].swapaxes(0, 1), atol=0.02)


def test_fit_delays_gives_low_quality_beyond_max_delay():
    directions = fit_directions(create_plane_waves([1e-4, 1.5e-3], 2), max_delay_seconds=3e-4)
    assert abs(directions.delay[1, 0]) < 3.3e-4
    assert directions.quality[1, 0] < 0.1
