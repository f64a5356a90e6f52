import numpy as np
import pytest
from live.rigs import RATE, make_speech

from nullsteer.kernels.device.limiter import CEILING, RISE_SECONDS, SILENT_CHANNEL, apply_limiter, create_limiter


def limit_audio(audio, source_indices=(0, 1), state=None):
    out = np.empty((len(audio), len(source_indices)), np.float32)
    apply_limiter(state or create_limiter(RATE, list(source_indices)), np.ascontiguousarray(audio, np.float32), out)
    return out


def test_apply_limiter_fades_in_and_then_passes_audio_unchanged():
    audio, fade_frames = make_speech(5) * 9.7, round(RISE_SECONDS * RATE) + 1
    expected = audio[fade_frames:, [1, 0, 0]] * [1, 0, 1]
    np.testing.assert_array_equal(limit_audio(audio, (1, SILENT_CHANNEL, 0))[fade_frames:], expected)
    np.testing.assert_allclose(limit_audio(np.full((1200, 2), 0.1))[:, 0], np.arange(1, 1201) / 24_000, rtol=1e-5)


def test_apply_limiter_keeps_overloaded_and_non_finite_samples_below_the_ceiling():
    audio = make_speech(1) * 500
    audio[5000:5003, 0] = np.nan, np.inf, 1e30
    assert np.abs(limit_audio(audio)).max() == pytest.approx(CEILING)


def test_apply_limiter_stops_a_feedback_loop_with_10_db_of_gain():
    state, block, peaks = create_limiter(RATE, [0]), np.random.default_rng(0).normal(0, 0.01, (480, 1)), []
    for _ in range(500):
        block = np.clip(3.2 * limit_audio(block, [0], state), -1, 1) + 1e-4
        peaks.append(np.abs(block).max())
    assert max(peaks) > 0.99 and max(peaks[300:]) < 0.01
