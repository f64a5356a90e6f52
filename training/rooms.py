"""Random rooms, microphones and trajectories.

A room response is an exact direct path, 24 image sources and a diffuse tail. Reflections are split into groups by
departure direction, so a moving source needs only one time-varying delay per group.
"""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq
from torch.nn.functional import interpolate, pad

from training.draws import (
    convert_decibels,
    draw_log_uniform,
    draw_mask,
    draw_smooth_curves,
    draw_uniform,
    draw_unit_vectors,
    normalize_vectors,
)
from training.spectra import SAMPLE_RATE

SOUND_SPEED = 343.0  # metres a second
RESPONSE_LENGTH = 16_384
EARLY_LENGTH = 2048
PRE_DELAY = 64  # samples before the direct path, for filter ringing
GROUP_COUNT = 5
OVERSAMPLING = 8
CONTROL_HOP = 64  # samples between two trajectory points
IMAGE_INDICES = [index for index in product(range(-2, 3), repeat=3) if 0 < sum(map(abs, index)) <= 2]


def convert_polar(azimuth: Tensor, radius: Tensor, height: Tensor | float = 0.0) -> Tensor:
    azimuth, radius = torch.broadcast_tensors(azimuth, radius)
    return torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), torch.zeros_like(radius) + height], -1)


class Geometry(NamedTuple):
    mics: Tensor  # (scenes, mics, 3), about the array's centre
    mic_axes: Tensor
    sources: Tensor  # (scenes, talkers + 1, 3); the last is a noise
    source_axes: Tensor


def draw_geometry(scene_count: int, talker_count: int, mic_count: int, close_miked: bool) -> Geometry:
    n, k, m = scene_count, talker_count, mic_count
    if close_miked:
        azimuth = draw_uniform(0.35, 1, n, 1) * 2 * math.pi * (torch.arange(k) + draw_uniform(-0.15, 0.15, n, k)) / k
        talkers = convert_polar(azimuth, draw_uniform(0.55, 1.1, n, 1), 0.3)
        direction = normalize_vectors(-normalize_vectors(talkers) + 0.4 * torch.randn(n, k, 3))
        mics = talkers + direction * draw_log_uniform(0.1, 0.4, n, 1, 1) * draw_uniform(0.8, 1.2, n, k, 1)
        mics, mic_axes = mics[:, :m], -direction[:, :m]  # further talkers have no microphone
    else:
        span, gap = (math.pi * 0.95 if m == 2 else 2 * math.pi - 0.5), 0.35
        azimuth = (torch.rand(n, k) * (span - gap * (k - 1))).sort().values + gap * torch.arange(k) + 0.08
        distance = draw_log_uniform(0.6, 2.2, n, 1) * draw_uniform(0.8, 1.25, n, k)
        talkers = convert_polar(azimuth, distance, draw_uniform(0, 0.6, n, 1) + draw_uniform(-0.1, 0.1, n, k))
        ring = convert_polar(2 * math.pi * torch.arange(m)[None] / m, torch.ones(1, m))
        line = convert_polar(torch.zeros(1, m), torch.linspace(1, -1, m)[None])
        radius = draw_log_uniform(0.012 if m == 2 else 0.025, 0.13, n, 1, 1) * torch.where(
            torch.rand(n, 1, 1) < 0.1, 4, 1
        )
        mics = radius * (
            torch.lerp(ring, line, draw_mask(0.3, n, 1, 1)) + 0.3 * draw_mask(0.2, n, 1, 1) * torch.randn(n, m, 3)
        )
        mic_axes = normalize_vectors(
            normalize_vectors(mics) + torch.tensor([0.0, float(m == 2), 0.0]) * torch.rand(n, 1, 1)
        )
    noise = convert_polar(
        draw_uniform(0, 2 * math.pi, n, 1), draw_uniform(1.2, 2.5, n, 1), draw_uniform(-0.4, 0.8, n, 1)
    )
    sources = torch.cat([talkers, noise], 1)
    return Geometry(
        mics, mic_axes, sources, normalize_vectors(0.5 * torch.randn(n, k + 1, 3) - normalize_vectors(sources))
    )


def draw_displacements(sources: Tensor, length: int, walk_probability: float) -> Tensor:
    """Head sway, or a walk, in metres: (scenes, sources, points, 3)."""
    n, s, _ = sources.shape
    seconds = torch.arange(length // CONTROL_HOP) * CONTROL_HOP / SAMPLE_RATE
    waves = torch.sin(2 * math.pi * (draw_log_uniform(0.04, 0.6, n, s, 4, 1) * seconds + torch.rand(n, s, 4, 1)))
    size = draw_log_uniform(0.002, 0.025, n, s, 1, 1) * draw_mask(0.8, n, 1, 1, 1)
    sway = waves.mT @ (size * draw_unit_vectors(n, s, 4) * torch.tensor([1, 1, 0.3]))
    amplitude = draw_uniform(0.15, 0.8, n, s, 1) * sources.norm(dim=-1, keepdim=True)
    speed = draw_uniform(0.15, 0.9, n, s, 1)
    path = (amplitude * torch.sin(speed / amplitude * seconds + 7 * torch.rand(n, s, 1))).clamp(
        max=amplitude * draw_uniform(0.3, 2, n, s, 1)
    )
    tangent = torch.stack([-sources[..., 1], sources[..., 0], 0 * sources[..., 2]], -1)
    heading = normalize_vectors(normalize_vectors(tangent) + 0.3 * torch.randn(n, s, 3) * torch.tensor([1, 1, 0]))
    walks = torch.maximum(draw_mask(0.7 * walk_probability, n, s, 1, 1), draw_mask(0.45 * walk_probability, n, 1, 1, 1))
    moves = (torch.arange(s) < s - 1)[:, None, None]
    return (sway + walks * path[..., None] * heading[:, :, None]) * moves


def apply_delays(oversampled: Tensor, delays: Tensor) -> Tensor:
    """(scenes, sources, fine samples), delayed by (scenes, sources, paths, points) samples."""
    length = oversampled.shape[-1] // OVERSAMPLING
    offset = -OVERSAMPLING * interpolate(delays.flatten(0, 1), length, mode="linear").view(*delays.shape[:3], length)
    index = (offset.floor().long() + OVERSAMPLING * torch.arange(length)).clamp(0, oversampled.shape[-1] - 2).flatten(2)
    before, after = (oversampled.gather(2, index + step).view(offset.shape) for step in (0, 1))
    return torch.lerp(before, after, offset - offset.floor())


def convolve_paths(signals: Tensor, responses: Tensor) -> Tensor:
    """(scenes, sources, paths, samples) through (scenes, sources, paths, mics, taps), summed over the paths."""
    blocks = rfft(signals.unflatten(-1, (-1, RESPONSE_LENGTH)), 2 * RESPONSE_LENGTH)
    spectra = rfft(responses, 2 * RESPONSE_LENGTH)
    summed = sum(blocks[:, :, path, None] * spectra[:, :, path, :, None] for path in range(signals.shape[2]))
    head, tail = irfft(summed).split(RESPONSE_LENGTH, -1)
    return (head + pad(tail, (0, 0, 1, -1))).flatten(-2)


class Microphones:
    """Directivity: omnidirectional, first order, or shadowed by a head or a housing."""

    def __init__(self, geometry: Geometry, close_miked: bool) -> None:
        n, m, _ = geometry.mics.shape
        self.positions, self.axes, kind = geometry.mics, geometry.mic_axes, torch.rand(n, 1, 1, 1)
        self.first_order = (kind < (0.5 if close_miked else 0.15)) * draw_uniform(0.3, 0.55, n, 1, 1, 1)
        self.shadow_db = (kind > 0.75) * draw_uniform(1, 9, n, 1, 1, 1)
        self.ripple = draw_uniform(0, 0.2, n, 1, 1, 1) * draw_mask(0.7, n, 1, 1, 1)
        self.ripple_axes = 3 * torch.randn(n, 1, m, 3)

    def get_gains(self, directions: Tensor, frequencies: Tensor) -> Tensor:
        """For arrival directions (scenes, paths, mics or 1, 3): complex (scenes, paths, mics, bins)."""
        cosine, treble = (directions * self.axes[:, None]).sum(-1, keepdim=True), frequencies / (frequencies + 1500)
        gain = (1 - self.first_order * (1 - cosine)) * convert_decibels(self.shadow_db * (cosine - 1) * treble)
        phase = (directions * self.ripple_axes).sum(-1, keepdim=True) * (1 + frequencies / 2000)
        return gain * (1 + self.ripple * treble * torch.exp(1j * phase))

    def draw_diffuse_responses(self, frequencies: Tensor, wave_count: int) -> Tensor:
        """Plane waves from random directions, (scenes, waves, mics, bins), with unit total power."""
        directions = draw_unit_vectors(len(self.positions), wave_count, 1)
        advance = (directions * self.positions[:, None]).sum(-1, keepdim=True) / SOUND_SPEED
        return (
            self.get_gains(directions, frequencies) * torch.exp(2j * math.pi * frequencies * advance) / wave_count**0.5
        )


def mix_plane_waves(waves: Tensor, responses: Tensor) -> Tensor:
    """Spectra (scenes, signals, waves, bins) to (scenes, signals, mics, bins)."""
    return sum(waves[:, :, wave, None] * responses[:, None, wave] for wave in range(waves.shape[2]))


def render_images(
    dry: Tensor, geometry: Geometry, microphones: Microphones, walk_probability: float
) -> tuple[Tensor, Tensor]:
    """Images (scenes, sources, mics, samples), and the talkers' images without late reverberation."""
    n, s, length = dry.shape
    frequencies, late_frequencies = (rfftfreq(size, 1 / SAMPLE_RATE) for size in (EARLY_LENGTH, RESPONSE_LENGTH))
    below = -geometry.sources.amin(1).clamp(max=0) + draw_uniform(0.4, 2.5, n, 3)
    above = geometry.sources.amax(1).clamp(min=0) + draw_uniform(0.4, 2.5, n, 3)
    below[:, 2], above[:, 2] = draw_uniform(0.7, 1.4, n), draw_uniform(1.3, 2.2, n)
    size = below + above
    volume, rt60 = size.prod(1), 0.5 * (draw_log_uniform(0.1, 0.95, n) + draw_log_uniform(0.12, 0.8, n))
    absorption = 1 - torch.exp(-0.161 * volume / (2 * (size * size.roll(1, 1)).sum(1) * rt60))
    directivity = draw_uniform(0, 7, n, 1, 1, 1) * draw_mask(0.8, n, 1, 1, 1)

    def get_path_gains(origins: Tensor, departures: Tensor) -> tuple[Tensor, Tensor]:
        """Gains (scenes, sources, paths, mics, bins) and path lengths (scenes, sources, paths, mics)."""
        offsets = origins[..., None, :] - geometry.mics[:, None, None]
        cosine = (departures * geometry.source_axes[:, :, None]).sum(-1, keepdim=True)
        emitted = convert_decibels(directivity * (cosine - 1) * frequencies / (frequencies + 1500))
        received = microphones.get_gains(normalize_vectors(offsets).flatten(1, 2), frequencies)
        return received.unflatten(1, (s, -1)) * emitted[..., None, :], offsets.norm(dim=-1)

    direct_gains, distance = get_path_gains(
        geometry.sources[:, :, None], -normalize_vectors(geometry.sources)[:, :, None]
    )
    nearest = distance.amin(-1, keepdim=True)
    indices, inside = torch.tensor(IMAGE_INDICES), (geometry.sources + below[:, None])[:, :, None]
    odd, room = indices % 2, size[:, None, None]
    origins = indices * room + torch.where(odd > 0, room - inside, inside) - below[:, None, None]
    origins = origins + 0.1 * torch.randn(origins.shape)
    table = geometry.sources * torch.tensor([1, 1, -1]) - torch.tensor([0, 0, 1]) * draw_uniform(0.02, 0.6, n, 1, 1)
    origins[:, :, 0] = torch.lerp(origins[:, :, 0], table, draw_mask(0.4, n, 1, 1))
    orders = indices.abs().sum(1).float()
    orders[0] = 1
    gains, lengths = get_path_gains(origins, -normalize_vectors(origins) * (1 - 2 * odd))
    wall = (1 - absorption)[:, None, None, None] ** (orders[:, None] / 2) * convert_decibels(
        2.5 * draw_smooth_curves(frequencies, 6, n, s, len(orders)) - 1
    )
    delays = ((lengths - nearest) / SOUND_SPEED).clamp(max=0.11) + PRE_DELAY / SAMPLE_RATE
    paths = gains * wall[..., None, :] / lengths[..., None] * torch.exp(-2j * math.pi * frequencies * delays[..., None])
    early = irfft(torch.stack([paths[:, :, group::GROUP_COUNT].sum(2) for group in range(GROUP_COUNT)], 2))

    seconds = (torch.arange(RESPONSE_LENGTH) - PRE_DELAY).clamp(min=0) / SAMPLE_RATE
    wave_count = 24
    white = torch.randn(n, s * GROUP_COUNT, wave_count, len(late_frequencies), dtype=torch.complex64)
    field = (
        mix_plane_waves(white, microphones.draw_diffuse_responses(late_frequencies, wave_count)) * RESPONSE_LENGTH**0.5
    )
    bass, treble = (1 - late_frequencies / 500).clamp(min=0), ((late_frequencies - 1500) / 5000).clamp(0, 1)
    onset, tail = (seconds / draw_uniform(0.012, 0.04, n, 1)).clamp(max=1) ** 2, 0
    for band, low, high in (bass, 0.8, 1.6), (1 - bass - treble, 1, 1), (treble, 0.5, 1):
        decay = onset * torch.exp(-6.91 * seconds / (rt60 * draw_uniform(low, high, n))[:, None])
        tail = tail + irfft(field * band) * decay[:, None, None]
    level = (4 * math.pi * SOUND_SPEED / volume / SAMPLE_RATE / GROUP_COUNT).sqrt() * convert_decibels(
        draw_uniform(-5, 2, n)
    )
    responses = (tail * level[:, None, None, None]).unflatten(1, (s, GROUP_COUNT)) + pad(
        early, (0, RESPONSE_LENGTH - EARLY_LENGTH)
    )

    oversampled = irfft(rfft(dry), OVERSAMPLING * length) * OVERSAMPLING
    moved = draw_displacements(geometry.sources, length, walk_probability)
    grouped = apply_delays(oversampled, draw_unit_vectors(n, s, GROUP_COUNT) @ moved.mT * SAMPLE_RATE / SOUND_SPEED)
    ranges = (
        ((geometry.sources[:, :, None] + moved)[:, :, None] - geometry.mics[:, None, :, None])
        .norm(dim=-1)
        .clamp(min=0.05)
    )
    direct = apply_delays(oversampled, (ranges - nearest) * SAMPLE_RATE / SOUND_SPEED)
    direct = direct / interpolate(ranges.flatten(0, 1), length, mode="linear").view(direct.shape)
    taps = irfft(direct_gains[:, :, 0]).roll(PRE_DELAY, -1)[..., : 4 * PRE_DELAY]
    direct = irfft(rfft(direct) * rfft(taps, length), length)

    window = torch.exp(-6.91 * (seconds - 0.01).clamp(min=0) / 0.15)
    dry_images = direct[:, :-1] + convolve_paths(grouped[:, :-1], responses[:, :-1] * window)
    return direct + convolve_paths(grouped, responses), dry_images
