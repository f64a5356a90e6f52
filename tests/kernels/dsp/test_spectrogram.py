import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.fft import get_padded_bin_count
from nullsteer.kernels.dsp.spectrogram import add_inverse_stft, compute_stft
from nullsteer.kernels.dsp.stft import hann_window, synthesis_window
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros, complex_zeros


@pytest.mark.parametrize(("size", "hop"), [(64, 16), (90, 45), (96, 36)])
@pytest.mark.parametrize("length", [5, 500])
def test_compute_stft_is_windowed_dft_and_add_inverse_stft_inverts_it(noise, size, hop, length):
    signal, window, frames = noise(3, length), aligned_copy(hann_window(size)), (length + size) // hop + 4
    spectra, restored = 1 + complex_zeros(frames, 3, get_padded_bin_count(size)), aligned_zeros(*signal.shape)
    compute_stft(signal, window, -size - 1, hop, aligned_zeros(3, size), spectra)
    segments = sliding_window_view(np.pad(signal, [(0, 0), (size + 1, 4 * size)]), size, axis=1)[:, ::hop][:, :frames]
    assert_allclose(spectra[:, :, : size // 2 + 1], np.fft.rfft(window * segments).swapaxes(0, 1), atol=1e-4)
    assert not spectra[:, :, size // 2 + 1 :].any()
    add_inverse_stft(
        spectra, aligned_copy(synthesis_window(window, hop, size)), -size - 1, hop, aligned_zeros(3, size), restored
    )
    assert_allclose(restored, signal, atol=1e-5)
