"""Subtracts the loudspeaker's echo from the microphones, with no delay. The worker adapts; the audio path filters."""

import math
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.blocks import get_energy
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.input.echo_path import EchoPath, update_echo_path
from nullsteer.kernels.input.loudspeaker import TERM_COUNT, apply_distortion
from nullsteer.kernels.runtime import ring, schedule
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.platform import FLUSH_DENORMALS, swap_float_mode
from nullsteer.kernels.runtime.schedule import CURRENT_JOB, CURRENT_RESULT, RESULT_SLOTS, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Adaptive, Double1, Int1, Real1, Real2

MAX_ECHO_RATIO = 4.0  # of a prediction's power to its microphone's: a louder one is wrong, and is scaled down
ENERGY_SECONDS = 0.016  # time constant


class EchoParameters(NamedTuple):
    """The loudspeaker model that belongs to each result's filters."""

    delay_samples: Adaptive[Int1] = Shape(RESULT_SLOTS)
    coefficients: Adaptive[Real2] = Shape(RESULT_SLOTS, TERM_COUNT)
    peaks: Adaptive[Real1] = Shape(RESULT_SLOTS)


class EchoEstimator(NamedTuple):
    counters: Int1
    max_frames: int  # in one job: a worker that is further behind skips the older ones
    path: EchoPath
    parameters: EchoParameters
    versions: Int1 = Shape("mics")  # of the taps, for the convolution: the number of frames so far


@helper
def estimate_echo(state: EchoEstimator) -> None:
    path, parameters, slot = state.path, state.parameters, schedule.get_next_result_slot(state.counters)
    frame_count = state.counters[CURRENT_JOB] // path.hop
    for frame in range(max(state.versions[0], frame_count - state.max_frames), frame_count):
        update_echo_path(path, (frame + 1) * path.hop)
    state.versions[:] = frame_count
    parameters.delay_samples[slot], parameters.peaks[slot] = path.delay_hops[0] * path.hop, path.loudspeaker.peak[0]
    ring.copy_array(path.loudspeaker.coefficients, parameters.coefficients[slot])


class EchoCanceller(NamedTuple):
    counters: Int1
    block_seconds: float
    parameters: EchoParameters
    references: Real2  # ring
    playback: Real2  # ring of the delayed and distorted references
    echo: Real2  # ring of the predictions
    microphones: Real2  # (mics, block_size), changed in place
    samples: Real1 = Shape("block_size")
    microphone_energies: Double1 = Shape("mics")
    echo_energies: Double1 = Shape("mics")


@helper
def play_references(state: EchoCanceller) -> None:
    """Delay and distort the references as the loudspeaker does."""
    now, slot = state.counters[SAMPLE_COUNT], state.counters[CURRENT_RESULT] % RESULT_SLOTS
    parameters, block_size = state.parameters, len(state.samples)
    for r in range(len(state.playback)):
        delayed = ring.get_ring_view(state.references, r, now - parameters.delay_samples[slot], block_size)
        apply_distortion(1.0, parameters.coefficients[slot], parameters.peaks[slot], delayed, state.samples)
        ring.write_ring(state.playback, r, now - block_size, state.samples)


@helper
def _get_echo_gain(microphone_energy: float, echo_energy: float) -> float:
    return min(math.sqrt(MAX_ECHO_RATIO * microphone_energy / (echo_energy + EPSILON)), 1.0)


@helper
def subtract_echo(state: EchoCanceller) -> None:
    """A block of zeros stays zero. The network removes the residual echo."""
    alpha = state.block_seconds / ENERGY_SECONDS
    for mic in range(len(state.microphones)):
        samples = state.microphones[mic]
        echo = ring.get_ring_view(state.echo, mic, state.counters[SAMPLE_COUNT], len(samples))
        energy = get_energy(samples)
        state.microphone_energies[mic] += alpha * (energy - state.microphone_energies[mic])
        state.echo_energies[mic] += alpha * (get_energy(echo) - state.echo_energies[mic])
        gain = np.float32(_get_echo_gain(state.microphone_energies[mic], state.echo_energies[mic]) if energy else 0)
        for i in range(len(samples)):
            samples[i] -= gain * echo[i]


@kernel
def predict_recording(path: EchoPath, start: int, stop: int, echo: Real2) -> None:
    """Fill `echo`, (mics, samples), from `start` to `stop` in either direction, predicting before adapting."""
    hop, mode = path.hop, swap_float_mode(FLUSH_DENORMALS)
    half = int(stop > start)  # the half of the frame that is new
    for offset in range(start, stop, hop) if half else range(start - hop, stop - hop, -hop):
        update_echo_path(path, offset + (2 - half) * hop)
        for mic in range(len(echo)):
            predicted, out = path.echo[mic, half * hop : (half + 1) * hop], echo[mic, offset:]
            samples = ring.get_ring_view(path.source, mic, offset + hop, hop)
            gain = _get_echo_gain(get_energy(samples), get_energy(predicted))
            for i in range(hop):
                out[i] = gain * predicted[i]
    swap_float_mode(mode)
