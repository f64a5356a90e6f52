import numpy as np
import pytest
from scenes import compute_ratio_db

from nullsteer.offline.bands import Bands, get_hop
from nullsteer.offline.high_band import Residuals
from nullsteer.offline.spectra import HOP, BufferPool, Stft

MIXING = np.array([[1, 0.6], [0.5, 1]], np.float32)
RATES = [8000, 11_025, 16_000, 22_050, 44_100, 96_000]


def create_bursts(rate):
    """White noise from two talkers, in syllables that overlap by chance."""
    rng = np.random.default_rng(0)
    envelopes = (rng.random((2, 24)) ** 4).repeat(rate // 4, axis=1)
    return (envelopes * rng.standard_normal(envelopes.shape)).astype(np.float32)[:, :-7]


def restore_band(bands, low, residual_gain):
    return bands.restore_band(Stft(low.shape[1]).analyze(low), np.arange(2), Residuals(residual_gain, residual_gain))


@pytest.mark.parametrize("rate", RATES)
def test_bands_give_back_the_microphones_when_nothing_is_removed(rate):
    mixture = MIXING @ create_bursts(rate)
    bands = Bands(mixture, None, get_hop(rate), BufferPool())
    assert rate * HOP / get_hop(rate) == pytest.approx(16_000, rel=0.12)
    assert compute_ratio_db(restore_band(bands, bands.low, 1) - mixture, mixture) < -35


@pytest.mark.parametrize("rate", RATES[3:])
def test_bands_extend_the_talkers_of_the_low_band_to_the_whole_band(rate):
    talkers = create_bursts(rate)
    bands, clean = (Bands(signals, None, get_hop(rate), BufferPool()) for signals in (MIXING @ talkers, talkers))
    restored = restore_band(bands, clean.low * np.float32(clean.level / bands.level), 0)
    assert compute_ratio_db(restored - talkers, MIXING @ talkers - talkers) < -12
