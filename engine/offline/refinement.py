"""One pass of the separating block: three beamformers for each slot, then the network."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nullsteer.kernels.network import offline as network
from nullsteer.kernels.runtime.state import Complex3, Int1, Real1, Real2, aligned_copy, aligned_zeros, complex_zeros
from nullsteer.kernels.spatial.beamformer import Beamformer, apply_beamformer, create_beamformer
from nullsteer.offline.activity import detect_speech, dilate_flags
from nullsteer.offline.spectra import HOP, SAMPLE_RATE, BufferPool, Stft, get_power, sum_power

SILENT_LOGIT = -20.0
MARGIN_SECONDS = 0.3  # around a slot's sound: for its onset and its reverberation
MIN_FRACTION = 0.1  # of its microphone's power, from which a slot's frame has sound though it may be no speech...
MIN_LEVEL = 1e-3  # ...if it also has this much of the microphone's mean power
CONTEXT_SECONDS = 1.0  # around the talkers' sound
IGNORED_WEIGHT = 1e-3  # of a frame beyond that, or with a single microphone
PEAK_QUANTILE = 0.95  # of the frames' powers
MAX_PEAK_RATIO = 8.0  # of a frame to that
MIN_PEAK_LIMIT = 1e-2  # of the plain mean, for a track that is mostly silent
SILENT_POWER = 1e-9  # of the loudest microphone's: digital silence, but for the FFT's rounding
NEGLIGIBLE_POWER = 1e-3  # of the loudest microphone's
MAX_CHANGE = 0.04  # of the slots' power, in a pass after which they have converged


class Resolution(NamedTuple):
    frame_length: int
    block_frames: int  # that share one filter
    time_constant_seconds: float
    distortionless: bool


MOVING = Resolution(2048, 1, 0.15, False)
SWAYING = Resolution(4096, 1, 0.5, True)
STATIONARY = Resolution(8192, 8, 8.0, True)
RESOLUTIONS = MOVING, SWAYING, STATIONARY


class Estimate(NamedTuple):
    reference_mics: Int1  # (slots,)
    signals: Real2  # (slots, samples): each slot's talker, as heard at its reference microphone
    spectra: Complex3  # (frames, slots, bins)
    activity: Real2  # (frames, slots): the probability of speech


def weigh_frames(power: Any) -> Real1:
    """Return a weight for each frame: 1, or less for an impulse that would dominate the levels and covariances."""
    limit = MAX_PEAK_RATIO * np.quantile(power, PEAK_QUANTILE) + MIN_PEAK_LIMIT * power.mean() + 1e-30
    return aligned_copy((limit / np.maximum(power, limit)) ** 2)


class Refiner:
    """Separates one window of (mics, samples) at 16 kHz and near unit power. `echo` was subtracted from it.

    Only one refiner at a time may use a `pool`.
    """

    def __init__(self, mixture: Real2, echo: Real2 | None, pool: BufferPool) -> None:
        self.mixture, self.stft, self._pool = mixture, Stft(mixture.shape[1]), pool
        self.spectra = self.stft.analyze(mixture, self.stft.create_spectra(len(mixture), pool, "mixture"))
        self.frame_power = sum_power(self.spectra[..., : network.BIN_COUNT])  # (frames, mics)
        self.frame_weights = weigh_frames(self.frame_power.sum(axis=1))
        self.levels = self.frame_weights @ self.frame_power / self.frame_weights.sum()
        self._is_sounding = self.frame_power > SILENT_POWER * self.frame_power.max(axis=1, keepdims=True)
        self.is_single_mic = (self._is_sounding.sum(axis=1) == 1) & (len(mixture) > 1)
        self._echo_power = aligned_zeros(0, 0, 0) if echo is None else get_power(self.stft.analyze(echo))
        self._beamformers: dict[Resolution, tuple[Complex3, Beamformer]] = {}

    def restrict_statistics(self, has_sound: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Reduce the weight of frames far from any talker, so that the beamformers do not adapt to a long pause.

        Returns the other frames.
        """
        is_near = dilate_flags(has_sound.any(axis=1), CONTEXT_SECONDS)
        if not is_near.all():
            self.frame_weights[~is_near] *= IGNORED_WEIGHT
            self.levels = self.frame_weights @ self.frame_power / self.frame_weights.sum()
            self._beamformers.clear()
        return is_near[:, None]

    def apply_beamformers(self, reference_mics: Int1, signals: Real2, resolution: Resolution) -> Real2:
        stft = Stft(self.stft.length, resolution.frame_length // 2)
        if resolution not in self._beamformers:
            x = stft.analyze(self.mixture, stft.create_spectra(len(self.mixture), self._pool, str(resolution)))
            weights = aligned_copy(self.frame_weights * np.where(self.is_single_mic, IGNORED_WEIGHT, 1))
            self._beamformers[resolution] = x, prepare_beamformer(x, weights, resolution, self._pool)
        x, state = self._beamformers[resolution]
        spectra = stft.analyze(signals, stft.create_spectra(len(signals), self._pool, "slots"))
        for slot, mic in enumerate(reference_mics.tolist()):
            apply_beamformer(state, x, mic, slot, spectra)
        return stft.synthesize(spectra)

    def refine_once(self, reference_mics: Int1, signals: Real2, enabled: NDArray[np.bool_] | bool = True) -> Estimate:
        """Run one pass. The network skips the frames that are not `enabled`, (frames, slots), and they are silent."""
        stft, shape = self.stft, (self.stft.frame_count, len(signals))
        estimates = self._pool.get_array("estimates", np.complex64, network.SIGNAL_COUNT - 1, *shape, stft.width)
        stft.analyze(signals, estimates[0])
        for resolution, spectra in zip(RESOLUTIONS, estimates[1:], strict=True):
            stft.analyze(self.apply_beamformers(reference_mics, signals, resolution), spectra)
        inputs = network.Inputs(
            mixture=self.spectra,
            echo_power=self._echo_power,
            reference_mics=reference_mics,
            levels=aligned_copy(self.levels[reference_mics] / network.BIN_COUNT),
            estimates=estimates,
        )
        outputs = network.Outputs(
            images=complex_zeros(*shape, stft.width),
            activity_logits=aligned_zeros(*shape) + SILENT_LOGIT,
        )
        state = network.create_network(len(signals), stft.frame_count, self._pool.create_allocator("network"))
        state.trunk.enabled[:] = enabled & self._is_sounding[:, reference_mics]
        network.run_network(state, inputs, outputs)
        return Estimate(
            reference_mics=reference_mics,
            signals=stft.synthesize(outputs.images),
            spectra=outputs.images,
            activity=aligned_copy(0.5 + 0.5 * np.tanh(outputs.activity_logits / 2)),
        )

    def detect_sound(self, estimate: Estimate, margin_seconds: float = 0) -> NDArray[np.bool_]:
        """Return flags of (frames, slots): a slot has speech, or at least MIN_FRACTION of its microphone's power."""
        mic_power = self.frame_power[:, estimate.reference_mics]
        is_loud = sum_power(estimate.spectra) > np.maximum(
            MIN_FRACTION * mic_power, MIN_LEVEL * self.levels[estimate.reference_mics]
        )
        return dilate_flags(is_loud | detect_speech(estimate.activity), margin_seconds)

    def refine_until_converged(
        self, reference_mics: Int1, signals: Real2, max_pass_count: int, enabled: NDArray[np.bool_] | bool = True
    ) -> Estimate:
        """Refine until a pass changes little. Each pass skips the frames in which the last left a slot silent."""
        for _ in range(max_pass_count):
            estimate = self.refine_once(reference_mics, signals, enabled)
            change, signals = sum_power(estimate.signals - signals).sum(), estimate.signals
            if (
                change
                <= MAX_CHANGE * sum_power(signals).sum()
                + NEGLIGIBLE_POWER * self.levels.max() * signals.shape[1] / HOP**2
            ):
                break
            enabled = self.detect_sound(estimate, MARGIN_SECONDS)
        return estimate


def prepare_beamformer(x: Complex3, short_weights: Real1, resolution: Resolution, pool: BufferPool) -> Beamformer:
    """Create a beamformer in which each frame of `x` has the minimum of the `short_weights` that it covers."""
    ratio = resolution.frame_length // (2 * HOP)
    weights = np.pad(short_weights, (ratio, 2 * ratio), constant_values=1)
    weights = sliding_window_view(weights, 2 * ratio)[::ratio][: len(x)].min(axis=1)
    block_seconds = resolution.block_frames * resolution.frame_length / 2 / SAMPLE_RATE
    return create_beamformer(
        frame_weights=aligned_copy(weights),
        levels=aligned_copy(np.tensordot(weights / weights.sum(), get_power(x), 1)),
        block_frames=resolution.block_frames,
        decay=math.exp(-block_seconds / resolution.time_constant_seconds),
        distortionless=resolution.distortionless,
        allocate=pool.create_allocator(f"weights of {resolution}"),
    )
