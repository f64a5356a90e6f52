"""The band above 8 kHz, which the network does not see.

A slot's fraction of its microphone just below that band is the estimate from which its beamformer is computed. Wiener
gains on the beamformer's output and on the rest then give a talker who speaks alone their microphone, and one who is
silent nothing. The noise is taken to be steady.
"""

from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.network.offline import BIN_COUNT
from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.state import Complex3, Int1, Real2, aligned_copy
from nullsteer.kernels.spatial.beamformer import apply_beamformer
from nullsteer.offline.refinement import Resolution, prepare_beamformer, weigh_frames
from nullsteer.offline.spectra import HOP, BufferPool, Stft, sum_power

FIRST_HIGH_BIN = BIN_COUNT - LANES  # the low band's edge spoils the bins next to it
GUIDE_BINS = slice(3 * BIN_COUNT // 4, FIRST_HIGH_BIN)
HOP_MULTIPLE = 4  # of the beamformer's frames
RESOLUTION = Resolution(
    frame_length=2 * HOP * HOP_MULTIPLE, block_frames=4, time_constant_seconds=2.0, distortionless=True
)
LEAKAGE = 0.03  # the power of the others that a beamformer passes, and of its talker that it loses
NOISE_QUANTILE = 0.05  # of a band's powers over the window
NOISE_MARGIN = 3.5  # times that, up to which the band holds only noise


class Residuals(NamedTuple):
    """The gains that remain on the noise and on the other talkers."""

    noise: float
    bleed: float

    def get_gain(self, noise_fraction: Any) -> Any:
        return self.bleed + (self.noise - self.bleed) * noise_fraction


def separate_high_band(
    stft: Stft, mixture: Real2, x: Complex3, y: Complex3, reference_mics: Int1, residuals: Residuals, pool: BufferPool
) -> None:
    """Fill the bins of `y`, (frames, slots, bins), from FIRST_HIGH_BIN on. `x` has the spectra of `mixture`."""
    long_stft, first_long_bin = Stft(stft.length, HOP_MULTIPLE * stft.hop), HOP_MULTIPLE * (FIRST_HIGH_BIN - LANES)
    long_x = aligned_copy(
        long_stft.analyze(mixture, long_stft.create_spectra(len(mixture), pool, "slots"))[..., first_long_bin:]
    )
    beamformer = prepare_beamformer(long_x, weigh_frames(sum_power(x).sum(axis=1)), RESOLUTION, pool)
    for slot, mic in enumerate(reference_mics.tolist()):
        guide = y[:, slot, GUIDE_BINS]
        odds = (sum_power(guide) / (sum_power(x[:, mic, GUIDE_BINS] - guide) + 1e-12))[:, None]
        long_y = long_stft.analyze(stft.synthesize((x[:, mic] * (odds / (odds + 1)))[:, None]))
        high = aligned_copy(long_y[..., first_long_bin:])
        apply_beamformer(beamformer, long_x, mic, 0, high)
        long_y[..., first_long_bin:] = high
        linear, microphone = (
            spectra[:, FIRST_HIGH_BIN:].reshape(len(x), -1, LANES)
            for spectra in (stft.analyze(long_stft.synthesize(long_y))[:, 0], x[:, mic])
        )
        power = sum_power(microphone) + 1e-30
        noise_fraction = np.minimum(NOISE_MARGIN * np.quantile(power[::3], NOISE_QUANTILE, axis=0) / power, 1) ** 2
        floor = residuals.get_gain(noise_fraction)
        linear_gain, rest_gain = (
            (1 - floor) * (1 - noise_fraction) * odds / (odds + leakage) for leakage in (LEAKAGE, 1 / LEAKAGE)
        )
        linear *= (linear_gain - rest_gain)[..., None]
        y[:, slot, FIRST_HIGH_BIN:] = (linear + (floor + rest_gain)[..., None] * microphone).reshape(len(x), -1)
