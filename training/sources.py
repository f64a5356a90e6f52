"""Dry sounds: excerpts of the corpus, turns in a conversation, and noises."""

import math
import random

import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq
from torch.nn.functional import interpolate

from training.corpus import AudioPool, Corpus
from training.draws import (
    convert_decibels,
    draw_log_uniform,
    draw_mask,
    draw_smooth_curves,
    draw_spans,
    draw_uniform,
    get_rms,
)
from training.spectra import SAMPLE_RATE

SINGING_PROBABILITY = 0.14  # that a talker sings for some seconds


def interpolate_samples(samples: Tensor, index: Tensor, fraction: Tensor) -> Tensor:
    """Cubic interpolation of a 1-D tensor."""
    a, b, c, d = (samples[(index + step).clamp(0, len(samples) - 1)].float() for step in (-1, 0, 1, 2))
    return b + 0.5 * fraction * (c - a + fraction * (2 * a - 5 * b + 4 * c - d + fraction * (3 * (b - c) + d - a)))


def draw_excerpts(pool: AudioPool, files: Tensor, length: int, max_speed: float, colour_db: float) -> Tensor:
    """Looped excerpts with a random speed and equalisation, (*files.shape, length)."""
    speed = (draw_log_uniform(1 / max_speed, max_speed, *files.shape, 1) ** draw_mask(0.7, *files.shape, 1)).double()
    size = pool.lengths[files][..., None]
    position = (torch.arange(length) * speed + (torch.rand(speed.shape) * size).floor()) % size
    audio = interpolate_samples(pool.samples, position.long() + pool.starts[files][..., None], position.frac().float())
    frequencies = rfftfreq(length, 1 / SAMPLE_RATE)
    gain = convert_decibels(colour_db * torch.rand(*files.shape, 1) * draw_smooth_curves(frequencies, 7, *files.shape))
    audio = irfft(rfft(audio) * gain * (frequencies / 65).clamp(max=1) ** 4, length)
    return audio / get_rms(audio)


def draw_files(pool: AudioPool, *shape: int) -> Tensor:
    return torch.multinomial(pool.weights, math.prod(shape), replacement=True).view(shape)


def draw_turn_gates(talker_count: int, seconds: float, overlap_probability: float) -> Tensor:
    """Who speaks when, at 100 Hz."""
    gates = torch.zeros(talker_count, round(seconds * 100), device="cpu")
    if random.random() < overlap_probability:
        for gate in gates:
            gate[round(100 * random.choice([0, 0, 0, random.uniform(0, seconds / 2)])) :] = 1
        return gates
    max_turn_seconds = random.choice([2, 3, 5, 5, 5, 10, 20])
    overlap = random.uniform(0, 2)
    start_seconds = random.uniform(0, 1)
    queue = []
    while start_seconds < seconds:
        queue = queue or random.sample(range(talker_count), talker_count)
        end = start_seconds + random.uniform(max_turn_seconds / 4, max_turn_seconds)
        gates[queue.pop(), round(100 * start_seconds) : round(100 * end)] = 1
        if random.random() < 0.25:  # a back-channel
            start = round(100 * random.uniform(start_seconds, end))
            gates[random.randrange(talker_count), start : start + random.randint(25, 80)] = 1
        start_seconds = max(end - random.uniform(-0.6 - 2 * (talker_count == 1), overlap), start_seconds + 0.7)
    if talker_count > 1 and random.random() < 0.12:  # a listener who says only a few short words
        gate = gates[random.randrange(talker_count)].zero_()
        for start in random.sample(range(len(gate)), random.randint(1, 3)):
            gate[start : start + random.randint(25, 60)] = 1
    return gates


def draw_noises(corpus: Corpus, scene_count: int, length: int, babble_probability: float) -> Tensor:
    """Recorded noise, stationary coloured noise or babble, (scenes, samples)."""
    n, frequencies = scene_count, rfftfreq(length, 1 / SAMPLE_RATE)
    recorded = draw_excerpts(corpus.noise, draw_files(corpus.noise, n, 2), length, 1.5, 8)
    recorded = recorded[:, 0] + draw_mask(0.4, n, 1) * torch.rand(n, 1) * recorded[:, 1]
    tilt = (frequencies + draw_log_uniform(20, 300, n, 1)) ** -draw_uniform(0, 1.5, n, 1) * (frequencies > 15)
    coloured = irfft(
        rfft(torch.randn(n, length)) * tilt * convert_decibels(5 * draw_smooth_curves(frequencies, 14, n)), length
    )
    babble = draw_excerpts(corpus.speech, draw_files(corpus.speech, n, 6), length, 1.15, 3).sum(1)
    babble = sum(
        draw_mask(0.6 if copy else 1, n, 1) * babble.roll(copy * length // 4 + copy * 999, -1) for copy in range(4)
    )
    kind = torch.rand(n, 1)
    noise = torch.where(kind < babble_probability, babble, torch.where(kind > 0.82, coloured, recorded))
    return noise / get_rms(noise)


def draw_voices(
    corpus: Corpus, scene_count: int, talker_count: int, length: int, overlap_probability: float
) -> tuple[Tensor, Tensor]:
    """Each talker's dry voice, and the gate of their turns: both (scenes, talkers, samples)."""
    n, k = scene_count, talker_count
    files = draw_files(corpus.speech, n, k)
    files = torch.where(torch.rand(n, 1) < 0.05, files[:, :1], files)
    gates = torch.stack([draw_turn_gates(k, length / SAMPLE_RATE, overlap_probability) for _ in range(n)])
    gates = gates.to(files.device) * (1 - draw_mask(0.05, n, k, 1) * (torch.arange(k) > 0)[:, None])
    gates = interpolate(gates, length, mode="linear")
    singing = draw_excerpts(corpus.singing, draw_files(corpus.singing, n, k), length, 1.2, 6)
    sings = draw_mask(SINGING_PROBABILITY, n, k, 1) * draw_spans(length, 2 * SAMPLE_RATE, 14 * SAMPLE_RATE, n, k)
    return torch.lerp(draw_excerpts(corpus.speech, files, length, 1.2, 6), singing, sings) * gates, gates
