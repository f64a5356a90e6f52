import numpy as np
import pytest
from scenes import RATE, simulate_scene
from scipy.signal import fftconvolve

from nullsteer.offline.refinement import Estimate, Refiner
from nullsteer.offline.reverberation import compute_envelopes, find_reverberation, fold_reverberation
from nullsteer.offline.spectra import BufferPool, Stft, sum_power

LENGTH = 8 * RATE


@pytest.fixture(scope="module")
def source_signals():
    """A talker, their late reverberation 10 dB below them, and another talker 15 dB below them."""
    first, second = simulate_scene("seated").images[:LENGTH, :, 0].T
    seconds = np.arange(RATE) / RATE
    response = np.random.default_rng(0).normal(size=RATE) * 10 ** (-3 * seconds) * (seconds > 0.05)
    source_signals = np.array([first, fftconvolve(first, response)[:LENGTH], second])
    return (source_signals / source_signals.std(axis=1, keepdims=True) * [[1], [0.32], [0.18]]).astype(np.float32)


def test_compute_envelopes_decays_by_22_db_per_second():
    envelopes = compute_envelopes(np.eye(126, dtype=np.float32)[:, :1])
    assert 20 * np.log10(envelopes[125, 0]) == pytest.approx(-4 * 22, abs=0.01)


@pytest.mark.parametrize(("row", "min_fraction", "max_fraction"), [(1, 0.9, 1), (2, 0, 0.05)])
def test_find_reverberation_flags_a_tail_and_not_a_weak_talker(source_signals, row, min_fraction, max_fraction):
    spectra = Stft(LENGTH).analyze(source_signals[[0, row]])
    flags, _ = find_reverberation(spectra)
    talker_fraction, fraction = np.average(flags, axis=0, weights=sum_power(spectra))
    assert talker_fraction == 0 and min_fraction <= fraction <= max_fraction


def test_fold_reverberation_returns_the_tail_to_its_talker(source_signals):
    wet = source_signals[0] + source_signals[1]
    refiner = Refiner(np.array([wet, np.roll(source_signals[0], 2) + source_signals[1]]), None, BufferPool())
    spectra = refiner.stft.analyze(source_signals[:2])
    folded = fold_reverberation(
        refiner, Estimate(np.zeros(2, int), source_signals[:2], spectra, np.ones(spectra.shape[:2]))
    )
    assert np.std(folded.signals[0] - wet) < 0.5 * source_signals[1].std()
    assert folded.signals[1].std() < 0.3 * source_signals[1].std()
