"""The loss on one window of a recording. Errors are relative to a slot's level over the whole recording."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, binary_cross_entropy_with_logits

from training.live.network import (
    FRAME_LENGTH,
    STEPS_PER_TRUNK_STEP,
    Gains,
    Mode,
    analyze_frames,
    apply_gains,
    synthesize_frames,
)
from training.spectra import compute_stft, get_power

ERROR_EXPONENT = 0.25  # between the logarithm, which ignores failures, and the power, which ignores all else
MAGNITUDE_EXPONENT = 0.4
ACTIVE_FRACTION = 3e-3  # of a slot's level
NOISE_STEP_STRIDE = 4


def get_compressed_error(output: Tensor, target: Tensor) -> Tensor:
    """The error of compressed magnitudes, in which lost speech counts twice."""
    spectra = compute_stft(torch.stack([output, target]), 512, 2)
    actual, expected = (get_power(spectra) / 256 + 1e-5) ** (MAGNITUDE_EXPONENT / 2)
    return ((actual - expected).square() * (1 + (actual < expected))).mean((-1, -2))


def compute_loss(gains: Gains, signals: Tensor, levels: Tensor, mode: Mode, windows: tuple[Tensor, Tensor]) -> Tensor:
    """`signals` is a window of `Recording.signals`, with the FRAME_LENGTH − hop samples before it."""
    signals, (analysis, synthesis) = signals * torch.rsqrt(levels)[:, None], windows
    microphone, linear = analyze_frames(signals[:2], analysis, mode.hop)
    output = synthesize_frames(apply_gains(gains, microphone, linear), synthesis)[:, mode.hop : -mode.hop]
    target = signals[2, :, FRAME_LENGTH - mode.hop : -mode.hop]
    error = ((output - target).square().mean(-1) + 1e-4) ** ERROR_EXPONENT * (4.34 / ERROR_EXPONENT)
    start = output.shape[-1] % 256
    error = error + 12 * (get_compressed_error(output[:, start:], target[:, start:]) + 1e-4) ** 0.4

    power = avg_pool1d(signals[2, :, None].square(), FRAME_LENGTH, STEPS_PER_TRUNK_STEP * mode.step)[:, 0]
    activity_loss = binary_cross_entropy_with_logits(gains.activity_logits, (power > ACTIVE_FRACTION).float())

    rest = torch.stack([signals[3], signals[0] - signals[2] - signals[3]])
    noise, others = get_power(analyze_frames(rest, analysis, NOISE_STEP_STRIDE * mode.step))
    weights, logits = (noise + others + 1e-9) ** 0.3, gains.noise_logits[:, ::NOISE_STEP_STRIDE]
    weights = weights / weights.mean((1, 2), keepdim=True)
    noise_loss = binary_cross_entropy_with_logits(logits, (noise + 1e-9) / (noise + others + 1e-9), weights)
    return error.mean() + 2 * activity_loss + 0.5 * noise_loss
