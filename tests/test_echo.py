import numpy as np
import pytest
from scenes import compute_ratio_db

from bench.echo import RATE, SECONDS, simulate_call
from nullsteer import analyse, sounds
from nullsteer.lab.si_sdr import si_sdr


@pytest.mark.parametrize(("preset", "floor"), [("offline", 22), ("live", 17)])
def test_analyse_removes_echo_and_keeps_talker_with_one_microphone(preset, floor):
    (inputs, talker), half = simulate_call([*sounds.VOICES.values()], 0), SECONDS * RATE // 2
    result, far = analyse(inputs, RATE, preset, reference=2), slice(5 * RATE, half - RATE)
    assert compute_ratio_db(result.talkers[far], inputs[far, 0]) < -25
    assert si_sdr(talker[half:], result.talkers[half:, 0]) > floor
    assert result.notes == []


@pytest.mark.parametrize("preset", ["offline", "live"])
def test_analyse_accepts_silent_reference(preset):
    talker = simulate_call([*sounds.VOICES.values()], 0)[1][SECONDS * RATE // 2 :]
    result = analyse(np.column_stack([talker, 0 * talker]), RATE, preset, reference=2)
    assert si_sdr(talker[RATE:], result.talkers[RATE:, 0]) > 20 and result.notes == []
