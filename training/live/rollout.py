"""Runs the closed loop without gradients, and records what the network saw and what it should have given."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from training.draws import draw_log_uniform, draw_mask, draw_uniform
from training.live import beamformer
from training.live.assignment import Assignment, get_active_level
from training.live.features import BIN_COUNT, FEATURE_COUNT, FeatureExtractor
from training.live.network import (
    FRAME_LENGTH,
    MODES,
    STEPS_PER_TRUNK_STEP,
    LiveNetwork,
    analyze_frames,
    apply_gains,
    get_windows,
    synthesize_frames,
)
from training.live.scenes import SCENE_FRACTION, Layout, Streams
from training.network import get_peer_matrix
from training.spectra import SAMPLE_RATE

CHUNK_LENGTH = 2048  # samples between two updates of the filters and the signatures
PADDING = 2 * beamformer.FRAME_LENGTH  # zeros before and after every signal
LOOKAHEADS = 8, 16, 32, 96  # samples


class Recording(NamedTuple):
    layout: Layout
    mode_index: int
    features: Tensor  # (chunks, streams, steps, bins, features)
    signals: Tensor  # (4, streams, padded samples): the microphone, the linear estimate, the target and the noise
    levels: Tensor  # (streams,) the power that errors are relative to


class Rollout:
    """In a scene with teacher forcing, the targets are mixed into what is fed back."""

    def __init__(self, network: LiveNetwork, layout: Layout, mode_index: int, streams: Streams, forcing: float) -> None:
        (n, k, _, length), mode = streams.images.shape, MODES[mode_index]
        self.network, self.layout, self.mode_index, self.streams = network, layout, mode_index, streams
        self.chunk_count, step_count = length // CHUNK_LENGTH, CHUNK_LENGTH // mode.step
        self.reference_mics = torch.tensor(layout.reference_mics)
        self.inputs = pad(torch.cat([streams.mixture, streams.playback], 1), (PADDING, PADDING))
        self.images = pad(streams.images, (PADDING, PADDING))
        self.linear, self.output, self.target, self.feedback = torch.zeros(4, n, k, length + 2 * PADDING)
        dtype = torch.bfloat16 if self.inputs.is_cuda else torch.float32
        self.features = torch.empty(self.chunk_count, n * k, step_count, BIN_COUNT, FEATURE_COUNT, dtype=dtype)
        self.extractor = FeatureExtractor(n, layout.mic_count, self.reference_mics, step_count, mode.step / SAMPLE_RATE)
        lookaheads = torch.tensor(LOOKAHEADS)[torch.randint(len(LOOKAHEADS), (n,))]
        time_constants = draw_log_uniform(0.25, 2.0, n)
        self.beamformer = beamformer.Beamformer(layout.mic_count, self.reference_mics, time_constants, lookaheads)
        self.assignment = Assignment(layout, streams.images)
        self.state, self.peers = network.create_state(n * k), get_peer_matrix(n, k)
        self.forcing = draw_mask(forcing, n, 1, 1) * draw_uniform(0.3, 1, n, 1, 1)
        self.windows, self.pending = get_windows(mode.hop), torch.zeros(n, k, mode.hop)
        self.chunk_index = torch.zeros(1, dtype=torch.int64)

    def _get_indices(self, end: int, count: int) -> Tensor:
        """Of the `count` samples before `end`, which is relative to the end of the current chunk."""
        return torch.arange(end - count, end) + (PADDING + CHUNK_LENGTH * (self.chunk_index + 1))

    def _analyze_chunk(self, signals: Tensor, hop: int) -> Tensor:
        """The first frame ends one synthesis hop into the chunk."""
        indices = self._get_indices(MODES[self.mode_index].hop - hop, CHUNK_LENGTH + FRAME_LENGTH - hop)
        return analyze_frames(signals.index_select(-1, indices), self.windows[0], hop)

    @torch.no_grad()
    def run_chunk(self) -> None:
        (hop, step), mixture, lookahead = MODES[self.mode_index], self.inputs[:, :-2], max(LOOKAHEADS)
        samples = mixture.index_select(-1, self._get_indices(lookahead, beamformer.FRAME_LENGTH))
        linear = self.beamformer.apply_filters(samples)[..., -lookahead - CHUNK_LENGTH : -lookahead]
        self.linear.index_copy_(-1, self._get_indices(0, CHUNK_LENGTH), linear)

        inputs, linear = self._analyze_chunk(self.inputs, hop), self._analyze_chunk(self.linear, hop)
        microphone, steps = inputs.index_select(1, self.reference_mics), slice(None, None, step // hop)
        mics, echo, reference = inputs[:, :, steps].split([self.layout.mic_count, 1, 1], 1)
        features = self.extractor.compute_features(mics, linear[:, :, steps], echo, reference).flatten(0, 1)
        features = features.to(self.features.dtype).contiguous()
        self.features.index_copy_(0, self.chunk_index, features[None])
        gains = self.network(features, self.state, self.peers, self.mode_index)
        estimate = apply_gains(gains, microphone.flatten(0, 1), linear.flatten(0, 1)).view(linear.shape)
        output = synthesize_frames(estimate, self.windows[1])
        output[..., :hop] += self.pending
        self.pending.copy_(output[..., -hop:])

        indices, output = self._get_indices(-hop, CHUNK_LENGTH), output[..., :-hop]
        target = self._compute_targets(output, self.images.index_select(-1, indices))
        self.output.index_copy_(-1, indices, output)
        self.target.index_copy_(-1, indices, target)
        self.feedback.index_copy_(-1, indices, torch.lerp(output, target, self.forcing))
        estimate = estimate[:, :, steps]
        estimate = estimate + self.forcing[..., None] * (self._analyze_chunk(self.target, step) - estimate)
        probabilities = gains.activity_logits.sigmoid()[..., None].expand(-1, -1, STEPS_PER_TRUNK_STEP)
        probabilities = torch.maximum(probabilities.reshape(estimate.shape[:3]), self.forcing)
        self.extractor.update_signatures(microphone[:, :, steps], estimate, probabilities)

        for end in range(beamformer.HOP - CHUNK_LENGTH, 1, beamformer.HOP):
            indices = self._get_indices(end - hop, beamformer.FRAME_LENGTH)
            self.beamformer.accumulate_frame(mixture.index_select(-1, indices), self.feedback.index_select(-1, indices))
        self.beamformer.update_filters()
        self.chunk_index += 1

    def _compute_targets(self, output: Tensor, images: Tensor) -> Tensor:
        second_visit = round(self.chunk_count * SCENE_FRACTION)
        self.assignment.forget_talkers(self.streams.has_new_talkers * (self.chunk_index == second_visit))
        sides = torch.where(self.chunk_index < second_visit, *self.streams.sides)
        return self.assignment.compute_targets(output, images, sides)

    def get_recording(self) -> Recording:
        microphone = self.inputs.index_select(1, self.reference_mics)
        signals = torch.stack([microphone, self.linear, self.target, microphone - self.images.sum(2)]).flatten(1, 2)
        microphone_level, target_level = get_active_level(signals[0]), get_active_level(signals[2])
        levels = torch.where(target_level > 1e-4, target_level + 0.02 * microphone_level, microphone_level) + 3e-3
        return Recording(self.layout, self.mode_index, self.features, signals, levels)

    def measure_gains(self) -> Tensor:
        """The mean gain in SI-SDR of the occupied slots after the first quarter: (linear estimate, output), in dB."""
        span = slice(PADDING + self.chunk_count * CHUNK_LENGTH // 4, -PADDING - CHUNK_LENGTH)
        signals = torch.stack([self.inputs.index_select(1, self.reference_mics), self.linear, self.output])[..., span]
        target = self.target[..., span]
        energy = target.square().sum(-1)
        fraction = (signals * target).sum(-1).square() / (energy * signals.square().sum(-1) + 1e-9)
        decibels = 10 * torch.log10((fraction + 1e-3) / (1 - fraction + 1e-3))
        is_occupied = energy > 0.01 * target.shape[-1]
        return ((decibels[1:] - decibels[0]) * is_occupied).sum((1, 2)) / is_occupied.sum().clamp(min=1)
