"""Keeps each slot's reference microphone, and the pair that delays are measured on, among the usable microphones."""

from typing import NamedTuple

from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.schedule import FAULT
from nullsteer.kernels.runtime.state import Int1


class References(NamedTuple):
    counters: Int1
    usable: Int1  # (mics,)
    nominal_mics: Int1  # (slots,)
    reference_mics: Int1  # (slots,)
    pair: Int1  # (2,)


@helper
def _find_nearest_usable(state: References, nominal: int, shares_microphones: bool) -> int:
    """Return the usable microphone nearest to `nominal`. During a FAULT, all count as usable."""
    nearest, min_distance = nominal, len(state.usable)
    for mic in range(len(state.usable)):
        is_free = True
        for other in state.nominal_mics:
            is_free &= shares_microphones or other != mic or other == nominal
        if (state.usable[mic] or state.counters[FAULT]) and is_free and abs(mic - nominal) < min_distance:
            nearest, min_distance = mic, abs(mic - nominal)
    return nearest


@helper
def select_microphones(state: References) -> None:
    """Choose each slot's microphone. It never takes another slot's, which may be a silent host's track."""
    for slot in range(len(state.reference_mics)):
        state.reference_mics[slot] = _find_nearest_usable(state, state.nominal_mics[slot], False)
    state.pair[0] = _find_nearest_usable(state, 0, True)
    state.pair[1] = _find_nearest_usable(state, len(state.usable) - 1, True)
