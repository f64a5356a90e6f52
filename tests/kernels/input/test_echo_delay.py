import numpy as np
import pytest
from equations import GRID
from numpy.testing import assert_allclose

from nullsteer.kernels.input.echo_delay import CHANCE_RATIO, create_coherence, select_delay, update_coherence
from nullsteer.kernels.runtime.state import aligned_copy


def test_update_coherence_averages_phase_products_and_subtracts_chance(complex_noise):
    state, signals = create_coherence(2, 2, GRID), complex_noise(100, 2, GRID.width)
    regressors = np.stack([3j * signals[:, 0], complex_noise(100, GRID.width)], axis=1)
    for phases, frame in zip(signals / abs(signals), regressors, strict=True):
        for row, regressor in enumerate(frame):
            update_coherence(state, row, aligned_copy(phases), regressor)
    weights = state.alpha * (1 - state.alpha) ** np.arange(100)[::-1]
    cross = np.einsum("t,tkf,trf->rkf", weights, np.sign(signals), np.sign(regressors).conj())[..., : GRID.speech_width]
    assert_allclose(state.cross, cross, atol=1e-5)
    assert_allclose(state.chance, weights @ weights, rtol=1e-4)
    assert state.excess == pytest.approx([np.mean(abs(cross[0]) ** 2) - CHANCE_RATIO * weights @ weights, 0], rel=1e-4)


@pytest.mark.parametrize(
    ("excess_by_row", "current", "expected"),
    [({11: 0.3}, 0, 4), ({1: 0.3}, 4, 0), ({11: 0.3, 6: 0.2}, 2, 2), ({11: 0.3, 6: 0.1}, 2, 4), ({11: 0.001}, 2, 2)],
    ids=["late", "immediate", "hysteresis", "clearly better", "chance"],
)
def test_select_delay_returns_one_hop_before_most_coherent_lag(excess_by_row, current, expected):
    state = create_coherence(2 * 8, 1, GRID)
    state.chance[:], state.excess[[*excess_by_row]] = 0.02, [*excess_by_row.values()]
    assert select_delay(state, 2, current) == expected
