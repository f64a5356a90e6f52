import numpy as np
import pytest

from nullsteer.config.arrays import ARRAYS
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.runtime.state import aligned_copy
from nullsteer.kernels.spatial.azimuth import (
    UNKNOWN_AZIMUTH,
    Sector,
    create_azimuth_search,
    estimate_azimuth,
    find_nearest_talker,
)
from nullsteer.kernels.spatial.signature import convert_to_planes

FREQUENCIES = np.arange(256) * 31.25
SQUARE = np.pad(ARRAYS["respeaker-usb"].microphones, [(0, 0), (0, 1)])
CLOUD = np.random.default_rng(0).uniform(-0.1, 0.1, (6, 3))
ALONG_X, ALONG_Y = np.outer([-0.1, 0, 0.04], [1, 0, 0]), np.outer([0, 0.06], [0, 1, 0])


def create_covariance(positions, azimuth, elevation):
    a, e = np.radians([azimuth, elevation])
    delays = positions @ [np.cos(a) * np.cos(e), np.sin(a) * np.cos(e), np.sin(e)] / 343
    steering = np.exp(2j * np.pi * np.outer(delays, FREQUENCIES))
    return aligned_copy(convert_to_planes(steering[:, None] * steering.conj())), aligned_copy(np.ones(len(FREQUENCIES)))


@pytest.mark.parametrize(("positions", "elevations"), [(SQUARE, (0, 60)), (10 * SQUARE, (0, 50)), (CLOUD, (-40, 40))])
def test_estimate_azimuth_finds_plane_wave_at_any_elevation(positions, elevations):
    search, rng = create_azimuth_search(positions, FREQUENCIES), np.random.default_rng(0)
    for azimuth in rng.uniform(0, 360, 40):
        found = estimate_azimuth(search, *create_covariance(positions, azimuth, rng.uniform(*elevations)))
        assert abs((found - azimuth + 180) % 360 - 180) < 5


@pytest.mark.parametrize(
    ("positions", "azimuth", "found"),
    [(ALONG_X, 60, 60), (ALONG_X[::-1], 200, 160), (ALONG_Y, 330, 330), (ALONG_Y[::-1], 150, 30)],
)
def test_estimate_azimuth_returns_side_towards_x_and_y_for_linear_array(positions, azimuth, found):
    assert estimate_azimuth(
        create_azimuth_search(positions, FREQUENCIES), *create_covariance(positions, azimuth, 0)
    ) == pytest.approx(found, abs=1)


@pytest.mark.parametrize(
    ("mirrored", "steps"),
    [
        (False, [(-20, 0), (13, 0), (19, 2), (14, 2), (180, NO_TALKER), (72, NO_TALKER), (69, 2), (72, 2)]),
        (True, [(140, 2)]),
    ],
)
def test_find_nearest_talker_keeps_selection_until_another_is_clearly_nearer(mirrored, steps):
    sector, azimuths, nearest = Sector(30.0, 90.0, int(mirrored)), aligned_copy([350, UNKNOWN_AZIMUTH, 40]), NO_TALKER
    for toward, expected in steps:
        nearest = find_nearest_talker(sector, azimuths, float(toward), nearest)
        assert nearest == expected
