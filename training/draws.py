"""Random tensors, and small helpers of the simulation."""

import math

import torch
from torch import Tensor


def draw_uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def draw_log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return draw_uniform(math.log(low), math.log(high), *shape).exp()


def draw_mask(probability: float, *shape: int) -> Tensor:
    return (torch.rand(shape) < probability).float()


def draw_unit_vectors(*shape: int) -> Tensor:
    return normalize_vectors(torch.randn(*shape, 3))


def normalize_vectors(vectors: Tensor) -> Tensor:
    return vectors / (vectors.norm(dim=-1, keepdim=True) + 1e-9)


def convert_decibels(decibels: Tensor) -> Tensor:
    return 10 ** (decibels / 20)


def get_rms(signal: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    return signal.square().mean(dim, keepdim=True).sqrt() + 1e-9


def draw_smooth_curves(frequencies: Tensor, knot_count: int, *shape: int) -> Tensor:
    """Unit-variance curves over log frequency, (*shape, bins)."""
    position = torch.log1p(frequencies / 150) / math.log1p(8000 / 150) * (knot_count - 1)
    basis = (1 - (position - torch.arange(knot_count)[:, None]).abs()).clamp(min=0)
    return torch.randn(*shape, knot_count) @ basis


def draw_envelopes(length: int, knot_spacing: int, *shape: int) -> Tensor:
    """Piecewise linear curves through standard normal knots, (*shape, length)."""
    knots = torch.randn(math.prod(shape), 1, length // knot_spacing + 2)
    return torch.nn.functional.interpolate(knots, length, mode="linear").view(*shape, length)


def draw_spans(length: int, min_length: float, max_length: float, *shape: int) -> Tensor:
    """One in a random span of each row and zero elsewhere, with short ramps: (*shape, length)."""
    distance = (torch.arange(length) - draw_uniform(0, length, *shape, 1)).abs()
    return ((draw_uniform(min_length, max_length, *shape, 1) / 2 - distance) / 400).clamp(0, 1)
