"""Corrects a microphone's reversed polarity, gain mismatch and gain steps, and restores them on the outputs.

All three are measured against the first microphone, and only while the two are closely spaced: then their low
frequencies are equal, whoever speaks. With a microphone for each talker, nothing is changed.
"""

import math
from typing import NamedTuple

from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.input import gain_steps
from nullsteer.kernels.input.gain_steps import DB_PER_LOG_POWER, NO_EVENT, GainSteps
from nullsteer.kernels.runtime import ring
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.schedule import FAULT, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Complex2, Complex3, Double1, Int1, Int2, Real1, Real2

FRAME_MS = 16
LOW_BINS = 2, 7  # start and stop: 125 to 375 Hz. Lower bins hold hum, which has either sign.
CLOSE_CORRELATION = 0.8  # in those bins: above it two microphones are close
APART_CORRELATION = 0.4  # below it they no longer are
MIN_MISMATCH_RATIO = 5.0  # of amplitudes: less may be a talker before cardioids
MAX_MISMATCH_RATIO = 50.0  # more is a silent track, whose first word such a gain would make deafening


class Calibration(NamedTuple):
    steps: GainSteps
    cross_power: Double1 = Shape("mics")  # with the first microphone, in LOW_BINS and with the steps corrected
    power: Double1 = Shape("mics")
    first_power: Double1 = Shape("mics")
    is_close: Int1 = Shape("mics")
    correction: Real1 = Shape("mics", fill=1)  # the gain that corrects polarity and mismatch


def create_calibration(mic_count: int, grid: Grid) -> Calibration:
    return allocate_state(Calibration, steps=gain_steps.create_gain_steps(mic_count, grid.speech_width), mics=mic_count)


@formula
def _get_step_gain(state: Calibration, mic: int) -> float:
    return math.exp(-state.steps.current.offset[mic] / (2 * DB_PER_LOG_POWER))


@helper
def _observe_frame(state: Calibration, x: Complex2, mic: int) -> tuple[float, int]:
    """Returns the same as `gain_steps.classify_frame`."""
    gain, cross, power, first = _get_step_gain(state, mic), 0.0, 0.0, 0.0
    for f in range(LOW_BINS[0], LOW_BINS[1]):
        a, b = complex(x[0, f]), gain * complex(x[mic, f])
        cross, power, first = cross + (b * a.conjugate()).real, power + abs(b) ** 2, first + abs(a) ** 2
    if power == 0 or first == 0:
        return math.nan, NO_EVENT
    forgetting_factor = 1 - 1 / gain_steps.MEAN_FRAMES
    state.cross_power[mic] = cross = forgetting_factor * state.cross_power[mic] + cross
    state.power[mic] = power = forgetting_factor * state.power[mic] + power
    state.first_power[mic] = first = forgetting_factor * state.first_power[mic] + first
    correlation = cross / (math.sqrt(power * first) + EPSILON * EPSILON)
    ratio = math.sqrt(first / power)
    if abs(correlation) < APART_CORRELATION or max(ratio, 1 / ratio) > MAX_MISMATCH_RATIO:
        state.is_close[mic], state.correction[mic] = 0, 1
    elif abs(correlation) > CLOSE_CORRELATION and not state.is_close[mic]:
        state.is_close[mic] = 1
        state.correction[mic] = math.copysign(ratio if max(ratio, 1 / ratio) > MIN_MISMATCH_RATIO else 1.0, correlation)
    if state.is_close[mic]:
        return gain_steps.classify_frame(state.steps, x, mic)
    return math.nan, gain_steps.revoke_step(state.steps, mic) if state.steps.is_tentative[mic] else NO_EVENT


@kernel
def observe_spectrogram(state: Calibration, x: Complex3, ratios: Real2, events: Int2) -> None:
    """For `x`, (frames, mics, bins), fill `ratios` and `events`, both (mics, frames)."""
    for t in range(len(x)):
        for mic in range(1, x.shape[1]):
            ratios[mic, t], events[mic, t] = _observe_frame(state, x[t], mic)


class Calibrator(NamedTuple):
    counters: Int1
    calibration: Calibration
    microphones: Real2  # (mics, block_size), changed in place
    window: Real1
    history: Real2  # ring of the uncorrected microphones
    gains: Real2  # ring of the gains applied
    frames: Real2 = Shape("mics", "size")
    spectra: Complex2 = Shape("mics", "bins")
    block_gains: Real1 = Shape("block_size")


@helper
def apply_calibration(state: Calibrator) -> None:
    """Gains change without a ramp, like the steps that they correct."""
    now, (mic_count, block_size), calibration = state.counters[SAMPLE_COUNT], state.microphones.shape, state.calibration
    for mic in range(mic_count):
        ring.write_ring(state.history, mic, now - block_size, state.microphones[mic])
    if now % len(state.window) == 0 and not state.counters[FAULT]:
        stft.extract_frames(state.history, now, state.window, state.frames)
        fft.forward_fft(state.frames, state.spectra)
        for mic in range(1, mic_count):
            _observe_frame(calibration, state.spectra, mic)
    for mic in range(1, mic_count):
        samples = state.microphones[mic]
        state.block_gains[:] = calibration.correction[mic] * _get_step_gain(calibration, mic)
        for i in range(block_size):
            samples[i] *= state.block_gains[i]
        ring.write_ring(state.gains, mic, now - block_size, state.block_gains)


class Restoration(NamedTuple):
    counters: Int1
    gains: Real2  # ring
    lag: int  # samples by which `outputs` lags `gains`
    reference_mics: Int1  # (outputs,)
    outputs: Real2  # ring, changed in place


@helper
def restore_gains(state: Restoration) -> None:
    """Give each output the uncorrected level and sign of its reference microphone. Its ring holds one block."""
    now, block_size = state.counters[SAMPLE_COUNT], state.outputs.shape[1] // 2
    for k in range(len(state.outputs)):
        samples = state.outputs[k]
        gains = ring.get_ring_view(state.gains, state.reference_mics[k], now - state.lag, block_size)
        for i in range(block_size):
            samples[i] = samples[block_size + i] = samples[i] / gains[i]
