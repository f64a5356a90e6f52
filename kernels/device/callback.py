"""PortAudio's callbacks and the worker's loop, as C functions. The scheduler's real-time contract holds for them.

The capture callback writes the engine's inputs and outputs to two ring buffers, the histories. It never waits for their
readers: the recorder, the pipe, the status and the playback callback.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nullsteer.kernels.device.drift import DriftState, read_resampled
from nullsteer.kernels.device.limiter import LimiterState, apply_limiter
from nullsteer.kernels.runtime.atomics import load_acquire, store_release
from nullsteer.kernels.runtime.compile import compile_c_function, helper
from nullsteer.kernels.runtime.platform import array_at, get_monotonic_ns
from nullsteer.kernels.runtime.schedule import process_audio, run_worker_job
from nullsteer.kernels.runtime.state import Int1, PackedState, Real2, create_counters, load_state
from nullsteer.kernels.runtime.threads import create_semaphore, get_thread_id, post_semaphore, wait_semaphore

HISTORY_SECONDS = 8  # a reader may stall this long without losing audio
PA_CONTINUE = 0
PA_XRUN_FLAGS = 0b1111  # input and output underflow and overflow


class Meters(NamedTuple):
    """Counters of shape (1,) that one callback writes."""

    frame_count: Int1
    block_size: Int1  # of the last call
    xrun_count: Int1
    busy_ns: Int1
    delay_us: Int1  # in the device's buffers, as the device reports it
    thread_id: Int1  # set while it is 0


class SharedState(NamedTuple):
    """The state that outlives a stream. Whatever packs it must own the engine."""

    engine_address: int
    capture: Meters
    playback: Meters
    worker_busy_ns: Int1  # (1,)
    stop_requested: Int1  # (1,) ends `run_worker`
    job_semaphore: Int1
    inputs: Real2  # (capacity, input channels)
    outputs: Real2  # (capacity, output channels)


class CaptureState(NamedTuple):
    shared: SharedState
    channel_count: int  # of the device
    input_indices: Int1  # (input channels,) the device channel of each
    played: Real2  # the history that a duplex stream plays
    limiter: LimiterState  # has no outputs unless the stream is duplex


class PlaybackState(NamedTuple):
    shared: SharedState
    played: Real2  # the history to play
    drift: DriftState
    resampled: Real2  # (frames, channels) scratch
    limiter: LimiterState


def create_shared_state(engine: PackedState, rate: int) -> SharedState:
    """The histories are filled rather than lazily zeroed, so that the audio thread causes no page faults."""
    return SharedState(
        engine_address=engine.address,
        capture=Meters._make(create_counters(1) for _ in Meters._fields),
        playback=Meters._make(create_counters(1) for _ in Meters._fields),
        worker_busy_ns=create_counters(1),
        stop_requested=create_counters(1),
        job_semaphore=create_semaphore(),
        inputs=np.full((HISTORY_SECONDS * rate, len(engine.state.input_buffer)), 0, np.float32),
        outputs=np.full((HISTORY_SECONDS * rate, len(engine.state.output)), 0, np.float32),
    )


@helper
def _update_meters(meters: Meters, source: int, target: int, frames: int, times: int, flags: int, start: int) -> None:
    """Take the arguments of a callback that began at `start` nanoseconds."""
    if not meters.thread_id[0]:
        meters.thread_id[0] = get_thread_id()
    time_info = array_at(times, (3,), np.float64)
    adc_time, now, dac_time = time_info[0], time_info[1], time_info[2]
    # The time of a direction that the stream lacks is undefined, and some host APIs leave the other at 0.
    meters.delay_us[0] = 1e6 * ((dac_time if target and dac_time else now) - (adc_time if source and adc_time else now))
    meters.block_size[0] = frames
    meters.xrun_count[0] += flags & PA_XRUN_FLAGS != 0
    meters.busy_ns[0] += get_monotonic_ns() - start
    store_release(meters.frame_count, 0, meters.frame_count[0] + frames)


def capture_block(source: int, target: int, frames: int, times: int, flags: int, address: int) -> int:
    """A PaStreamCallback that separates the block at `source`, and in a duplex stream plays it at `target`."""
    start_ns, state = get_monotonic_ns(), load_state(CaptureState, address)
    shared, output_count = state.shared, len(state.limiter.source_indices)
    device_input = array_at(source, (frames, state.channel_count), np.float32)
    device_output = array_at(target, (frames, output_count), np.float32)
    offset = 0
    while offset < frames:
        start = (shared.capture.frame_count[0] + offset) % len(shared.outputs)
        count = min(frames - offset, len(shared.outputs) - start)
        inputs = shared.inputs[start : start + count]
        for i in range(count):
            for k in range(len(state.input_indices)):
                inputs[i, k] = device_input[offset + i, state.input_indices[k]]
        if process_audio(shared.engine_address, inputs, shared.outputs[start : start + count], False):
            post_semaphore(shared.job_semaphore)
        if output_count:
            apply_limiter(state.limiter, state.played[start : start + count], device_output[offset : offset + count])
        offset += count
    _update_meters(shared.capture, source, target, frames, times, flags, start_ns)
    return PA_CONTINUE


def play_block(source: int, target: int, frames: int, times: int, flags: int, address: int) -> int:
    """A PaStreamCallback that fills the block at `target`, for a device with a clock of its own."""
    start_ns, state = get_monotonic_ns(), load_state(PlaybackState, address)
    capture, playback = state.shared.capture, state.shared.playback
    device_output = array_at(target, (frames, len(state.limiter.source_indices)), np.float32)
    for offset in range(0, frames, len(state.resampled)):
        resampled, written_count = state.resampled[: frames - offset], load_acquire(capture.frame_count, 0)
        if read_resampled(state.drift, state.played, written_count, capture.block_size[0], resampled):
            playback.xrun_count[0] += 1
        apply_limiter(state.limiter, resampled, device_output[offset : offset + len(resampled)])
    _update_meters(playback, source, target, frames, times, flags, start_ns)
    return PA_CONTINUE


def run_worker(address: int) -> int:
    """Run the jobs that `capture_block` posts, until `stop_requested`."""
    shared = load_state(SharedState, address)
    while not load_acquire(shared.stop_requested, 0):
        start_ns = get_monotonic_ns()
        run_worker_job(shared.engine_address)
        shared.worker_busy_ns[0] += get_monotonic_ns() - start_ns
        wait_semaphore(shared.job_semaphore)
    return 0


@cache
def compile_callback(function: Callable[..., int]) -> Any:
    """Compile `capture_block`, `play_block` or `run_worker`, with every argument 64 bits wide."""
    return compile_c_function(function, types.intc(*[types.int64] * function.__code__.co_argcount))
