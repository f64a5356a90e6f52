import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.kernels.render.mixer import NO_TALKER, RAMP_SECONDS, Mixer, Router, mix_talkers, route_talkers
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.controls import BY_DIRECTION, BYPASSED, SELECTED_TALKER, create_controls
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import FAULT, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import aligned_copy

BLOCK_SIZE = 16
LENGTH = 320
RAMP = 64
START = 4 * BLOCK_SIZE
STOP = 12 * BLOCK_SIZE
TIMING = {"block_size": BLOCK_SIZE, "block_seconds": RAMP_SECONDS * BLOCK_SIZE / RAMP}
ENVELOPE = np.interp(np.arange(LENGTH) + 1, [START, START + RAMP, STOP, STOP + RAMP], [0, 1, 1, 0])


def iterate_blocks(clock):
    for start in range(0, LENGTH, BLOCK_SIZE):
        clock[SAMPLE_COUNT] = start + BLOCK_SIZE
        yield START <= start < STOP


@pytest.mark.parametrize(
    ("cause", "talker_gains", "microphone_gains"),
    [
        (None, [1, 1], 0),
        ("gate", [1, 1 - ENVELOPE], 0),
        ("fault", [1 - ENVELOPE] * 2, ENVELOPE),
        ("bypass", [1 - ENVELOPE] * 2, ENVELOPE),
    ],
)
def test_mix_talkers_ramps_every_change(clock, noise, run_stage, cause, talker_gains, microphone_gains):
    """The second talker pauses from START to STOP, and the cause lasts as long."""
    talkers, microphones, mics = noise(2, LENGTH), noise(3, LENGTH), np.array([2, 0])
    active, controls = np.ones(2, np.int64), create_controls()
    state = allocate_state(
        Mixer,
        counters=clock,
        controls=controls,
        is_gated=cause == "gate",
        is_open=active,
        reference_mics=mics,
        talkers=aligned_copy(np.tile(talkers, 2)),
        microphones=aligned_copy(np.tile(microphones, 2)),
        lag=7,
        target=create_ring(2, LENGTH),
        count=2,
        **TIMING,
    )
    state.talker_gains[:] = 1
    for is_on in iterate_blocks(clock):
        clock[FAULT], controls[BYPASSED] = is_on and cause == "fault", is_on and cause == "bypass"
        active[1] = not is_on
        run_stage(mix_talkers, state)
    for k, gains in enumerate(talker_gains):
        expected = gains * talkers[k] + microphone_gains * np.roll(microphones[mics[k]], 7)
        assert_allclose(state.target[k, :LENGTH], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("requested", "selected", "bypassed", "weights"),
    [
        (2, 0, 0, [0, 1]),
        (BY_DIRECTION, 0, 0, [1, 0]),
        (BY_DIRECTION, NO_TALKER, 0, [0, 0]),
        (BY_DIRECTION, NO_TALKER, 1, [1, 0]),
    ],
)
def test_route_talkers_fades_to_selection_and_back(clock, noise, run_stage, requested, selected, bypassed, weights):
    talkers, controls = noise(2, LENGTH), create_controls()
    controls[BYPASSED] = bypassed
    state = allocate_state(
        Router,
        counters=clock,
        controls=controls,
        selected=np.array([selected]),
        talkers=aligned_copy(np.tile(talkers, 2)),
        gains=aligned_copy(np.eye(2)),
        target=create_ring(4, LENGTH),
        **TIMING,
    )
    for is_on in iterate_blocks(clock):
        controls[SELECTED_TALKER] = requested * is_on
        run_stage(route_talkers, state)
    assert_allclose(state.target[:2, :LENGTH], (1 - ENVELOPE) * talkers + ENVELOPE * (weights @ talkers), atol=1e-5)
    assert_array_equal(state.target[2:, :LENGTH], talkers)
