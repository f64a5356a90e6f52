"""The STFT of a whole signal, (channels, samples), and its inverse.

Frame t covers the samples from first + t·hop, with zeros beyond the ends.
"""

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.state import Complex3, Real1, Real2


@kernel
def compute_stft(signal: Real2, window: Real1, first: int, hop: int, frames: Real2, spectra: Complex3) -> None:
    for t in range(len(spectra)):
        start = first + t * hop
        low, high = max(-start, 0), max(min(signal.shape[1] - start, len(window)), 0)
        if high - low < len(window):
            frames.reshape(-1)[:] = 0
        for channel in range(len(signal)):
            frame, samples, taper = frames[channel, low:high], signal[channel, start + low :], window[low:]
            for i in range(len(frame)):
                frame[i] = taper[i] * samples[i]
        fft.forward_fft(frames, spectra[t])
        spectra[t, :, len(window) // 2 + 1 :] = 0


@kernel
def add_inverse_stft(spectra: Complex3, window: Real1, first: int, hop: int, frames: Real2, signal: Real2) -> None:
    """Overlap-add onto `signal`."""
    for t in range(len(spectra)):
        start = first + t * hop
        low, high = max(-start, 0), max(min(signal.shape[1] - start, len(window)), 0)
        fft.inverse_fft(spectra[t], frames)
        for channel in range(len(signal)):
            frame, samples, taper = frames[channel, low:high], signal[channel, start + low :], window[low:]
            for i in range(len(frame)):
                samples[i] += taper[i] * frame[i]
