"""From speech probabilities to who is active, with hindsight. Arrays are (frames, ...)."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nullsteer.offline.spectra import HOP_SECONDS

SPEECH_PROBABILITY = 0.3  # above which a talker is active: to miss a word is worse than to add a breath
MIN_PAUSE_SECONDS = 0.3  # shorter pauses are speech
GATE_MARGIN_SECONDS = 0.07  # by which the gate opens sooner and closes later


def dilate_flags(flags: Any, seconds: float) -> Any:
    count = round(seconds / HOP_SECONDS)
    padding = [(count, count)] + [(0, 0)] * (flags.ndim - 1)
    return sliding_window_view(np.pad(flags, padding), 2 * count + 1, axis=0).any(axis=-1)


def detect_speech(probabilities: Any) -> Any:
    is_speech = probabilities > SPEECH_PROBABILITY
    return ~dilate_flags(~dilate_flags(is_speech, MIN_PAUSE_SECONDS / 2), MIN_PAUSE_SECONDS / 2)


def compute_gate(is_speech: Any, hop: int, length: int) -> Any:
    """Return one talker's gain at each of `length` samples. Frame t is centred on sample t·hop."""
    is_open = dilate_flags(is_speech, GATE_MARGIN_SECONDS)
    return np.interp(np.arange(length) / hop, np.arange(len(is_open)), is_open).astype(np.float32)
