import numpy as np
import pytest

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND, delay_to_degrees, get_line_azimuth


def test_delay_to_degrees_is_clipped_arcsine():
    delays = np.array([-2, 0, 0.5]) * 0.1 / SPEED_OF_SOUND
    assert delay_to_degrees(delays, 0.1) == pytest.approx([-90, 0, 30])


def test_get_line_azimuth_ignores_height_and_rejects_triangle():
    assert get_line_azimuth([[0, 0, 0], [1, 1, 5], [3, 3, 0]]) % 180 == pytest.approx(45)
    assert get_line_azimuth([[0, 0, 0], [1, 0, 0], [0, 1, 0]]) is None
