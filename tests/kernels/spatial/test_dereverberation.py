import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.spatial import beamformer, dereverberation

FRAME_COUNT, BIN_COUNT = 300, 32


def pool_bins(power):
    padded = np.pad(power, [(0, 0), (1, 1)])
    return (padded[:, :-2] + power + padded[:, 2:]) / 3


@pytest.mark.parametrize("mic_count", [1, 2, 3, 8])
def test_run_iteration_solves_the_weighted_regression(complex_noise, mic_count):
    x = complex_noise(FRAME_COUNT, mic_count, BIN_COUNT)
    y = 0.8 * x[:, -1] + 0.2 * complex_noise(FRAME_COUNT, BIN_COUNT)
    y[100:120] *= 0.01
    state = dereverberation.create_predictor(FRAME_COUNT, mic_count, BIN_COUNT, bin_hz=125, prior_frames=1)
    state.history[:], state.estimates[:], state.level[:] = x, y, 100
    dereverberation.mask_frames(state, mic_count - 1)
    dereverberation.run_iteration(state, 1, dereverberation.create_statistics(1)[0])

    power, rest_power = abs(y) ** 2, abs(x[:, -1] - y) ** 2
    masked = x * (power / (power + rest_power))[:, None]
    masked[:, -1] = y
    variance = pool_bins(power + rest_power + 2 * beamformer.VARIANCE_FLOOR * abs(x[:, -1]) ** 2)
    is_active = np.arange(FRAME_COUNT) // 20 != 5
    weights = is_active[:, None] / (variance + 2 * 100 * beamformer.LEVEL_FLOOR)
    regressors = np.hstack([np.roll(masked, lag, axis=0) for lag in range(dereverberation.DELAY_FRAMES, 50)])
    assert state.regressor_counts.tolist() == [40, 20]
    for index in range(BIN_COUNT):
        z = regressors[:, : state.regressor_counts[index // 16], index]
        weighted = z.T * weights[:, index]
        w = np.linalg.solve(weighted @ z.conj() + np.diag(state.prior[: z.shape[1]]), weighted @ y[:, index].conj())
        assert_allclose(state.predictions[:, index], z @ w.conj() * is_active, atol=2e-3)
