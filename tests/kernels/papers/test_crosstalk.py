import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.papers.crosstalk import CrosstalkModel, estimate_crosstalk, subtract_crosstalk
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_copy

WIDTH = 16
TAPS = 4
ETA = 0.1
DELTA = 0.01


def create_model(outputs, stride):
    sizes = {"outputs": outputs, "bins": WIDTH, "taps": TAPS, "history_frames": TAPS * stride}
    return allocate_state(CrosstalkModel, stride=stride, step=ETA, delta=DELTA, forgetting_factor=1.0, **sizes)


def apply_equations_8_and_9(frames, stride):
    power = abs(frames.astype(complex)) ** 2
    jammer = np.pad(power.sum(axis=1, keepdims=True) - power, [(0, TAPS * stride), (0, 0), (0, 0)])  # silence before 0
    a = np.zeros((TAPS, *power.shape[1:]))
    for n in range(len(power)):
        u = jammer[n - stride * np.arange(TAPS)]
        estimate = (a * u).sum(axis=0)
        yield estimate
        if n % stride == 0:
            norm = DELTA * power[: n + 1].mean() ** 2 + (u**2).sum(axis=0)
            a = a + np.where(power[n] < jammer[n], ETA / norm * (power[n] - estimate) * u, 0)


@pytest.mark.parametrize("level", [1e-7, 1, 1e9])
@pytest.mark.parametrize(("outputs", "stride"), [(2, 1), (2, 3), (4, 1)])
def test_estimate_crosstalk_follows_equations_at_any_level(complex_noise, outputs, stride, level):
    frames, model = complex_noise(40, outputs, WIDTH), create_model(outputs, stride)
    for y, expected in zip(frames, apply_equations_8_and_9(frames, stride), strict=True):
        estimate_crosstalk(model, aligned_copy(level * y))
        assert_allclose(model.estimate / level**2, expected, atol=1e-4)


@pytest.mark.parametrize("floor", [0.0, 0.3])
def test_subtract_crosstalk_subtracts_power_and_keeps_phase(complex_noise, noise, floor):
    y, model = complex_noise(2, WIDTH), create_model(2, 1)
    estimate_crosstalk(model, y)
    model.estimate[:] = 2 * noise(2, WIDTH)
    remaining = np.maximum(abs(y) ** 2 - model.estimate.clip(0), abs(floor * y) ** 2)
    expected = np.sqrt(remaining) * y / abs(y)
    subtract_crosstalk(model, floor, y)
    assert_allclose(y, expected, atol=1e-5)
