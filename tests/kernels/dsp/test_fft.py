"""Run as a program, under the preloaded counter, this prints how often the FFTs and the engine allocate."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.config.loading import load_settings
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.dsp import fft
from nullsteer.kernels.runtime.schedule import process_audio, run_worker_job
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros, complex_zeros

PAIRED_SIZES = [32, 64, 96, 160, 192, 224, 512, 768, 1440, 2048, 6144, 12_288]
SIZES = [*PAIRED_SIZES, 2, 14, 30, 40, 90, 4050, 24_576, 65_536, 196_608]


@pytest.mark.parametrize("row_count", [1, 2, 3])
@pytest.mark.parametrize("size", SIZES)
def test_fft_matches_numpy_and_writes_only_its_bins(noise, row_count, size):
    frames, restored = noise(row_count, size), aligned_zeros(row_count, size)
    spectra = complex_zeros(row_count, fft.get_padded_bin_count(size) + 16)
    fft.forward_fft(frames, spectra)
    fft.inverse_fft(spectra, restored)
    assert_allclose(spectra[:, : size // 2 + 1], np.fft.rfft(frames), atol=1e-5 * size**0.5)
    assert not spectra[:, size // 2 + 1 :].any()
    assert_allclose(restored, frames, atol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_inverse_fft_ignores_the_padding_and_the_edge_bins_imaginary_parts(complex_noise, size):
    spectra, frames = complex_noise(3, fft.get_padded_bin_count(size)), aligned_zeros(3, size)
    spectra[:, size // 2 + 1 :] = np.nan
    fft.inverse_fft(spectra, frames)
    assert_allclose(frames, np.fft.irfft(spectra[:, : size // 2 + 1]), atol=1e-5 / size**0.5)


def count_allocations(call):
    counts, thread = np.asarray(np.memmap(os.environ["ALLOCATIONS"], np.int64)), threading.get_native_id()
    before = counts[thread % len(counts)]
    call()
    return counts[thread % len(counts)] - before


def count_fft_allocations():
    buffers = [(aligned_zeros(3, size), complex_zeros(3, fft.get_padded_bin_count(size))) for size in SIZES]

    def transform_all():
        for frames, spectra in buffers:
            fft.forward_fft(frames, spectra)
            fft.inverse_fft(spectra, frames)

    return [count_allocations(transform_all) for _ in range(3)][-1]


def count_pipeline_allocations(rate, input_count, **settings):
    """In the last of three seconds, on the audio thread and the worker's together."""
    pipeline, counts = Pipeline(load_settings("live", overrides=settings), rate, input_count), []
    address, period = pipeline.engine.address, pipeline.timing.period
    out = aligned_zeros(period, pipeline.channels.talkers)
    blocks = aligned_copy(0.1 * np.random.default_rng(0).laplace(size=(3 * rate // period, period, input_count)))
    with ThreadPoolExecutor(1) as audio, ThreadPoolExecutor(1) as worker:
        for block in blocks:
            counts.append(audio.submit(count_allocations, partial(process_audio, address, block, out, False)).result())
            counts.append(worker.submit(count_allocations, partial(run_worker_job, address)).result())
    return sum(counts[2 * len(counts) // 3 :])


@pytest.mark.skipif(sys.platform != "linux", reason="the counter is for glibc")
def test_fft_and_pipeline_allocate_nothing(tmp_path):
    counter, file = tmp_path / "counter.so", tmp_path / "allocations"
    source = Path(__file__).parents[2] / "live" / "count_allocations.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", counter, source], check=True)
    file.write_bytes(bytes(8 * 65536))
    environment = os.environ | {"LD_PRELOAD": str(counter), "ALLOCATIONS": str(file)}
    run = subprocess.run([sys.executable, __file__], env=environment, check=True, stdout=subprocess.PIPE)
    control_count, *counts = map(int, run.stdout.split())
    assert control_count > 0
    assert counts == [0] * 6


if __name__ == "__main__":
    print(count_allocations(lambda: np.ones(100_000)), count_fft_allocations())
    print(*(count_pipeline_allocations(rate, 2) for rate in (8000, 16_000, 44_100, 48_000, 96_000)))
