"""The STFT of batches of signals at 16 kHz."""

import torch
from torch import Tensor
from torch.nn.functional import pad

SAMPLE_RATE = 16_000


def compute_stft(signal: Tensor, frame_length: int, overlap: int = 4) -> Tensor:
    """(..., samples) to (..., frames, bins)."""
    hop = frame_length // overlap
    frames = pad(signal, (frame_length - hop, frame_length - hop)).unfold(-1, frame_length, hop)
    return torch.fft.rfft(frames * get_window(frame_length, overlap))


def compute_istft(spectra: Tensor, overlap: int = 4) -> Tensor:
    frames = torch.fft.irfft(spectra)
    frames = frames * get_window(frames.shape[-1], overlap) / (1.0 if overlap == 2 else 0.375 * overlap)
    return overlap_add(frames, overlap)


def get_window(frame_length: int, overlap: int) -> Tensor:
    return torch.hann_window(frame_length) ** (0.5 if overlap == 2 else 1.0)


def overlap_add(frames: Tensor, overlap: int) -> Tensor:
    parts, count = frames.chunk(overlap, -1), frames.shape[-2] - overlap + 1
    return sum(part[..., overlap - 1 - n :, :][..., :count, :] for n, part in enumerate(parts)).flatten(-2)


def get_power(spectra: Tensor) -> Tensor:
    return torch.view_as_real(spectra).square().sum(-1)
