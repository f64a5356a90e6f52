import math

import pytest

from nullsteer.kernels.dsp.grid import MAX_SPEECH_HZ, Grid
from nullsteer.kernels.runtime.lanes import LANES

GRID = Grid(width=4096, bin_hz=5.0, hop_seconds=0.01)


def test_get_pole_and_get_alpha_decay_by_e_over_their_constant():
    assert GRID.get_pole(50) ** 10 == pytest.approx(1 / math.e)
    assert (1 - GRID.get_alpha(2)) ** 200 == pytest.approx(1 / math.e)
    assert GRID.get_pole(0) == 0


def test_speech_width_is_whole_lanes_up_to_max_frequency_and_positive():
    assert GRID.speech_width % LANES == 0
    assert GRID.frequencies[GRID.speech_width] <= MAX_SPEECH_HZ < GRID.frequencies[GRID.speech_width + LANES]
    assert GRID._replace(width=3 * LANES).speech_width == 2 * LANES  # the last may be padding
    assert GRID._replace(width=LANES).speech_width == LANES
