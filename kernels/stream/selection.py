"""Which slot `toward` puts on the output."""

from typing import NamedTuple

from nullsteer.kernels.render.activity import Activity
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.controls import TARGET_AZIMUTH
from nullsteer.kernels.runtime.schedule import CURRENT_RESULT, RESULT_SLOTS
from nullsteer.kernels.runtime.state import Adaptive, Double1, Int1, Real1, Real2
from nullsteer.kernels.spatial.azimuth import UNKNOWN_AZIMUTH, Sector, find_nearest_talker

STALE_SECONDS = 8.0  # of silence, after which a slot's next speech may be someone else's
LOCATING_SECONDS = 0.4  # of speech, after which its azimuth is up to date again


class Selection(NamedTuple):
    counters: Int1
    controls: Double1
    aim: Sector
    activity: Activity
    azimuths: Real2  # (RESULT_SLOTS, slots)
    selected: Int1  # (1,) a slot, or NO_TALKER
    silent_seconds: Adaptive[Real1] = Shape("slots")
    stale_speech_seconds: Adaptive[Double1] = Shape("slots")  # a slot's speech up to when it was last stale
    current_azimuths: Real1 = Shape("slots")  # UNKNOWN_AZIMUTH for the stale ones


@helper
def select_slot(state: Selection) -> None:
    """Select the nearest recently active slot, or else a new slot until it is located, or else the nearest slot."""
    azimuths, activity, newcomer = (
        state.azimuths[state.counters[CURRENT_RESULT] % RESULT_SLOTS],
        state.activity,
        NO_TALKER,
    )
    for slot in range(len(azimuths)):
        state.silent_seconds[slot] = 0 if activity.active[slot] else state.silent_seconds[slot] + activity.block_seconds
        if state.silent_seconds[slot] > STALE_SECONDS:
            state.stale_speech_seconds[slot] = activity.speech_seconds[slot]
        is_located = activity.speech_seconds[slot] - state.stale_speech_seconds[slot] > LOCATING_SECONDS
        state.current_azimuths[slot] = azimuths[slot] if is_located else UNKNOWN_AZIMUTH
        if activity.active[slot] and not is_located:
            is_likelier = newcomer == NO_TALKER or activity.probabilities[slot] > activity.probabilities[newcomer]
            newcomer = slot if is_likelier else newcomer
    toward, previous = state.controls[TARGET_AZIMUTH], state.selected[0]
    selected = find_nearest_talker(state.aim, state.current_azimuths, toward, previous)
    if selected == NO_TALKER or (newcomer != NO_TALKER and not activity.open[selected]):
        selected = newcomer if newcomer != NO_TALKER else find_nearest_talker(state.aim, azimuths, toward, previous)
    state.selected[0] = selected
