"""The band of speech at about 16 kHz, whatever the recording's rate, and the way back to the whole band.

Both rates share their frames and bins, so the low band is a frame's first bins.
"""

import numpy as np

from nullsteer.graph.timing import round_to_fast_size
from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.state import Complex3, Int1, Real2
from nullsteer.offline.high_band import Residuals, separate_high_band
from nullsteer.offline.spectra import HOP, HOP_SECONDS, BufferPool, Stft


def get_hop(rate: int) -> int:
    """Return the number of samples at `rate` between two frames of the network."""
    return LANES * round_to_fast_size(HOP_SECONDS * rate / LANES)


class Bands:
    """The bands of one window of (mics, samples). `low` is its low band, divided by `level`."""

    def __init__(self, microphones: Real2, echo: Real2 | None, hop: int, pool: BufferPool) -> None:
        self._microphones, self._pool, self._stft = microphones, pool, Stft(microphones.shape[1], hop)
        self._low_stft = Stft((self._stft.frame_count - 1) * HOP)
        self.level = float(np.sqrt(np.mean(np.square(microphones[:, ::3], dtype=float)))) or 1.0
        self.low_echo = None if echo is None else self._get_low_band(echo)
        self.low = self._get_low_band(microphones)

    def _get_low_band(self, signals: Real2) -> Real2:
        stft, low_stft = self._stft, self._low_stft
        signals = self._normalize_level(signals)
        if stft.hop == HOP:
            return np.pad(signals, [(0, 0), (0, low_stft.length - stft.length)])
        spectra = stft.analyze(signals, stft.create_spectra(len(signals), self._pool, "microphones"))
        low_spectra, width = low_stft.create_spectra(len(signals), self._pool, "slots"), min(stft.width, low_stft.width)
        low_spectra[..., :width], low_spectra[..., width:] = spectra[..., :width] * (HOP / stft.hop), 0
        return low_stft.synthesize(low_spectra)

    def restore_band(self, low_spectra: Complex3, reference_mics: Int1, residuals: Residuals) -> Real2:
        """Return the slots' full-band signals, at the microphones' level, from their `low_spectra`."""
        stft = self._stft
        spectra = stft.create_spectra(len(reference_mics), self._pool, "bands")
        width = min(stft.width, low_spectra.shape[2])
        np.multiply(low_spectra[..., :width], np.float32(stft.hop / HOP), out=spectra[..., :width])
        if stft.hop > HOP:
            x = stft.create_spectra(len(self.low), self._pool, "microphones")
            separate_high_band(
                stft, self._normalize_level(self._microphones), x, spectra, reference_mics, residuals, self._pool
            )
        signals = stft.synthesize(spectra)
        signals *= self.level
        return signals

    def _normalize_level(self, signals: Real2) -> Real2:
        return np.divide(signals, self.level, dtype=np.float32)
