"""Each slot's direction. For every job, the audio path hands over one slot's signature, and the worker searches it."""

from typing import NamedTuple

from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import lanes
from nullsteer.kernels.runtime.ring import copy_array
from nullsteer.kernels.runtime.schedule import CURRENT_JOB, RESULT_SLOTS, SAMPLE_COUNT, get_next_result_slot
from nullsteer.kernels.runtime.state import Adaptive, Int1, Real1, Real2, Real3
from nullsteer.kernels.spatial.azimuth import UNKNOWN_AZIMUTH, AzimuthSearch, estimate_azimuth
from nullsteer.kernels.spatial.delay import DelaySearch, estimate_delay
from nullsteer.kernels.stream.signatures import BIN_COUNT, Signatures, has_own_microphone

SLOW_WEIGHT = 0.04  # of the slow signature beside the fast one: it steadies a direction without holding a mover back
WEIGHT_SECONDS = 0.01  # the accumulated weight at which a bin counts half
MIN_SPEECH_SECONDS = 0.1  # since a slot was last located
NO_SLOT = -1


class Handover(NamedTuple):
    """Passes one signature for each job to the worker, in two alternating buffers."""

    counters: Int1
    period: int
    period_seconds: float
    signatures: Signatures
    active: Int1  # (slots,)
    unlocated_seconds: Adaptive[Real1] = Shape("slot_count")
    slots: Int1 = Shape(2, fill=NO_SLOT)
    means: Real3 = Shape(2, "planes", BIN_COUNT)
    weights: Real2 = Shape(2, BIN_COUNT)


@kernel
def copy_signature(state: Handover, slot: int, buffer: int) -> None:
    signatures, slow_row, mean = state.signatures, len(state.active) + slot, state.means[buffer]
    state.slots[buffer] = slot
    for f in lanes(BIN_COUNT):
        fast, slow = signatures.weights[slot, f], SLOW_WEIGHT * signatures.weights[slow_row, f]
        weight = fast + slow + signatures.pending_weights[slot, f]
        state.weights[buffer, f], inverse = weight * (1 / WEIGHT_SECONDS), 1 / (weight + EPSILON)
        for plane in range(len(mean)):
            summed = fast * signatures.means[slot, plane, f] + slow * signatures.means[slow_row, plane, f]
            mean[plane, f] = (summed + signatures.pending_sums[slot, plane, f]) * inverse


@helper
def hand_over_signature(state: Handover) -> None:
    """Copy the signature of the slot with the most speech since it was last located."""
    if state.counters[SAMPLE_COUNT] % state.period:
        return
    seconds, buffer, chosen = state.unlocated_seconds, state.counters[SAMPLE_COUNT] // state.period % 2, 0
    for slot in range(len(seconds)):
        seconds[slot] += state.active[slot] * state.period_seconds
        chosen = slot if seconds[slot] > seconds[chosen] else chosen
    state.slots[buffer] = NO_SLOT
    if seconds[chosen] >= MIN_SPEECH_SECONDS:
        copy_signature(state, chosen, buffer)
        seconds[chosen] = 0


class Locator(NamedTuple):
    handover: Handover
    delay_search: DelaySearch
    azimuth_search: AzimuthSearch  # has no directions where the microphones' positions are unknown
    delays: Adaptive[Real1] = Shape("slots")  # seconds by which the first microphone hears the talker after the second
    azimuths: Adaptive[Real1] = Shape("slots", fill=UNKNOWN_AZIMUTH)  # degrees
    is_located: Adaptive[Int1] = Shape("slots")
    has_own_mic: Adaptive[Int1] = Shape("slots")
    published_azimuths: Adaptive[Real2] = Shape(RESULT_SLOTS, "slots", fill=UNKNOWN_AZIMUTH)


@kernel
def locate_slot(state: Locator, buffer: int) -> None:
    handover, mic_count = state.handover, state.handover.signatures.mic_count
    slot, mean, weights = handover.slots[buffer], handover.means[buffer], handover.weights[buffer]
    if slot == NO_SLOT:
        return
    state.delays[slot] = estimate_delay(state.delay_search, mean, weights, 0, min(1, mic_count - 1))[0]
    state.azimuths[slot] = estimate_azimuth(state.azimuth_search, mean, weights)
    state.is_located[slot], state.has_own_mic[slot] = 1, has_own_microphone(mean, weights, mic_count)


@helper
def update_directions(state: Locator) -> None:
    counters = state.handover.counters
    locate_slot(state, counters[CURRENT_JOB] // state.handover.period % 2)
    copy_array(state.azimuths, state.published_azimuths[get_next_result_slot(counters)])
