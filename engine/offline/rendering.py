"""The second separation of a window, with its talkers known, and their outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.config.settings import Settings
from nullsteer.graph.postfilters import filter_crosstalk
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.runtime.state import Real2, aligned_copy, aligned_zeros
from nullsteer.offline.activity import compute_gate, detect_speech
from nullsteer.offline.bands import Bands
from nullsteer.offline.dereverberation import remove_reverberation
from nullsteer.offline.high_band import Residuals
from nullsteer.offline.initialization import transfer_estimate
from nullsteer.offline.inputs import Window
from nullsteer.offline.outages import find_outages, mute_frames
from nullsteer.offline.refinement import SWAYING, Estimate, Refiner
from nullsteer.offline.spectra import HOP, SAMPLE_RATE, BufferPool, get_power
from nullsteer.offline.store import SegmentStore, StoredSegment

CACHED_FRAMES = 16  # that fit the processor's cache with their temporary arrays


class Talker(NamedTuple):
    reference_mic: int  # among the window's microphones
    segments: list[StoredSegment]  # in this window


class Rendered(NamedTuple):
    signals: Real2  # (outputs, samples)
    is_active: NDArray[np.bool_]  # (frames, outputs)
    has_failed: NDArray[np.bool_]
    directions: NDArray[np.float32]  # (frames, outputs, 2): the delay and the azimuth of the segment, or NaN


def gather_segments(
    refiner: Refiner, store: SegmentStore, talkers: Sequence[Talker], is_outage: Any, max_pass_count: int
) -> Estimate:
    """Return an estimate with a slot for each talker, refined again unless the first separation had those slots."""
    shape, reference_mics = (refiner.stft.frame_count, len(talkers)), np.array([t.reference_mic for t in talkers])
    signals = aligned_zeros(len(talkers), refiner.stft.length)
    activity = aligned_zeros(*shape)
    enabled = np.zeros(shape, bool)
    routes = set()
    for index, talker in enumerate(talkers):
        for mic in sorted({segment.reference_mic for segment in talker.segments}):
            samples = aligned_zeros(shape[0], HOP)
            for segment in (segment for segment in talker.segments if segment.reference_mic == mic):
                stored = store.read_segment(segment)
                for target, values in zip((samples, activity[:, index]), stored, strict=True):
                    target[segment.frames] += values
                enabled[segment.frames, index] = True
                routes.add((segment.slot, index, mic == talker.reference_mic))
            signal = samples.ravel()[: refiner.stft.length]
            signals[index] += (
                signal if mic == talker.reference_mic else transfer_estimate(refiner, signal, mic, talker.reference_mic)
            )
    signals = mute_frames(signals, is_outage)
    if len(routes) == len(talkers) == len({slot for slot, _, is_same_mic in routes if is_same_mic}):
        return Estimate(reference_mics, signals, refiner.stft.analyze(signals), activity)
    refiner.restrict_statistics(enabled)
    return refiner.refine_until_converged(reference_mics, signals, max_pass_count, enabled)


def add_remainder(residuals: Residuals, x: Any, y: Any) -> None:
    """Add to the talkers' spectra `y` the remainder `x` − `y` of their microphones, scaled by `residuals`."""
    rest = x - y
    talker_power, rest_power = get_power(y), get_power(rest) + 1e-20
    rest_fraction = np.maximum(rest_power / (talker_power + rest_power), 1e-4)
    gain = residuals.get_gain(rest_fraction.prod(axis=1, keepdims=True) / rest_fraction)
    masking = talker_power / (talker_power + 4 * gain**2 * rest_power + 1e-30)  # under speech it would only add error
    y += rest * (gain * (1 - (1 - gain) * masking))


def relax_to_linear(settings: Settings, refiner: Refiner, estimate: Estimate) -> Estimate:
    """Blend `estimate` with the beamformers' output, as `settings.crosstalk` specifies."""
    options = settings.crosstalk
    linear_weight = options.floor if options.enabled and options.method == "model" else 1
    if not linear_weight:
        return estimate
    linear = refiner.apply_beamformers(estimate.reference_mics, estimate.signals, SWAYING)
    if options.enabled and options.method == "paper":
        linear = filter_crosstalk(settings, plan_timing(settings, SAMPLE_RATE), linear)
    signals = aligned_copy(estimate.signals + linear_weight * (linear - estimate.signals))
    return estimate._replace(signals=signals, spectra=refiner.stft.analyze(signals))


def render_window(
    settings: Settings, store: SegmentStore, window: Window, talkers: Sequence[Talker], hop: int, pool: BufferPool
) -> Rendered:
    """Return the full-band signals of `window`, with an output for each of `talkers`."""
    bands = Bands(window.microphones, window.echo, hop, pool)
    refiner, reference_mics = Refiner(bands.low, bands.low_echo, pool), np.array([t.reference_mic for t in talkers])
    has_own_tracks = [s.is_close_miked and s.reference_mic == t.reference_mic for t in talkers for s in t.segments]
    is_outage = find_outages(refiner) & (not has_own_tracks or not all(has_own_tracks))
    if is_outage.any():
        refiner = Refiner(mute_frames(bands.low, is_outage), bands.low_echo, pool)
    shape, present = (refiner.stft.frame_count, len(talkers)), [k for k, t in enumerate(talkers) if t.segments]
    is_active, has_failed = np.zeros((2, *shape), bool)
    directions = np.full((*shape, 2), np.nan, np.float32)
    estimate = gather_segments(refiner, store, [talkers[k] for k in present], is_outage, settings.offline.passes)
    estimate = relax_to_linear(settings, refiner, estimate)
    if settings.dereverb:
        estimate = remove_reverberation(refiner, estimate)
    is_active[:, present] = detect_speech(estimate.activity)
    residuals = Residuals(noise=10 ** (-settings.noise_db / 20), bleed=10 ** (-settings.bleed_db / 20))
    spectra = refiner.stft.create_spectra(len(talkers), pool, "estimates")
    spectra[:], spectra[:, present] = 0, estimate.spectra
    for start in range(0, len(spectra), CACHED_FRAMES):
        frames = slice(start, start + CACHED_FRAMES)
        add_remainder(residuals, refiner.spectra[frames].take(reference_mics, axis=1), spectra[frames])
    del estimate
    signals = bands.restore_band(spectra, reference_mics, residuals)
    for index, talker in enumerate(talkers):
        for segment in talker.segments:
            directions[segment.frames, index] = segment.delay, segment.azimuth
        if settings.gate:
            signals[index] *= compute_gate(is_active[:, index], hop, signals.shape[1])
    if is_outage.any():
        gains = np.interp(np.arange(signals.shape[1]) / hop, np.arange(len(is_outage)), is_outage).astype(np.float32)
        signals *= 1 - gains
        for mic, samples in enumerate(window.microphones):
            signals[np.argmax(reference_mics == mic)] += gains * samples
        has_failed[is_outage] = True
    window.undo_gain_corrections(signals, reference_mics.tolist())
    return Rendered(signals=signals, is_active=is_active, has_failed=has_failed, directions=directions)
