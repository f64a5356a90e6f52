"""Voice embeddings of segments, and the different voices among the segments of one position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nullsteer.kernels.network.voice import CHUNK_FRAMES, EMBEDDING_SIZE, Voice, VoiceEncoder, embed_chunk
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros
from nullsteer.offline.spectra import HOP_SECONDS

NOISE_SECONDS = 0.7  # of speech, at which an embedding's noise is as large as its signal
MIN_VOICE_SECONDS = 4.0  # of speech, for a voice to count beside another at one position...
MIN_VOICE_FRACTION = 0.03  # ...and of all speech there
MAX_SPLIT_SIMILARITY = 0.8  # below which two voices at one position may be two talkers
MAX_SEED_COUNT = 12
CHANGE_PENALTY_SECONDS = 0.2  # for a change of voice between two segments, beside their seconds times their cosine


def embed_speech(encoder: VoiceEncoder, power: Any) -> Voice:
    """Embed `power`, (frames, bins). The last chunk wraps around to the first frames, or is dropped if under half."""
    chunk_count = round(len(power) / CHUNK_FRAMES)
    embeddings = aligned_zeros(chunk_count, EMBEDDING_SIZE)
    for chunk, embedding in zip(np.resize(power, (chunk_count, CHUNK_FRAMES, power.shape[1])), embeddings, strict=True):
        embed_chunk(encoder, aligned_copy(chunk.T), embedding)
    frame_count = min(len(power), chunk_count * CHUNK_FRAMES)
    return Voice(embeddings.sum(axis=0) / max(chunk_count, 1) * frame_count * HOP_SECONDS, frame_count * HOP_SECONDS)


def stack_voices(voices: Sequence[Voice]) -> Voice:
    return Voice(np.array([voice.embedding for voice in voices]), np.array([voice.seconds for voice in voices]))


def compute_cosines(first: Any, second: Any) -> Any:
    """Return the cosine between each row of `first` and each of `second`, which is 0 for a row of zeros."""
    first, second = (rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9) for rows in (first, second))
    return first @ second.T


def compute_similarities(voices: Voice) -> Any:
    """Return pairwise cosines, corrected for the attenuation that short speech causes (Spearman)."""
    reliabilities = np.sqrt(voices.seconds / (voices.seconds + NOISE_SECONDS)) + 1e-9
    return compute_cosines(voices.embedding, voices.embedding) / np.outer(reliabilities, reliabilities)


def sum_by_label(segments: Voice, labels: Any) -> Voice:
    """Sum `segments` into a row for each label that occurs, in ascending order."""
    membership = np.unique(labels)[:, None] == labels
    return Voice(membership @ segments.embedding, membership @ segments.seconds)


def decode_labels(segments: Voice, centroids: Any) -> Any:
    """Return the Viterbi path through `centroids`: an index for each of `segments`."""
    scores = compute_cosines(segments.embedding, centroids) * segments.seconds[:, None]
    for index in range(1, len(scores)):
        scores[index] += np.maximum(scores[index - 1] - scores[index - 1].max(), -CHANGE_PENALTY_SECONDS)
    labels = scores.argmax(axis=1)
    for index in range(len(scores) - 2, -1, -1):
        if scores[index, labels[index + 1]] >= scores[index, labels[index]] - CHANGE_PENALTY_SECONDS:
            labels[index] = labels[index + 1]
    return labels


def choose_seeds(segments: Voice) -> Any:
    """Choose initial centroids by farthest-point sampling, with each segment weighted by its seconds."""
    indices = [segments.seconds.argmax()]
    while len(indices) < min(2 * segments.seconds.sum() / MIN_VOICE_SECONDS, MAX_SEED_COUNT):
        distances = 1 - compute_cosines(segments.embedding, segments.embedding[indices]).max(axis=1)
        indices.append((distances * segments.seconds).argmax())
    return segments.embedding[indices]


def label_voices(segments: Voice) -> Any:
    """Return a label for each of `segments`, which are in temporal order, by merging an excess of centroids."""
    centroids = choose_seeds(segments)
    min_seconds = max(MIN_VOICE_SECONDS, MIN_VOICE_FRACTION * segments.seconds.sum())
    while True:
        labels = decode_labels(segments, centroids)
        centroids, seconds = voices = sum_by_label(segments, labels)
        similarities = np.triu(compute_similarities(voices), 1)
        if similarities.max() > MAX_SPLIT_SIMILARITY:
            target, removed = divmod(int(similarities.argmax()), len(seconds))
            centroids[target] += centroids[removed]
        elif len(seconds) > 1 and seconds.min() < min_seconds:
            removed = seconds.argmin()
        else:
            return decode_labels(segments, centroids)
        centroids = np.delete(centroids, removed, axis=0)
