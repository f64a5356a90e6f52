"""Also tests gain_steps.py, which only the calibration calls."""

import numpy as np
import pytest
from equations import GRID
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.stft import hann_window
from nullsteer.kernels.input import calibration, gain_steps
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import SAMPLE_COUNT
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

FRAME_COUNT = 800
STEP_FRAME = 300
BLOCK_SIZE = 32
FRAME_SIZE = 256


@pytest.fixture
def create_frames(complex_noise):
    """A new talker, whose path to the second microphone has its own ripple, with some reverberation."""

    def create_stage(count):
        path, voice = 1 + 0.3 * complex_noise(GRID.width), complex_noise(count, GRID.width)
        return np.stack([voice, path * voice + 0.2 * complex_noise(count, GRID.width)], axis=1)

    return create_stage


def observe_frames(x):
    """The state, the second microphone's ratios, and its events by frame."""
    state = calibration.create_calibration(2, GRID)
    ratios, events = aligned_zeros(2, len(x)), aligned_zeros(2, len(x), dtype=np.int64)
    calibration.observe_spectrogram(state, aligned_copy(x), ratios, events)
    return state, ratios[1], {int(t): events[1, t] for t in np.flatnonzero(events[1])}


def test_classify_frame_returns_mean_ratio_in_db_and_nan_in_silence(create_frames):
    x = create_frames(5)
    x[3] = 0
    ratios = observe_frames(x)[1]
    expected = np.mean(20 * np.log10(abs(x[:3, 1] / x[:3, 0]))[:, : GRID.speech_width], axis=1)
    assert ratios[:3] == pytest.approx(expected, abs=0.05)
    assert np.isnan(ratios[3])


@pytest.mark.parametrize(("mic", "step_db"), [(1, 6), (1, -20), (0, 4)])
def test_classify_frame_measures_and_confirms_gain_step(create_frames, mic, step_db):
    x = create_frames(FRAME_COUNT)
    x[STEP_FRAME:, mic] *= 10 ** (step_db / 20)
    state, _, events = observe_frames(x)
    assert [*events.values()] == [gain_steps.STEPPED, gain_steps.CONFIRMED]
    assert min(events) == STEP_FRAME + gain_steps.OUTLIER_FRAMES - 1
    assert state.steps.current.offset[1] == pytest.approx(step_db if mic else -step_db, abs=0.2)


@pytest.mark.parametrize(("gain", "expected"), [(0.05, 20), (1e-7, 1), (1e7, 1)])
def test_observe_spectrogram_corrects_a_weak_microphone_but_not_a_silent_track(complex_noise, gain, expected):
    x = complex_noise(50, 1, GRID.width) * [[1], [gain]]
    assert observe_frames(x)[0].correction[1] == pytest.approx(expected, rel=0.01)


def test_classify_frame_revokes_step_caused_by_new_talker(create_frames):
    state, _, events = observe_frames(np.vstack([create_frames(STEP_FRAME), create_frames(STEP_FRAME) * [[1], [2]]]))
    assert ([*events.values()], state.steps.current.offset[1]) == ([gain_steps.STEPPED, gain_steps.REVOKED], 0)


def test_classify_frame_ignores_disconnected_microphone(create_frames):
    x = create_frames(FRAME_COUNT)
    x[STEP_FRAME:, 1] *= 1e-3
    state, _, events = observe_frames(x)
    assert (events, state.steps.current.offset[1]) == ({}, 0)


@pytest.mark.parametrize(("gain", "correction"), [(1, 1), (3, 1), (-1, -1), (0.05, 20), (-10, -0.1)])
def test_observe_spectrogram_corrects_polarity_and_large_mismatch(create_frames, gain, correction):
    assert observe_frames(create_frames(50) * [[1], [gain]])[0].correction[1] == pytest.approx(correction, rel=0.4)


def test_observe_spectrogram_leaves_distant_microphones_uncorrected(complex_noise):
    state = observe_frames(complex_noise(200, 2, GRID.width) * [[1], [0.05]])[0]
    assert (state.is_close[1], state.correction[1]) == (0, 1)


def test_apply_calibration_equalizes_microphones_and_restore_gains_inverts_it(clock, noise, run_blocks, run_stage):
    audio = noise(4 * FRAME_SIZE) * np.array([[1], [-0.1]])
    state = allocate_state(
        calibration.Calibrator,
        counters=clock,
        calibration=calibration.create_calibration(2, GRID),
        microphones=aligned_zeros(2, BLOCK_SIZE),
        window=aligned_copy(hann_window(FRAME_SIZE)),
        history=create_ring(2, FRAME_SIZE),
        gains=aligned_copy(1 + create_ring(2, audio.shape[1])),
        mics=2,
        size=FRAME_SIZE,
        bins=GRID.width,
        block_size=BLOCK_SIZE,
    )
    calibrated = run_blocks(state.microphones, audio, (calibration.apply_calibration, state))
    assert_allclose(calibrated[1, FRAME_SIZE:], audio[0, FRAME_SIZE:], atol=1e-4)

    lag, outputs = 2 * BLOCK_SIZE, create_ring(2, BLOCK_SIZE)
    restoration = calibration.Restoration(clock, state.gains, lag=lag, reference_mics=np.array([1, 0]), outputs=outputs)
    for start in range(0, 2 * FRAME_SIZE, BLOCK_SIZE):
        block, clock[SAMPLE_COUNT] = slice(start, start + BLOCK_SIZE), start + BLOCK_SIZE + lag
        outputs[:] = np.tile(calibrated[::-1, block], 2)
        run_stage(calibration.restore_gains, restoration)
        assert_allclose(outputs, np.tile(audio[::-1, block], 2), atol=1e-5)
