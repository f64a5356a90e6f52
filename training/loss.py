"""The training loss. Signals are (scenes, slots, samples)."""

from functools import cache
from itertools import permutations

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, binary_cross_entropy_with_logits, interpolate, one_hot

from training.spectra import compute_stft, get_power


def get_slot_error_db(estimate: Tensor, target: Tensor, microphone: Tensor) -> Tensor:
    """Minus the SNR, capped at 40 dB. An empty slot's error counts less, so that silencing a talker never pays."""
    error, expected, microphone_power = (x.square().mean(-1) for x in (estimate - target, target, microphone))
    microphone_power = microphone_power + 1e-6
    occupied = 10 * torch.log10(
        (error + 1e-4 * expected + 1e-6 * microphone_power) / (expected + 1e-4 * microphone_power)
    )
    return torch.where(
        expected > 1e-7 * microphone_power, occupied, 3 * torch.log10(1 + error / (1e-3 * microphone_power))
    )


def get_compressed_error_db(estimate: Tensor, target: Tensor, microphone: Tensor) -> Tensor:
    """The error of magnitudes raised to 0.4, in which lost speech counts twice."""
    floor = 1e-5 * 192 * microphone.square().mean(-1)[..., None, None] + 1e-9
    actual, expected = ((get_power(compute_stft(x, 512, 2)) + floor) ** 0.2 for x in (estimate, target))
    error = (actual - expected).square() * (1 + (actual < expected))
    return 10 * torch.log10(error.mean((-1, -2)) / expected.square().mean((-1, -2)) + 1e-3) * target.any(-1)


def get_activity_loss(logits: Tensor, dry_image: Tensor, microphone: Tensor) -> Tensor:
    power = avg_pool1d(dry_image.square(), 512, 128, 256)
    active = power > 3e-3 * power.mean(-1, keepdim=True) + 1e-5 * microphone.square().mean(-1, keepdim=True)
    return binary_cross_entropy_with_logits(logits, interpolate(active.float(), logits.shape[-1]))


@cache
def get_permutations(count: int, length: int) -> Tensor:
    return torch.tensor(list(permutations(range(count), length)))


@torch.no_grad()
def assign_talkers(estimate: Tensor, images: Tensor, microphone: Tensor, permute: bool) -> Tensor:
    """One where a talker is part of a slot's target, (scenes, slots, talkers).

    `images` is (scenes, slots, talkers, samples), at each slot's microphone. Each slot gets one talker, or none if
    there are too few: talker k, or with `permute` the one of the least total error. Further talkers join the slot
    that holds most of them, so that to drop a voice never pays.
    """
    scene_count, slot_count, talker_count, _ = images.shape
    count, slots = max(slot_count, talker_count), torch.arange(slot_count)
    order = slots.expand(scene_count, -1)
    if permute:
        padded = torch.nn.functional.pad(images, (0, 0, 0, count - talker_count))
        cost = get_slot_error_db(estimate[:, :, None], padded, microphone[:, :, None])
        orders = get_permutations(count, slot_count)
        order = orders[cost[:, slots, orders].sum(-1).argmin(1)]
    assigned = one_hot(order, count)[..., :talker_count]
    captured = (images * estimate[:, :, None]).sum(-1) / (images.square().sum(-1) + 1e-9).sqrt()
    return (assigned + one_hot(captured.argmax(1), slot_count).mT * (1 - assigned.sum(1, keepdim=True))).float()
