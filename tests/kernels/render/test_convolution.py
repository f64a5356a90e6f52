import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.render.convolution import convolve_block, create_convolution, partition_taps, set_initial_delay
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import (
    CURRENT_RESULT,
    NEWEST_RESULT,
    PREVIOUS_RESULT,
    RESULT_CHANGE_SAMPLE,
    SAMPLE_COUNT,
)
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros, create_counters

LOOKAHEAD = 19


def apply_taps(taps, x):
    return np.array([sum(map(np.convolve, row, x, strict=True))[: x.shape[1]] for row in taps])


@pytest.mark.parametrize(
    ("inputs", "size", "block", "ramp", "delay"),
    [([0, 1], 2, 16, 40, 0), ([0, 1, 1, 2], 3, 30, 1, 60), ([5], 8, 16, 64, 32), ([0, 0], 1, 16, 8, 0)],
)
def test_convolve_block_delays_initially_and_crossfades_to_new_filters(
    clock, noise, run_stage, inputs, size, block, ramp, delay
):
    length = 24 * block
    changes = {8 * block: noise(len(inputs), size, 5 * block), 16 * block: noise(len(inputs), size, 5 * block)}
    x = np.pad(noise(size, length), [(0, 0), (0, length)])  # the ring's silent half is the time before 0
    taps, target = aligned_zeros(len(inputs), size, 5 * block), create_ring(len(inputs), length)
    versions = create_counters(len(inputs))
    changes[16 * block][0], changes[16 * block][1:2] = 0, changes[8 * block][1:2]  # one becomes zero
    rings = {"source": aligned_copy(np.tile(x, 2)), "target": target}
    state = create_convolution(
        taps, block, counters=clock, delay_samples=delay, ramp_samples=ramp, versions=versions, **rings
    )
    set_initial_delay(state, inputs, LOOKAHEAD)
    for start in range(0, length, block):
        if start in changes:
            versions += (taps != changes[start]).any(axis=(1, 2))
            taps[:] = changes[start]
            run_stage(partition_taps, state)
            clock[NEWEST_RESULT] += 1
            clock[PREVIOUS_RESULT] = clock[CURRENT_RESULT]
            clock[CURRENT_RESULT], clock[RESULT_CHANGE_SAMPLE] = clock[NEWEST_RESULT], start
        clock[SAMPLE_COUNT] += block
        run_stage(convolve_block, state)

    expected = np.roll(x[inputs], delay + LOOKAHEAD, axis=1)
    for start, new in changes.items():
        weight = np.clip((np.arange(2 * length) - start + 1) / ramp, 0, 1)
        expected = (1 - weight) * expected + weight * apply_taps(new, np.roll(x, delay, axis=1))
    assert_allclose(target[:, :length], expected[:, :length], atol=1e-4)
