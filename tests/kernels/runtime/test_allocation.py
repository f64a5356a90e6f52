from typing import NamedTuple

import numpy as np
import pytest

from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Int1, Real1


class Example(NamedTuple):
    size: int
    spectra: Adaptive[Complex2] = Shape(2, "bins")
    flags: Int1 = Shape("size", fill=1)
    samples: Real1 = Shape(1)


def test_allocate_state_takes_sizes_from_names_and_dtypes_from_annotations():
    samples = np.ones(7, np.float32)
    state = allocate_state(Example, size=3, bins=16, samples=samples)
    assert (state.spectra.shape, state.spectra.dtype, state.spectra.any()) == ((2, 16), np.complex64, False)
    assert (state.flags.tolist(), state.flags.dtype) == ([1, 1, 1], np.int64)
    assert state.samples is samples


def test_allocate_state_names_missing_size():
    with pytest.raises(KeyError, match="bins"):
        allocate_state(Example, size=3)
