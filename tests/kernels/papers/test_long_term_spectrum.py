import pytest
from equations import GRID, smooth_zero_phase
from numpy.testing import assert_allclose

from nullsteer.kernels.papers.long_term_spectrum import (
    POWER_FLOOR,
    SMOOTHING_HZ,
    create_long_term_spectrum,
    invert_spectrum,
    update_spectrum,
)


@pytest.mark.parametrize("level", [1e-12, 1, 1e12])
def test_invert_spectrum_inverts_smoothed_mean(levels, level):
    state = create_long_term_spectrum(GRID, 3)
    state.psd[:, :60] = level * levels(3, 60)
    invert_spectrum(state)
    common = smooth_zero_phase(state.psd.mean(axis=0), GRID.get_pole(SMOOTHING_HZ))
    assert_allclose(state.inverse_psd, [1 / (common + POWER_FLOOR * common[: GRID.speech_width].mean())] * 3, rtol=1e-4)


def test_invert_spectrum_compensates_weak_channel(levels):
    state = create_long_term_spectrum(GRID, 2)
    state.psd[:] = [[1], [0.01]] * levels(GRID.width)
    invert_spectrum(state)
    assert_allclose(state.inverse_psd[1] / state.inverse_psd[0], 100, rtol=1e-3)


def test_update_spectrum_starts_as_mean_and_limits_outliers(complex_noise):
    state, frames = create_long_term_spectrum(GRID, 2), complex_noise(200, 2, GRID.width)
    for x in frames:
        update_spectrum(state, x)
    assert_allclose(state.psd, mean := (abs(frames) ** 2).mean(axis=0), rtol=1e-3)
    update_spectrum(state, 1000 * frames[0])
    assert (state.psd < 2 * mean).all()
