"""The causal network: complex gains per bin on a slot's microphone and on its linear estimate.

The trunk runs on every second step of the per-bin head, and carries its recurrent state from call to call.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from training.live.features import BIN_COUNT, FEATURE_COUNT
from training.network import BIN_CHANNELS, MIXER_GROUPS, Layer, Trunk, TrunkSizes, normalize_rms, sum_peers
from training.scan import run_scan

FRAME_LENGTH = 2 * BIN_COUNT
STEPS_PER_TRUNK_STEP = 2
OUTPUT_COUNT = 8  # two complex gains, a mask, the noise's fraction of the rest, and padding
LOCAL_WIDTH = 32
HEAD_WIDTH = 16
SIZES = TrunkSizes(causal=True, band_groups=((16, 2), (8, 8), (8, 20)), width=48, recurrent_width=64, layer_count=4)


class Mode(NamedTuple):
    """In samples. The synthesis window is two hops long."""

    hop: int
    step: int


MODES = Mode(hop=64, step=128), Mode(hop=32, step=128), Mode(hop=64, step=256)


class Gains(NamedTuple):
    """(streams, steps, bins), and (streams, trunk steps) for the activity."""

    microphone: Tensor
    linear: Tensor
    noise_logits: Tensor
    activity_logits: Tensor


def get_windows(hop: int) -> tuple[Tensor, Tensor]:
    """An asymmetric analysis window, and the synthesis window for its last two hops."""
    rise, product = FRAME_LENGTH - hop, torch.hann_window(2 * hop)
    analysis = torch.cat([torch.hann_window(2 * rise)[:rise].sqrt(), product[hop:].sqrt()])
    return analysis, product / analysis[-2 * hop :]


def analyze_frames(samples: Tensor, window: Tensor, hop: int) -> Tensor:
    return torch.fft.rfft(samples.unfold(-1, FRAME_LENGTH, hop) * window)[..., :BIN_COUNT]


def apply_gains(gains: Gains, microphone: Tensor, linear: Tensor) -> Tensor:
    """Each step's gains serve the following frames of (streams, frames, bins) as well."""
    microphone, linear = (spectra.unflatten(1, (gains.linear.shape[1], -1)) for spectra in (microphone, linear))
    return (gains.microphone[:, :, None] * microphone + gains.linear[:, :, None] * linear).flatten(1, 2)


def synthesize_frames(spectra: Tensor, window: Tensor) -> Tensor:
    """Overlap-add. The first and the last hop lack the neighbouring frame."""
    first, second = (torch.fft.irfft(spectra, FRAME_LENGTH)[..., -len(window) :] * window).chunk(2, -1)
    return (pad(first, (0, 0, 0, 1)) + pad(second, (0, 0, 1, 0))).flatten(-2)


def open_recurrence(layer: Layer, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gates, the candidates and the output gates. `state` enters as a first frame whose gate is open."""
    u = normalize_rms(x)
    gate = pad(layer.gate(u), (0, 0, 0, 0, 1, 0), value=30)
    return gate, torch.cat([state[:, None].to(x.dtype), layer.candidate(u)], 1), layer.time_gate(u)


def finish_layer(layer: Layer, x: Tensor, states: Tensor, time_gate: Tensor, peers: Tensor) -> Tensor:
    """`Layer.forward` after the recurrence."""
    x = x + layer.time_output(states[:, 1:] * silu(time_gate))
    u = normalize_rms(x)
    mixed = torch.einsum("gab,stbgc->stagc", layer.band_mixer, layer.band_input(u).unflatten(-1, (MIXER_GROUPS, -1)))
    others = sum_peers(peers, layer.talker_input(u).relu())
    return x + layer.band_output(mixed.flatten(-2) * silu(layer.band_gate(u))) + layer.talker_output(others)


class LiveNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bin_input = nn.Linear(FEATURE_COUNT, LOCAL_WIDTH)
        self.mode_biases = nn.Parameter(torch.zeros(len(MODES), LOCAL_WIDTH))
        self.bin_reduce = nn.Linear(LOCAL_WIDTH, BIN_CHANNELS)
        self.trunk = Trunk(SIZES)
        self.bin_skip = nn.Linear(LOCAL_WIDTH, HEAD_WIDTH)
        self.bin_context = nn.Linear(BIN_CHANNELS, HEAD_WIDTH, bias=False)
        self.bin_output = nn.Linear(HEAD_WIDTH, OUTPUT_COUNT)
        self.open_recurrence, self.finish_layer = open_recurrence, finish_layer
        with torch.no_grad():
            self.bin_input.weight *= 2
            self.bin_output.weight *= 0.1
            self.bin_output.bias.zero_()

    def compile_parts(self) -> None:
        for name in "encode_features", "open_recurrence", "finish_layer", "decode_gains":
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))

    def create_state(self, stream_count: int) -> Tensor:
        return torch.zeros(SIZES.layer_count, stream_count, len(self.trunk.band_embedding), SIZES.recurrent_width)

    def encode_features(self, features: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The trunk's input, and what the head takes from each bin."""
        groups, local = SIZES.band_groups, silu(nn.functional.linear(features, self.bin_input.weight, bias))
        reduced = self.bin_reduce(local[:, ::STEPS_PER_TRUNK_STEP].contiguous())
        parts = zip(
            self.trunk.encoders, reduced.split([count * bins for count, bins in groups], 2), groups, strict=True
        )
        x = torch.cat([encode(part.reshape(*part.shape[:2], count, -1)) for encode, part, (count, _) in parts], 2)
        return x + self.trunk.band_embedding.to(x.dtype), self.bin_skip(local)

    def decode_gains(self, x: Tensor, skip: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x, counts = normalize_rms(x), [count for count, _ in SIZES.band_groups]
        parts = [
            decode(part.contiguous()) for decode, part in zip(self.trunk.decoders, x.split(counts, 2), strict=True)
        ]
        context = self.bin_context(torch.cat([part.view(*x.shape[:2], -1, BIN_CHANNELS) for part in parts], 2))
        hidden = silu(skip.unflatten(1, (-1, STEPS_PER_TRUNK_STEP)) + context[:, :, None])
        outputs = self.bin_output(hidden).flatten(1, 2).float()
        mask, rest, correction = torch.sigmoid(2 * outputs[..., 4:5] + 1), outputs[..., :2], outputs[..., 2:4]
        offset = 0.5 - 0.5 * torch.arange(2, device=x.device)
        activity_logits = self.trunk.activity(x.mean(2))[..., 0].float()
        return mask * (offset + rest), mask * (offset + correction - rest), outputs[..., 5].clone(), activity_logits

    def forward(self, features: Tensor, state: Tensor, peers: Tensor, mode_index: int) -> Gains:
        """`features` is (streams, steps, bins, features). `state` is updated in place."""
        with torch.autocast("cuda", torch.bfloat16, features.is_cuda, cache_enabled=False):
            x, skip = self.encode_features(features, self.bin_input.bias + self.mode_biases[mode_index])
            final_states = []
            for layer, initial_state in zip(self.trunk.layers, state.clone(), strict=True):
                gate, candidate, time_gate = self.open_recurrence(layer, x, initial_state)
                states = run_scan(gate, candidate, SIZES.recurrent_width)
                x = self.finish_layer(layer, x, states, time_gate, peers)
                final_states.append(states[:, -1].detach())
            state.copy_(torch.stack(final_states))
            *gains, noise_logits, activity_logits = self.decode_gains(x, skip)
        microphone_gains, linear_gains = (torch.view_as_complex(values.contiguous()) for values in gains)
        return Gains(microphone_gains, linear_gains, noise_logits, activity_logits)
