import numpy as np
import pytest

from nullsteer.kernels.device.drift import create_drift_state, read_resampled

RATE = 48_000
BLOCK_SIZE = 128
TONE_HZ = 440


def resample_tone(seconds, ppm=0, output_rate=RATE, stalled_direction=None):
    """Return the output, the delay in ms after each block, and the underrun count. A stall lasts from 2 to 2.3 s."""
    history = (0.5 * np.sin(2 * np.pi * TONE_HZ * np.arange(RATE) / RATE)).astype(np.float32)[:, None]
    state, blocks, delays_ms = create_drift_state(RATE, output_rate, 1, 0), [], []
    written_count = underrun_count = 0
    for time in np.arange(0, seconds, BLOCK_SIZE / output_rate):
        stalled = stalled_direction if 2 < time < 2.3 else None
        if stalled != "input":
            written_count = int(time * RATE * (1 + ppm / 1e6)) // BLOCK_SIZE * BLOCK_SIZE
        if stalled != "output":
            blocks.append(np.empty((BLOCK_SIZE, 1), np.float32))
            underrun_count += read_resampled(state, history, written_count, BLOCK_SIZE, blocks[-1])
            delays_ms.append(1000 * (written_count - state.position[0]) / RATE)
    return np.concatenate(blocks)[:, 0], np.array(delays_ms), underrun_count


@pytest.mark.parametrize(("ppm", "output_rate"), [(0, RATE), (300, RATE), (-300, RATE), (100, 44_100), (-100, 96_000)])
def test_read_resampled_absorbs_drift_without_a_click(ppm, output_rate):
    output, delays_ms, underrun_count = resample_tone(60, ppm, output_rate)
    tone = output[output_rate:].astype(float)
    prediction_error = tone[2:] + tone[:-2] - 2 * np.cos(2 * np.pi * TONE_HZ / output_rate) * tone[1:-1]
    assert underrun_count == 0 and delays_ms.max() < 15
    assert np.abs(prediction_error).max() < 1e-4 and tone.std() == pytest.approx(0.5**1.5, rel=1e-3)


@pytest.mark.parametrize(("direction", "expected_underruns"), [("input", 1), ("output", 0)])
def test_read_resampled_restores_the_delay_after_a_stall(direction, expected_underruns):
    output, delays_ms, underrun_count = resample_tone(8, stalled_direction=direction)
    assert underrun_count == expected_underruns
    assert delays_ms.max() > 250 and delays_ms[-500:].max() < 20
    assert np.abs(np.diff(output)).max() < 0.04  # the tone's own largest step is 0.029
