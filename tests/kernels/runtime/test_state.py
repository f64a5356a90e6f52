from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nullsteer.kernels.runtime import state
from nullsteer.kernels.runtime.state import (
    CACHE_LINE_BYTES,
    Complex2,
    PackedState,
    Real1,
    aligned_copy,
    aligned_zeros,
    complex_zeros,
    load_state,
)


class Inner(NamedTuple):
    gain: float
    source: Real1


class Outer(NamedTuple):
    row: int
    inner: Inner
    target: Complex2


def test_load_state_finds_a_packed_state_at_its_address(compiled):
    @compiled
    def fill_row(address):
        outer = load_state(Outer, address)
        for i in range(outer.target.shape[1]):
            outer.target[outer.row, i] = 1j * outer.inner.gain * outer.inner.source[i]

    packed = PackedState(Outer(1, Inner(2, aligned_copy([1, 2, 3])), complex_zeros(2, 3)))
    fill_row(packed.address)
    assert_array_equal(packed.state.target, [[0, 0, 0], [2j, 4j, 6j]])


@pytest.mark.parametrize(
    "source", [np.zeros(4), aligned_zeros(2, 2), aligned_zeros(8)[::2]], ids=["double", "matrix", "strided"]
)
def test_packed_state_refuses_an_array_of_another_type(source):
    with pytest.raises(TypeError, match="expected"):
        PackedState(Inner(1.0, source))


@pytest.mark.parametrize(("values", "dtype"), [([1, 2, 3], np.float32), ([[1j], [2]], np.complex64)])
def test_aligned_copy_is_single_precision_and_starts_on_a_cache_line(values, dtype):
    for array in [aligned_copy(values) for _ in range(8)]:
        assert (array.tolist(), array.dtype, array.ctypes.data % CACHE_LINE_BYTES) == (values, dtype, 0)


def test_check_layout_refuses_an_unknown_array_layout(monkeypatch):
    model = state.default_manager[state.get_numba_type(Real1)]
    monkeypatch.setattr(model, "_fields", model._fields[::-1])
    with pytest.raises(ImportError, match="Numba"):
        state.check_layout()
