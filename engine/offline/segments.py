"""The slots of one window, cut into segments that are short enough to hold one talker at one position."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.network.offline import BIN_COUNT
from nullsteer.kernels.network.voice import Voice, create_voice_encoder
from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros, complex_zeros
from nullsteer.kernels.spatial.signature import add_directions, get_plane_scales
from nullsteer.offline.activity import detect_speech, dilate_flags
from nullsteer.offline.refinement import MARGIN_SECONDS, Estimate, Refiner
from nullsteer.offline.spectra import HOP_SECONDS, get_power, sum_power
from nullsteer.offline.voices import embed_speech

MAX_SEGMENT_SECONDS = 2.0
EMBEDDED_PROBABILITY = 0.5  # of speech, above which a frame enters the voice embedding
SIGNATURE_BINS = BIN_COUNT // 2


class Segment(NamedTuple):
    slot: int
    reference_mic: int
    is_close_miked: bool  # in its window, each talker is much louder on one microphone
    had_spare_slot: bool  # so the network was free to put it elsewhere
    frames: slice  # of its window
    is_speech: Any  # (frames of its window,) true only within `frames`
    energy: float
    dominance: float  # how many frames' worth of bins it has nearly to itself at an onset
    planes: Any  # (mics², SIGNATURE_BINS): its signature times `weight`
    weight: Any  # (SIGNATURE_BINS,)
    voice: Voice  # of no seconds if `is_close_miked`: there the microphone identifies the talker


def cut_segments(
    refiner: Refiner, estimate: Estimate, is_close_miked: bool, had_spare_slot: bool, level: float
) -> Iterator[Segment]:
    """Yield the segments, ordered by slot and then frame. `level` is the amplitude that the window was divided by."""
    mic_count = len(refiner.mixture)
    speech_flags = detect_speech(estimate.activity)
    sound_flags = refiner.detect_sound(estimate)
    embedded_flags = (estimate.activity > EMBEDDED_PROBABILITY) & (not is_close_miked)
    encoder = create_voice_encoder(bin_hz=0.5 / HOP_SECONDS)
    for slot, mic in enumerate(estimate.reference_mics.tolist()):
        y, x = estimate.spectra[:, slot, :BIN_COUNT], refiner.spectra[:, mic, :BIN_COUNT]
        frame_power, is_speech, has_sound = sum_power(y), speech_flags[:, slot], sound_flags[:, slot]
        if not has_sound.any():
            continue
        power = get_power(y)
        dominance = power / (power + get_power(x - y) + 1e-3 * power.mean(axis=0) + 5e-5 * power.mean() + 1e-20)
        onset = power / (power + np.roll(power, 1, axis=0) + 1e-20)  # there the direct sound leads
        weights = aligned_copy(np.square(np.square(dominance) * onset) * has_sound[:, None])
        frame_dominance = weights.mean(axis=1)
        weights[refiner.is_single_mic] = 0
        for frames in split_runs(dilate_flags(has_sound, MARGIN_SECONDS), frame_power):
            planes, speech_within = aligned_zeros(mic_count**2, BIN_COUNT), np.zeros_like(is_speech)
            add_directions(refiner.spectra[frames], weights[frames], complex_zeros(mic_count, LANES), planes)
            speech_within[frames] = is_speech[frames]
            yield Segment(
                slot=slot,
                reference_mic=mic,
                is_close_miked=is_close_miked,
                had_spare_slot=had_spare_slot,
                frames=frames,
                is_speech=speech_within,
                energy=float(frame_power[frames] @ refiner.frame_weights[frames]) * level**2,
                dominance=float(frame_dominance[frames].sum()),
                planes=halve_bins(planes) * get_plane_scales(mic_count),
                weight=halve_bins(weights[frames].sum(axis=0)),
                voice=embed_speech(encoder, power[frames][embedded_flags[frames, slot]]),
            )


def halve_bins(values: Any) -> Any:
    """Decimate the last axis: output bin k is bin 2k plus half of each neighbour."""
    return values[..., ::2] + 0.5 * (values[..., 1::2] + np.roll(values[..., 1::2], 1, axis=-1))


def split_runs(flags: Any, power: Any) -> Iterator[slice]:
    """Yield a slice for each run of true `flags`. A long run is cut at its frames of least power."""
    max_length = round(MAX_SEGMENT_SECONDS / HOP_SECONDS)
    for start, stop in np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist():
        cuts = [start]
        while stop - cuts[-1] > max_length:
            first, last = cuts[-1] + max_length // 3, min(cuts[-1] + max_length, stop - max_length // 3)
            cuts.append(first + int(power[first:last].argmin()))
        yield from (slice(*pair) for pair in pairwise([*cuts, stop]))
