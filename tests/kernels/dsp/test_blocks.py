import pytest
from numpy.testing import assert_array_equal

from nullsteer.kernels.dsp.blocks import RingWriter, append_to_ring, get_difference_energy, get_energy
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import aligned_zeros


def test_get_difference_energy_sums_squares(compiled, noise):
    a, b = noise(2, 30)
    energies = compiled(lambda a, b: (get_energy(a), get_difference_energy(a, b, -1.0)))(a, b)
    assert energies == pytest.approx((a @ a, (a + b) @ (a + b)), rel=1e-5)


def test_append_to_ring_keeps_newest_samples(clock, noise, run_blocks):
    audio, state = noise(2, 96), RingWriter(counters=clock, source=aligned_zeros(2, 16), target=create_ring(2, 48))
    run_blocks(state.source, audio, (append_to_ring, state))
    assert_array_equal(state.target[:, :48], audio[:, 48:])
