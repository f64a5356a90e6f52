"""The audio path's stage that subtracts one slot's late reverberation, with no delay.

The regressors are two hops old, so each hop's prediction is synthesized before its samples arrive. The filters of
one sweep of lanes are renewed each hop, in rotation.
"""

from typing import NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.stft import Synthesis, extract_frames, overlap_add
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.controls import FROZEN
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, sum_lanes
from nullsteer.kernels.runtime.ring import copy_array, get_ring_view, write_ring
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Double1, Int1, Real1, Real2, Real3
from nullsteer.kernels.spatial.dereverberation import (
    DELAY_FRAMES,
    MIN_ENERGY,
    Predictor,
    mask_frame,
    predict_frame,
    update_filter,
    weigh_frame,
)

FILTER_FRAMES = 1600  # of the slot's activity: the statistics' time constant
LEVEL_FRAMES = 200
LEVEL_SCALE = 40.0
GAIN_FRAMES = 30
GAIN_MARGIN = 1.3  # on the least-squares gain, which is noisy; below 2 the prediction still does no harm


class Dereverberator(NamedTuple):
    counters: Int1
    controls: Double1
    slot: int
    lag: int  # of `talker` behind `microphones`
    reference_mics: Int1  # (slots,)
    microphones: Real2  # ring
    talker: Real2  # ring of one channel
    target: Real2  # the same
    window: Real1
    predictor: Predictor
    statistics: Adaptive[Real3]  # (bins / LANES, planes, LANES)
    synthesis: Synthesis
    frames: Real2 = Shape("rows", "size")
    spectra: Complex2 = Shape("rows", "bins")  # of `frames`
    active_count: Adaptive[Int1] = Shape(1)  # frames so far
    correlation: Adaptive[Real1] = Shape(1)  # running mean of a·Re(y·r*)
    prediction_power: Adaptive[Real1] = Shape(1)  # that of a·|r|²
    prediction: Complex2 = Shape(1, "bins")
    block: Real1 = Shape("block_size")


@helper
def _analyze_frame(state: Dereverberator, now: int, row: int) -> None:
    predictor, mic_count = state.predictor, len(state.microphones)
    extract_frames(state.microphones, now - state.lag, state.window, state.frames)
    extract_frames(state.talker, now, state.window, state.frames[mic_count:])
    fft.forward_fft(state.frames, state.spectra)
    for mic in range(mic_count):
        copy_array(state.spectra[mic], predictor.history[row, mic])
    copy_array(state.spectra[mic_count], predictor.estimates[row])
    mask_frame(predictor, row, state.reference_mics[state.slot])


@helper
def _measure_frame(state: Dereverberator, row: int) -> None:
    """Update the level, the frame's weights, and the sums from which the prediction gets its gain."""
    predictor, correlation, power = state.predictor, 0.0, 0.0
    state.active_count[0] += 1
    level_rate = 1 / min(state.active_count[0], LEVEL_FRAMES)
    for f in lanes(len(predictor.level)):
        predictor.level[f] += level_rate * (LEVEL_SCALE * abs_squared(predictor.estimates[row, f]) - predictor.level[f])
    weigh_frame(predictor, row)
    for f in lanes(len(predictor.level)):
        weighted = predictor.weights[row, f] * predictor.predictions[row, f]
        correlation += (predictor.weights[row, f] * predictor.estimates[row, f] * conj(weighted)).real
        power += abs_squared(weighted)
    state.correlation[0] += (sum_lanes(correlation) - state.correlation[0]) / GAIN_FRAMES
    state.prediction_power[0] += (sum_lanes(power) - state.prediction_power[0]) / GAIN_FRAMES


@helper
def _update_next_filter(state: Dereverberator, frame: int) -> None:
    predictor, group_count, active_count = state.predictor, len(state.statistics), 0
    frames = range(max(frame + 1 - group_count, 0), frame + 1)
    for index in frames:
        active_count += predictor.is_active[index % len(predictor.history)]
    if active_count:
        f, decay = lane_index(frame % group_count * LANES), 1 - active_count / FILTER_FRAMES
        update_filter(predictor, frames, f, decay, state.statistics[frame % group_count])


@helper
def subtract_reverberation(state: Dereverberator) -> None:
    """The prediction is scaled by its recent fit, so that a filter for an earlier position adds no echo."""
    now, block, predictor = state.counters[SAMPLE_COUNT], state.block, state.predictor
    wet = get_ring_view(state.talker, 0, now, len(block))
    late = get_ring_view(state.synthesis.target, 0, now, len(block))
    for i in range(len(block)):
        block[i] = wet[i] - late[i]
    write_ring(state.target, 0, now - len(block), block)
    if now % state.synthesis.hop:
        return
    frame = now // state.synthesis.hop
    row, next_row = frame % len(predictor.history), (frame + DELAY_FRAMES) % len(predictor.history)
    _analyze_frame(state, now, row)
    if predictor.is_active[row]:
        _measure_frame(state, row)
    if not state.controls[FROZEN]:
        _update_next_filter(state, frame)
    gain = min(max(GAIN_MARGIN * state.correlation[0] / (state.prediction_power[0] + MIN_ENERGY), 0.0), 1.0)
    for f in lanes(len(predictor.level)):
        predictor.predictions[next_row, f] = 0j
        if predictor.is_active[row]:
            predict_frame(predictor, next_row, f)
        state.prediction[0, f] = gain * predictor.predictions[next_row, f]
    overlap_add(state.synthesis, state.prediction, now)
