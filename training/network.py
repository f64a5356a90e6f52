"""The layers that all networks share, as kernels/network/ computes them, and their weights file.

Tensors are (streams, frames, bins or bands, channels). A stream is one slot of one scene.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from training.scan import run_scan

BIN_CHANNELS = 8
SHARED_CHANNELS = 16
MIXER_GROUPS = 4


class TrunkSizes(NamedTuple):
    causal: bool
    band_groups: tuple[tuple[int, int], ...]  # (band count, bins per band), from low to high
    width: int
    recurrent_width: int
    layer_count: int


def normalize_rms(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return rms_norm(x, x.shape[-1:], eps=1e-5)


def get_peer_matrix(scene_count: int, slot_count: int) -> Tensor:
    """One where two streams are different slots of one scene. Unlike a count, it keeps compiled shapes fixed."""
    return torch.kron(torch.eye(scene_count), 1 - torch.eye(slot_count))


def sum_peers(peers: Tensor, values: Tensor) -> Tensor:
    return (peers @ values.flatten(1)).view(values.shape)


class Layer(nn.Module):
    """Mixes along time, across bands, and among the slots of one scene."""

    def __init__(self, sizes: TrunkSizes, band_count: int) -> None:
        super().__init__()
        width, hidden = sizes.width, sizes.recurrent_width
        self.forward_count = hidden if sizes.causal else hidden // 2
        self.gate, self.candidate, self.time_gate = (nn.Linear(width, hidden) for _ in range(3))
        self.time_output = nn.Linear(hidden, width)
        self.band_input, self.band_gate, self.band_output = (nn.Linear(width, width) for _ in range(3))
        self.band_mixer = nn.Parameter(torch.eye(band_count) + 0.05 * torch.randn(MIXER_GROUPS, band_count, band_count))
        self.talker_input = nn.Linear(width, SHARED_CHANNELS)
        self.talker_output = nn.Linear(SHARED_CHANNELS, width, bias=False)
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-5, 2, self.forward_count).repeat(hidden // self.forward_count))

    def forward(self, x: Tensor, peers: Tensor) -> Tensor:
        u = normalize_rms(x)
        time_gate = self.time_gate(u)
        x = x + self.time_output(run_scan(self.gate(u), self.candidate(u), self.forward_count) * silu(time_gate))
        u = normalize_rms(x)
        mixed = torch.einsum("gab,stbgc->stagc", self.band_mixer, self.band_input(u).unflatten(-1, (MIXER_GROUPS, -1)))
        others = sum_peers(peers, self.talker_input(u).relu())
        return x + self.band_output(mixed.flatten(-2) * silu(self.band_gate(u))) + self.talker_output(others)


class Trunk(nn.Module):
    """From BIN_CHANNELS values in each bin, through layers on bands, to as many values of context."""

    def __init__(self, sizes: TrunkSizes) -> None:
        super().__init__()
        self.groups, band_count = sizes.band_groups, sum(count for count, _ in sizes.band_groups)
        self.encoders = nn.ModuleList(nn.Linear(bins * BIN_CHANNELS, sizes.width) for _, bins in self.groups)
        self.band_embedding = nn.Parameter(0.1 * torch.randn(band_count, sizes.width))
        self.layers = nn.ModuleList(Layer(sizes, band_count) for _ in range(sizes.layer_count))
        self.decoders = nn.ModuleList(nn.Linear(sizes.width, bins * BIN_CHANNELS) for _, bins in self.groups)
        self.activity = nn.Linear(sizes.width, 1)

    def forward(self, x: Tensor, peers: Tensor) -> tuple[Tensor, Tensor]:
        """The context, and each frame's logit of speech."""
        shape, counts = x.shape[:2], [count for count, _ in self.groups]
        groups = zip(self.encoders, x.split([count * bins for count, bins in self.groups], 2), counts, strict=True)
        x = torch.cat([encode(part.reshape(*shape, count, -1)) for encode, part, count in groups], 2)
        x = x + self.band_embedding.to(x.dtype)
        for layer in self.layers:
            x = layer(x, peers)
        x = normalize_rms(x)
        parts = [decode(part) for decode, part in zip(self.decoders, x.split(counts, 2), strict=True)]
        return torch.cat([part.view(*shape, -1, BIN_CHANNELS) for part in parts], 2), self.activity(x.mean(2))[..., 0]


def load_weights(network: nn.Module, path: Path) -> None:
    with np.load(path) as arrays:
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def save_weights(network: nn.Module, path: Path) -> None:
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, **{name: value.cpu().numpy() for name, value in network.state_dict().items()})
    temporary_path.replace(path)
