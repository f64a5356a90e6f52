"""Applies the demixing matrices in the STFT domain: Y = W·X, equation (4) of Mukai et al. Its delay is one frame."""

from typing import NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import multiply_vectors
from nullsteer.kernels.dsp.stft import Synthesis, extract_frames, overlap_add
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.ring import copy_array
from nullsteer.kernels.runtime.schedule import CURRENT_RESULT, RESULT_SLOTS, SAMPLE_COUNT, get_next_result_slot
from nullsteer.kernels.runtime.state import Complex2, Complex3, Complex4, Int1, Real1, Real2


class StftRenderer(NamedTuple):
    counters: Int1
    block_size: int
    delay_samples: int  # by which the audio waits for its matrices
    source: Real2  # ring
    window: Real1
    demixing: Complex3  # (talkers, mics, bins), the worker's
    slots: Complex4  # (RESULT_SLOTS, talkers, mics, bins)
    synthesis: Synthesis
    frames: Real2 = Shape("mics", "size")
    x: Complex2 = Shape("mics", "bins")
    y: Complex2 = Shape("talkers", "bins")


@helper
def publish_matrices(state: StftRenderer) -> None:
    copy_array(state.demixing.reshape(-1), state.slots[get_next_result_slot(state.counters)].reshape(-1))


@helper
def apply_matrices(state: StftRenderer) -> None:
    """The frames' overlap crossfades from one matrix to the next."""
    now = state.counters[SAMPLE_COUNT]
    if (now - state.delay_samples) % state.synthesis.hop == 0:
        extract_frames(state.source, now - state.delay_samples, state.window, state.frames)
        fft.forward_fft(state.frames, state.x)
        multiply_vectors(state.slots[state.counters[CURRENT_RESULT] % RESULT_SLOTS], state.x, state.y)
        overlap_add(state.synthesis, state.y, now - state.block_size)
