"""Short-time Fourier analysis of a ring, and overlap-add synthesis into one."""

from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.runtime import ring
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.schedule import CURRENT_JOB
from nullsteer.kernels.runtime.state import Complex2, Complex3, Int1, Real1, Real2, aligned_copy


def hann_window(size: int) -> Any:
    return np.hanning(size + 1)[:-1]


def asymmetric_window(size: int, fall: int) -> Any:
    """A sine window that peaks `fall` samples before its end, for a low synthesis delay."""
    return np.sin(np.pi / 2 * np.r_[np.arange(size - fall) / (size - fall), 1 + np.arange(fall) / fall])


def synthesis_window(analysis: Any, hop: int, length: int) -> Any:
    """The window on a frame's last `length` samples with which overlap-add reconstructs the input exactly."""
    window = hann_window(length) / (1 if length == len(analysis) else np.maximum(analysis[-length:], 1e-9))
    overlap = np.bincount(np.arange(length) % hop, window * analysis[-length:])
    return window / overlap[np.arange(length) % hop]


@helper
def extract_frames(source: Real2, end: int, window: Real1, frames: Real2) -> None:
    """Fill `frames` with each channel's windowed samples before sample `end` of the ring `source`."""
    for channel in range(len(source)):
        samples, frame = ring.get_ring_view(source, channel, end, len(window)), frames[channel]
        for i in range(len(window)):
            frame[i] = window[i] * samples[i]


class Analysis(NamedTuple):
    counters: Int1
    source: Real2  # ring
    hop: int
    lag: int  # samples from the end of the last frame to the end of the job
    window: Real1
    frames: Real2 = Shape("channels", "size")
    spectra: Complex3 = Shape("frames_per_job", "channels", "bins")


def create_analysis(counters: Int1, source: Real2, window: Any, hop: int, count: int, lag: int = 0) -> Analysis:
    size = len(window)
    sizes = {"frames_per_job": count, "channels": len(source), "size": size, "bins": fft.get_padded_bin_count(size)}
    window = aligned_copy(window)
    return allocate_state(Analysis, counters=counters, source=source, hop=hop, lag=lag, window=window, **sizes)


@helper
def analyse_frames(state: Analysis) -> None:
    """Fill `spectra` with the frames of the current job, oldest first."""
    end, count = state.counters[CURRENT_JOB] - state.lag, len(state.spectra)
    for n in range(count):
        extract_frames(state.source, end - (count - 1 - n) * state.hop, state.window, state.frames)
        fft.forward_fft(state.frames, state.spectra[n])


class Synthesis(NamedTuple):
    hop: int
    window: Real1  # (length,)
    target: Real2  # ring
    frames: Real2 = Shape("channels", "size")
    pending: Real2 = Shape("channels", "length")  # partial sums that later frames add to


def create_synthesis(analysis: Any, hop: int, length: int, target: Real2) -> Synthesis:
    """For frames under the window `analysis`, of which the last `length` samples are synthesized."""
    window = aligned_copy(synthesis_window(analysis, hop, length))
    sizes = {"channels": len(target), "size": len(analysis), "length": length}
    return allocate_state(Synthesis, hop=hop, window=window, target=target, **sizes)


@kernel
def overlap_add(state: Synthesis, spectra: Complex2, start: int) -> None:
    """Add one frame, and write the hop that it completes to the ring from sample `start`."""
    fft.inverse_fft(spectra, state.frames)
    length, hop, window = len(state.window), state.hop, state.window
    for channel in range(len(spectra)):
        frame, pending = state.frames[channel, -length:], state.pending[channel]
        for i in range(length):
            frame[i] = window[i] * frame[i] + pending[i]
        ring.copy_array(frame[hop:], pending[: length - hop])
        ring.write_ring(state.target, channel, start, frame[:hop])
