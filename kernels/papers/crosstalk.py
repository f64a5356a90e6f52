"""Residual crosstalk subtraction: equations (8) to (10) of Mukai et al.

Departures: δ follows the signal's level; the gain has a floor; with more than two outputs the jammer is all the others.
"""

import math
from typing import Any, NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.stft import Synthesis, extract_frames, overlap_add
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, sqrt, sum_lanes, where
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Double1, Int1, Real1, Real2, Real3


class CrosstalkModel(NamedTuple):
    stride: int  # frames between two taps, and between two updates
    step: float  # η
    delta: float  # δ, relative to the square of the mean power
    forgetting_factor: float  # of that mean, per frame
    frame_count: Int1 = Shape(1)
    power_sum: Adaptive[Double1] = Shape(1)
    accumulated_weight: Adaptive[Double1] = Shape(1)  # of that sum
    history: Adaptive[Real3] = Shape("history_frames", "outputs", "bins")  # circular: the jammer's power
    filters: Adaptive[Real3] = Shape("taps", "outputs", "bins")  # a(ω)
    output_power: Real2 = Shape("outputs", "bins")  # |Y|²
    estimate: Real2 = Shape("outputs", "bins")  # |Ŷ⁽ᶜ⁾|²


@helper
def _measure_powers(model: CrosstalkModel, y: Complex2, newest: int) -> Any:
    """Store each output's power and its jammer's. Returns the recent mean power, or infinity in silence."""
    (outputs, width), energy = model.output_power.shape, 0.0
    for f in lanes(width):
        for k in range(outputs):
            model.output_power[k, f] = abs_squared(y[k, f])
            energy += model.output_power[k, f]
        for k in range(outputs):
            jammer = 0.0
            for other in range(outputs):
                if other != k:
                    jammer += model.output_power[other, f]
            model.history[newest, k, f] = jammer
    if sum_lanes(energy) > 0:
        model.power_sum[0] = model.forgetting_factor * model.power_sum[0] + sum_lanes(energy) / model.output_power.size
        model.accumulated_weight[0] = model.forgetting_factor * model.accumulated_weight[0] + 1
        return model.power_sum[0] / model.accumulated_weight[0] + EPSILON
    return math.inf


@kernel
def estimate_crosstalk(model: CrosstalkModel, y: Complex2) -> None:
    """(8): the crosstalk's power is an FIR filter on the jammer's. (9): NLMS adapts it where the jammer is louder."""
    frame, history, filters, stride = model.frame_count[0], model.history, model.filters, model.stride
    model.frame_count[0] += 1
    newest, depth = frame % len(history), len(history)
    scale = 1 / _measure_powers(model, y, newest)  # squared powers would leave float32's range
    for k in range(len(model.estimate)):
        for f in lanes(model.estimate.shape[1]):
            estimate, norm, index = 0.0, model.delta, newest
            for tap in range(len(filters)):
                u = history[index, k, f]
                estimate, norm = estimate + filters[tap, k, f] * u, norm + (scale * u) * (scale * u)
                index += depth - stride if index < stride else -stride
            model.estimate[k, f] = estimate
            if frame % stride:
                continue
            power = model.output_power[k, f]
            update = where(power < history[newest, k, f], model.step * scale * (power - estimate) / norm, 0)
            for tap in range(len(filters)):
                filters[tap, k, f] += update * (scale * history[index, k, f])
                index += depth - stride if index < stride else -stride


@kernel
def subtract_crosstalk(model: CrosstalkModel, floor: float, y: Complex2) -> None:
    """(10): subtract the crosstalk's power from each bin, and keep its phase."""
    for k in range(len(model.estimate)):
        for f in lanes(model.estimate.shape[1]):
            y[k, f] *= sqrt(min(max(1 - model.estimate[k, f] / (model.output_power[k, f] + EPSILON), floor * floor), 1))


class CrosstalkFilter(NamedTuple):
    counters: Int1
    block_size: int
    lag: int  # until this sample, `source` holds only the rounding noise that an FFT spreads ahead of a sound
    floor: float  # the minimum gain
    source: Real2  # ring
    window: Real1
    model: CrosstalkModel
    synthesis: Synthesis
    spectra: Complex2 = Shape("outputs", "bins")


@helper
def filter_crosstalk(state: CrosstalkFilter) -> None:
    now, synthesis = state.counters[SAMPLE_COUNT], state.synthesis
    if now % synthesis.hop == 0:
        extract_frames(state.source, now, state.window, synthesis.frames)
        fft.forward_fft(synthesis.frames, state.spectra)
        if now > state.lag:
            estimate_crosstalk(state.model, state.spectra)
        subtract_crosstalk(state.model, state.floor, state.spectra)
        overlap_add(synthesis, state.spectra, now - state.block_size)
