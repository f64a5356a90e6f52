import numpy as np
import pytest

from nullsteer.kernels.render.activity import HANGOVER_SECONDS, Activity, update_activity
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_zeros

BLOCK_SECONDS = 0.002


def test_update_activity_applies_both_thresholds_with_hangover(run_stage):
    arrays = {"probabilities": aligned_zeros(3), "speech_seconds": aligned_zeros(3, dtype=float)}
    state, open_seconds = allocate_state(Activity, block_seconds=BLOCK_SECONDS, outputs=3, **arrays), 0
    for block in range(300):
        state.probabilities[:] = np.array([0.1, 0.4, 0.9]) * (block < 100)
        run_stage(update_activity, state)
        open_seconds += BLOCK_SECONDS * state.open
    expected = 100 * BLOCK_SECONDS + HANGOVER_SECONDS
    assert open_seconds == pytest.approx([0, expected, expected], abs=1.5 * BLOCK_SECONDS)
    assert state.speech_seconds == pytest.approx([0, 0, expected], abs=1.5 * BLOCK_SECONDS)
    assert not state.active.any()
