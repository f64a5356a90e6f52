"""Resemblyzer's speaker encoder (Apache-2.0), the LSTM of Wan et al. 2018, from its file `pretrained.pt`."""

import hashlib
import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from training.draws import get_rms, normalize_vectors
from training.spectra import get_power

CHECKSUM = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"  # in Resemblyzer 0.1.4
INPUT_RMS = 0.05


class Teacher(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        content = path.read_bytes()
        if (actual := hashlib.sha256(content).hexdigest()) != CHECKSUM:  # a pickle can run code
            raise ValueError(f"{path} has the checksum {actual}; expected {CHECKSUM}")
        self.lstm, self.linear = nn.LSTM(40, 256, 3, batch_first=True), nn.Linear(256, 256)
        self.load_state_dict(torch.load(io.BytesIO(content), "cpu", weights_only=False)["model_state"], strict=False)
        mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 42)  # Slaney's scale, up to 8 kHz
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
        filters = [np.interp(40 * np.arange(201), edges[band : band + 3], [0, 2, 0]) for band in range(40)]
        self.filters = torch.tensor(filters / (edges[2:] - edges[:-2])[:, None], dtype=torch.float32)

    @torch.no_grad()
    def forward(self, audio: Tensor) -> Tensor:
        """From (clips, samples) at 16 kHz to unit vectors of (clips, 256)."""
        audio = INPUT_RMS * audio / get_rms(audio)
        spectra = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
        states, _ = self.lstm((self.filters @ get_power(spectra)).mT)
        return normalize_vectors(self.linear(states[:, -1]).relu())
