"""The STFT of a window of audio, between (channels, samples) and (frames, channels, bins), and its buffers."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nullsteer.kernels.dsp import fft, spectrogram
from nullsteer.kernels.dsp.stft import hann_window
from nullsteer.kernels.runtime.state import Complex3, Real2, aligned_copy, aligned_zeros

SAMPLE_RATE = 16_000  # at which talkers are separated; near it for some recordings
HOP = 512  # samples between two frames of the network
HOP_SECONDS = HOP / SAMPLE_RATE


class BufferPool:
    """Reuses large arrays, because the page faults of new ones cost more than the work on them."""

    def __init__(self) -> None:
        self._buffers: dict[Any, Any] = {}

    def get_array(self, key: Any, dtype: Any, *shape: int) -> Any:
        """Return an uninitialized array that reuses the buffer stored under `key`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if key not in self._buffers or len(self._buffers[key]) < size:
            self._buffers.pop(key, None)
            self._buffers[key] = aligned_zeros(size + size // 16, dtype=np.uint8)
        return self._buffers[key][:size].view(dtype).reshape(shape)

    def create_allocator(self, name: str) -> Callable[..., Any]:
        """Return a function of a shape, whose nth call reuses the float32 buffer of earlier allocators' nth call."""
        indices = itertools.count()
        return lambda *shape: self.get_array((name, next(indices)), np.float32, *shape)


class Stft:
    """Frames of two hops under a sine window. Frame t is centred on sample t·hop."""

    def __init__(self, length: int, hop: int = HOP) -> None:
        self.length, self.hop, self.size = length, hop, 2 * hop
        self.frame_count, self.width = -(-length // hop) + 1, fft.get_padded_bin_count(self.size)
        self.window = aligned_copy(np.sqrt(hann_window(self.size)))

    def create_spectra(self, channel_count: int, pool: BufferPool | None = None, key: str = "") -> Complex3:
        return (pool or BufferPool()).get_array(key, np.complex64, self.frame_count, channel_count, self.width)

    def analyze(self, signal: Real2, out: Complex3 | None = None) -> Complex3:
        spectra = self.create_spectra(len(signal)) if out is None else out
        frames, first_sample = aligned_zeros(len(signal), self.size), self.hop - self.size
        spectrogram.compute_stft(np.ascontiguousarray(signal), self.window, first_sample, self.hop, frames, spectra)
        return spectra

    def synthesize(self, spectra: Complex3) -> Real2:
        signal, frames = aligned_zeros(spectra.shape[1], self.length), aligned_zeros(spectra.shape[1], self.size)
        spectrogram.add_inverse_stft(spectra, self.window, self.hop - self.size, self.hop, frames, signal)
        return signal


def get_power(spectra: Any) -> Any:
    return np.square(spectra.real) + np.square(spectra.imag)


def sum_power(spectra: Any) -> Any:
    """Sum the squared magnitudes over the last axis."""
    parts = spectra.view(np.float32)
    return np.vecdot(parts, parts)
