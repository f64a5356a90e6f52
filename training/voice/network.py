"""The voice encoder of kernels/network/voice.py."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from training.network import normalize_rms

CHUNK_FRAMES = 16
POWER_FLOOR = 1e-4  # of a band, relative to the chunk's mean
BAND_COUNT = 96
CHANNEL_COUNT = 128
SHIFTED_COUNT = 32  # channels that a layer takes from an earlier frame, and as many from a later one
LAYER_COUNT = 6
EMBEDDING_SIZE = 64


class GatedLayer(nn.Module):
    def __init__(self, distance: int) -> None:
        super().__init__()
        self.distance = distance
        self.expansion = nn.Linear(CHANNEL_COUNT, 2 * CHANNEL_COUNT)
        self.projection = nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT)

    def forward(self, x: Tensor) -> Tensor:
        past, future, present = x.tensor_split([SHIFTED_COUNT, 2 * SHIFTED_COUNT], -1)
        shifted = torch.cat([past.roll(self.distance, -2), future.roll(-self.distance, -2), present], -1)
        gates, values = self.expansion(normalize_rms(shifted)).chunk(2, -1)
        return x + self.projection(silu(gates) * values)


class VoiceNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(BAND_COUNT, CHANNEL_COUNT)
        self.layers = nn.Sequential(*(GatedLayer(2 ** (index % 3)) for index in range(LAYER_COUNT)))
        self.output = nn.Linear(CHANNEL_COUNT, EMBEDDING_SIZE)

    def forward(self, power: Tensor) -> Tensor:
        """From the mel bands' power, (..., CHUNK_FRAMES, BAND_COUNT), to (..., EMBEDDING_SIZE)."""
        features = (torch.log(power / (power.mean((-2, -1), keepdim=True) + 1e-30) + POWER_FLOOR) + 4) / 3
        return self.output(normalize_rms(self.layers(self.input(features)))).mean(-2)
