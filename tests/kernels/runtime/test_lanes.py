import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.kernels.dsp import matrices
from nullsteer.kernels.network import dense
from nullsteer.kernels.papers import crosstalk, ica
from nullsteer.kernels.runtime.lanes import (
    LANES,
    abs_squared,
    conj,
    lane_index,
    lanes,
    make_complex,
    pad_to_lanes,
    sqrt,
    sum_lanes,
    where,
)
from nullsteer.kernels.runtime.state import (
    Complex2,
    Complex3,
    Real1,
    Real2,
    aligned_zeros,
    complex_zeros,
    get_numba_type,
)
from nullsteer.kernels.stream import beamformer, network
from nullsteer.kernels.stream.features import Features, Spectra

WIDTH = 3 * LANES
PACKED_PRODUCT = r"\bv?(?:mul|fn?m(?:add|sub)\d+)ps\b|\bfm(?:ul|la|ls)(?:\.4s|\s+v\d+\.4s)"
SCALAR_PRODUCT = r"\bv?(?:mul|fn?m(?:add|sub)\d+)ss\b|\bfn?m(?:ul|add|sub)\s+s\d+"


@pytest.mark.parametrize(("count", "width"), [(0, 0), (1, 16), (16, 16), (17, 32), (513, 528)])
def test_pad_to_lanes_rounds_up(count, width):
    assert pad_to_lanes(count) == width


def test_real_lanes_match_numpy(compiled, noise):
    @compiled
    def apply_operator(a, b, out):
        for f in lanes(len(a)):
            x, y = a[f], b[f]
            out[0, f], out[1, f], out[2, f], out[3, f] = x + y, 2 - x, -x * y, x / y
            out[4, f], out[5, f], out[6, f] = min(x, y), max(x, 0.5), sqrt(x * x)
            out[7, f], out[8, f] = where(x < y, x, 3), where(x > 0, 1, y)

    a, b, out = noise(WIDTH), noise(WIDTH), aligned_zeros(9, WIDTH)
    apply_operator(a, b, out)
    choices = np.minimum(a, b), np.maximum(a, 0.5), abs(a), np.where(a < b, a, 3), np.where(a > 0, 1, b)
    assert_allclose(out, [a + b, 2 - a, -a * b, a / b, *choices], rtol=1e-6)


def test_complex_lanes_match_numpy(compiled, complex_noise):
    @compiled
    def apply_operator(a, b, out):
        for f in lanes(len(a)):
            x, y = a[f], b[f]
            out[0, f], out[1, f], out[2, f], out[3, f] = x * y, y.real - x, (1 + 2j) * conj(x), -x / abs_squared(y)
            out[4, f], out[5, f], out[6, f] = make_complex(x.imag, y.real), where(x.real > 0, x, 1), abs_squared(x)

    a, b, out = complex_noise(WIDTH), complex_noise(WIDTH), complex_zeros(7, WIDTH)
    apply_operator(a, b, out)
    products = a * b, b.real - a, (1 + 2j) * a.conj(), -a / abs(b) ** 2
    assert_allclose(out, [*products, a.imag + 1j * b.real, np.where(a.real > 0, a, 1), abs(a) ** 2], rtol=1e-5)


def test_lanes_covers_its_count_and_lane_index_may_be_unaligned(compiled):
    @compiled
    def sum_values(values, count):
        total = 0.0
        for f in lanes(count):
            total += values[f]
        return sum_lanes(total), sum_lanes(values[lane_index(3)])

    values = np.arange(WIDTH, dtype=np.float32)
    for count in 0, 1, LANES, LANES + 1, WIDTH:
        assert_array_equal(
            sum_values(values, count), [values[: pad_to_lanes(count)].sum(), values[3 : 3 + LANES].sum()]
        )


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (ica.update_ica, [ica.Ica]),
        (matrices.multiply_vectors, [Complex3, Complex2, Complex2]),
        (crosstalk.estimate_crosstalk, [crosstalk.CrosstalkModel, Complex2]),
        (dense.multiply_matrices, [Real2, Real2, Real1, Real2]),
        (beamformer.update_beamformers, [beamformer.Beamformers]),
        (network.run_step, [network.Network, Features, Spectra, int, network.Gains]),
    ],
    ids=["ica", "multiply", "crosstalk", "dense", "beamformer", "network"],
)
def test_kernel_multiplies_in_vector_registers(compiled, kernel, arguments):
    dispatcher, signature = (
        compiled(kernel.py_func),
        tuple(map(get_numba_type, arguments)),
    )  # cached code has no assembly
    dispatcher.compile(signature)
    assembly = dispatcher.inspect_asm(signature)
    assert len(re.findall(PACKED_PRODUCT, assembly)) > 4 * len(re.findall(SCALAR_PRODUCT, assembly))
