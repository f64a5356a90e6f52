import numpy as np
import pytest
from equations import GRID, invert_bins
from numpy.testing import assert_allclose

from nullsteer.kernels.papers import scaling
from nullsteer.kernels.papers.tdoa import create_directions
from nullsteer.kernels.runtime.schedule import compile_stage
from nullsteer.kernels.runtime.state import PackedState, aligned_copy, complex_zeros

WIDTH = GRID.width
STEERING = np.exp(2j * np.pi * np.outer([-8e-5, 6e-5], GRID.frequencies))  # the second microphone over the first


def apply_scaling(scale, w):
    directions = create_directions(len(w), GRID, 1e-3, 1024)
    directions.model[:2, 0] = STEERING
    scaled, mixing, scratch = complex_zeros(3, *w.shape)
    state = scaling.Scaling(w=aligned_copy(w), scaled=scaled, directions=directions, mixing=mixing, scratch=scratch)
    packed = PackedState(state)
    compile_stage(scale).ctypes(packed.address)
    return scaled


@pytest.mark.parametrize("size", [2, 3, 8])
def test_scale_by_microphone_outputs_image_at_own_microphone(complex_noise, size):
    mixing = np.eye(size)[:, :, None] + 0.15 * complex_noise(size, size, WIDTH)
    w = apply_scaling(scaling.scale_by_microphone, complex_noise(size, 1, WIDTH) * invert_bins(mixing))
    assert_allclose(np.einsum("kmf,mjf->kjf", w, mixing), np.eye(size)[:, :, None] * mixing, atol=1e-4)


def test_scale_by_direction_equalizes_columns_and_zeroes_phase(complex_noise):
    mixing = np.eye(2)[:, :, None] + 0.15 * complex_noise(2, 2, WIDTH)
    w = apply_scaling(scaling.scale_by_direction, complex_noise(2, 1, WIDTH) * invert_bins(mixing))
    assert_allclose(np.linalg.norm(invert_bins(w), axis=0), np.sqrt(2), rtol=1e-4)
    responses = w[0, 0] + w[0, 1] * STEERING[0], w[1, 0] / STEERING[1] + w[1, 1]
    assert_allclose(np.angle(responses), 0, atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "max_gain"),
    [
        (scaling.scale_by_microphone, np.inf),
        (
            scaling.scale_by_direction,
            scaling.PLANE_WAVE_GAIN * np.hypot(1, scaling.SMALL_PHASE_HZ / (GRID.frequencies + 1)),
        ),
    ],
    ids=["microphone", "direction"],
)
def test_scaling_limits_gain_of_nearly_equal_rows(scale, max_gain):
    w = np.array([[1, -1], [1, -1.001 + 0j]])[:, :, None] * np.ones(WIDTH)
    gains = np.linalg.norm(apply_scaling(scale, w), axis=1)
    assert_allclose(gains / np.minimum(max_gain, scaling.MAX_ROW_GAIN), 1, rtol=1e-4)
