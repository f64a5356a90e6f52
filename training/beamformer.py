"""The linear stage of kernels/spatial/beamformer.py, which states its equations, for batches of scenes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from training.spectra import SAMPLE_RATE, compute_istft, compute_stft, get_power

VARIANCE_FLOOR = 2e-3  # of the microphone's power in the same bin and frame
LEVEL_FLOOR = 3e-4  # of the bin's mean power
DIAGONAL_LOADING = 1e-5


class Resolution(NamedTuple):
    frame_length: int
    block_frames: int  # frames that share one filter
    memory_seconds: float
    distortionless: bool


OFFLINE_RESOLUTIONS = Resolution(2048, 1, 0.15, False), Resolution(4096, 1, 0.5, True), Resolution(8192, 8, 8.0, True)


def solve_systems(augmented: Tensor) -> Tensor:
    """Gauss-Jordan elimination of positive definite (size, size + 1, ...) systems."""
    for pivot in range(len(augmented)):
        row = augmented[pivot, 1:] / augmented[pivot, :1].real
        augmented = augmented[:, 1:] - augmented[:, :1] * row
        augmented[pivot] = row
    return augmented[:, 0]


def estimate_filters(x: Tensor, microphone: Tensor, estimate: Tensor, resolution: Resolution, kernel: Tensor) -> Tensor:
    """From spectra and a (blocks, blocks) smoothing kernel to conjugates (mics, scenes, talkers, blocks, bins)."""

    def smooth_blocks(products: Tensor) -> Tensor:
        blocks = pad(products, (0, 0, 0, -x.shape[2] % resolution.block_frames)).unflatten(
            -2, (-1, resolution.block_frames)
        )
        return torch.view_as_complex((kernel @ torch.view_as_real(blocks.sum(-2)).flatten(-2)).unflatten(-1, (-1, 2)))

    microphone_power = get_power(microphone)
    floor = LEVEL_FLOOR * microphone_power.mean(-2, keepdim=True) + 1e-12
    talker_weight, rest_weight = (
        1 / (avg_pool2d(get_power(part) + VARIANCE_FLOOR * microphone_power, (1, 3), 1, (0, 1)) + floor)
        for part in (estimate, microphone - estimate)
    )
    if not resolution.distortionless:
        talker_weight = rest_weight = talker_weight + rest_weight
    mics, target = x.transpose(0, 1)[:, :, None], estimate * rest_weight
    columns = torch.cat([mics * talker_weight, target[None]])
    augmented = torch.stack([smooth_blocks(mic.conj() * columns) for mic in mics])
    diagonal = augmented.diagonal(dim1=0, dim2=1)
    diagonal += DIAGONAL_LOADING * diagonal.real.mean(-1, keepdim=True) + 1e-6
    filters = solve_systems(augmented)
    if not resolution.distortionless:
        return filters
    return (
        filters
        * smooth_blocks(microphone * target.conj())
        / ((filters * augmented[:, -1].conj()).sum(0).real.abs() + 1e-9)
    )


def apply_filters(filters: Tensor, x: Tensor, block_frames: int) -> Tensor:
    filters = filters.repeat_interleave(block_frames, -2)[..., : x.shape[2], :]
    return compute_istft((filters * x.transpose(0, 1)[:, :, None]).sum(0), 2)


def get_block_lags(frame_count: int, resolution: Resolution) -> tuple[Tensor, float]:
    blocks = torch.arange(-(-frame_count // resolution.block_frames))
    return blocks[:, None] - blocks, resolution.block_frames * resolution.frame_length / 2 / SAMPLE_RATE


def beamform_offline(mixture: Tensor, microphone: Tensor, estimate: Tensor, resolution: Resolution) -> Tensor:
    """`mixture` is (scenes, mics, samples); the others and the result are (scenes, talkers, samples)."""
    x, reference, target = (
        compute_stft(signal, resolution.frame_length, 2) for signal in (mixture, microphone, estimate)
    )
    lags, seconds = get_block_lags(x.shape[2], resolution)
    kernel = torch.exp(-lags.abs() * seconds / resolution.memory_seconds) + 1e-3
    return apply_filters(estimate_filters(x, reference, target, resolution, kernel), x, resolution.block_frames)
