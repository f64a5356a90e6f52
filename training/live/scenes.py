"""Streams for the closed loop: a scene, and then a second visit to it or to other talkers."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq

from training.corpus import Corpus
from training.draws import convert_decibels, draw_log_uniform, draw_mask, draw_smooth_curves, draw_uniform, get_rms
from training.scenes import Batch, draw_residual_echo, generate_batch
from training.spectra import SAMPLE_RATE

SCENE_FRACTION = 5 / 8  # of a stream's length
ECHO_PROBABILITY = 0.1  # in addition to generate_batch's, and four times that with one microphone
LATE_START_PROBABILITY = 0.15
NEW_TALKERS_PROBABILITY = 0.15
TURN_FRACTION = 0.1  # of the scenes
MAX_DELAY_SAMPLES = 48
DELAY_OVERSAMPLING = 8


class Layout(NamedTuple):
    talker_count: int
    mic_count: int
    slot_count: int
    close_miked: bool = False

    @property
    def reference_mics(self) -> list[int]:
        """As engine/graph/channels.py spreads them."""
        return [round(slot * (self.mic_count - 1) / max(self.slot_count - 1, 1)) for slot in range(self.slot_count)]


class Streams(NamedTuple):
    mixture: Tensor  # (scenes, mics, samples)
    images: Tensor  # (scenes, slots, talkers, samples), at each slot's reference microphone
    playback: Tensor  # (scenes, 2, samples): the predicted echo and the loudspeaker's signal
    sides: Tensor  # (2, scenes, talkers) in each visit: from −1 towards the first microphone to 1 towards the last
    has_new_talkers: Tensor  # (scenes,)


def estimate_sides(dry_images: Tensor) -> Tensor:
    """From the delay and the level between the first and the last microphone."""
    first, last = (rfft(dry_images[:, :, mic].unflatten(-1, (-1, 1024)) * torch.hann_window(1024)) for mic in (0, -1))
    cross = (first * last.conj()).sum(-2)
    correlation = irfft(cross / (cross.abs() + 1e-9), 1024 * DELAY_OVERSAMPLING)
    max_lag = MAX_DELAY_SAMPLES * DELAY_OVERSAMPLING
    delays = (correlation.roll(max_lag, -1)[..., : 2 * max_lag].argmax(-1) - max_lag) / DELAY_OVERSAMPLING
    delays = delays * dry_images[:, :, 0].any(-1)
    level_db = 20 * torch.log10(get_rms(dry_images[:, :, -1]) / get_rms(dry_images[:, :, 0]))[..., 0]
    return (delays / (delays.abs().amax(1, keepdim=True) + 0.3) + level_db / 12).clamp(-1.5, 1.5)


def draw_playback(batch: Batch) -> tuple[Tensor, Tensor]:
    """The echo that a canceller leaves while and after it converges, and `Streams.playback`."""
    n, m, length = batch.mixture.shape
    has_echo = batch.echo.flatten(1).any(1)[:, None, None]
    gain = draw_mask(ECHO_PROBABILITY * (4 if m == 1 else 1), n, 1, 1) * ~has_echo
    echo, reference = batch.images[:, 0].roll(1, 0), batch.dry_images[:, 0, :1].roll(1, 0)
    gain = gain * convert_decibels(draw_uniform(-6, 15, n, 1, 1)) / get_rms(echo, (1, 2)).clamp(min=0.1)
    residual = draw_residual_echo(echo * gain)
    predicted, reference = batch.echo + echo * gain - residual, batch.echo[:, :1] + reference * gain
    energy = reference.square().cumsum(-1)
    played_seconds = energy / (energy[..., -1:] + 1e-9) * length / SAMPLE_RATE / 2
    elapsed = (played_seconds - draw_log_uniform(0.05, 1.5, n, 1, 1)).clamp(min=0)
    missed = torch.exp(-elapsed / draw_log_uniform(0.05, 1.5, n, 1, 1)) * draw_mask(0.7, n, 1, 1) * predicted
    frequencies = rfftfreq(length, 1 / SAMPLE_RATE)
    advance = torch.exp(2j * torch.pi * frequencies * draw_log_uniform(0.004, 0.08, n, 1, 1))
    reference = irfft(
        rfft(reference) * advance * convert_decibels(4 * draw_smooth_curves(frequencies, 7, n, 1)), length
    )
    idle_level = draw_mask(0.04, n, 1, 1) + draw_mask(0.5, n, 1, 1) * get_rms(reference) * (get_rms(reference) > 1e-6)
    reference = reference + torch.randn(n, 1, length) * idle_level * draw_log_uniform(1e-4, 1e-2, n, 1, 1)
    return residual + missed, torch.cat([(predicted - missed)[:, :1], reference], 1)


def turn_array(images: Tensor) -> None:
    """In some scenes the array turns: its microphones move on by one, or a pair's delay changes."""
    scenes = torch.randperm(len(images))[: max(round(TURN_FRACTION * len(images)), 1)]
    original, (n, m, length) = images[scenes], (len(scenes), *images.shape[2:])
    if m > 2:
        turned = original.roll(1, 2)
    else:
        delays = draw_log_uniform(0.3, 3, n, 1, 1, 1) * torch.randn(n, 1, 1, 1).sign() * torch.arange(m)[:, None]
        turned = irfft(rfft(original) * torch.exp(-2j * torch.pi * rfftfreq(length) * delays), length)
    elapsed = torch.arange(length) - length * draw_uniform(0.2, 0.95, n, 1, 1, 1)
    images[scenes] = torch.lerp(original, turned, (elapsed / draw_log_uniform(400, 4000, n, 1, 1, 1)).clamp(0, 1))


def generate_streams(corpus: Corpus, layout: Layout, scene_count: int, length: int) -> Streams:
    n, scene_length = scene_count, round(length * SCENE_FRACTION)
    batch = generate_batch(corpus, n, layout.talker_count, layout.mic_count, scene_length, layout.close_miked)
    residual, playback = draw_playback(batch)
    noise, sides = batch.mixture - batch.images.sum(1), estimate_sides(batch.dry_images)
    has_new_talkers = draw_mask(NEW_TALKERS_PROBABILITY, n)
    second_scenes = (torch.arange(n) + has_new_talkers.long()) % n

    def append_visit(first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second[..., : length - scene_length]], -1)

    start = draw_mask(LATE_START_PROBABILITY, n, 1, 1, 1) * draw_uniform(0.1, 0.7, n, 1, 1, 1) * scene_length
    indices = (torch.arange(scene_length) - start.long()).expand(batch.images.shape)
    images = append_visit(batch.images.gather(-1, indices.clamp(min=0)) * (indices >= 0), batch.images[second_scenes])
    if not layout.close_miked and layout.mic_count > 1:
        turn_array(images)
    mixture = images.sum(1) + append_visit(noise + residual, noise + residual)
    return Streams(
        mixture=mixture,
        images=images[:, :, layout.reference_mics].transpose(1, 2).contiguous(),
        playback=append_visit(playback, playback),
        sides=torch.stack([sides, sides[second_scenes]]),
        has_new_talkers=has_new_talkers,
    )
