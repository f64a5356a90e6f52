"""The background: the residual of the first microphone that no output accounts for."""

from collections.abc import Sequence

import numpy as np

from nullsteer.files.pcm import Audio
from nullsteer.kernels.dsp.stft import hann_window

HOP_SECONDS = 0.032  # half a frame


class BackgroundExtractor:
    """Multiplies the first microphone's STFT by 1 − output / reference microphone for each talker, capped at 1."""

    def __init__(self, rate: int, reference_mics: Sequence[int]) -> None:
        self._columns, self._hop = [*reference_mics, 0], 64 * round(HOP_SECONDS * rate / 64)
        self._window = np.sqrt(hann_window(2 * self._hop)).astype(np.float32)
        self._pending = np.zeros((2 * len(reference_mics) + 1, self._hop), np.float32)
        self._overlap = np.zeros(self._hop, np.float32)
        self._skip_count = self._hop  # samples of initial padding that are still to be dropped

    def process_block(self, talkers: Audio, inputs: Audio) -> Audio:
        """Return (samples, 1). Up to a frame stays buffered until `flush_output`."""
        return self._filter_frames(np.vstack([talkers.T, inputs.T[self._columns]]))

    def flush_output(self) -> Audio:
        sample_count = self._pending.shape[1] - self._skip_count
        return self._filter_frames(np.zeros((len(self._pending), 2 * self._hop), np.float32))[:sample_count]

    def _filter_frames(self, signals: Audio) -> Audio:
        """The rows of `signals` are the outputs, their reference microphones and the first microphone."""
        hop, signals = self._hop, np.hstack([self._pending, np.nan_to_num(signals, posinf=0, neginf=0)])
        consumed = (signals.shape[1] // hop - 1) * hop
        hops, self._pending = signals[:, : consumed + hop].reshape(len(signals), -1, hop), signals[:, consumed:]
        spectra = np.fft.rfft(np.concatenate([hops[:, :-1], hops[:, 1:]], axis=2) * self._window)
        talkers, mics = np.split(spectra[:-1], 2)
        masks = 1 - np.divide(talkers, mics, out=np.zeros_like(mics), where=abs(mics) > abs(talkers) * 1e-3 + 1e-30)
        frames = np.fft.irfft(spectra[-1] * np.prod(masks / np.maximum(abs(masks), 1), axis=0)) * self._window
        overlaps = np.vstack([self._overlap, frames[:, hop:]])
        samples = (frames[:, :hop] + overlaps[:-1]).reshape(-1, 1)[self._skip_count :]
        self._overlap, self._skip_count = overlaps[-1], max(self._skip_count - consumed, 0)
        return samples
