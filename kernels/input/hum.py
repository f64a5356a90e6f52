"""Removes a DC offset and mains hum.

One oscillator for each lane measures the complex amplitude of a frequency in TONES_HZ. A tone is subtracted only while
that amplitude is stationary, which in speech it never is, so clean input passes almost unchanged.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp.blocks import get_energy
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, sqrt, sum_lanes, where
from nullsteer.kernels.runtime.state import Complex2, Double1, Real1, Real2, aligned_copy

TONES_HZ = np.array([0, 50, 100, 150, 200, 250, 350, 450, 550, 60, 120, 180, 240, 300, 420, 540])
BAND_SECONDS = 0.05  # time constant of the band-pass filter around a tone
TONE_SECONDS = 0.6  # time constant of a tone's amplitude: longer tracks drift worse, and shorter removes more speech
DRIFT_GAIN = 0.5  # of the second-order loop, which tracks mains that is slightly off its frequency
MAX_ERROR_RATIO = 0.5  # to a subtracted tone's amplitude: limits how far speech in its band moves it
MIN_STEADINESS = 0.25  # the fraction of time in which a tone alone fills its band, at which subtraction begins
STEADINESS_RAMP = 0.12  # above that, over which subtraction becomes complete
STEADINESS_SECONDS = 1.5  # time constant; until then the threshold is higher
STARTUP_SECONDS = 0.15  # a shorter average cannot tell a tone from speech
MIN_SOUND_HZ = 16.0  # a sound's mean over T seconds is below its standard deviation / (T · MIN_SOUND_HZ)


class HumFilter(NamedTuple):
    microphones: Real2  # (mics, block_size), changed in place
    block_seconds: float
    oscillators: Complex2  # (block_size + 1, LANES)
    scales: Real1  # (LANES,) from a block's product with an oscillator to an amplitude
    elapsed_seconds: Double1 = Shape(1)  # without digital silence
    bands: Complex2 = Shape("mics", LANES)  # amplitudes of the band-pass filters, in the phase of the block's start
    tones: Complex2 = Shape("mics", LANES)  # the same of the tones
    drifts: Complex2 = Shape("mics", LANES)  # their change in a block
    steadiness: Real2 = Shape("mics", LANES)
    means: Double1 = Shape("mics")  # since the start, until STARTUP_SECONDS
    mean_squares: Double1 = Shape("mics")
    offsets: Real1 = Shape("mics")  # the DC offsets found by then


def create_hum_filter(microphones: Real2, rate: int) -> HumFilter:
    mic_count, block_size = microphones.shape
    return allocate_state(
        HumFilter,
        microphones=microphones,
        block_seconds=block_size / rate,
        oscillators=aligned_copy(np.exp(2j * np.pi * np.outer(np.arange(block_size + 1), TONES_HZ) / rate)),
        scales=aligned_copy(np.where(TONES_HZ, 2, 1) / block_size),
        mics=mic_count,
    )


@helper
def _estimate_offset(state: HumFilter, mic: int, samples: Real1) -> None:
    """An initial DC offset must go at once, or its step would be the first thing that the separator adapts to."""
    elapsed, mean, mean_square = state.elapsed_seconds[0], 0.0, 0.0
    for sample in samples:
        mean, mean_square = mean + sample / len(samples), mean_square + float(sample) ** 2 / len(samples)
    state.means[mic] = mean = state.means[mic] + (mean - state.means[mic]) * state.block_seconds / elapsed
    state.mean_squares[mic] += (mean_square - state.mean_squares[mic]) * state.block_seconds / elapsed
    if (mean * elapsed * MIN_SOUND_HZ) ** 2 > state.mean_squares[mic] - mean * mean:
        state.offsets[mic] = mean
    elif elapsed * MIN_SOUND_HZ < 0.5:
        state.offsets[mic] = 0


@helper
def _subtract_tones(state: HumFilter, mic: int, samples: Real1) -> None:
    f, elapsed, block_seconds, product = lane_index(0), state.elapsed_seconds[0], state.block_seconds, 0j
    if elapsed < STARTUP_SECONDS:
        _estimate_offset(state, mic, samples)
    offset = state.offsets[mic]
    for i in range(len(samples)):
        samples[i] -= offset
        product += samples[i] * conj(state.oscillators[i, f])
    band, tone = state.bands[mic, f], state.tones[mic, f]
    band += (product * state.scales[f] - band) * (block_seconds / min(elapsed, BAND_SECONDS))
    error = band - tone

    observed, steadiness = max(elapsed - STARTUP_SECONDS, 0.0), state.steadiness[mic, f]
    if observed:
        tone_fraction = max(1 - abs_squared(error) / (abs_squared(tone) + EPSILON), 0)
        steadiness += (tone_fraction - steadiness) * min(block_seconds / min(observed, STEADINESS_SECONDS), 1.0)
    threshold = MIN_STEADINESS + (1 - MIN_STEADINESS) * max(1 - observed / STEADINESS_SECONDS, 0.0)
    gain = min(max((steadiness - threshold) * (1 / STEADINESS_RAMP), 0), 1)

    error *= 1 - gain * max(1 - MAX_ERROR_RATIO * sqrt(abs_squared(tone) / (abs_squared(error) + EPSILON)), 0)
    alpha = block_seconds / min(0.75 * elapsed + block_seconds, TONE_SECONDS)
    drift = gain * (state.drifts[mic, f] + error * (DRIFT_GAIN * (block_seconds / TONE_SECONDS) ** 2))
    tone += alpha * error + drift
    state.bands[mic, f], state.tones[mic, f], state.drifts[mic, f] = band, tone, drift
    state.steadiness[mic, f] = steadiness
    if sum_lanes(where(gain > 0, 1, 0)):
        for i in range(len(samples)):
            samples[i] -= sum_lanes((gain * tone * state.oscillators[i, f]).real)


@kernel
def remove_hum(state: HumFilter) -> None:
    """A block of zeros stays zero."""
    f, block_size, has_signal = lane_index(0), state.microphones.shape[1], False
    for mic in range(len(state.microphones)):
        if get_energy(state.microphones[mic]):
            state.elapsed_seconds[0] += 0 if has_signal else state.block_seconds
            has_signal = True
            _subtract_tones(state, mic, state.microphones[mic])
        for amplitudes in state.bands, state.tones, state.drifts:
            amplitudes[mic, f] *= state.oscillators[block_size, f]
