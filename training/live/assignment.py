"""Which talkers belong in which slot, judged from the past alone, so that a swap of outputs counts as an error."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from training.live.features import get_slot_positions
from training.live.scenes import Layout

TIME_CONSTANT_CHUNKS = 12  # of a talker's own speech
PRIOR_WEIGHT = 0.15  # of a talker's side, against the fraction of the talker that a slot has held
ACTIVE_FRACTION = 0.1  # of a talker's level: a chunk then counts half
SHARING_PENALTY = 10.0


def get_active_level(signals: Tensor, block_length: int = 2048) -> Tensor:
    """The power while the signal is active: the power-weighted mean over blocks."""
    powers = signals.unflatten(-1, (-1, block_length)).square().mean(-1)
    return powers.square().sum(-1) / (powers.sum(-1) + 1e-9)


class Assignment:
    def __init__(self, layout: Layout, images: Tensor) -> None:
        """`images` is (scenes, slots, talkers, samples)."""
        slots, talkers = range(layout.slot_count), range(layout.talker_count)
        choices = [tuple(talkers)] if layout.close_miked else list(product(slots, repeat=len(talkers)))
        self.candidates = one_hot(torch.tensor(choices), len(slots)).mT.float()
        self.levels = get_active_level(images).mean(1, keepdim=True)
        self.captured, self.weights = torch.zeros(images.shape[:3]), torch.zeros_like(self.levels)
        self.positions = get_slot_positions(len(slots))[:, None]

    def forget_talkers(self, is_forgotten: Tensor) -> None:
        for values in self.captured, self.weights:
            values.mul_(1 - is_forgotten[:, None, None])

    def compute_targets(self, outputs: Tensor, images: Tensor, sides: Tensor) -> Tensor:
        """Each slot's target for one more chunk of its output."""
        powers = images.square().mean(-1)
        fractions = ((outputs[:, :, None] * images).mean(-1) / (powers + 1e-9)).clamp(0, 1)
        power = powers.mean(1, keepdim=True)
        activity = power / (power + ACTIVE_FRACTION * self.levels + 1e-4)
        decay = torch.exp(-activity / TIME_CONSTANT_CHUNKS)
        self.captured.mul_(decay).add_(activity * fractions)
        self.weights.mul_(decay).add_(activity)
        is_known = self.weights / (self.weights + 0.05)
        prior = PRIOR_WEIGHT * (1 - (self.positions - sides[:, None]).square() / 2)
        scores = (self.candidates * (self.captured / (self.weights + 1) + is_known * prior)[:, None]).sum((2, 3))
        members = self.candidates * is_known[:, None]
        shared = (members.sum(3).square() - members.square().sum(3)).sum(2)
        chosen = self.candidates.index_select(0, (scores - SHARING_PENALTY * shared).argmax(1))
        return (chosen[..., None] * images).sum(2)
