"""Estimates the FIR filter from each reference to each microphone, one hop at a time.

It is a partitioned frequency-domain Kalman filter with a diagonal covariance that the microphones share.
- The error is that of the time-domain filter, but the gain comes from Hann-windowed spectra. In those, speech leaves
  most bins empty, so weighting each bin by its inverse error power replaces a double-talk detector.
- The process noise follows the error's coherence with the reference. That starts the filter at any level, restarts
  it when the path changes, and leaves it at zero where there is no echo.

A row is one partition of one reference: row = partition · references + reference.
"""

import math
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.resampling import PHASE_COUNT, create_sinc_filters
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.input import echo_delay, loudspeaker
from nullsteer.kernels.input.echo_delay import Coherence, normalize_phase
from nullsteer.kernels.input.loudspeaker import FIRST_TERM, GAIN, PARAMETER_COUNT, SHIFT, TERM_COUNT, Loudspeaker
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import formula, helper
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sum_lanes
from nullsteer.kernels.runtime.ring import copy_array, get_ring_view
from nullsteer.kernels.runtime.state import (
    Adaptive,
    Complex1,
    Complex2,
    Complex3,
    Complex4,
    Int1,
    Real1,
    Real2,
    aligned_copy,
)

HOP_MS = 32
PARTITION_COUNT = 10  # of one hop each
HISTORY_SLOTS = PARTITION_COUNT + 1
SHIFT_TAPS = 48  # of the fractional delay filter
SHIFT_LEAK = 3e-4  # per sample of shift: more than that filter's ripple, which could otherwise accumulate
MAX_SHIFT_SAMPLES = 4.0  # per hop
RESTART_NOISE = 400.0  # process noise, in error power over reference power, per squared excess coherence
CONSTANT_NOISE = 1e-4  # process noise, in the path's own power
COHERENT_NOISE = 3.0  # the same, per excess coherence
OVERLAP_FACTOR = 0.5  # on the covariance's decrease, since frames overlap by half
ERROR_POLE = 0.3  # smooths the error power over bins and frames
REFERENCE_FLOOR = 1e-4  # of the references' mean power


class EchoPath(NamedTuple):
    hop: int
    source: Real2  # ring: the microphones, then the references
    window: Real1  # (size,) with size = 2·hop
    taper: Real1  # (size,) of a correction to the taps
    derivative: Complex1  # (bins,) −jω
    advance: Complex1  # (bins,) by half a hop
    shift_filters: Real2
    unit_coefficients: Real2  # the identity: each row selects one term of the distortion
    delay_coherence: Coherence  # of the microphones, with a row for each lag and reference
    error_coherence: Coherence
    loudspeaker: Loudspeaker
    delay_hops: Adaptive[Int1] = Shape(1)
    taps: Adaptive[Real2] = Shape("paths", "length")  # path = mic · references + reference
    variance: Adaptive[Real2] = Shape("rows", "bins")
    error_power: Adaptive[Real1] = Shape("bins")
    mean_error_power: Adaptive[Real1] = Shape("bins")  # over the coherence's time constant
    reference_power: Adaptive[Real2] = Shape("references", "bins")
    history: Complex3 = Shape(HISTORY_SLOTS, "references", "bins")  # delayed and distorted
    windowed_history: Complex3 = Shape(HISTORY_SLOTS, "references", "bins")
    term_history: Complex4 = Shape(TERM_COUNT, HISTORY_SLOTS, "references", "bins")  # windowed too
    history_ends: Adaptive[Int1] = Shape(HISTORY_SLOTS)  # the sample at which each slot's frame ends
    lag_history: Complex3 = Shape("lags", "references", "bins")  # neither delayed nor distorted
    lag_history_ends: Adaptive[Int1] = Shape("lags")
    filters: Complex3 = Shape("mics", "rows", "bins")
    echo: Real2 = Shape("mics", "size")  # predicted for the newest frame, before the update
    error: Complex2 = Shape("mics", "bins")
    jacobian: Complex3 = Shape(PARAMETER_COUNT, "mics", "bins")  # of the echo, by the loudspeaker's parameters
    phases: Complex2 = Shape("mics", "bins")
    weight: Real1 = Shape("bins")
    frames: Real2 = Shape("scratch_rows", "size")
    spectra: Complex2 = Shape("scratch_rows", "bins")
    padded_taps: Real1 = Shape("padded_length")


def create_echo_path(source: Real2, mics: int, hop: int, grid: Grid, rate: int) -> EchoPath:
    references, bins, window = len(source) - mics, np.arange(grid.width), stft.hann_window(2 * hop)
    rows, length = PARTITION_COUNT * references, PARTITION_COUNT * hop
    lags = round(echo_delay.MAX_DELAY_SECONDS / grid.hop_seconds) + 1
    sizes = {"mics": mics, "references": references, "paths": mics * references, "rows": rows, "lags": lags}
    return allocate_state(
        EchoPath,
        hop=hop,
        source=source,
        window=aligned_copy(window),
        taper=aligned_copy(np.sqrt(window)),
        derivative=aligned_copy(-1j * np.pi * bins / hop),
        advance=aligned_copy(1j ** (bins % 4)),
        shift_filters=create_sinc_filters(SHIFT_TAPS, 1.0),
        unit_coefficients=aligned_copy(np.eye(TERM_COUNT)),
        delay_coherence=echo_delay.create_coherence(lags * references, mics, grid),
        error_coherence=echo_delay.create_coherence(rows, mics, grid),
        loudspeaker=loudspeaker.create_loudspeaker(grid, rate),
        bins=grid.width,
        size=2 * hop,
        length=length,
        padded_length=length + 2 * SHIFT_TAPS + LANES,
        scratch_rows=max(rows, mics),
        **sizes,
    )


def get_history_length(hop: int, rate: int) -> int:
    """The samples before a frame's end that `update_echo_path` reads, in whole hops."""
    return (math.ceil(echo_delay.MAX_DELAY_SECONDS * rate / hop) + PARTITION_COUNT + 3) * hop


@formula
def _get_slot(state: EchoPath, end: int, partition: int) -> int:
    return (end // state.hop - partition) % HISTORY_SLOTS


@helper
def _apply_window(window: Real1, frames: Real2) -> None:
    for frame in frames:
        for i in range(len(window)):
            frame[i] *= window[i]


@helper
def _shift_left(values: Real1, count: int) -> None:
    for n in range(len(values)):
        i = n if count > 0 else len(values) - 1 - n
        values[i] = values[i + count] if 0 <= i + count < len(values) else 0


@helper
def _update_delay(state: EchoPath, end: int) -> None:
    """Leaves the microphones' spectra in `error`. Frames are cached by their end, so time may reverse or skip."""
    hop, mics, (lags, references, width) = state.hop, len(state.echo), state.lag_history.shape
    stft.extract_frames(state.source[:mics], end, state.window, state.frames)
    fft.forward_fft(state.frames[:mics], state.error)
    for mic in range(mics):
        for f in lanes(width):
            state.phases[mic, f] = normalize_phase(state.error[mic, f])
    for lag in range(lags):
        slot = (end // hop - lag) % lags
        spectra = state.lag_history[slot]
        if state.lag_history_ends[slot] != end - lag * hop:
            state.lag_history_ends[slot] = end - lag * hop
            stft.extract_frames(state.source[mics:], end - lag * hop - hop // 2, state.window, state.frames)
            fft.forward_fft(state.frames[:references], spectra)
        for r in range(references):
            echo_delay.update_coherence(state.delay_coherence, lag * references + r, state.phases, spectra[r])
    change = echo_delay.select_delay(state.delay_coherence, references, state.delay_hops[0]) - state.delay_hops[0]
    if change:
        state.delay_hops[0] += change
        for taps in state.taps:
            _shift_left(taps, change * hop)
        _shift_left(state.variance.reshape(-1), change * references * width)


@helper
def _transform_references(state: EchoPath, end: int, linear: float, terms: Real1, window: bool, out: Complex2) -> None:
    """A partition's taps are centred half a hop late, and so are the windowed frames."""
    frames, end = state.frames[: len(out)], end - window * (state.hop // 2)
    for r in range(len(out)):
        samples = get_ring_view(state.source, len(state.echo) + r, end, 2 * state.hop)
        loudspeaker.apply_distortion(linear, terms, state.loudspeaker.peak[0], samples, frames[r])
    if window:
        _apply_window(state.window, frames)
    fft.forward_fft(frames, out)


@helper
def _update_history(state: EchoPath, end: int, slot: int) -> None:
    peak, coefficients = state.loudspeaker.peak, state.loudspeaker.coefficients
    peak[0] *= state.loudspeaker.peak_decay
    for channel in range(len(state.echo), len(state.source)):
        for sample in get_ring_view(state.source, channel, end, state.hop):
            peak[0] = max(peak[0], abs(sample))
    _transform_references(state, end, 1.0, coefficients, False, state.history[slot])
    _transform_references(state, end, 1.0, coefficients, True, state.windowed_history[slot])
    for term in range(TERM_COUNT):
        _transform_references(state, end, 0.0, state.unit_coefficients[term], True, state.term_history[term, slot])
    state.history_ends[slot] = end


@helper
def _apply_filters(state: EchoPath, end: int, history: Complex3, out: Complex2) -> None:
    references = history.shape[1]
    out[:] = 0
    for partition in range(PARTITION_COUNT):
        x = history[_get_slot(state, end, partition)]
        for r in range(references):
            for mic in range(len(out)):
                for f in lanes(out.shape[1]):
                    out[mic, f] += state.filters[mic, partition * references + r, f] * x[r, f]


@helper
def _predict_echo(state: EchoPath, end: int) -> None:
    """Compute `echo` by overlap-save, `error` and `jacobian`."""
    hop, (mics, rows, width), jacobian, frames = state.hop, state.filters.shape, state.jacobian, state.frames
    references = rows // PARTITION_COUNT
    frames[:] = 0
    for mic in range(mics):
        for row in range(rows):
            copy_array(state.taps[mic * references + row % references, row // references * hop :], frames[row, :hop])
        fft.forward_fft(frames[:rows], state.filters[mic])
    for half in range(2):
        _apply_filters(state, end - (1 - half) * hop, state.history, state.spectra[:mics])
        fft.inverse_fft(state.spectra, frames[:mics])
        for mic in range(mics):
            copy_array(frames[mic, hop:], state.echo[mic, half * hop : (half + 1) * hop])
    stft_frames = frames[:mics]
    copy_array(state.echo.reshape(-1), stft_frames.reshape(-1))
    _apply_window(state.window, stft_frames)
    fft.forward_fft(stft_frames, jacobian[GAIN])
    for term in range(TERM_COUNT):
        _apply_filters(state, end, state.term_history[term], jacobian[FIRST_TERM + term])
    for mic in range(mics):
        for f in lanes(width):
            state.error[mic, f] -= jacobian[GAIN, mic, f]
            state.phases[mic, f] = normalize_phase(state.error[mic, f])
            jacobian[SHIFT, mic, f] = jacobian[GAIN, mic, f] * state.derivative[f]
            for parameter in range(FIRST_TERM, PARAMETER_COUNT):
                jacobian[parameter, mic, f] *= state.advance[f]


@helper
def _measure_error(state: EchoPath) -> None:
    """Leaves the measurement noise's power in `weight`."""
    (mics, width), weight = state.error.shape, state.weight
    for f in lanes(width):
        power = 0.0
        for mic in range(mics):
            power += abs_squared(state.error[mic, f]) / mics
        weight[f] = power
        state.mean_error_power[f] += state.error_coherence.alpha * (power - state.mean_error_power[f])
    smooth_bins(weight, ERROR_POLE, weight)
    for f in lanes(width):
        state.error_power[f] += (1 - ERROR_POLE) * (weight[f] - state.error_power[f])
        weight[f] = max(weight[f], state.error_power[f])


@helper
def _add_process_noise(state: EchoPath, end: int) -> None:
    """The prediction step. It turns `weight` into the innovation's inverse variance."""
    (mics, rows, width), references, coherence = state.filters.shape, len(state.reference_power), state.error_coherence
    noise, total_power = CONSTANT_NOISE, 0.0
    for row in range(rows):
        x = state.windowed_history[_get_slot(state, end, row // references), row % references]
        echo_delay.update_coherence(coherence, row, state.phases, x)
        noise += COHERENT_NOISE * coherence.excess[row]
        mean = state.reference_power[row % references]
        for f in lanes(width):
            mean[f] += coherence.alpha / PARTITION_COUNT * (abs_squared(x[f]) - mean[f])
            total_power += mean[f]
    floor, noise = REFERENCE_FLOOR * sum_lanes(total_power) / (rows * width) + EPSILON, min(noise, 1.0)
    for row in range(rows):
        x = state.windowed_history[_get_slot(state, end, row // references), row % references]
        restart, mean = RESTART_NOISE * coherence.excess[row] ** 2, state.reference_power[row % references]
        for f in lanes(width):
            path_power, variance = 0.0, state.variance[row, f]
            for mic in range(mics):
                path_power += abs_squared(state.filters[mic, row, f])
            variance += noise * max(path_power / mics - variance, 0)
            state.variance[row, f] = variance = variance + restart * state.mean_error_power[f] / (mean[f] + floor)
            state.weight[f] += variance * abs_squared(x[f])
    for f in lanes(width):
        state.weight[f] = 1 / (state.weight[f] + EPSILON)


@helper
def _scale_and_shift(state: EchoPath, gain: float, shift: float) -> None:
    """Multiply all taps by `gain`, and delay them by `shift` samples."""
    position, padded = SHIFT_TAPS // 2 + 1 - min(max(shift, -MAX_SHIFT_SAMPLES), MAX_SHIFT_SAMPLES), state.padded_taps
    first, phase = int(position), (position - int(position)) * PHASE_COUNT
    before, after, fraction = state.shift_filters[int(phase)], state.shift_filters[int(phase) + 1], phase - int(phase)
    factors, shifted = state.frames[0], state.frames.reshape(-1)[SHIFT_TAPS:]
    for k in range(SHIFT_TAPS):
        factors[k] = gain * (1 - SHIFT_LEAK * abs(shift)) * (before[k] + fraction * (after[k] - before[k]))
    for taps in state.taps:
        copy_array(taps, padded[SHIFT_TAPS : SHIFT_TAPS + len(taps)])
        for i in lanes(len(taps)):
            value = 0.0
            for k in range(SHIFT_TAPS):
                value += factors[k] * padded[lane_index(i.start + first + k)]
            shifted[i] = value
        copy_array(shifted, taps)


@helper
def _correct_taps(state: EchoPath, end: int) -> None:
    """The Kalman update, on the error that remains after the loudspeaker's step."""
    hop, (mics, rows, width), references = state.hop, state.filters.shape, len(state.reference_power)
    for mic in range(mics):
        for f in lanes(width):
            error = state.error[mic, f]
            for parameter in range(PARAMETER_COUNT):
                error -= state.loudspeaker.step[parameter] * state.jacobian[parameter, mic, f]
            state.error[mic, f] = error * state.weight[f]
        for row in range(rows):
            x = state.windowed_history[_get_slot(state, end, row // references), row % references]
            for f in lanes(width):
                variance = state.variance[row, f]
                gain = variance * conj(x[f]) * conj(state.advance[f] * state.advance[f])  # lag 0 goes to the middle
                state.spectra[row, f] = gain * state.error[mic, f]
                if mic == mics - 1:
                    state.variance[row, f] *= 1 - OVERLAP_FACTOR * variance * abs_squared(x[f]) * state.weight[f]
        fft.inverse_fft(state.spectra, state.frames[:rows])
        _apply_window(state.taper, state.frames[:rows])
        for row in range(rows):
            start = row // references * hop + hop // 2 - hop
            taps = state.taps[mic * references + row % references, max(start, 0) : start + 2 * hop]
            correction = state.frames[row, max(-start, 0) :]
            for i in range(len(taps)):
                taps[i] += correction[i]


@helper
def update_echo_path(state: EchoPath, end: int) -> None:
    """With the frame that ends at sample `end`, which is a multiple of the hop."""
    _update_delay(state, end)
    end -= state.delay_hops[0] * state.hop
    for partition in range(HISTORY_SLOTS):
        if state.history_ends[_get_slot(state, end, partition)] != end - partition * state.hop:
            _update_history(state, end - partition * state.hop, _get_slot(state, end, partition))
    _predict_echo(state, end)
    _measure_error(state)
    _add_process_noise(state, end)
    speaker = state.loudspeaker
    loudspeaker.update_loudspeaker(speaker, state.jacobian, state.error, state.weight)
    _scale_and_shift(state, 1 + speaker.step[GAIN], speaker.step[SHIFT] + speaker.drift[0])
    _correct_taps(state, end)
