"""Run as a program, this prints products on the processor that Numba's variables name."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scenes import compute_ratio_db

from nullsteer.kernels.network.quantized import HAS_AVX2, MAX_INPUT_COUNT, apply_quantized, quantize_layers
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros


@pytest.mark.parametrize("input_count", [16, 64, MAX_INPUT_COUNT])
@pytest.mark.parametrize(("normalizes", "accumulates"), [(False, False), (True, False), (False, True)])
def test_apply_quantized_matches_numpy(noise, input_count, normalizes, accumulates):
    weights, biases, y = noise(2, 24, input_count), noise(2, 24), noise(24, 32)
    x = aligned_copy(noise(input_count, 32) * np.geomspace(0.1, 10, 32))
    expected = weights[1] @ (x / np.sqrt(np.mean(x**2, axis=0)) if normalizes else x) + biases[1][:, None]
    before = accumulates * y
    apply_quantized(quantize_layers(weights, biases), 1, x, normalizes, y, accumulates)
    assert compute_ratio_db(y - before - expected, expected) < -30


def multiply_by_own_rows():
    """Each input is parallel to a row of weights, which gives the largest sums."""
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (16, MAX_INPUT_COUNT)) * np.linspace(1, 1.5, MAX_INPUT_COUNT)
    rows[0], rows[1, 2:] = abs(rows[0]), 0
    y = aligned_zeros(16, 32)
    apply_quantized(
        quantize_layers(rows[None], np.zeros((1, 16))), 0, aligned_copy(np.hstack([rows.T, -rows.T])), False, y, False
    )
    return y, rows @ np.hstack([rows.T, -rows.T])


def test_apply_quantized_does_not_overflow():
    np.testing.assert_allclose(*multiply_by_own_rows(), atol=4)


@pytest.mark.skipif(not HAS_AVX2, reason="compares x86's three instruction sets")
@pytest.mark.parametrize("features", ["+sse2", "+avx2,+fma"])
def test_apply_quantized_agrees_on_other_instruction_sets(features):
    variables = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, __file__], env=os.environ | variables, check=True, stdout=subprocess.PIPE)
    np.testing.assert_allclose(np.frombuffer(run.stdout, np.float32), multiply_by_own_rows()[0].ravel(), atol=0.2)


if __name__ == "__main__":
    sys.stdout.buffer.write(multiply_by_own_rows()[0].tobytes())
