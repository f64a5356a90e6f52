"""Random multichannel scenes at 16 kHz, generated in batches on the corpus' device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq

from training.corpus import Corpus
from training.draws import (
    convert_decibels,
    draw_envelopes,
    draw_log_uniform,
    draw_mask,
    draw_smooth_curves,
    draw_spans,
    draw_uniform,
    get_rms,
)
from training.rooms import Microphones, draw_geometry, mix_plane_waves, render_images
from training.sources import draw_noises, draw_voices
from training.spectra import SAMPLE_RATE, compute_istft, compute_stft

ECHO_PROBABILITY = 0.08
BANG_PROBABILITY = 0.03
DIFFUSE_WAVE_COUNT = 12
ECHO_PATH_LENGTH = 4096


class Batch(NamedTuple):
    mixture: Tensor  # (scenes, mics, samples)
    images: Tensor  # (scenes, talkers, mics, samples)
    dry_images: Tensor  # the same without late reverberation
    echo: Tensor  # (scenes, mics, samples): what an echo canceller has subtracted from the mixture


def scale_to_snr(noise: Tensor, speech_rms: Tensor, snr_db: Tensor) -> Tensor:
    return noise * speech_rms / get_rms(noise, (1, 2)) * convert_decibels(-snr_db)


def draw_ambience(corpus: Corpus, microphones: Microphones, length: int) -> Tensor:
    """Diffuse noise, (scenes, mics, samples)."""
    noise, count = draw_noises(corpus, len(microphones.positions), length, 0.25), DIFFUSE_WAVE_COUNT
    waves = rfft(torch.stack([noise.roll(wave * length // count + 37 * wave**2, -1) for wave in range(count)], 1))
    responses = microphones.draw_diffuse_responses(rfftfreq(length, 1 / SAMPLE_RATE), count)
    return irfft(mix_plane_waves(waves[:, None], responses)[:, 0], length)


def draw_residual_echo(echo: Tensor) -> Tensor:
    """What a canceller leaves of `echo`: a misadjusted path, distortion, and a level that varies."""
    n, m, length = echo.shape
    source = echo[:, :1] / get_rms(echo[:, :1])
    source = source + draw_log_uniform(0.03, 1, n, 1, 1) * (source.abs() * draw_mask(0.5, n, 1, 1) + source.tanh())
    decay = torch.exp(-torch.arange(ECHO_PATH_LENGTH) / draw_log_uniform(20, 1500, n, 1, 1))
    frequencies = rfftfreq(length, 1 / SAMPLE_RATE)
    response = rfft(torch.randn(n, m, ECHO_PATH_LENGTH) * decay, length) * (frequencies / 100).clamp(max=1) ** 2
    residual = irfft(rfft(source) * response * convert_decibels(4 * draw_smooth_curves(frequencies, 7, n, 1)), length)
    residual = scale_to_snr(residual, get_rms(echo, (1, 2)), draw_uniform(7, 38, n, 1, 1))
    return residual * convert_decibels(4 * draw_envelopes(length, 12_000, n, 1))


def draw_bangs(scene_count: int, mic_count: int, length: int) -> Tensor:
    """In some scenes, one decaying burst that starts far above unit level, like a slammed door."""
    n = scene_count
    age = (torch.arange(length) - draw_uniform(0, length, n, 1, 1)) / draw_log_uniform(100, 2000, n, 1, 1)
    burst = torch.lerp(torch.randn(n, mic_count, length), torch.randn(n, 1, length), torch.rand(n, 1, 1))
    burst = irfft(
        rfft(burst) * (1 + rfftfreq(length, 1 / SAMPLE_RATE) / 200) ** -draw_uniform(-0.2, 1, n, 1, 1), length
    )
    size = draw_mask(BANG_PROBABILITY, n, 1, 1) * convert_decibels(draw_uniform(10, 34, n, 1, 1))
    return size * burst / get_rms(burst) * torch.exp(-age.abs()) * (age > 0)


def add_coding_noise(mixture: Tensor) -> Tensor:
    """In some scenes, noise that follows the signal in each bin, as a lossy codec leaves."""
    n, spectra = len(mixture), compute_stft(mixture, 512, 2)
    size = draw_mask(0.05, n, 1, 1, 1) * convert_decibels(-draw_uniform(15, 32, n, 1, 1, 1))
    return mixture + compute_istft(spectra * size * torch.randn_like(spectra), 2)


def generate_batch(
    corpus: Corpus, scene_count: int, talker_count: int, mic_count: int, length: int, close_miked: bool
) -> Batch:
    """With `close_miked`, microphone k is talker k's own, and further talkers have none."""
    n, k, m = scene_count, talker_count, mic_count
    frequencies = rfftfreq(length, 1 / SAMPLE_RATE)
    overlap_probability = (0.6, 0.2 if close_miked or m == 1 else 0.5, 0.3 if m > 2 else 0.2, 0.2, 0.03)[min(k, 5) - 1]
    voices, gates = draw_voices(corpus, n, k, length, overlap_probability)
    has_echo = draw_mask(ECHO_PROBABILITY, n, 1, 1)
    point_source = torch.lerp(
        draw_noises(corpus, n, length, 0.15)[:, None], draw_voices(corpus, n, 1, length, 0.7)[0], has_echo
    )

    geometry = draw_geometry(n, k, m, close_miked)
    microphones = Microphones(geometry, close_miked)
    walk_probability = 0.0 if close_miked or k > 2 else 0.28
    images, dry_images = render_images(torch.cat([voices, point_source], 1), geometry, microphones, walk_probability)
    levels = convert_decibels(draw_uniform(-3.5, 3.5, n, k) - draw_mask(0.12, n, k) * draw_uniform(5, 15, n, k))
    levels = levels[..., None, None].expand(n, k, m, 1)
    if close_miked:  # some tracks have no bleed
        levels = levels * torch.lerp(torch.ones(k, m), torch.eye(k, m), draw_mask(0.15, n, 1, 1))[..., None]
    talkers, dry_images, point_image = images[:, :k] * levels, dry_images * levels, images[:, k]
    mixture = talkers.sum(1)
    speech_rms = get_rms(mixture, (1, 2)).clamp(min=1e-4)

    is_loud = draw_mask(0.15 if close_miked else 0.7 if k == 1 else 0.35, n, 1, 1)
    has_point, quiet_db = draw_mask(0.5, n, 1, 1) * (1 - has_echo), draw_uniform(16, 55, n, 1, 1)
    diffuse_db = torch.lerp(quiet_db, draw_uniform(1, 15, n, 1, 1) + has_point * draw_uniform(4, 14, n, 1, 1), is_loud)
    noise = scale_to_snr(draw_ambience(corpus, microphones, length), speech_rms, diffuse_db)
    noise = noise + has_point * scale_to_snr(
        point_image, speech_rms, torch.lerp(quiet_db, draw_uniform(-4, 12, n, 1, 1), is_loud)
    )
    hiss = irfft(rfft(torch.randn(n, m, length)) * (frequencies + 30) ** -draw_uniform(0, 0.7, n, 1, 1), length)
    noise = noise + scale_to_snr(hiss, speech_rms, draw_uniform(32, 65, n, 1, 1) - 20 * draw_mask(0.08, n, 1, 1))
    jingle = scale_to_snr(
        draw_noises(corpus, n, length, 0)[:, None].expand(n, m, length), speech_rms, draw_uniform(-3, 12, n, 1, 1)
    )
    noise = noise + draw_mask(0.04, n, 1, 1) * jingle * draw_spans(length, 2 * SAMPLE_RATE, 8 * SAMPLE_RATE, n, 1)
    noise = noise * (1 - 0.999 * draw_mask(0.08, n, 1, 1))  # clean recordings must stay as they are
    noise = noise + draw_bangs(n, m, length) * speech_rms
    echo = has_echo * scale_to_snr(point_image, speech_rms, draw_uniform(-15, 5, n, 1, 1))
    residual = draw_residual_echo(echo)
    mixture = add_coding_noise(mixture + noise + residual)

    mismatch = draw_uniform(0, 0.2, n, 1, 1) * (
        draw_smooth_curves(frequencies, 6, n, m) + 1j * draw_smooth_curves(frequencies, 5, n, m)
    )
    cutoff = torch.where(
        torch.rand(n, 1, 1) < 0.08, draw_uniform(3400, 7000, n, 1, 1), draw_uniform(7400, 9000, n, 1, 1)
    )
    response = mismatch.exp() * convert_decibels(draw_uniform(-1, 1, n, m, 1) * (6 if close_miked else 1.5))
    response = response * torch.sigmoid((cutoff - frequencies) / 60) / speech_rms
    track_gains = 1 - draw_mask(0.02 * (m > 1), n, m, 1) * draw_spans(length, SAMPLE_RATE, length, n, m)  # dropouts
    if close_miked:  # some tracks are gated
        track_gains = track_gains * torch.lerp(torch.ones(1), gates[:, :m], draw_mask(0.08, n, 1, 1))
    mixture, echo = (irfft(rfft(x) * response, length) * track_gains for x in (mixture, echo - residual))
    talkers, dry_images = (
        irfft(rfft(x) * response[:, None], length) * track_gains[:, None] for x in (talkers, dry_images)
    )
    return Batch(mixture=mixture, images=talkers, dry_images=dry_images, echo=echo)
