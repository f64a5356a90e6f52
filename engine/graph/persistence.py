"""Copies a stream's signatures and voices to and from the file of the setting `state`."""

from typing import Any

import numpy as np

from nullsteer.config.limits import MIN_SPEECH_SECONDS
from nullsteer.files.state_file import KnownTalker, StateFile
from nullsteer.kernels.dsp.hermitian import to_planes
from nullsteer.kernels.network.voice import Voice
from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.state import Double1
from nullsteer.kernels.spatial.signature import convert_to_matrices
from nullsteer.kernels.stream.beamformer import Beamformers
from nullsteer.kernels.stream.directions import Locator, copy_signature, locate_slot
from nullsteer.kernels.stream.features import Features
from nullsteer.kernels.stream.identity import MAX_ENROLLED_SECONDS, Voices
from nullsteer.kernels.stream.signatures import FAST_SECONDS, commit_frames

WEIGHT_SECONDS = 0.016  # the file's unit of weight
MAX_RESTORED_SECONDS = 0.1  # of a slow signature's mean weight, so that a talker who has moved is soon followed
COVARIANCE_WEIGHT = 1000.0  # of the signatures in a beamformer's first statistics
CORRELATION_WEIGHT = 100.0


def restore_talkers(
    state_file: StateFile, locator: Locator, voices: Voices, speech_seconds: Double1, frequencies: Any
) -> None:
    """Call before any audio. The background's signature starts as the mean of the talkers'."""
    signatures, slot_count = locator.handover.signatures, len(speech_seconds)
    talkers = [talker for talker in state_file.read_talkers(frequencies) if talker.output < slot_count]
    for talker in talkers:
        slow = talker.weight * min(WEIGHT_SECONDS, MAX_RESTORED_SECONDS / (talker.weight.mean() + 1e-9))
        fast = slow * min(FAST_SECONDS / signatures.slow_seconds, 1)
        for row, weight in (talker.output, fast), (slot_count + talker.output, slow):
            signatures.means[row], signatures.weights[row] = talker.planes, weight
        signatures.pending_sums[slot_count] += fast * talker.planes
        signatures.pending_weights[slot_count] += fast
        speech_seconds[talker.output] = talker.speech_seconds
        voice_scale = MAX_ENROLLED_SECONDS / max(talker.voice.seconds, MAX_ENROLLED_SECONDS)
        voices.embeddings[talker.output], voices.seconds[talker.output] = (voice_scale * part for part in talker.voice)
    commit_frames(signatures)
    for talker in talkers:
        copy_signature(locator.handover, talker.output, 0)
        locate_slot(locator, 0)
    locator.published_azimuths[:] = locator.azimuths


def start_beamformers(beamformers: Beamformers, talkers: list[KnownTalker]) -> None:
    """Initialize each slot's statistics to pass its talker's signature and to cancel the others'."""
    matrices = {
        talker.output: convert_to_matrices(talker.planes) * talker.weight / (talker.weight + 1)
        for talker in talkers
        if talker.output < len(beamformers.statistics)
    }
    for slot, matrix in matrices.items() if len(matrices) > 1 else ():
        covariance = COVARIANCE_WEIGHT * (sum(matrices.values()) - matrix)
        correlation = CORRELATION_WEIGHT * matrix[:, beamformers.reference_mics[slot]]
        planes = np.vstack([to_planes(covariance), correlation.real, correlation.imag])
        beamformers.statistics[slot] = planes.reshape(len(planes), -1, LANES).swapaxes(0, 1)


def save_talkers(
    state_file: StateFile, features: Features, voices: Voices, speech_seconds: Double1, frequencies: Any
) -> None:
    slot_count, signatures = len(speech_seconds), features.signatures
    talkers = [
        KnownTalker(
            output=slot,
            reference_mic=int(features.reference_mics[slot]),
            speech_seconds=float(seconds),
            planes=signatures.means[slot_count + slot],
            weight=signatures.weights[slot_count + slot] / WEIGHT_SECONDS,
            voice=Voice(embedding=voices.embeddings[slot], seconds=float(voices.seconds[slot])),
        )
        for slot, seconds in enumerate(speech_seconds)
        if seconds > MIN_SPEECH_SECONDS
    ]
    state_file.write_talkers(talkers, frequencies)
