"""The causal network's inputs for each bin, and the spatial signatures behind them: kernels/stream/ in PyTorch.

Spectra are (scenes, microphones or slots, frames, bins). A signature is a weighted mean of u·uᴴ, where u is a bin's
microphone vector at unit length. Each slot has a fast and a slow one, and the background has one.
"""

import math

import torch
from torch import Tensor

from training.spectra import get_power

BIN_COUNT = 256
FEATURE_COUNT = 24
LEVEL_SECONDS = 2.0
POWER_FLOOR = 1e-5  # relative to the running level
FAST_SECONDS = 0.3  # of the slot's own speech
SLOW_SECONDS = 5.0  # of the slot's own speech
BACKGROUND_SECONDS = 2.0
CONFIDENT_SECONDS = 0.01  # the accumulated weight at which a signature counts half
OCCUPIED_SECONDS = 0.3
DISTANCE_FLOOR = 2e-3
LAG_COUNT = 192
LAG_STEP_SAMPLES = 0.5


def get_maximum_of_others(values: Tensor) -> Tensor:
    """For each index of axis 1, the maximum of zero and the values at the other indices."""
    result = torch.zeros_like(values)
    for shift in range(1, values.shape[1]):
        result = torch.maximum(result, values.roll(shift, 1))
    return result


def get_slot_positions(slot_count: int) -> Tensor:
    return torch.linspace(-1, 1, slot_count) * (slot_count > 1)


class FeatureExtractor:
    """Its state changes in place, so that a CUDA graph can replay a chunk of `frame_count` frames."""

    def __init__(self, scene_count: int, mic_count: int, reference_mics: Tensor, frame_count: int, step_seconds: float):
        self.reference_mics, self.step_seconds, slot_count = reference_mics, step_seconds, len(reference_mics)
        self.positions = get_slot_positions(slot_count)[:, None, None]
        decay, frames = math.exp(-step_seconds / LEVEL_SECONDS), torch.arange(frame_count)
        self.level_kernel = ((1 - decay) * decay ** (frames[:, None] - frames)).tril()
        self.level_decay = decay ** (frames[:, None] + 1)
        self.levels = torch.zeros(scene_count, 1, BIN_COUNT + 2)  # each bin, the reference, and the total weight
        self.sums = torch.zeros(scene_count, BIN_COUNT, 2 * slot_count + 1, 2 * mic_count**2)
        self.weights = torch.zeros(scene_count, BIN_COUNT, 2 * slot_count + 1, 1)
        self.lags = (torch.arange(LAG_COUNT) - LAG_COUNT // 2) * LAG_STEP_SAMPLES
        phases = self.lags[:, None] * torch.arange(BIN_COUNT) * (math.pi / BIN_COUNT)
        self.steering = torch.stack([phases.cos(), phases.sin()], -1).flatten(1)

    def compute_features(self, mics: Tensor, linear: Tensor, echo: Tensor, reference: Tensor) -> Tensor:
        """(scenes, slots, frames, bins, features). `echo` and `reference` are single channels."""
        root, reference_root = get_power(mics).mean(1) ** 0.25, get_power(reference[:, 0]) ** 0.25
        levels = torch.cat([root, reference_root.mean(-1, keepdim=True), torch.ones_like(root[..., :1])], -1)
        levels = self.level_kernel @ levels + self.level_decay * self.levels
        self.levels.copy_(levels[:, -1:])
        levels = levels[..., :-1] / levels[..., -1:]
        level = levels[..., :-1].mean(-1, keepdim=True) + 1e-9
        self.saliency = (root / (root + levels[..., :-1] + POWER_FLOOR**0.25 * level))[:, None]
        mics, linear, echo = (spectra / level[:, None] ** 2 for spectra in (mics, linear, echo))
        powers = get_power(mics) + POWER_FLOOR
        own, power = (values.index_select(1, self.reference_mics) for values in (mics, powers))
        linear_power, inverse = get_power(linear), 1 / power
        cross = linear * own.conj() * torch.rsqrt((linear_power + POWER_FLOOR) * power)
        pair = mics[:, :1] * mics[:, -1:].conj() * torch.rsqrt(powers[:, :1] * powers[:, -1:])
        features = [
            power.log() / 5,
            4 * self.saliency - 2,
            torch.log(linear_power * inverse + 1e-4) / 4,
            torch.log(get_power(own - linear) * inverse + 1e-4) / 4,
            cross.real,
            cross.imag,
            torch.log(get_maximum_of_others(linear_power) * inverse + 1e-3) / 4,
            torch.log(get_maximum_of_others(powers).index_select(1, self.reference_mics) * inverse + 1e-4) / 3,
            pair.real,
            pair.imag * self.positions,
            *self._compare_with_signatures(mics, powers, pair),
            torch.log1p(get_power(echo) * inverse) / 4,
            torch.log1p((reference_root / (levels[..., -1:] + 1e-9)).square())[:, None] / 2,
            self.positions,
        ]
        return torch.stack([feature.expand(power.shape) for feature in features]).movedim(0, -1)

    def _compare_with_signatures(self, mics: Tensor, powers: Tensor, pair: Tensor) -> list[Tensor]:
        slot_count, mic_count, magnitudes = len(self.reference_mics), mics.shape[1], powers.sqrt()
        unit = (mics * torch.rsqrt(magnitudes * magnitudes.sum(1, keepdim=True))).permute(0, 3, 2, 1).contiguous()
        self.planes = torch.view_as_real(unit[..., None] * unit[..., None, :].conj()).flatten(3)
        means = self.sums / (self.weights + 1e-12)
        norms = means.square().sum(-1, keepdim=True)
        distances = norms + get_power(unit).sum(-1)[:, :, None].square() - 2 * means @ self.planes.mT
        distances, scatters, weights = (
            values.permute(0, 2, 3, 1).contiguous() for values in (distances, 1 - norms, self.weights)
        )
        distances, scatters = (torch.log(values.clamp(min=0) + DISTANCE_FLOOR) for values in (distances, scatters))
        confidences = weights / (weights + CONFIDENT_SECONDS)
        fits, scores = confidences * (distances - scatters) / 2, confidences * (distances[:, -1:] - distances) / 2
        features = []
        for slots in slice(slot_count), slice(slot_count, -1):
            features += [scores[:, slots], scores[:, slots] - get_maximum_of_others(scores[:, slots]), fits[:, slots]]
        slow_weights = weights[:, slot_count:-1]
        features += [fits[:, -1:], slow_weights / (slow_weights + OCCUPIED_SECONDS)]
        phases = means[:, :, :slot_count, 2 * mic_count - 2 : 2 * mic_count].transpose(1, 2)
        return features + self._compare_with_delays(phases * confidences[:, :slot_count, 0, :, None], pair)

    def _compare_with_delays(self, phases: Tensor, pair: Tensor) -> list[Tensor]:
        """Fit a distribution of delays between the first and last microphone to each fast signature."""
        posterior = (phases.flatten(2) @ self.steering.T).relu() ** 4
        posterior = posterior / (posterior.sum(-1, keepdim=True) + 1)
        offsets = self.lags - (posterior * self.lags).sum(-1, keepdim=True)
        match, side = (
            (torch.view_as_complex((weights @ self.steering).unflatten(-1, (1, -1, 2))).conj() * pair).real
            for weights in (posterior, posterior * offsets / (offsets.abs() + 1))
        )
        return [match, match - get_maximum_of_others(match + 1) + 1, 3 * side * self.positions]

    def update_signatures(self, microphone: Tensor, estimate: Tensor, probabilities: Tensor) -> None:
        """From the slots' estimates of the last frames, and their speech probabilities, (scenes, slots, frames)."""
        power, activity = get_power(estimate), ((probabilities - 0.3) / 0.4).clamp(0, 1)
        masks = power / (power + get_power(microphone - estimate) + 1e-30)
        weights = torch.cat([masks.square() * activity[..., None], (1 - masks.amax(1, keepdim=True)).square()], 1)
        weights = (weights * self.saliency.square() * self.step_seconds).permute(0, 3, 1, 2)
        weights = torch.cat([weights[:, :, :-1], weights], 2)
        seconds = activity.sum(-1) * self.step_seconds
        elapsed = torch.full_like(seconds[:, :1], activity.shape[-1] * self.step_seconds)
        decay = torch.exp(-torch.cat([seconds / FAST_SECONDS, seconds / SLOW_SECONDS, elapsed / BACKGROUND_SECONDS], 1))
        self.sums.mul_(decay[:, None, :, None]).add_(weights @ self.planes)
        self.weights.mul_(decay[:, None, :, None]).add_(weights.sum(-1, keepdim=True))
