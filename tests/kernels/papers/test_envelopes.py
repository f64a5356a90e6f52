import numpy as np
from equations import GRID
from numpy.testing import assert_array_equal

from nullsteer.kernels.papers.envelopes import correlate_envelopes, create_envelopes
from nullsteer.kernels.runtime.state import aligned_copy

FLAT = aligned_copy(np.ones((2, GRID.width)))


def test_correlate_envelopes_matches_permuted_bins_with_other_output(levels):
    state, is_permuted = create_envelopes(GRID, 2), np.arange(GRID.width) % 5 == 4
    for power in levels(100, 2, 1) ** 3 * levels(100, 2, GRID.width):
        correlate_envelopes(state, aligned_copy(np.sqrt(np.where(is_permuted, power[::-1], power) + 0j)), FLAT)
    assert_array_equal(state.correlation[0].argmax(axis=0), is_permuted)


def test_correlate_envelopes_ignores_constant_level_difference():
    state = create_envelopes(GRID, 2)
    for _ in range(2000):
        correlate_envelopes(state, aligned_copy([[3j], [1]] * FLAT), FLAT)
    assert abs(state.correlation).max() < 1e-4
