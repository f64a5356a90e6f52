"""Diarization: agglomerative clustering of the segments by their signatures, window by window, and then by voice.

A cluster is one position until `finalize_clusters`, which splits and merges the clusters by voice.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, compress
from typing import Any

import numpy as np

from nullsteer.config.limits import MIN_SPEECH_SECONDS
from nullsteer.kernels.network.offline import BIN_COUNT
from nullsteer.kernels.network.voice import NO_VOICE, Voice
from nullsteer.offline.segments import Segment
from nullsteer.offline.spectra import HOP_SECONDS
from nullsteer.offline.voices import compute_cosines, compute_similarities, label_voices, stack_voices

MAX_DISTANCE = 0.24  # below which two clusters are one talker
SURE_DISTANCE = 0.12  # the same, where merging would leave fewer talkers than the user has named
SAME_SLOT_FACTOR = 0.3  # on the distance of two segments that the network put in a row, though a slot was free
SAME_MIC_FACTOR = 0.4  # on that of two on one talker's own microphone, where a small move changes the phases much
OWN_MIC_MARGIN_DB = 7.0  # by which a talker's own microphone leads the next
MAX_MARGIN_CHANGE_DB = 4.0  # between those two, in the level by which that microphone leads
MAX_MARGIN_DB = 20.0  # more is not measured well
OVERLAP_FACTOR = 4.0  # on the distance of two clusters that always speak at once
MAX_GAP_FRAMES = 10  # between neighbouring segments
MAX_CLUSTER_COUNT = 24
MIN_RELATIVE_POWER = 5e-3  # of the loudest talker's: a fainter cluster is what the network left of them
MIN_DOMINANCE = 0.08  # a cluster's dominance a second, relative to the greatest: with less it is no talker...
CLEAR_DOMINANCE = 0.35  # ...and with this much it is one, however faint
MAX_REVERBERATION_ENERGY = 0.15  # of a cluster that is late reverberation, relative to the strongest cluster...
MAX_REVERBERATION_COHERENCE = 0.3  # ...and the same of its coherence
MIN_REVERBERATION_OVERLAP = 0.75  # of its speech with the others' speech
MIN_REVERBERATION_COSINE = 0.45  # between its voice and theirs
MIN_UNASSIGNED_SECONDS = 2.0  # of speech, for a talker without an output to be reported
PRIOR_SCATTER = 0.3  # of a bin that has little weight
MIN_COHERENCE = 0.18  # between the microphones: with less, one talker cannot be told from two who move
COHERENCE_BINS = slice(32, 128)  # 1 to 4 kHz
FIRST_COMPARED_BIN = 8  # 250 Hz
MIN_LINK_SIMILARITY = 0.7  # from which the voices at two positions are one talker...
ALTERNATION_PENALTY_SECONDS = 4.0  # ...plus this times their alternations, beyond two, for each second of speech
SPLIT_DISTANCE = 0.18  # below which the alternation is of one talker, whom the network has split between two slots
SAME_POSITION_BONUS = 0.15  # on the similarity of two voices that were only ever at the same position
VOICE_COST_WEIGHT = 0.2  # of the cosine distance, beside the signatures', where there are more talkers than outputs


@dataclass(eq=False)
class Cluster:
    planes: Any  # (mics², bins): the signature times `weight`
    weight: Any  # (bins,)
    mic_frames: Any  # (2, mics): the frames with each reference microphone, in other windows and in close-miked ones
    speech_seconds: float
    energy: float
    dominance: float
    first_frame: int
    last_frame: int
    segment_ids: list[int]
    voice: Voice
    origins: frozenset[Cluster] = frozenset()  # the positions that it has a part of
    relations: dict[Cluster, Any] = field(default_factory=dict)  # to each other cluster, the sums of `add_relation`

    def __post_init__(self) -> None:
        """Derive what each comparison needs."""
        self.is_close_miked = bool(self.mic_frames[1].sum() > self.mic_frames[0].sum())
        self.main_mic = int(self.mic_frames.sum(axis=0).argmax())
        diagonal = self.planes[:: self.mic_frames.shape[1] + 1]
        self.magnitudes = diagonal.sum(axis=1) + 1e-3 * self.mic_frames.sum(axis=0) + 1e-9  # in proportion, by mic
        *_, second, first = 1e-9, *sorted(self.magnitudes)
        first += max(BIN_COUNT * self.dominance - self.weight.sum(), 0)  # where the others were digitally silent
        self.margin_db = min(20 * math.log10(first / second), MAX_MARGIN_DB)  # of the loudest microphone

    def add_relation(self, other: Cluster, sums: Any) -> None:
        """`sums`: the seconds of simultaneous speech, the pairs of neighbouring segments, and their total distance."""
        self.relations[other] = other.relations[self] = self.relations.get(other, 0) + np.asarray(sums)

    def merge_cluster(self, other: Cluster) -> None:
        self.planes, self.weight = self.planes + other.planes, self.weight + other.weight
        self.mic_frames, self.energy = self.mic_frames + other.mic_frames, self.energy + other.energy
        self.speech_seconds += other.speech_seconds
        self.dominance += other.dominance
        self.first_frame = min(self.first_frame, other.first_frame)
        self.last_frame = max(self.last_frame, other.last_frame)
        self.segment_ids, self.origins = self.segment_ids + other.segment_ids, self.origins | other.origins
        self.voice = Voice(self.voice.embedding + other.voice.embedding, self.voice.seconds + other.voice.seconds)
        self.__post_init__()
        for third, sums in other.relations.items():
            del third.relations[other]
            if third is not self:
                self.add_relation(third, sums)

    def create_part(self, segment_ids: list[int], voice: Voice) -> Cluster:
        """Return a cluster of `segment_ids` at the same position, with sums in proportion to `voice.seconds`."""
        fraction = voice.seconds / self.voice.seconds
        names = "planes", "weight", "mic_frames", "speech_seconds", "energy", "dominance"
        sums = {name: fraction * getattr(self, name) for name in names}
        part = replace(self, **sums, segment_ids=segment_ids, voice=voice, origins=frozenset([self]), relations={})
        for other, relation in self.relations.items():
            part.add_relation(other, fraction * relation)
        return part


def compute_distances(planes: Any, weight: Any, other_planes: Any, other_weights: Any) -> Any:
    """Return one signature's distance to each of several: the between-class fraction of their scatter, 0 to 1.

    The result is NaN for two that have no bin in common.
    """
    weights = np.vstack([weight, other_weights])[:, FIRST_COMPARED_BIN:]
    means = np.vstack([planes[None], other_planes])[..., FIRST_COMPARED_BIN:] / (weights[:, None] + 1e-9)
    scatter = ((1 - np.einsum("kpf,kpf->kf", means, means)) * weights + PRIOR_SCATTER) / (weights + 1)
    between = np.square(means[1:] - means[0]).sum(axis=1)
    common = weights[0] * weights[1:] / (weights[0] + weights[1:] + weights[0] * weights[1:] + 1e-9)
    totals = common.sum(axis=1)
    return np.vecdot(common, between / (between + scatter[0] + scatter[1:] + 0.01)) / np.where(
        totals > 1, totals, np.nan
    )


def sum_coherence(planes: Any, weight: Any) -> tuple[float, float]:
    """Return the weighted sum of a signature's squared coherence in COHERENCE_BINS, and the sum of the weights."""
    size, planes, weight = math.isqrt(len(planes)), planes[:, COHERENCE_BINS], weight[COHERENCE_BINS]
    diagonal_squares = np.square(planes[:: size + 1]).sum(axis=0)
    coherence = (np.square(planes).sum(axis=0) - diagonal_squares + 1e-12) / (
        np.maximum(weight**2 - diagonal_squares, 0) + 1e-12
    )
    return float(np.minimum(coherence, 1) @ weight), float(weight.sum())


def compute_costs(cluster: Cluster, others: Sequence[Cluster], overlap_factor: float = OVERLAP_FACTOR) -> Any:
    """Return the cost of merging `cluster` with each of `others`. For a moving talker, adjacent segments set it."""
    costs = compute_distances(cluster.planes, cluster.weight, [c.planes for c in others], [c.weight for c in others])
    costs = costs.tolist()
    for index, other in enumerate(others):
        has_same_mic = cluster.main_mic == other.main_mic
        if math.isnan(costs[index]):  # a microphone was off or gated
            costs[index] = SURE_DISTANCE / 2 if has_same_mic else 1
        overlap_seconds, link_count, link_distance = cluster.relations.get(other, (0, 0, 0))
        if link_count:
            costs[index] = min(costs[index], link_distance / link_count)
        if cluster.is_close_miked and other.is_close_miked:
            is_without_own_mic = (
                costs[index] < MAX_DISTANCE and max(cluster.margin_db, other.margin_db) < OWN_MIC_MARGIN_DB
            )
            if has_same_mic and abs(cluster.margin_db - other.margin_db) < MAX_MARGIN_CHANGE_DB:
                costs[index] *= SAME_MIC_FACTOR
            elif not (has_same_mic or is_without_own_mic):
                costs[index] += 1
        overlap = overlap_seconds / (min(cluster.speech_seconds, other.speech_seconds) + HOP_SECONDS)
        costs[index] *= 1 + (overlap_factor - 1) * min(overlap, 1)
    return costs


def is_reverberation(cluster: Cluster, strongest: Cluster) -> bool:
    """Return whether `cluster` is weak and diffuse, and has the times and voices of the other clusters."""
    overlaps = {other: sums[0] for other, sums in cluster.relations.items() if other.voice.seconds}
    if cluster.is_close_miked or sum(overlaps.values()) <= MIN_REVERBERATION_OVERLAP * cluster.speech_seconds:
        return False
    embedding = np.sum([seconds * c.voice.embedding / c.voice.seconds for c, seconds in overlaps.items()], axis=0)
    (coherence, weight), (max_coherence, max_weight) = (sum_coherence(c.planes, c.weight) for c in (cluster, strongest))
    return bool(
        cluster.energy < MAX_REVERBERATION_ENERGY * strongest.energy
        and coherence * max_weight < MAX_REVERBERATION_COHERENCE * max_coherence * weight
        and compute_cosines(cluster.voice.embedding[None], embedding[None]).item() > MIN_REVERBERATION_COSINE
    )


def are_different_talkers(first: Cluster, second: Cluster) -> bool:
    """Return whether both have speech over a common span. Consecutive clusters may be one talker who moved."""
    common_frames = min(first.last_frame, second.last_frame) - max(first.first_frame, second.first_frame)
    return bool(
        min(common_frames * HOP_SECONDS / 2, first.speech_seconds, second.speech_seconds) > MIN_UNASSIGNED_SECONDS
    )


class Clustering:
    def __init__(self, named_count: int) -> None:
        """`named_count` is the number of talkers that the user has named, or 1."""
        self.clusters: list[Cluster] = []
        self.segment_count = 0
        self.unassigned_count = 0  # talkers who share an output, after `finalize_clusters`
        self.named_count = named_count
        self._costs, self._coherence_sums = np.zeros((0, 0)), np.zeros(2)
        self._previous: list[tuple[Segment, int]] = []  # the last window's segments, and the frame at which it starts
        self._voices: list[Voice] = []  # by segment id
        self._centre_frames: list[float] = []  # by segment id

    def add_window(self, segments: Sequence[Segment], first_frame: int) -> None:
        """Cluster one window's `segments`, which get the next ids in order."""
        placed = self._previous + [(segment, first_frame) for segment in segments]
        first_id = self.segment_count - len(self._previous)
        owners = {index: cluster for cluster in self.clusters for index in cluster.segment_ids if index >= first_id}
        for index in range(len(self._previous), len(placed)):
            owners[first_id + index] = cluster = self._create_cluster(*placed[index])
            for other, sums in _relate_segments(placed, index):
                cluster.add_relation(owners[first_id + other], sums)
            self.clusters.append(cluster)
        self._previous = placed[len(self._previous) :]
        self._update_costs()
        self._merge_similar(MAX_DISTANCE, self.named_count)
        while len(self.clusters) > MAX_CLUSTER_COUNT:
            self._merge_pair(*self._find_cheapest_pair(voice_weight=0))

    def finalize_clusters(self, max_count: int) -> list[Cluster]:
        """Return a cluster for each talker, at most `max_count`. Every segment belongs to one."""
        self._merge_similar(SURE_DISTANCE, 1)
        minor = self._find_minor_clusters()
        while 0 < len(minor) < len(self.clusters):
            is_minor = [cluster in minor for cluster in self.clusters]
            index = self.clusters.index(cluster := minor.pop())
            cluster.voice = NO_VOICE  # it would count as a second voice at its new position
            for segment_id in cluster.segment_ids:
                self._voices[segment_id] = NO_VOICE
            self._merge_pair(int(np.where(is_minor, np.inf, self._costs[index]).argmin()), index)
        if max_count > 1:
            self._split_by_voice()
            self._link_by_voice()
        while len(self.clusters) > max_count:
            first, second = self._find_cheapest_pair(VOICE_COST_WEIGHT)
            self.unassigned_count += are_different_talkers(self.clusters[first], self.clusters[second])
            self._merge_pair(first, second)
        return self.clusters

    @property
    def is_unresolved(self) -> bool:
        """Whether several talkers were named, and reverberation makes all speech look like one diffuse source."""
        if self.named_count == 1 or any(cluster.is_close_miked for cluster in self.clusters):
            return False
        signatures = [cluster.planes for cluster in self.clusters], [cluster.weight for cluster in self.clusters]
        is_one_source = not (compute_distances(signatures[0][0], signatures[1][0], *signatures) > MAX_DISTANCE).any()
        return is_one_source and self._coherence_sums[0] < MIN_COHERENCE * self._coherence_sums[1]

    def _create_cluster(self, segment: Segment, first_frame: int) -> Cluster:
        mic_frames = np.zeros((2, math.isqrt(len(segment.planes))))
        mic_frames[int(segment.is_close_miked), segment.reference_mic] = segment.frames.stop - segment.frames.start
        self.segment_count += 1
        self._voices.append(segment.voice)
        self._centre_frames.append(first_frame + (segment.frames.start + segment.frames.stop) / 2)
        self._coherence_sums += sum_coherence(segment.planes, segment.weight)
        return Cluster(
            planes=segment.planes,
            weight=segment.weight,
            mic_frames=mic_frames,
            speech_seconds=segment.is_speech.sum() * HOP_SECONDS,
            energy=segment.energy,
            dominance=segment.dominance,
            first_frame=first_frame + segment.frames.start,
            last_frame=first_frame + segment.frames.stop,
            segment_ids=[self.segment_count - 1],
            voice=segment.voice,
        )

    def _update_costs(self) -> None:
        self._costs = np.full((len(self.clusters),) * 2, np.inf)
        for index in range(1, len(self.clusters)):
            costs = compute_costs(self.clusters[index], self.clusters[:index])
            self._costs[index, :index] = self._costs[:index, index] = costs

    def _split_by_voice(self) -> None:
        """Replace each cluster by one for each of its voices, in the order in which they first speak."""
        for cluster in [cluster for cluster in self.clusters if cluster.voice.seconds and not cluster.is_close_miked]:
            ids = np.array(sorted(cluster.segment_ids, key=self._centre_frames.__getitem__))
            voices = stack_voices([self._voices[index] for index in ids])
            labels, parts = label_voices(voices), []
            for label in dict.fromkeys(labels):
                voice = Voice(*(values[labels == label].sum(axis=0) for values in voices))
                parts.append(cluster.create_part(ids[labels == label].tolist(), voice))
            for other in cluster.relations:
                del other.relations[cluster]
            index = self.clusters.index(cluster)
            self.clusters[index : index + 1] = parts
        self._update_costs()

    def _link_by_voice(self) -> None:
        """Merge the clusters of one voice, the most similar first, but not below the named count."""
        while len(self.clusters) > self.named_count:
            pairs = combinations(range(len(self.clusters)), 2)
            scores = {(a, b): self._get_link_score(self.clusters[a], self.clusters[b]) for a, b in pairs}
            if max(scores.values()) < MIN_LINK_SIMILARITY:
                return
            self._merge_pair(*max(scores, key=scores.__getitem__))

    def _get_link_score(self, first: Cluster, second: Cluster) -> float:
        """Return the voices' similarity, with a bonus for a common position or a penalty for frequent alternation."""
        if first.is_close_miked or second.is_close_miked:
            return 0.0
        ids = np.array([index for index in first.segment_ids + second.segment_ids if self._voices[index].seconds], int)
        is_first = np.isin(sorted(ids, key=self._centre_frames.__getitem__), first.segment_ids)
        rate = max(np.diff(is_first).sum() - 2, 0) / (min(first.voice.seconds, second.voice.seconds) + HOP_SECONDS)
        similarity = compute_similarities(stack_voices([first.voice, second.voice]))[0, 1]
        if first.origins and first.origins == second.origins:
            return float(similarity + SAME_POSITION_BONUS)
        (distance,) = compute_costs(first, [second], overlap_factor=1)
        return float(similarity - ALTERNATION_PENALTY_SECONDS * rate * (distance > SPLIT_DISTANCE))

    def _find_minor_clusters(self) -> list[Cluster]:
        """Return the clusters that are too weak, too short, never dominant, or reverberation."""
        seconds = np.array([cluster.speech_seconds for cluster in self.clusters])
        powers = [cluster.energy for cluster in self.clusters] / (seconds + 1)
        dominances = [cluster.dominance for cluster in self.clusters] / (seconds + 1)
        dominances /= dominances.max(initial=0) + 1e-9
        is_close_miked = np.array([cluster.is_close_miked for cluster in self.clusters], bool)
        is_minor = (seconds == 0) | (powers < MIN_RELATIVE_POWER * powers.max(initial=0)) & (
            dominances < CLEAR_DOMINANCE
        )
        is_minor |= ~is_close_miked & ((seconds < MIN_SPEECH_SECONDS) | (dominances < MIN_DOMINANCE))
        if np.count_nonzero(~is_minor) > self.named_count:
            strongest = max(self.clusters, key=lambda cluster: cluster.energy)
            is_minor |= [is_reverberation(cluster, strongest) for cluster in self.clusters]
        return [*compress(self.clusters, is_minor)]

    def _merge_similar(self, max_cost: float, min_count: int) -> None:
        while len(self.clusters) > 1 and self._costs.min() < (
            max_cost if len(self.clusters) > min_count else SURE_DISTANCE
        ):
            self._merge_pair(*divmod(int(self._costs.argmin()), len(self.clusters)))

    def _find_cheapest_pair(self, voice_weight: float) -> tuple[int, int]:
        """Return two indices by Ward's criterion, so that a small cluster is merged before two talkers are."""
        sizes = np.array([cluster.dominance + 1e-3 for cluster in self.clusters])
        embeddings = np.array([cluster.voice.embedding for cluster in self.clusters])
        costs = self._costs + voice_weight * (1 - compute_cosines(embeddings, embeddings))
        return divmod(int((costs / np.add.outer(1 / sizes, 1 / sizes)).argmin()), len(sizes))

    def _merge_pair(self, target: int, source: int) -> None:
        cluster = self.clusters[target]
        cluster.merge_cluster(self.clusters[source])
        self._costs[target] = self._costs[:, target] = compute_costs(cluster, self.clusters)
        self._costs[target, target] = np.inf
        self._costs = np.delete(np.delete(self._costs, source, axis=0), source, axis=1)
        del self.clusters[source]


def _relate_segments(placed: Sequence[tuple[Segment, int]], index: int) -> Iterator[tuple[int, Any]]:
    """Yield the index of each earlier neighbour of segment `index`, and the sums for `Cluster.add_relation`."""
    segment, offset = placed[index]
    for other_index, (other, other_offset) in enumerate(placed[:index]):
        is_same_window = other_offset == offset
        is_consecutive = is_same_window and other.slot == segment.slot and other_index == index - 1
        start = max(segment.frames.start + offset, other.frames.start + other_offset)
        stop = min(segment.frames.stop + offset, other.frames.stop + other_offset)
        if is_consecutive or start - stop < MAX_GAP_FRAMES:
            (distance,) = compute_distances(segment.planes, segment.weight, [other.planes], [other.weight])
            overlap_seconds = (segment.is_speech & other.is_speech).sum() * HOP_SECONDS if is_same_window else 0
            link = (
                (0, 0.0)
                if np.isnan(distance)
                else (1, distance * (SAME_SLOT_FACTOR if is_consecutive and segment.had_spare_slot else 1))
            )
            yield other_index, (overlap_seconds, *link)
