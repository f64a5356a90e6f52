"""First estimates of a window's slots, from which the separating block starts."""

from typing import Any

import numpy as np

from nullsteer.kernels.runtime.state import Int1, Real2, aligned_copy
from nullsteer.kernels.spatial.mixture import accumulate_statistics, create_mixture, update_covariances
from nullsteer.offline.refinement import Estimate, Refiner
from nullsteer.offline.spectra import HOP, get_power

CLUSTERED_BINS = slice(8, 400)
CHUNK_BINS = 98  # whose features are held at once
LAG_COUNT = 8192  # of a cross-correlation
LOUDEST_MIC_RATIO = 2.0  # in power
EM_STEP_COUNT = 10
RESTART_COUNT = 8
ITERATION_COUNT = 8


def interpolate_frames(gains: Any) -> Real2:
    """Interpolate `gains`, (rows, frames), linearly between the frames' centres to (rows, samples)."""
    ramp = np.arange(HOP, dtype=np.float32) / HOP
    return (gains[:, :-1, None] + np.diff(gains)[..., None] * ramp).reshape(len(gains), -1).astype(np.float32)


def gate_by_energy(refiner: Refiner, reference_mics: Int1) -> Real2:
    """Return an initial estimate of all speech: the reference microphone, attenuated in its quietest frames."""
    emphasis = np.sin(np.linspace(0, np.pi / 2, refiner.stft.width, dtype=np.float32)) ** 2
    power = get_power(refiner.spectra[:, reference_mics[0]]) @ emphasis
    gains = power / (power + 3 * np.quantile(power, 0.2) + 1e-2 * np.mean(refiner.frame_weights * power) + 1e-12)
    return refiner.mixture[reference_mics] * interpolate_frames(gains[None])


def split_by_level(refiner: Refiner) -> Real2:
    """Return each microphone, attenuated in the bins and frames in which another is louder."""
    scores = get_power(refiner.spectra) * refiner.frame_power[..., None]
    return refiner.stft.synthesize(
        aligned_copy(refiner.spectra * (scores / (scores.sum(axis=1, keepdims=True) + 1e-20)))
    )


def transfer_estimate(refiner: Refiner, signal: Any, old_mic: int, new_mic: int) -> Any:
    """Return `new_mic` under the mask that turns `old_mic` into `signal`."""
    y = refiner.stft.analyze(signal[None])[:, 0]
    gains = get_power(y) / (get_power(y) + get_power(refiner.spectra[:, old_mic] - y) + 1e-20)
    return refiner.stft.synthesize(aligned_copy((gains * refiner.spectra[:, new_mic])[:, None]))[0]


def compute_gram_matrix(x: Any, weight: Any) -> Any:
    """Return the (frames, frames) Gram matrix of the centred, weighted, unit-trace outer products of `x`."""
    direction = x * (get_power(x).sum(axis=1, keepdims=True) + 1e-12) ** -0.5
    rows, columns = np.triu_indices(x.shape[1])
    products, weight = direction[:, rows] * direction[:, columns].conj(), weight[:, None]
    total_weight = weight.sum(axis=0) + 1e-6
    products -= (products * weight).sum(axis=0) / total_weight
    spread = (get_power(products) * weight).sum(axis=(0, 1)) / total_weight
    features = np.ascontiguousarray(products * (weight * (spread + 0.02) ** -0.5)).view(np.float32).reshape(len(x), -1)
    return features @ features.T


def cluster_frames(gram: Any, cluster_count: int) -> Any:
    """Return posteriors of (clusters, frames) by soft spherical k-means, the best of RESTART_COUNT starts."""
    frames, energy = np.arange(len(gram)), gram.diagonal() + np.float64(1e-9)
    gram = gram * (abs(frames - frames[:, None]) > 1)  # overlapping frames are similar whoever speaks
    seeds = np.random.default_rng(0).choice(frames, (RESTART_COUNT, cluster_count, 1), p=energy / energy.sum())
    posteriors = (seeds == frames).astype(np.float32)
    for _ in range(ITERATION_COUNT):
        similarity = np.tensordot(posteriors, gram, 1)
        similarity /= np.sqrt(np.mean(similarity**2, axis=-1, keepdims=True)) + 1e-12
        padded = np.pad(similarity, [(0, 0), (0, 0), (1, 1)])
        similarity = (padded[..., :-2] + similarity + padded[..., 2:]) / 3
        posteriors = np.exp(4 * similarity / (np.sqrt(np.mean(similarity**2, axis=1, keepdims=True)) + 0.3))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    cohesion = np.vecdot(np.tensordot(posteriors, gram, 1), posteriors) / (posteriors @ np.sqrt(energy) + 1e-6)
    return posteriors[cohesion.sum(axis=-1).argmax()]


def choose_slot_mics(refiner: Refiner, weights: Any) -> Int1:
    """Return for each slot the outer microphone that its sound reaches first, or another that is much louder."""
    x = refiner.spectra[..., CLUSTERED_BINS]
    powers = get_power(x)
    fractions = np.einsum("tkf,tmf->km", weights, powers / (powers.sum(axis=1, keepdims=True) + 1e-12))
    cross = x[:, 0] * x[:, -1].conj()
    cross = np.einsum("tkf,tf->kf", weights, cross / (abs(cross) + 1e-12))
    lags = np.fft.irfft(np.pad(cross, [(0, 0), (CLUSTERED_BINS.start, 0)]), LAG_COUNT).argmax(axis=1)
    outer_mics, slots = np.where(lags < LAG_COUNT // 2, len(refiner.mixture) - 1, 0), np.arange(len(lags))
    return np.where(
        fractions.max(axis=1) > LOUDEST_MIC_RATIO * fractions[slots, outer_mics], fractions.argmax(axis=1), outer_mics
    )


def split_speech(refiner: Refiner, speech: Estimate, slot_count: int) -> tuple[Int1, Real2]:
    """Split the one slot of `speech` into `slot_count` slots by direction. Return their microphones and signals.

    K-means splits the frames. From there EM splits each frame's bins, which parts talkers who never speak alone.
    """
    speech_power, mic_power = get_power(speech.spectra[:, 0]), get_power(refiner.spectra[:, speech.reference_mics[0]])
    speech_fraction = np.minimum(speech_power / (mic_power + 0.02 * speech_power.mean(axis=0) + 1e-12), 1)
    x, weight = refiner.spectra[..., CLUSTERED_BINS], speech_fraction[:, CLUSTERED_BINS] ** 2
    chunks = [slice(start, start + CHUNK_BINS) for start in range(0, x.shape[2], CHUNK_BINS)]
    posteriors = cluster_frames(sum(compute_gram_matrix(x[..., bins], weight[:, bins]) for bins in chunks), slot_count)
    mixture = create_mixture(aligned_copy(speech_fraction), posteriors.T**2, len(refiner.mixture))
    accumulate_statistics(mixture, refiner.spectra)
    for _ in range(EM_STEP_COUNT):
        update_covariances(mixture)
        accumulate_statistics(mixture, refiner.spectra)
    reference_mics = choose_slot_mics(refiner, mixture.posteriors[..., CLUSTERED_BINS] * weight[:, None])
    spectra = refiner.spectra.take(reference_mics, axis=1)
    spectra *= mixture.posteriors * np.sqrt(speech_fraction)[:, None]
    return reference_mics, refiner.stft.synthesize(spectra)
