"""Zeroes corrupt samples: those that are not finite, and bursts of random values on one channel.

Random values fill the sample format's range, so a burst is white, near full scale, and on one microphone alone. Speech
on a close microphone can be white and on one channel too, so the level decides. Roughness is a block's mean squared
difference between neighbouring samples: 0.67 for uniformly random values between −1 and 1.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.blocks import get_difference_energy, get_energy
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, kernel
from nullsteer.kernels.runtime.state import Double1, Int1, Real2

MAX_AMPLITUDE = 1e10  # a larger sample is corrupt, even where floats hold 32-bit integers
MIN_ROUGHNESS = 0.05  # of a burst, for a full scale of 1
MIN_ROUGHNESS_RATIO = 16.0  # of a burst to every other microphone
MIN_ONSET_RATIO = 8.0  # of a burst to one of the two blocks before it: a loud fricative builds up
MIN_WHITENESS = 0.7  # roughness over power, which is 2 for white noise
MAX_BURST_SECONDS = 0.04  # a longer one passes as sound
PEAK_SECONDS = 10.0  # time constant


class BurstDetector(NamedTuple):
    block_seconds: float
    input_buffer: Real2  # (inputs, block_size), changed in place
    roughness: Double1 = Shape("mics")
    last_roughness: Double1 = Shape("mics")  # of the last block that passed
    earlier_roughness: Double1 = Shape("mics")  # of the one before
    previous_peaks: Double1 = Shape("mics")  # the largest squared sample of the previous block
    peak: Double1 = Shape(1)  # the same of all microphones, decaying
    burst_seconds: Double1 = Shape("mics")  # of the current burst
    burst_counts: Int1 = Shape("mics")


@formula
def _is_burst(state: BurstDetector, mic: int) -> bool:
    roughness, samples, mic_count = state.roughness[mic], state.input_buffer[mic], len(state.roughness)
    threshold = max(MIN_ROUGHNESS, state.peak[0], MIN_WHITENESS * get_energy(samples) / len(samples))
    threshold = max(threshold, MIN_ONSET_RATIO * min(state.last_roughness[mic], state.earlier_roughness[mic]))
    for other in range(mic_count):
        threshold = threshold if other == mic else max(threshold, MIN_ROUGHNESS_RATIO * state.roughness[other])
    has_unit_scale = 0 < state.peak[0] < 1
    return mic_count > 1 and has_unit_scale and roughness > threshold and state.burst_seconds[mic] < MAX_BURST_SECONDS


@kernel
def drop_corrupt_samples(state: BurstDetector) -> None:
    for samples in state.input_buffer:
        for i in range(len(samples)):
            samples[i] = samples[i] if abs(samples[i]) < np.float32(MAX_AMPLITUDE) else np.float32(0)
    mic_count = len(state.roughness)
    for mic in range(mic_count):
        samples = state.input_buffer[mic]
        state.roughness[mic] = get_difference_energy(samples[1:], samples, 1.0) / len(samples)
    for mic in range(mic_count):
        if _is_burst(state, mic):
            state.input_buffer[mic, :] = 0
            state.burst_counts[mic] += state.burst_seconds[mic] == 0
            state.burst_seconds[mic] += state.block_seconds
            continue
        block_peak = np.float32(0)
        for sample in state.input_buffer[mic]:
            block_peak = max(block_peak, sample * sample)
        # Only a level that lasts two blocks counts, or the first samples of a burst would hide the rest.
        if block_peak:
            decayed = state.peak[0] * (1 - state.block_seconds / (mic_count * PEAK_SECONDS))
            state.peak[0] = max(decayed, min(block_peak, state.previous_peaks[mic]))
        state.previous_peaks[mic] = block_peak
        state.earlier_roughness[mic], state.last_roughness[mic] = state.last_roughness[mic], state.roughness[mic]
        state.burst_seconds[mic] *= state.roughness[mic] > MIN_ROUGHNESS
