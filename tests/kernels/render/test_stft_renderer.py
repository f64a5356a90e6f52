import numpy as np
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.render.stft_renderer import StftRenderer, apply_matrices, publish_matrices
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import CURRENT_RESULT, RESULT_SLOTS, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import aligned_copy, complex_zeros

SIZE = 64
HOP = 16
LENGTH = 20 * HOP
DELAY = 2 * HOP


def test_apply_matrices_multiplies_delayed_input_by_published_matrices(clock, noise, run_stage):
    x, w, window, bins = noise(3, LENGTH), noise(2, 3), stft.hann_window(SIZE), fft.get_padded_bin_count(SIZE)
    state = allocate_state(
        StftRenderer,
        counters=clock,
        block_size=HOP,
        delay_samples=DELAY,
        source=aligned_copy(np.tile(np.pad(x, [(0, 0), (0, LENGTH)]), 2)),
        window=aligned_copy(window),
        demixing=aligned_copy(w[..., None] * np.ones(bins, complex)),
        slots=complex_zeros(RESULT_SLOTS, 2, 3, bins),
        synthesis=stft.create_synthesis(window, HOP, SIZE, create_ring(2, LENGTH)),
        talkers=2,
        mics=3,
        size=SIZE,
        bins=bins,
    )
    run_stage(publish_matrices, state)
    clock[CURRENT_RESULT] = 1
    for clock[SAMPLE_COUNT] in range(HOP, LENGTH + 1, HOP):
        run_stage(apply_matrices, state)
    lag = DELAY + SIZE - HOP
    assert_allclose(state.synthesis.target[:, lag:LENGTH], w @ x[:, :-lag], atol=1e-4)
