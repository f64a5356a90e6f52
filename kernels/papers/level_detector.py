"""Speech probabilities of 0 or 1 for presets without the network: a level above the noise and the others' crosstalk."""

from typing import NamedTuple

from nullsteer.kernels.dsp.blocks import get_energy
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.ring import get_ring_view
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Adaptive, Double1, Int1, Real1, Real2

POWER_SECONDS = 0.012  # time constant
PEAK_SECONDS = 0.15  # time constant with which a talker's reverberation decays in the other outputs
NOISE_SECONDS = 0.7  # time constant with which the noise estimate may rise
MIN_NOISE_RATIO = 10.0  # of speech's power to the noise's
CROSSTALK_RATIO = 0.04  # of crosstalk's power to the other outputs'
STARTUP_SECONDS = 0.08  # taken for noise: speech from the first sample on is detected after its first dip
MIN_SPEECH_SECONDS = 0.03  # excludes clicks


class LevelDetector(NamedTuple):
    counters: Int1
    block_size: int
    rate: int
    lag: int  # samples by which `source` starts late
    source: Real2  # ring
    powers: Adaptive[Double1] = Shape("outputs")
    peaks: Adaptive[Double1] = Shape("outputs")
    noise: Adaptive[Double1] = Shape("outputs")  # the power's recent minimum
    loud_seconds: Adaptive[Double1] = Shape("outputs")  # for which the power has been above the threshold
    speech: Real1 = Shape("outputs")


@kernel
def detect_speech(state: LevelDetector) -> None:
    now, seconds = state.counters[SAMPLE_COUNT], state.block_size / state.rate
    powers, peaks, noise, peak_sum = state.powers, state.peaks, state.noise, 0.0
    for k in range(len(powers)):
        energy = get_energy(get_ring_view(state.source, k, now, state.block_size))
        powers[k] += (energy / state.block_size - powers[k]) * seconds / POWER_SECONDS
        peaks[k] = max(powers[k], peaks[k] * (1 - seconds / PEAK_SECONDS))
        peak_sum += peaks[k]
        if energy > 0:
            max_noise = max(noise[k], 1e-6 * peaks[k]) * (1 + seconds / NOISE_SECONDS)
            noise[k] = min(powers[k], max_noise) if now - state.lag > STARTUP_SECONDS * state.rate else powers[k]
    for k in range(len(powers)):
        threshold = max(MIN_NOISE_RATIO * noise[k], CROSSTALK_RATIO * (peak_sum - peaks[k]), 1e-20)
        state.loud_seconds[k] = state.loud_seconds[k] + seconds if powers[k] > threshold else 0
        state.speech[k] = state.loud_seconds[k] > MIN_SPEECH_SECONDS
