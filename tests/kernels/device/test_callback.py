"""The callbacks, called through their C interface as PortAudio calls them."""

import threading

import numpy as np
import pytest
from live.rigs import RATE, make_speech, wait_until

from nullsteer import Separator
from nullsteer.config.loading import load_settings
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.device import callback
from nullsteer.kernels.device.drift import create_drift_state
from nullsteer.kernels.device.limiter import RISE_SECONDS, create_limiter
from nullsteer.kernels.runtime.schedule import NEWEST_RESULT, POSTED_JOB
from nullsteer.kernels.runtime.state import PackedState
from nullsteer.kernels.runtime.threads import post_from_python

BLOCK_SIZE = 128
FADE_FRAMES = round(RISE_SECONDS * RATE) + 1
PA_INPUT_OVERFLOW = 2
PA_PRIMING_OUTPUT = 16
TIME_INFO = np.array([9.998, 10.0, 10.003])  # the ADC's, the current and the DAC's time


@pytest.fixture
def pipeline():
    return Pipeline(load_settings("live"), RATE, 2)


@pytest.fixture
def shared(pipeline):
    return callback.create_shared_state(pipeline.engine, RATE)


def call_callback(function, state, source=None, target=None, flags=0):
    addresses = [0 if block is None else block.ctypes.data for block in (source, target)]
    frame_count, packed = len(target if source is None else source), PackedState(state)
    arguments = *addresses, frame_count, TIME_INFO.ctypes.data, flags, packed.address
    assert callback.compile_callback(function).ctypes(*arguments) == callback.PA_CONTINUE


def create_capture_state(shared, source_indices):
    """The engine's inputs are channels 2 and 0 of three."""
    return callback.CaptureState(shared, 3, np.array([2, 0]), shared.outputs, create_limiter(RATE, source_indices))


def test_capture_block_and_run_worker_match_the_separator_across_the_end_of_the_history(pipeline, shared):
    mixture = make_speech(2)
    source = np.column_stack([mixture[:, 1], np.ones(len(mixture), np.float32), mixture[:, 0]])
    target, state, packed = np.empty_like(mixture), create_capture_state(shared, [0, 1]), PackedState(shared)
    shared.capture.frame_count[0] = first_frame = len(shared.outputs) - RATE - 50  # wraps within a block
    worker = threading.Thread(target=callback.compile_callback(callback.run_worker).ctypes, args=[packed.address])
    counters = pipeline.tables.counters
    worker.start()
    try:
        for start in range(0, len(mixture), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            call_callback(callback.capture_block, state, source[block], target[block])
            wait_until(lambda: counters[NEWEST_RESULT] == counters[POSTED_JOB] // pipeline.timing.period)
    finally:
        shared.stop_requested[0] = True
        post_from_python(shared.job_semaphore)
        worker.join()

    expected, indices = Separator(RATE).process(mixture), (first_frame + np.arange(len(mixture))) % len(shared.outputs)
    np.testing.assert_array_equal(shared.inputs[indices], mixture)
    np.testing.assert_allclose(shared.outputs[indices], expected, atol=1e-6)
    np.testing.assert_allclose(target[FADE_FRAMES:], expected[FADE_FRAMES:], atol=1e-6)
    assert shared.worker_busy_ns[0] > 0


def test_capture_block_updates_its_meters_and_ignores_the_time_of_an_absent_output(shared):
    state, meters = create_capture_state(shared, []), shared.capture
    for frame_count, flags in (128, 0), (64, PA_INPUT_OVERFLOW), (32, PA_PRIMING_OUTPUT):
        call_callback(callback.capture_block, state, np.zeros((frame_count, 3), np.float32), flags=flags)
    assert (meters.frame_count[0], meters.block_size[0], meters.xrun_count[0]) == (224, 32, 1)
    assert meters.delay_us[0] == pytest.approx(2000, abs=1) and meters.thread_id[0] == threading.get_native_id()
    assert meters.busy_ns[0] > 0 and not np.any(shared.playback)


def test_play_block_fills_blocks_larger_than_its_scratch_and_counts_an_underrun_once(shared):
    shared.outputs[:] = 0.25, -0.125
    shared.capture.frame_count[0], shared.capture.block_size[0] = 5000, BLOCK_SIZE
    drift, resampled = create_drift_state(RATE, RATE, 2, 0), np.empty((100, 2), np.float32)
    state = callback.PlaybackState(shared, shared.outputs, drift, resampled, create_limiter(RATE, [1, 0]))
    target = np.full((4050, 2), np.nan, np.float32)
    call_callback(callback.play_block, state, target=target)
    assert np.abs(target[FADE_FRAMES:] - [-0.125, 0.25]).max() < 1e-4 and shared.playback.xrun_count[0] == 0
    call_callback(callback.play_block, state, target=target)
    assert np.abs(target[-100:]).max() < 1e-6 and shared.playback.xrun_count[0] == 1
    assert shared.playback.frame_count[0] == 8100 and shared.playback.delay_us[0] == pytest.approx(3000, abs=1)
