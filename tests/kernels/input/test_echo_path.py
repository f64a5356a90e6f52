import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import compute_ratio_db
from scipy.signal import fftconvolve, resample_poly

from nullsteer.kernels.dsp.fft import get_padded_bin_count
from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.input.echo import predict_recording
from nullsteer.kernels.input.echo_path import PARTITION_COUNT, create_echo_path, get_history_length
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

RATE = 8000
HOP = 256
LENGTH = 250 * HOP
START = get_history_length(HOP, RATE)
LAST_SECOND = np.s_[..., -RATE:]
GRID = Grid(width=get_padded_bin_count(2 * HOP), bin_hz=RATE / (2 * HOP), hop_seconds=HOP / RATE)


@pytest.fixture
def create_responses(noise):
    """(mics, references, taps): a direct sound after `delay` samples, and a decaying tail."""

    def create_state(mics=1, references=1, delay=40):
        tail = 0.1 * noise(mics, references, 600) * np.exp(-np.arange(600) / 100)
        return np.pad(tail + (np.arange(600) == 0), [(0, 0), (0, 0), (delay, 0)])

    return create_state


def apply_responses(responses, references):
    return fftconvolve(responses, references[None], axes=2).sum(axis=1)[:, :LENGTH]


def estimate_path(microphones, references, start=START, stop=LENGTH):
    source = aligned_copy(np.pad(np.vstack([microphones, references]), [(0, 0), (0, LENGTH + 4 * HOP)]))
    path, echo = create_echo_path(source, len(microphones), HOP, GRID, RATE), aligned_zeros(*microphones.shape)
    predict_recording(path, start, stop, echo)
    return path, echo


def get_residual_db(echo, predicted):
    return compute_ratio_db((echo - predicted)[LAST_SECOND], echo[LAST_SECOND])


@pytest.mark.parametrize(("mics", "references", "level"), [(1, 1, 1), (1, 1, 1e-4), (1, 1, 3e4), (3, 2, 1)])
def test_update_echo_path_identifies_impulse_responses(create_responses, noise, mics, references, level):
    responses, played = create_responses(mics, references), noise(references, LENGTH)
    echo = level * apply_responses(responses, played)
    path, predicted = estimate_path(echo, played)
    assert get_residual_db(echo, predicted) < -25
    expected = np.pad(responses, [(0, 0), (0, 0), (0, PARTITION_COUNT * HOP - responses.shape[2])])
    scale = np.linalg.norm(expected) / np.linalg.norm(path.taps)  # the distortion holds part of the gain
    assert_allclose(scale * path.taps, expected.reshape(path.taps.shape), atol=0.02)


def test_update_echo_path_finds_bulk_delay(create_responses, noise):
    played = noise(1, LENGTH)
    echo = apply_responses(create_responses(delay=12 * HOP + HOP // 2), played)
    path, predicted = estimate_path(echo, played)
    assert path.delay_hops[0] == 11
    assert get_residual_db(echo, predicted) < -25


def test_update_echo_path_stays_zero_without_echo(noise):
    microphones = noise(1, LENGTH)
    assert compute_ratio_db(estimate_path(microphones, noise(1, LENGTH))[1], microphones) < -30


def test_update_echo_path_converges_during_double_talk(create_responses, noise):
    played, times = noise(1, LENGTH), np.arange(LENGTH) / RATE
    talker = sum(np.sin(2 * np.pi * n * (140 * times + 5 * np.sin(2 * np.pi * times))) for n in range(1, 6))
    echo = apply_responses(create_responses(), played)
    assert get_residual_db(echo, estimate_path(echo + talker, played)[1]) < -20


def test_update_echo_path_recovers_after_path_change(create_responses, noise):
    played = noise(1, LENGTH)
    before, after = (apply_responses(create_responses(delay=delay), played) for delay in (40, 90))
    echo = np.where(np.arange(LENGTH) < LENGTH // 2, before, after)
    assert get_residual_db(echo, estimate_path(echo, played)[1]) < -20


def test_update_echo_path_tracks_clock_drift(create_responses, noise):
    played = resample_poly(noise(1, LENGTH // 2), 2, 1, axis=1)
    echo = resample_poly(apply_responses(create_responses(), played), 5001, 5000, axis=1)[:, :LENGTH]
    path, predicted = estimate_path(echo, played)
    assert path.loudspeaker.drift[0] == pytest.approx(HOP / 5000, rel=0.1)
    assert get_residual_db(echo, predicted) < -25


def test_update_echo_path_models_distortion(create_responses, noise):
    played = np.tanh(noise(1, LENGTH))
    echo = apply_responses(create_responses(), played - 0.4 * played**3)
    assert get_residual_db(echo, estimate_path(echo, played)[1]) < -25  # a linear filter leaves −17 dB


def test_predict_recording_runs_backwards(create_responses, noise):
    played = noise(1, LENGTH)
    echo = apply_responses(create_responses(), played)
    error = (echo - estimate_path(echo, played, start=LENGTH - HOP, stop=START)[1])[:, START : START + RATE]
    assert compute_ratio_db(error, echo[:, START : START + RATE]) < -25
