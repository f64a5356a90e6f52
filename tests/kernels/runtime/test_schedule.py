"""On a real pipeline. Result number n is replaced by a gain of n + 1, so the output tells which is in use."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nullsteer.config.loading import load_settings
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.runtime.controls import FROZEN, RESET_REQUESTS
from nullsteer.kernels.runtime.schedule import (
    CURRENT_JOB,
    CURRENT_RESULT,
    FAULT,
    MISSED_DEADLINES,
    NEWEST_RESULT,
    RESULT_CHANGE_SAMPLE,
    RESULT_SLOTS,
    process_audio,
    run_worker_job,
)

RATE, BLOCK_SIZE, FRAME, PERIOD, PERIOD_COUNT = 8000, 16, 64, 512, 9
SMALL = {"frame_ms": 8, "hop_ms": 4, "blockwise.block_ms": 64, "blockwise.iterations": 2, "crosstalk.enabled": False}
INPUT = np.random.default_rng(0).standard_normal((PERIOD_COUNT * PERIOD, 2), np.float32)


def create_pipeline(**settings):
    return Pipeline(load_settings("blockwise", overrides=SMALL | settings), RATE, 2)


def get_result_numbers(pipeline, is_worker_awake=lambda now: True):
    """Returns the number of the result that each block of the input was given."""
    counters, out = pipeline.tables.counters, np.empty_like(INPUT)
    (slots,) = [stage.state.slots for _, stage in pipeline.tables.audio.stages if hasattr(stage.state, "slots")]
    for start in range(0, len(INPUT), BLOCK_SIZE):
        process_audio(
            pipeline.engine.address, INPUT[start : start + BLOCK_SIZE], out[start : start + BLOCK_SIZE], False
        )
        if is_worker_awake(start + BLOCK_SIZE) and run_worker_job(pipeline.engine.address):
            slots[counters[NEWEST_RESULT] % RESULT_SLOTS] = (counters[NEWEST_RESULT] + 1) * np.eye(2)[:, :, None]
    gains = out[pipeline.latency :] / INPUT[: -pipeline.latency]
    blocks = np.split(gains, range(PERIOD, len(gains), PERIOD))
    return [round(np.median(block)) - 1 for block in blocks]  # frames blur the blocks' edges


def test_scheduler_gives_period_m_result_m_minus_2():
    pipeline = create_pipeline()
    assert get_result_numbers(pipeline) == [0, 0, 1, 2, 3, 4, 5, 6, 7]
    assert (pipeline.latency, pipeline.tables.counters[MISSED_DEADLINES]) == (FRAME, 0)


def test_scheduler_with_hold_back_gives_a_period_its_own_result():
    pipeline = create_pipeline(hold_back=True)
    assert get_result_numbers(pipeline) == [1, 2, 3, 4, 5, 6, 7]
    assert pipeline.latency == FRAME + 2 * PERIOD


def test_scheduler_accepts_a_result_just_before_the_deadline():
    pipeline = create_pipeline()
    assert get_result_numbers(pipeline, lambda now: now % PERIOD == PERIOD - BLOCK_SIZE) == [0, 0, 1, 2, 3, 4, 5, 6, 7]
    assert pipeline.tables.counters[MISSED_DEADLINES] == 0


def test_scheduler_keeps_the_old_filters_counts_misses_and_skips_jobs_if_the_worker_is_late():
    pipeline = create_pipeline()
    assert get_result_numbers(pipeline, lambda now: not 3 * PERIOD <= now < 5 * PERIOD) == [0, 0, 1, 2, 2, 2, 3, 4, 5]
    assert [*pipeline.tables.counters[[MISSED_DEADLINES, NEWEST_RESULT, CURRENT_JOB]]] == [
        2,
        PERIOD_COUNT - 2,
        PERIOD_COUNT * PERIOD,
    ]


@pytest.mark.parametrize("deadline", [BLOCK_SIZE, 10 * BLOCK_SIZE, PERIOD])
def test_scheduler_adopts_a_result_at_its_due_sample(deadline):
    pipeline, out = create_pipeline(deadline_ms=1000 * deadline / RATE), np.empty_like(INPUT)
    counters, due = pipeline.tables.counters, PERIOD + deadline
    process_audio(pipeline.engine.address, INPUT[: due - 1], out[: due - 1], True)
    assert [*counters[[NEWEST_RESULT, CURRENT_RESULT]]] == [1, 0]
    process_audio(pipeline.engine.address, INPUT[due - 1 : due], out[:1], True)
    assert [*counters[[CURRENT_RESULT, RESULT_CHANGE_SAMPLE, MISSED_DEADLINES]]] == [1, due, 0]


def test_scheduler_posts_no_job_during_a_fault():
    pipeline, dead = create_pipeline(), INPUT * np.float32([1, 0])
    process_audio(pipeline.engine.address, dead, dead.copy(), True)
    assert pipeline.tables.counters[FAULT]
    assert not process_audio(pipeline.engine.address, dead, dead, False)
    assert not run_worker_job(pipeline.engine.address)


@given(cuts=st.lists(st.integers(0, len(INPUT)), max_size=20))
def test_process_audio_is_independent_of_block_boundaries_even_in_place(cuts):
    uncut, chunked, expected, in_place = create_pipeline(), create_pipeline(), np.empty_like(INPUT), INPUT.copy()
    process_audio(uncut.engine.address, INPUT, expected, True)
    for block in np.split(in_place, sorted(cuts)):
        process_audio(chunked.engine.address, block, block, True)
    assert_array_equal(in_place, expected)


def test_scheduler_posts_no_job_while_frozen_unless_a_reset_is_requested():
    pipeline, out = create_pipeline(), np.empty_like(INPUT)
    pipeline.tables.controls[FROZEN] = 1
    assert not process_audio(pipeline.engine.address, INPUT, out, True)
    pipeline.tables.controls[RESET_REQUESTS] += 1
    assert process_audio(pipeline.engine.address, INPUT, out, True)
