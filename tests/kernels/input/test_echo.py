import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import compute_ratio_db

from nullsteer.config.loading import load_settings
from nullsteer.graph.echo import add_echo_canceller
from nullsteer.graph.player import process_blocks
from nullsteer.graph.stages import add_ring
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.input import echo
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import CURRENT_RESULT
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

RATE = 8000
BLOCK_SIZE = 16
LENGTH = 50 * BLOCK_SIZE


def create_canceller(counters, signal):
    """With `signal` as both the reference and the predicted echo."""
    ring = aligned_copy(np.tile(signal, 2))
    return allocate_state(
        echo.EchoCanceller,
        counters=counters,
        block_seconds=BLOCK_SIZE / RATE,
        parameters=allocate_state(echo.EchoParameters),
        references=ring,
        playback=create_ring(1, LENGTH),
        echo=ring,
        microphones=aligned_zeros(1, BLOCK_SIZE),
        mics=1,
        block_size=BLOCK_SIZE,
    )


def test_play_references_delays_and_distorts_with_current_result(clock, noise, run_blocks):
    reference = noise(1, LENGTH)
    state, clock[CURRENT_RESULT] = create_canceller(clock, reference), 2
    state.parameters.delay_samples[2], state.parameters.coefficients[2], state.parameters.peaks[2] = 37, [0, 0.5, 0], 10
    run_blocks(state.microphones, reference, (echo.play_references, state))
    assert_allclose(state.playback[:, :LENGTH], np.roll(reference + 0.05 * reference**2, 37), atol=1e-5)


@pytest.mark.parametrize(("echo_gain", "subtracted_gain"), [(1, 1), (0.6, 1), (0.1, 0.2), (0, 0)])
def test_subtract_echo_limits_prediction_to_twice_microphone(clock, noise, run_blocks, echo_gain, subtracted_gain):
    prediction = noise(1, LENGTH)
    state = create_canceller(clock, prediction)
    result = run_blocks(state.microphones, echo_gain * prediction, (echo.subtract_echo, state))
    assert_allclose(result, (echo_gain - subtracted_gain) * prediction, atol=1e-5)


def test_estimate_echo_publishes_filters_that_cancel_late_echo(noise):
    tables, (reference, talker) = StageTables(plan_timing(load_settings("live"), RATE), 2), noise(2, 5 * RATE)
    add_echo_canceller(tables, 1, RATE)
    engine = tables.build_engine(add_ring(tables, tables.input_buffer[:1], BLOCK_SIZE))
    microphone = 0.05 * talker + np.roll(reference, 2000) - 0.5 * np.roll(reference, 2100)
    output = np.concatenate([*process_blocks(engine, BLOCK_SIZE, [np.column_stack([microphone, reference])])])
    assert compute_ratio_db((output[:, 0] - 0.05 * talker)[-RATE:], microphone[-RATE:]) < -25
