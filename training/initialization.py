"""First estimates of the slots, as engine/offline/initialization.py makes them, but for its EM."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, interpolate, normalize

from training.spectra import compute_istft, compute_stft, get_power

FRAME_LENGTH = 1024
HOP = 512
BINS = slice(8, 400)
RESTART_COUNT = 6
ITERATION_COUNT = 8


def gate_by_energy(microphone: Tensor) -> Tensor:
    """The microphone, turned down in its quietest frames: a first estimate of all speech together."""
    power = avg_pool1d(microphone.diff(append=microphone[..., -1:]).square(), HOP)
    gain = power / (power + 3 * power.quantile(0.2, -1, keepdim=True) + 1e-2 * power.mean(-1, keepdim=True) + 1e-12)
    return microphone * interpolate(gain, microphone.shape[-1], mode="linear")


def compute_spatial_features(x: Tensor, weight: Tensor) -> Tensor:
    """Centred, weighted, unit-trace outer products of (scenes, mics, frames, bins): (scenes, frames, features)."""
    direction = x * torch.rsqrt(get_power(x).sum(1, keepdim=True) + 1e-12)
    rows, columns = torch.triu_indices(x.shape[1], x.shape[1])
    products, weight = direction[:, rows] * direction[:, columns].conj(), weight[:, None]
    products = products - (products * weight).sum(2, keepdim=True) / (weight.sum(2, keepdim=True) + 1e-6)
    spread = (get_power(products) * weight).sum((1, 2), keepdim=True) / (weight.sum(2, keepdim=True) + 1e-6)
    return torch.view_as_real(products * weight * torch.rsqrt(spread + 0.02)).transpose(1, 2).flatten(2)


def cluster_frames(features: Tensor, cluster_count: int) -> Tensor:
    """Soft spherical k-means on the frames' Gram matrix, best of several starts: (scenes, clusters, frames)."""
    gram = features @ features.mT
    energy = gram.diagonal(dim1=1, dim2=2).clone()
    distance = (torch.arange(gram.shape[1]) - torch.arange(gram.shape[1])[:, None]).abs()
    gram = gram * (distance > 1)  # overlapping frames are alike whoever speaks
    seeds = torch.multinomial(energy + 1e-9, RESTART_COUNT * cluster_count).view(-1, RESTART_COUNT, cluster_count, 1)
    posteriors = (seeds == torch.arange(gram.shape[1])).float()
    for _ in range(ITERATION_COUNT):
        similarity = normalize(posteriors @ gram[:, None], dim=-1) * gram.shape[1] ** 0.5
        similarity = avg_pool1d(similarity.flatten(0, 1), 3, 1, 1).view(posteriors.shape)
        posteriors = (4 * similarity / (similarity.square().mean(2, keepdim=True).sqrt() + 0.3)).softmax(2)
    cohesion = ((posteriors @ gram[:, None]) * posteriors).sum(-1) / (
        (posteriors * energy[:, None, None].sqrt()).sum(-1) + 1e-6
    )
    return posteriors[torch.arange(len(posteriors)), cohesion.sum(-1).argmax(1)]


def split_speech(mixture: Tensor, speech: Tensor, slot_count: int) -> tuple[Tensor, Tensor]:
    """From an estimate of all speech at microphone 0: each slot's reference microphone, and its gain at each sample."""
    x = compute_stft(mixture, FRAME_LENGTH, 2)[..., BINS]
    speech_power = get_power(compute_stft(speech[:, 0], FRAME_LENGTH, 2)[..., BINS])
    power = get_power(x)
    weight = (speech_power / (power[:, 0] + 0.02 * speech_power.mean(1, keepdim=True) + 1e-12)).clamp(max=1)
    posteriors = cluster_frames(compute_spatial_features(x, weight.square()), slot_count)
    frame_power = power.sum(-1)
    posteriors = posteriors * (speech_power.sum(-1) / (frame_power[:, 0] + 1e-12)).clamp(max=1).sqrt()[:, None]
    reference_mics = (posteriors @ (frame_power / (frame_power.sum(-1, keepdim=True) + 1e-12)).mT).argmax(-1)
    return reference_mics, interpolate(posteriors, mixture.shape[-1], mode="linear", align_corners=True)


def split_by_level(mixture: Tensor) -> Tensor:
    """Each microphone, turned down in the bins and frames in which another is louder."""
    x = compute_stft(mixture, FRAME_LENGTH, 2)
    power = get_power(x)
    score = power * power.mean(-1, keepdim=True)
    return compute_istft(x * score / (score.sum(1, keepdim=True) + 1e-20), 2)


def transfer_estimate(estimate: Tensor, old_microphone: Tensor, new_microphone: Tensor) -> Tensor:
    """Give `new_microphone` the gains that turn `old_microphone` into `estimate`."""
    y, old, new = (compute_stft(signal, FRAME_LENGTH, 2) for signal in (estimate, old_microphone, new_microphone))
    return compute_istft(new * (get_power(y) / (get_power(y) + get_power(old - y) + 1e-20)), 2)
