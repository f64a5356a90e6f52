import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nullsteer.kernels.runtime import ring

CAPACITY = 24


@pytest.fixture(scope="module")
def write_then_read(compiled):
    @compiled
    def write_then_read(buffer, start, samples, recent):
        ring.write_ring(buffer, 1, start, samples)
        ring.copy_array(ring.get_ring_view(buffer, 1, start + len(samples), len(recent)), recent)

    return write_then_read


@given(start=st.integers(0, 2**50), steps=st.lists(st.tuples(*[st.integers(0, CAPACITY)] * 2), max_size=12))
def test_get_ring_view_returns_any_range_that_was_written(write_then_read, start, steps):
    buffer, history = ring.create_ring(3, CAPACITY), np.zeros(CAPACITY, np.float32)
    for write_count, read_count in steps:
        samples, recent = np.arange(write_count, dtype=np.float32) + len(history), np.empty(read_count, np.float32)
        write_then_read(buffer, start, samples, recent)
        history, start = np.r_[history, samples], start + write_count
        assert_array_equal(recent, history[len(history) - read_count :])
    assert not buffer[[0, 2]].any()
