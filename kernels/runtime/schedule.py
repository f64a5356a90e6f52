"""The scheduler: two tables of stages, and the transfer of filters between them.

The audio table runs once a block. Every `period` samples it posts a job, and the worker table adapts to the audio up to
that sample. The result is due `deadline` samples later and is not used sooner, so the output does not depend on which
thread runs the worker or how fast, unless it is late. Then the old filters stay.

Real-time contract: nothing here or in a stage allocates, locks, raises, takes the GIL or does I/O.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.runtime.atomics import load_acquire, store_release
from nullsteer.kernels.runtime.compile import c_function, formula, helper, kernel
from nullsteer.kernels.runtime.compile import compile_stage as compile_stage
from nullsteer.kernels.runtime.controls import FROZEN
from nullsteer.kernels.runtime.platform import FLUSH_DENORMALS, array_at, call_stage, get_monotonic_ns, swap_float_mode
from nullsteer.kernels.runtime.ring import get_ring_view
from nullsteer.kernels.runtime.state import Double1, Int1, Int2, Real2, load_state

RESULT_SLOTS = 5  # results in flight: the audio path fades between two while a late worker finishes up to three

# Indices of the scheduler's counters. The audio path writes these.
SAMPLE_COUNT = 0  # of the input, up to the end of the current block
BUFFERED_SAMPLES = 1  # towards the next block
POSTED_JOB = 2  # the sample at which the newest job's audio ends
CURRENT_RESULT = 3  # the number of the result in use
PREVIOUS_RESULT = 4
RESULT_CHANGE_SAMPLE = 5  # from which the current result is in use
MISSED_DEADLINES = 6
FAULT = 7  # why the input cannot be separated; 0 if it can
# The worker writes these, which start a new cache line.
CURRENT_JOB = 8  # the sample at which the current job's audio ends
NEWEST_RESULT = 9
RESULT_DUE = 10  # the sample at which each slot's result is due
# The audio path seldom writes these: see health.py.
RECOVERY_COUNT = RESULT_DUE + RESULT_SLOTS  # of resets after a NaN
PENDING_RESET = RECOVERY_COUNT + 1  # its cause; 0 if there is none
HANDLED_RESETS = RECOVERY_COUNT + 2  # the control RESET_REQUESTS at the last requested reset
JUST_RESET = RECOVERY_COUNT + 3  # no job has been posted since, so the filters in use are the old ones
COUNTER_COUNT = RECOVERY_COUNT + 4

# The columns of a stage table.
FUNCTION = 0  # an address
STATE = 1  # an address
NANOSECONDS = 2  # spent so far, if the engine is timed


class Engine(NamedTuple):
    counters: Int1
    controls: Double1
    block_size: int
    period: int  # samples between jobs; 0 without a worker
    deadline: int  # samples; at most the period
    audio_table: Int2  # (stages, 3)
    worker_table: Int2  # (stages, 3)
    timed: int  # whether the tables add up their stages' time
    input_columns: Int1  # (inputs,) of the blocks that `process_audio` takes
    input_buffer: Real2  # (inputs, block_size)
    output: Real2  # ring


@formula
def get_next_result_slot(counters: Int1) -> int:
    return (counters[NEWEST_RESULT] + 1) % RESULT_SLOTS


@kernel
def set_float_mode(mode: int) -> int:
    """Set the thread's flush bits for work outside the tables, and return the previous ones."""
    return swap_float_mode(mode)


@helper
def _run_table(table: Int2, timed: int) -> None:
    mode = swap_float_mode(FLUSH_DENORMALS)
    for row in range(len(table)):
        start = get_monotonic_ns() if timed else 0
        call_stage(table[row, FUNCTION], table[row, STATE])
        if timed:
            table[row, NANOSECONDS] += get_monotonic_ns() - start
    swap_float_mode(mode)


@kernel
def run_worker_job(address: int) -> bool:
    """Run the newest job of the engine at `address`, skipping older ones. Return False if there is none."""
    engine = load_state(Engine, address)
    counters = engine.counters
    job = load_acquire(counters, POSTED_JOB)
    if job == counters[CURRENT_JOB]:
        return False
    counters[CURRENT_JOB] = job
    _run_table(engine.worker_table, engine.timed)
    counters[RESULT_DUE + get_next_result_slot(counters)] = job + engine.deadline
    store_release(counters, NEWEST_RESULT, counters[NEWEST_RESULT] + 1)
    return True


@formula
def _adopt_due_results(engine: Engine) -> None:
    counters, start = engine.counters, engine.counters[SAMPLE_COUNT]
    newest, produced = counters[CURRENT_RESULT], load_acquire(counters, NEWEST_RESULT)
    while newest < produced and counters[RESULT_DUE + (newest + 1) % RESULT_SLOTS] <= start:
        newest += 1
    if newest != counters[CURRENT_RESULT]:
        counters[PREVIOUS_RESULT] = counters[CURRENT_RESULT]
        counters[CURRENT_RESULT] = newest
        counters[RESULT_CHANGE_SAMPLE] = start
    is_due = counters[POSTED_JOB] != 0 and start == counters[POSTED_JOB] + engine.deadline
    if is_due and counters[RESULT_DUE + newest % RESULT_SLOTS] != start:
        counters[MISSED_DEADLINES] += 1


@formula
def _process_block(engine: Engine) -> bool:
    """Run the audio table once. Return whether that posted a job."""
    counters = engine.counters
    counters[SAMPLE_COUNT] += engine.block_size
    _run_table(engine.audio_table, engine.timed)
    _adopt_due_results(engine)
    if engine.period == 0 or counters[SAMPLE_COUNT] % engine.period or counters[PENDING_RESET]:
        return False
    if (counters[FAULT] or engine.controls[FROZEN]) and not counters[JUST_RESET]:
        return False
    counters[JUST_RESET] = 0
    store_release(counters, POSTED_JOB, counters[SAMPLE_COUNT])
    return True


@kernel
def process_audio(address: int, block: Real2, out: Real2, run_inline: bool) -> bool:
    """Pass (samples, channels) through the engine at `address`; `out` may be `block`.

    Return whether a job was posted. Unless `run_inline`, another thread must then call `run_worker_job`.
    """
    engine = load_state(Engine, address)
    counters, processed_count, posted = engine.counters, 0, False
    while processed_count < len(block):
        buffered_count = counters[BUFFERED_SAMPLES]
        count = min(engine.block_size - buffered_count, len(block) - processed_count)
        input_chunk = block[processed_count : processed_count + count]
        output_chunk = out[processed_count : processed_count + count]
        for channel in range(len(engine.input_buffer)):
            buffer, column = engine.input_buffer[channel, buffered_count:], engine.input_columns[channel]
            for i in range(count):
                buffer[i] = input_chunk[i, column]
        for channel in range(out.shape[1]):
            output_samples = get_ring_view(
                engine.output, channel, counters[SAMPLE_COUNT], engine.block_size - buffered_count
            )
            for i in range(count):
                output_chunk[i, channel] = output_samples[i]
        processed_count += count
        counters[BUFFERED_SAMPLES] = (buffered_count + count) % engine.block_size
        if counters[BUFFERED_SAMPLES] == 0 and _process_block(engine):
            posted = True
            if run_inline:
                run_worker_job(address)
    return posted


@c_function
def process_frames(
    address: int, source: int, input_count: int, target: int, output_count: int, frame_count: int, run_inline: int
) -> int:
    """`process_audio` for C, with the addresses of interleaved frames."""
    block = array_at(source, (frame_count, input_count), np.float32)
    return int(
        process_audio(address, block, array_at(target, (frame_count, output_count), np.float32), run_inline != 0)
    )
