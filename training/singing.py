"""Singing made from speech: a melody with vibrato, on held vowels with the talker's spectral envelopes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, interpolate

from training.draws import convert_decibels, draw_envelopes, draw_log_uniform, draw_mask, draw_uniform, get_rms
from training.spectra import SAMPLE_RATE, compute_istft, compute_stft, get_power

PHRASE_COUNT = 3  # for each file
PHRASE_LENGTH = 2**17
FRAME_LENGTH = 512
NOTE_COUNT = 32  # more than a phrase has
CEPSTRUM_LENGTH = 30  # samples: below the shortest pitch period


def smooth_frames(values: Tensor, width: int) -> Tensor:
    return avg_pool1d(values, width, 1, width // 2, count_include_pad=False)


def synthesize_singing(speech: Tensor) -> Tensor:
    """(PHRASE_COUNT, PHRASE_LENGTH) at unit RMS, from one talker's samples."""
    n, length = PHRASE_COUNT, PHRASE_LENGTH
    breath = compute_stft(torch.randn(n, length), FRAME_LENGTH)
    frame_seconds = torch.arange(breath.shape[1]) * FRAME_LENGTH / 4 / SAMPLE_RATE
    note_ends = (draw_log_uniform(0.25, 1.0, n, 1) * draw_log_uniform(0.5, 3, n, NOTE_COUNT)).cumsum(1)
    notes = (frame_seconds[:, None] > note_ends[:, None]).sum(-1).clamp(max=NOTE_COUNT - 1)

    semitones = smooth_frames(torch.randint(-4, 5, (n, NOTE_COUNT)).float().gather(1, notes), 11)
    semitones = interpolate(smooth_frames(semitones, 7)[None], length, mode="linear")[0]
    cycles = (draw_uniform(4.5, 7, n, 1) + 0.3 * draw_envelopes(length, 8000, n)).cumsum(1) / SAMPLE_RATE
    depth = draw_log_uniform(0.05, 0.9, n, 1) * (0.7 + 0.4 * draw_envelopes(length, 12_000, n)).clamp(min=0)
    drift = 0.15 * draw_envelopes(length, 3000, n) + draw_uniform(0.01, 0.08, n, 1) * draw_envelopes(length, 200, n)
    pitch_hz = draw_log_uniform(110, 600, n, 1) * 2 ** (
        (semitones + depth * torch.sin(2 * math.pi * cycles) + drift) / 12
    )
    half_phase = math.pi * (pitch_hz.double().cumsum(1) / SAMPLE_RATE).frac()
    harmonic_count = (0.49 * SAMPLE_RATE / pitch_hz).floor()
    pulses = (torch.sin((2 * harmonic_count + 1) * half_phase) / half_phase.sin().clamp(min=1e-9) - 1).float()

    power = get_power(compute_stft(speech[: 30 * SAMPLE_RATE], FRAME_LENGTH))
    vowels = power[torch.multinomial(power[:, 6:40].sum(1) + 1e-9, n * NOTE_COUNT, replacement=True)]
    cepstra = torch.fft.irfft(torch.log(smooth_frames(vowels / vowels.mean(1, keepdim=True), 7) + 1e-7) / 2)
    lags = torch.arange(FRAME_LENGTH)
    envelopes = torch.fft.rfft(cepstra * 2 * (lags < CEPSTRUM_LENGTH) * (lags > 0)).view(n, NOTE_COUNT, -1)
    envelopes = envelopes[torch.arange(n)[:, None], notes]  # logarithms of minimum-phase responses
    envelopes = torch.complex(*(smooth_frames(part.mT, 13).mT for part in (envelopes.real, envelopes.imag))).exp()
    frequencies = torch.fft.rfftfreq(FRAME_LENGTH, 1 / SAMPLE_RATE)
    envelopes = envelopes * (1 + frequencies / 500) ** -draw_uniform(-0.3, 1.5, n, 1, 1)

    breath = breath * convert_decibels(draw_uniform(-35, -10, n, 1, 1)) * (frequencies / 3000 + 0.05)
    excitation = compute_stft(pulses / get_rms(pulses), FRAME_LENGTH) + breath
    gains = convert_decibels(3 * torch.randn(n, NOTE_COUNT)) * draw_mask(0.85, n, NOTE_COUNT)
    spectra = excitation * envelopes * smooth_frames(gains.gather(1, notes), 13)[..., None] / get_rms(envelopes.abs())
    audio = compute_istft(spectra) * convert_decibels(0.7 * draw_envelopes(length, 1200, n))
    return audio / get_rms(audio)
