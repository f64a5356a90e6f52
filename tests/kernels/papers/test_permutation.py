"""Also tests output_order.py, which only the alignment calls."""

import numpy as np
import pytest
from equations import GRID, create_plane_waves, invert_bins, project_to_reference_mics
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND
from nullsteer.kernels.papers.output_order import MIN_SAVING, OutputOrder
from nullsteer.kernels.papers.permutation import Aligner, align_permutations, get_null_direction
from nullsteer.kernels.papers.tdoa import create_directions
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

DELAYS = [-2e-4, 3e-4]  # seconds; the phase wraps from 1.7 kHz
IS_PERMUTED = np.arange(GRID.width) % 5 == 4
COINCIDENT = invert_bins(np.array([[1, 0.4], [0.4, 1]])[:, :, None] * np.ones(GRID.width, complex))


def permute_bins(rows, mask=IS_PERMUTED):
    """Swap the first and the last row in the bins of `mask`."""
    return np.where(mask, rows[[-1, *range(1, len(rows) - 1), 0]], rows)


def create_demixing(delays, loading=1e-3):
    return invert_bins(create_plane_waves(delays, len(delays)) + loading * np.eye(len(delays))[:, :, None])


def create_aligner(w, delays, spacing=0.0, min_saving=MIN_SAVING):
    size = len(w)
    return allocate_state(
        Aligner,
        enabled=1,
        update_interval=2,
        spacing=spacing,
        pole=0.0,
        margin=1e-3,
        w=aligned_copy(w),
        talker_state=aligned_copy(w.real),
        correlation=aligned_zeros(size, size, GRID.width),
        directions=create_directions(size, GRID, 0.002, 1024),
        order=allocate_state(OutputOrder, alpha=0.1, min_saving=min_saving, delay=aligned_copy(delays), talkers=size),
        talkers=size,
        bins=GRID.width,
    )


def test_get_null_direction_follows_equation_7(compiled):
    get_angle = compiled(lambda w1, w2, omega, spacing: get_null_direction(w1, w2, omega, spacing))
    omega, spacing, scale = 2 * np.pi * 1500, 0.04, 0.3 - 2j
    for angle in np.radians([-80, -30, 0, 10, 65]):
        steering = np.exp(1j * omega * spacing * np.sin(angle) / SPEED_OF_SOUND)
        assert get_angle(scale * steering, -scale, omega, spacing) == pytest.approx(angle)
    assert get_angle(np.exp(3j), -1 + 0j, omega, spacing) == pytest.approx(np.pi / 2)  # beyond any real direction


@pytest.mark.parametrize(("delays", "spacing"), [(DELAYS, 0.0), ([-4e-5, 3e-5], 0.02), ([-2e-4, 4e-5, 3e-4], 0.0)])
def test_align_permutations_orders_bins_and_talker_state_by_direction(run_stage, delays, spacing):
    w = create_demixing(delays, 0.01)
    has_order = abs(np.linalg.det(w.T)) < 3  # not where the talkers' phases coincide
    state = create_aligner(permute_bins(w, IS_PERMUTED & has_order), delays, spacing, np.inf if spacing else MIN_SAVING)
    run_stage(align_permutations, state)
    assert_allclose(state.w[..., has_order], project_to_reference_mics(w)[..., has_order], atol=1e-3)
    assert_allclose(state.talker_state[..., has_order], w.real[..., has_order], atol=1e-5)


def test_align_permutations_orders_coincident_microphones_by_level(run_stage):
    state = create_aligner(permute_bins(COINCIDENT), [0, 0])
    run_stage(align_permutations, state)
    assert_allclose(state.w, project_to_reference_mics(COINCIDENT), atol=1e-3)


def test_align_permutations_orders_by_envelopes_without_other_cues(run_stage, noise):
    w = invert_bins(np.array([[1, 1], [1, -1]])[:, :, None] * np.exp(1j * noise(2, 1, GRID.width) * 10))
    state = create_aligner(permute_bins(w), [0, 0], min_saving=np.inf)
    correlation = np.eye(2)[:, :, None] * np.ones(GRID.width)
    state.correlation[:] = permute_bins(correlation)
    run_stage(align_permutations, state)
    assert_allclose(state.w, project_to_reference_mics(w), atol=1e-3)
    assert_array_equal(state.correlation, correlation)


def test_align_permutations_swaps_nothing_when_disabled_or_between_updates(run_stage):
    state = create_aligner(permute_bins(COINCIDENT), [0, 0])
    before = state.w.copy()
    run_stage(align_permutations, state._replace(enabled=0))
    run_stage(align_permutations, state)
    assert_array_equal(state.w, before)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        pytest.param(DELAYS[::-1], DELAYS, id="both are seated"),
        pytest.param([-6e-4, -2e-4], [-2e-4, -6e-4], id="one passes the other"),
        pytest.param([5e-4, 1e-5], [1e-5, 5e-4], id="the array turns"),
    ],
)
def test_update_output_order_keeps_talkers_on_their_outputs(run_stage, found, expected):
    state = create_aligner(create_demixing(found), DELAYS)
    state.order.side_weight[0] = 0
    run_stage(align_permutations, state)
    assert_allclose(state.directions.delay[:, 0], expected, atol=1e-6)
    mixing = invert_bins(state.w)[:, :, 1:16]
    assert_allclose(mixing[1] / mixing[0], create_plane_waves(expected, 2)[1, :, 1:16], atol=0.01)


def test_update_output_order_tracks_delays(run_stage):
    state = create_aligner(create_demixing(DELAYS), [-1e-4, 1e-4])
    for _ in range(200):
        run_stage(align_permutations, state)
    assert_allclose(state.order.delay, DELAYS, atol=1e-6)
