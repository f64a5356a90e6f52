import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import CURRENT_JOB
from nullsteer.kernels.runtime.state import aligned_copy, complex_zeros


@pytest.mark.parametrize("size", [32, 90, 256])
def test_analyse_frames_is_windowed_dft_of_frames_before_job(run_stage, clock, noise, size):
    signal, window, hop, clock[CURRENT_JOB] = noise(2, 600), stft.hann_window(size), 20, 500
    state = stft.create_analysis(clock, aligned_copy(np.tile(signal, 2)), window, hop, 3)
    run_stage(stft.analyse_frames, state)
    expected = [np.fft.rfft(window * signal[:, end - size : end]) for end in (460, 480, 500)]
    assert_allclose(state.spectra[..., : size // 2 + 1], expected, atol=1e-4)
    assert not state.spectra[..., size // 2 + 1 :].any()


@pytest.mark.parametrize(
    ("window", "hop", "tail"),
    [
        (stft.hann_window(64), 32, 64),
        (stft.hann_window(64), 4, 64),
        (stft.hann_window(90), 24, 90),
        (stft.asymmetric_window(128, 8), 8, 16),
        (stft.asymmetric_window(128, 15), 12, 30),
    ],
    ids=["half", "dense", "uneven", "late", "late and uneven"],
)
def test_overlap_add_reconstructs_input(noise, window, hop, tail):
    size, length = len(window), 30 * hop
    signal, spectra = np.pad(noise(2, length), [(0, 0), (size, 0)]), complex_zeros(2, fft.get_padded_bin_count(size))
    state = stft.create_synthesis(window, hop, tail, create_ring(2, length))
    for start in range(0, length, hop):
        fft.forward_fft(aligned_copy(window * signal[:, start + hop : start + hop + size]), spectra)
        stft.overlap_add(state, spectra, start)
    assert_allclose(state.target[:, :length], signal[:, size - (tail - hop) :][:, :length], atol=1e-5)
