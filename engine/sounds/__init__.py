"""Bundled synthetic speech, made by scripts/make_sounds.py. CREDITS.md says from what."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

DIRECTORY = Path(__file__).parent
VOICES = {name: DIRECTORY / f"{name}.opus" for name in ("ljspeech", "john", "cori")}
DEMO_MIXTURE = DIRECTORY / "demo-mixture.flac"
DEMO_REFERENCES = DIRECTORY / "demo-references.flac"


def load_demo_recording() -> tuple[NDArray[np.float32], NDArray[np.float32], int]:
    """Return the mixture (samples, 2), talker k's image at microphone k (samples, 2), and their rate."""
    mixture, rate = soundfile.read(DEMO_MIXTURE, dtype="float32")
    references, _ = soundfile.read(DEMO_REFERENCES, dtype="float32")
    return mixture, references, rate
