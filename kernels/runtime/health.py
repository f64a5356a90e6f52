"""The last stage of every audio table: it finds a NaN anywhere in the engine's state, and does every reset.

The output is checked in each block, and zeroed where it is not finite. The other arrays are scanned incrementally. A
reset waits until the worker is idle, and no job is posted meanwhile, so one thread can restore the arrays of both
tables. A requested reset restores the worker's arrays over several blocks, and then the audio path's in one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.runtime import schedule
from nullsteer.kernels.runtime.atomics import load_acquire
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.controls import RESET_REQUESTS
from nullsteer.kernels.runtime.platform import array_at
from nullsteer.kernels.runtime.ring import copy_array
from nullsteer.kernels.runtime.schedule import HANDLED_RESETS, NEWEST_RESULT, PENDING_RESET, POSTED_JOB, RESULT_DUE
from nullsteer.kernels.runtime.state import CACHE_LINE_BYTES, Bytes1, Double1, Int1, Real1, aligned_zeros

# The values of the counter PENDING_RESET.
REQUESTED = 1
DIVERGED = 2  # the output was not finite
NAN_IN_STATE = 3  # unless an adaptive array holds one, only the arrays with a NaN are restored

RESTORE_BYTES_PER_BLOCK = 1 << 21  # of the worker's arrays


class HealthCursor(NamedTuple):
    """Each array is (1,)."""

    array_index: Int1  # at which the scan continues
    byte_offset: Int1
    restored_bytes: Int1  # by the reset in progress


class HealthState(NamedTuple):
    counters: Int1
    controls: Double1
    deadline: int
    output: Real1
    scan_bytes_per_block: int
    cursor: HealthCursor
    initial_bytes: Bytes1  # zeros, and then the initial contents of each array that is not all zeros
    addresses: Int1  # this and the following are (arrays,)
    byte_counts: Int1
    initial_offsets: Int1
    float_sizes: Int1  # bytes; 0 where there is nothing to scan
    is_adaptive: Int1
    is_in_audio_path: Int1


def _get_float_size(array: np.ndarray) -> int:
    """In an array that holds a NaN initially, NaN is a valid value."""
    return array.real.itemsize if array.dtype.kind in "fc" and not np.isnan(array).any() else 0


def create_health_state(
    counters: Int1,
    controls: Double1,
    deadline: int,
    output: np.ndarray,
    arrays: Sequence[np.ndarray],
    is_adaptive: Sequence[bool],
    is_in_audio_path: Sequence[bool],
    scan_block_count: int,
) -> HealthState:
    """All `arrays` are scanned once in about `scan_block_count` blocks."""
    contents = [array.reshape(-1).view(np.uint8) for array in arrays]
    byte_counts, is_stored = np.array([*map(len, contents)]), np.array([content.any() for content in contents])
    sizes = np.append(byte_counts[~is_stored].max(initial=0), byte_counts * is_stored)
    ends = np.cumsum(-(-sizes // CACHE_LINE_BYTES) * CACHE_LINE_BYTES)
    initial_bytes, initial_offsets = aligned_zeros(ends[-1], dtype=np.uint8), ends[:-1] * is_stored
    for offset, content in zip(initial_offsets, contents, strict=True):
        initial_bytes[offset : offset + len(content)] = content
    return HealthState(
        counters=counters,
        controls=controls,
        deadline=deadline,
        output=output.reshape(-1),
        scan_bytes_per_block=8 * (byte_counts.sum() // (8 * scan_block_count) + 1),
        cursor=HealthCursor(*aligned_zeros(3, 1, dtype=np.int64)),
        initial_bytes=initial_bytes,
        addresses=np.array([array.ctypes.data for array in arrays]),
        byte_counts=byte_counts,
        initial_offsets=initial_offsets,
        float_sizes=np.array([*map(_get_float_size, arrays)]),
        is_adaptive=np.array(is_adaptive, np.int64),
        is_in_audio_path=np.array(is_in_audio_path, np.int64),
    )


@helper
def _contains_nan(values: Any) -> bool:
    count = 0
    for i in range(len(values)):
        count += np.isnan(values[i])
    return count > 0


@helper
def _range_contains_nan(state: HealthState, index: int, offset: int, byte_count: int) -> bool:
    address, float_size = state.addresses[index] + offset, state.float_sizes[index]
    if float_size == 4:
        return _contains_nan(array_at(address, (byte_count // 4,), np.float32))
    return float_size == 8 and _contains_nan(array_at(address, (byte_count // 8,), np.float64))


@helper
def _restore_range(state: HealthState, index: int, start: int, stop: int) -> None:
    target = array_at(state.addresses[index] + start, (stop - start,), np.uint8)
    copy_array(state.initial_bytes[state.initial_offsets[index] + start :], target)


@helper
def _scan_for_nan(state: HealthState) -> bool:
    index, offset = state.cursor.array_index[0], state.cursor.byte_offset[0]
    remaining_bytes, is_found = state.scan_bytes_per_block, False
    while remaining_bytes >= 8:
        count = min(state.byte_counts[index] - offset, remaining_bytes // 8 * 8)
        is_found |= _range_contains_nan(state, index, offset, count)
        offset, remaining_bytes = offset + count, remaining_bytes - count
        if offset == state.byte_counts[index]:
            index, offset = (index + 1) % len(state.addresses), 0
    state.cursor.array_index[0], state.cursor.byte_offset[0] = index, offset
    return is_found


@helper
def _restore_worker_arrays(state: HealthState) -> bool:
    """Restore the next RESTORE_BYTES_PER_BLOCK of the adaptive ones. Return whether that completes them."""
    start = state.cursor.restored_bytes[0]
    stop, position = start + RESTORE_BYTES_PER_BLOCK, 0
    for index in range(len(state.addresses)):
        if state.is_adaptive[index] and not state.is_in_audio_path[index]:
            byte_count = state.byte_counts[index]
            if start < position + byte_count and position < stop:
                _restore_range(state, index, max(start - position, 0), min(stop - position, byte_count))
            position += byte_count
    state.cursor.restored_bytes[0] = stop
    return stop >= position


@helper
def _reset_arrays(state: HealthState, cause: int) -> None:
    byte_counts, resets_adaptive = state.byte_counts, cause != NAN_IN_STATE
    for index in range(0 if resets_adaptive else len(byte_counts)):
        resets_adaptive |= state.is_adaptive[index] != 0 and _range_contains_nan(state, index, 0, byte_counts[index])
    for index in range(len(byte_counts)):
        is_reset = resets_adaptive and state.is_adaptive[index] != 0
        if cause == REQUESTED:
            is_reset = is_reset and state.is_in_audio_path[index] != 0
        elif not is_reset:
            is_reset = _range_contains_nan(state, index, 0, byte_counts[index])
        if is_reset:
            _restore_range(state, index, 0, byte_counts[index])


@helper
def check_health(state: HealthState) -> None:
    counters, output = state.counters, state.output
    if _scan_for_nan(state) and not counters[PENDING_RESET]:
        counters[PENDING_RESET] = NAN_IN_STATE
    for i in range(len(output)):
        if not np.isfinite(output[i]):
            output[i], counters[PENDING_RESET] = 0, DIVERGED
    reset_requests = int(state.controls[RESET_REQUESTS])
    if reset_requests != counters[HANDLED_RESETS] and not counters[PENDING_RESET]:
        counters[HANDLED_RESETS], counters[PENDING_RESET] = reset_requests, REQUESTED
    cause = counters[PENDING_RESET]
    if not cause:
        return
    newest_due = counters[RESULT_DUE + load_acquire(counters, NEWEST_RESULT) % schedule.RESULT_SLOTS]
    is_worker_idle = not counters[POSTED_JOB] or newest_due == counters[POSTED_JOB] + state.deadline
    if is_worker_idle and (cause != REQUESTED or _restore_worker_arrays(state)):
        _reset_arrays(state, cause)
        counters[schedule.RECOVERY_COUNT] += cause != REQUESTED
        counters[PENDING_RESET], counters[schedule.JUST_RESET], state.cursor.restored_bytes[0] = 0, 1, 0
