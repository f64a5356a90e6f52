"""The offline network: complex gains per bin on a slot's microphone, its last estimate and its beamformers' outputs.

It sees single-channel signals only, and shares its weights among slots, so it takes any geometry and any count.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from training.beamformer import OFFLINE_RESOLUTIONS, beamform_offline
from training.network import BIN_CHANNELS, Trunk, TrunkSizes, get_peer_matrix, sum_peers
from training.spectra import compute_istft, compute_stft, get_power

SIZES = TrunkSizes(causal=False, band_groups=((16, 4), (8, 16), (8, 40)), width=64, recurrent_width=96, layer_count=5)
FRAME_LENGTH = 1024
SIGNAL_COUNT = 2 + len(OFFLINE_RESOLUTIONS)
FEATURE_COUNT = 24
BIN_WIDTH = 24
OUTPUT_COUNT = 16  # complex gains on the signals, one for dereverberation, and padding


class Output(NamedTuple):
    image: Tensor  # (scenes, slots, samples)
    dry_image: Tensor
    activity_logits: Tensor  # (scenes, slots, frames)


def compute_features(
    spectra: Tensor, echo_power: Tensor, array_power: Tensor, mic_fraction: Tensor, peers: Tensor
) -> Tensor:
    """From (signals, streams, frames, bins, 2), the microphone first, to (streams, frames, bins, features)."""
    x, powers = spectra[0], spectra.square().sum(-1)
    level = powers[0].mean((1, 2), keepdim=True) + 1e-20
    floor = 1e-7 * level + 1e-20
    mic_power = powers[0] + floor
    features = [torch.log(mic_power / level) / 5 + 1, (powers[1] / level) ** 0.15]
    features += [torch.log(sum_peers(peers, power) / mic_power + 1e-3) / 4 for power in (powers[1], powers[-1])]
    for y, power in zip(spectra[1:], powers[1:], strict=True):
        scale = torch.rsqrt(power + floor) * torch.rsqrt(mic_power)
        features += [torch.log(p / mic_power + 1e-4) / 4 for p in (power, (x - y).square().sum(-1))]
        features += [(y * x).sum(-1) * scale, (y[..., 1] * x[..., 0] - y[..., 0] * x[..., 1]) * scale]
    features += [torch.log(1 + 30 * echo_power / mic_power) / 4, torch.log(1 + 100 * echo_power / level) / 4]
    features += [torch.log((array_power + floor) / mic_power).clamp(-4, 4) / 2, mic_fraction.expand_as(mic_power)]
    return torch.stack(features).to(torch.bfloat16 if x.is_cuda else x.dtype).permute(1, 2, 3, 0).contiguous()


class OfflineNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bin_input, self.bin_reduce = nn.Linear(FEATURE_COUNT, BIN_WIDTH), nn.Linear(BIN_WIDTH, BIN_CHANNELS)
        self.trunk = Trunk(SIZES)
        self.bin_skip, self.bin_context = nn.Linear(BIN_WIDTH, BIN_WIDTH), nn.Linear(BIN_CHANNELS, BIN_WIDTH)
        self.bin_output = nn.Linear(BIN_WIDTH, OUTPUT_COUNT)
        self.compute_features = compute_features
        with torch.no_grad():
            self.bin_output.weight *= 0.1
            self.bin_output.bias.zero_()
            self.bin_output.bias[2 : 2 * SIGNAL_COUNT : 2] = 1 / (SIGNAL_COUNT - 1)
            self.bin_output.bias[2 * SIGNAL_COUNT] = 1

    def compile_parts(self) -> None:
        self.compute_features = torch.compile(self.compute_features, dynamic=False)
        self.apply_head = torch.compile(self.apply_head, dynamic=False)
        for layer in self.trunk.layers:
            layer.compile(dynamic=False)

    def apply_head(self, local: Tensor, context: Tensor, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """The spectra of the image and the dry image, with real and imaginary parts last."""

        def apply_gain(gain_index: int, z: Tensor) -> Tensor:
            real, imag = outputs[..., 2 * gain_index], outputs[..., 2 * gain_index + 1]
            return torch.stack([real * z[..., 0] - imag * z[..., 1], real * z[..., 1] + imag * z[..., 0]], -1)

        outputs = self.bin_output(silu(self.bin_skip(local) + self.bin_context(context))).float()
        image = sum(apply_gain(index, spectra[index]) for index in range(SIGNAL_COUNT))
        return image, apply_gain(SIGNAL_COUNT, image)

    def forward(self, mixture: Tensor, echo: Tensor, reference_mics: Tensor, estimate: Tensor) -> Output:
        """One pass. `mixture` and `echo` are (scenes, mics, samples), and `reference_mics` is (scenes, slots)."""
        shape, index = reference_mics.shape, (torch.arange(len(mixture))[:, None], reference_mics)
        peers = get_peer_matrix(*shape)
        with torch.no_grad():
            linear = [
                beamform_offline(mixture, mixture[index], estimate, resolution) for resolution in OFFLINE_RESOLUTIONS
            ]
            signals = torch.stack([mixture[index], estimate, *linear]).flatten(1, 2)
            spectra = torch.view_as_real(compute_stft(signals, FRAME_LENGTH, 2)[..., :-1].contiguous())
            echo_power, mic_powers = (
                get_power(compute_stft(x, FRAME_LENGTH, 2)[..., :-1]) for x in (echo[index], mixture)
            )
            array_power = mic_powers.mean(1).repeat_interleave(shape[1], 0)
            mic_fraction = torch.full((1,), 1 / mixture.shape[1])
            features = self.compute_features(spectra, echo_power.flatten(0, 1), array_power, mic_fraction, peers)
        with torch.autocast("cuda", torch.bfloat16, features.is_cuda):
            local = silu(self.bin_input(features))
            context, logits = self.trunk(self.bin_reduce(local), peers)
            images = self.apply_head(local, context, spectra)
        images = [compute_istft(pad(torch.view_as_complex(y.contiguous()), (0, 1)), 2) for y in images]
        return Output(*(value.float().unflatten(0, shape) for value in (*images, logits)))
