"""The state tree, on whole pipelines: these tests discover every stage."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import load_double_talk

from nullsteer import Separator
from nullsteer.kernels.runtime.controls import RESET_REQUESTS
from nullsteer.kernels.runtime.schedule import POSTED_JOB, RECOVERY_COUNT, SAMPLE_COUNT, process_audio, run_worker_job

RATE = 16_000
SPEECH = np.ascontiguousarray(load_double_talk()[0], np.float32)
FIRST, NEXT, LAST = SPEECH[: 2 * RATE + 7], SPEECH[2 * RATE :][: 3 * RATE // 2], SPEECH[4 * RATE :][: RATE // 2]
PIPELINES = {
    "live": {},
    "blockwise": {"preset": "blockwise", "settings": {"blockwise.iterations": 2, "blockwise.block_ms": 250}},
    "decorrelation": {"preset": "decorrelation"},
}


def create_running_separator(name):
    separator = Separator(RATE, **PIPELINES[name])
    separator.process(FIRST)
    return separator


def find_nan_paths(state):
    return {name for name, (array, _) in state.items() if np.isnan(array).any()}


@pytest.mark.parametrize("name", PIPELINES)
def test_check_health_recovers_from_a_nan_in_any_array(name):
    separator = create_running_separator(name)
    state, counters = separator.pipeline.tables.state_tree, separator.pipeline.tables.counters
    snapshot, initial_nan_paths, recovered_paths = state.take_snapshot(), find_nan_paths(state), set()
    level = separator.process(np.concatenate([NEXT, LAST]))[-len(LAST) :].std()
    assert counters[RECOVERY_COUNT] == 0
    for path, (array, _) in state.items():
        if array.dtype.kind not in "fc" or path in initial_nan_paths | {"controls"}:
            continue
        state.restore_snapshot(snapshot)
        array.flat[array.size // 3] = np.nan
        during, resets = separator.process(NEXT), counters[RECOVERY_COUNT]
        after = separator.process(LAST)
        assert np.isfinite(during).all() and 0.3 < after.std() / level < 3, path
        assert find_nan_paths(state) <= initial_nan_paths and counters[RECOVERY_COUNT] == resets <= 1, path
        recovered_paths |= {path} if resets else set()
    assert len(recovered_paths) > sum(entry.adaptive for entry in state.values()) / 2
    assert {"fit_causal_filters.h", "fit_causal_filters.covariance"} & state.keys() <= recovered_paths


def test_check_health_ignores_a_nan_in_the_input():
    separator = create_running_separator("live")
    separator.process(np.full((2 * RATE, 2), np.nan, np.float32))
    assert separator.pipeline.tables.counters[RECOVERY_COUNT] == 0


def test_check_health_waits_for_the_worker_and_then_restores_the_adaptive_arrays():
    initial = Separator(RATE).pipeline.tables.state_tree.take_snapshot(adaptive_only=True)
    pipeline = create_running_separator("live").pipeline
    tables, address, block_size = pipeline.tables, pipeline.engine.address, pipeline.timing.block_size

    def is_restored():
        return all(np.array_equal(tables.state_tree[name].array, initial[name], equal_nan=True) for name in initial)

    process_audio(address, LAST, np.empty_like(LAST), False)
    posted = tables.counters[POSTED_JOB]
    tables.controls[RESET_REQUESTS] += 1
    process_audio(address, LAST, np.empty_like(LAST), False)
    assert (
        not is_restored()
        and tables.counters[POSTED_JOB] == posted < tables.counters[SAMPLE_COUNT] - pipeline.timing.period
    )
    run_worker_job(address)
    process_audio(address, LAST[:block_size], np.empty_like(LAST[:block_size]), False)
    assert is_restored() and tables.counters[RECOVERY_COUNT] == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda separator: pickle.loads(pickle.dumps(separator))])
@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline_copy_continues_identically_and_independently(name, duplicate):
    original = create_running_separator(name)
    clone = duplicate(original)
    expected = original.process(NEXT)
    del original
    assert_array_equal(clone.process(NEXT), expected)
