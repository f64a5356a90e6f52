import numpy as np
import pytest

from nullsteer.offline.activity import compute_gate, detect_speech
from nullsteer.offline.spectra import HOP, SAMPLE_RATE

SECONDS = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE


@pytest.mark.parametrize(("gap_seconds", "run_count"), [(0.2, 1), (0.7, 2)])
def test_detect_speech_closes_short_gaps_and_the_gate_opens_before_the_onset(gap_seconds, run_count):
    words = ((SECONDS >= 1) & (SECONDS < 1.5)) | ((1.5 + gap_seconds <= SECONDS) & (SECONDS < 3))
    is_speech = detect_speech(words[::HOP])
    assert np.count_nonzero(np.diff(is_speech)) == 2 * run_count
    gains = compute_gate(is_speech, HOP, len(SECONDS))
    assert (gains[words] == 1).all() and not gains[(SECONDS < 0.85) | (SECONDS > 3.15)].any()
