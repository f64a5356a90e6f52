"""Clips of speech as a separator leaves them. Each speaker at each of SPEEDS counts as a voice of its own."""

import csv
import math
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from training.corpus import MANIFEST_PATH, read_audio
from training.draws import convert_decibels, draw_mask, draw_uniform, normalize_vectors
from training.spectra import SAMPLE_RATE, get_power, get_window
from training.voice.network import BAND_COUNT, CHUNK_FRAMES

SPEEDS = np.geomspace(0.8, 1.25, 7)
HOP = 512
CLIP_LENGTH = 17_280  # samples of two chunks
RESPONSE_COUNT = 2000
MIN_SPEECH_POWER = 0.02  # of a hop, relative to its file's mean
MEL_EDGES_HZ = np.geomspace(700 + 60, 700 + 7400, BAND_COUNT + 2) - 700
BINS_HZ = np.arange(0, 7400, SAMPLE_RATE / (2 * HOP))
MEL_FILTERS = torch.tensor(
    np.array([np.interp(BINS_HZ, MEL_EDGES_HZ[band : band + 3], [0, 1, 0]) for band in range(BAND_COUNT)])
).float()


def load_speakers(directory: Path, split: str) -> list[Tensor]:
    """Each speaker's samples without pauses. Picovoice's files are left out, because they mix speakers."""
    speakers = []
    for row in csv.DictReader(MANIFEST_PATH.read_text().splitlines()):
        if row["split"] == split and row["path"].startswith("speech/") and "picovoice" not in row["path"]:
            hops = torch.tensor(read_audio(directory / row["path"], row["sha256"])).unfold(0, HOP, HOP)
            is_loud = hops.float().square().mean(1) > MIN_SPEECH_POWER
            speakers.append(hops[np.convolve(is_loud.numpy(), np.ones(5), "same") > 0].flatten())
    return speakers


def draw_clip(speaker: Tensor, speed: float, length: int) -> Tensor:
    """The spectrum of `length` samples of `speaker` played at `speed`."""
    count = 2 * next_fast_len(round(length * speed / 2), real=True)
    start = int(torch.randint(len(speaker) - count, ()))
    spectrum = torch.fft.rfft(speaker[start : start + count].float())
    return torch.nn.functional.pad(spectrum, (0, (length - count) // 2))


def draw_responses() -> Tensor:
    """Frequency responses of a room, a microphone and a limited bandwidth: (RESPONSE_COUNT, bins of CLIP_LENGTH)."""
    times, frequencies = torch.arange(CLIP_LENGTH) / SAMPLE_RATE, torch.fft.rfftfreq(CLIP_LENGTH, 1 / SAMPLE_RATE)
    shape, mels = (RESPONSE_COUNT, 1), torch.log1p(frequencies / 700) / math.log1p(8000 / 700)
    is_reflection = (torch.rand(RESPONSE_COUNT, CLIP_LENGTH) < 0.003 + (times / 0.06) ** 2) & (times > 0.001)
    tails = torch.randn(is_reflection.shape) * is_reflection * torch.exp(-6.9 * times / draw_uniform(0.12, 0.8, *shape))
    gains = convert_decibels(draw_uniform(-16, 6, *shape)) * torch.exp(-frequencies / 8000 * torch.rand(shape))
    equalizers_db = sum(torch.randn(shape) * 3 / order * torch.cos(math.pi * order * mels) for order in range(1, 7))
    is_passed = frequencies < 8001 - draw_mask(0.1, *shape) * draw_uniform(500, 4600, *shape)
    band_passes = is_passed / (1 + (draw_uniform(20, 150, *shape) / (frequencies + 1)) ** 4)
    return (1 + gains * torch.fft.rfft(normalize_vectors(tails))) * convert_decibels(equalizers_db) * band_passes


def draw_batch(speakers: list[Tensor], voices: Tensor, responses: Tensor) -> Tensor:
    """Mel power of (voices, 2, CHUNK_FRAMES, BAND_COUNT). Half of the clips pass a mask against their interference."""
    pairs = [divmod(voice, len(SPEEDS)) for voice in voices.tolist()]
    clips = torch.stack([draw_clip(speakers[speaker], SPEEDS[speed], CLIP_LENGTH) for speaker, speed in pairs])
    audio, shape = torch.fft.irfft(clips * responses[torch.randint(len(responses), voices.shape)]), (len(voices), 1, 1)
    spectra = torch.fft.rfft(audio.unfold(-1, 2 * HOP, HOP) * get_window(2 * HOP, overlap=2))
    speech = get_power(spectra[..., : MEL_FILTERS.shape[1]]) @ MEL_FILTERS.T
    noise = torch.exp(0.5 * torch.randn_like(speech) + draw_uniform(-4, 0, *shape) * torch.linspace(0, 1, BAND_COUNT))
    speech, noise = (power / power.mean((1, 2), keepdim=True) + 1e-12 for power in (speech, noise))
    mixture = speech + speech.roll(1, 0) * convert_decibels(draw_uniform(-40, -10, *shape)) ** 2
    mixture += noise * convert_decibels(draw_uniform(-50, -10, *shape)) ** 2
    exponents = draw_uniform(0, 2, *shape) * draw_mask(0.5, *shape)
    return (mixture * (speech / mixture) ** exponents).unflatten(1, (-1, CHUNK_FRAMES))
