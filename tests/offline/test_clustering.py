"""On the signatures of plane waves with some reverberation."""

import numpy as np
import pytest

from nullsteer.kernels.network.voice import EMBEDDING_SIZE, NO_VOICE, Voice
from nullsteer.kernels.spatial.signature import convert_to_planes
from nullsteer.offline.assignment import assign_outputs, choose_reference_mic, get_position
from nullsteer.offline.clustering import MAX_CLUSTER_COUNT, Clustering
from nullsteer.offline.directions import Locator
from nullsteer.offline.segments import Segment, split_runs

LOCATOR = Locator(31.25, 2, None)
FRAME_COUNT = 500
WEIGHT = 10.0
LEFT, MIDDLE, RIGHT = -2e-4, 0, 2e-4  # seconds by which microphone 1 hears later


def create_segment(delay, start, slot=0, length=50, gains=(1, 1), had_spare_slot=False, direct=0.8, voice=None):
    u = np.sqrt(np.divide(gains, sum(gains)))[:, None] * np.exp(
        -2j * np.pi * np.outer([delay, 0], LOCATOR.frequencies_hz)
    )
    matrices = direct * u[:, None] * u.conj() + (1 - direct) * np.eye(2)[..., None] * abs(u) ** 2
    frames = np.arange(FRAME_COUNT)
    return Segment(
        slot=slot,
        reference_mic=0,
        is_close_miked=False,
        had_spare_slot=had_spare_slot,
        frames=slice(start, start + length),
        is_speech=(frames >= start) & (frames < start + length),
        energy=float(length),
        dominance=WEIGHT / 2,
        planes=WEIGHT * convert_to_planes(matrices),
        weight=np.full(len(LOCATOR.frequencies_hz), WEIGHT),
        voice=NO_VOICE if voice is None else Voice(1.6 * np.eye(EMBEDDING_SIZE)[voice], seconds=1.6),
    )


def cluster_windows(windows, max_count=8):
    clustering = Clustering(named_count=1)
    for index, segments in enumerate(windows):
        clustering.add_window(segments, index * FRAME_COUNT)
        assert len(clustering.clusters) <= MAX_CLUSTER_COUNT
    return sorted(sorted(talker.segment_ids) for talker in clustering.finalize_clusters(max_count)), clustering


def test_clustering_follows_positions_when_slots_change_between_windows():
    first, second = (
        [create_segment(d, 100 * k, slot=k) for k, d in enumerate(order)] for order in [(LEFT, RIGHT), (RIGHT, LEFT)]
    )
    assert cluster_windows([first, second])[0] == [[0, 3], [1, 2]]


@pytest.mark.parametrize(("delay", "expected_count"), [(LEFT + 1.5e-5, 1), (RIGHT, 2)])
def test_clustering_links_one_voice_in_two_simultaneous_slots_only_at_one_position(delay, expected_count):
    segments = [create_segment(LEFT, 50 * k, voice=0) for k in range(8)]
    segments += [create_segment(delay, start, slot=1, voice=0) for start in (75, 175)]
    assert len(cluster_windows([segments])[0]) == expected_count


def test_clustering_cuts_a_slot_that_changes_talker():
    assert cluster_windows([[create_segment(d, 50 * k) for k, d in enumerate([LEFT, RIGHT, LEFT])]])[0] == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("direct", "voice", "start", "expected_count"), [(0.1, 0, 0, 1), (0.8, 0, 0, 2), (0.1, 1, 0, 2), (0.1, 0, 250, 2)]
)
def test_clustering_merges_a_faint_slot_only_if_it_is_diffuse_with_the_same_voice_and_times(
    direct, voice, start, expected_count
):
    talker = [create_segment(LEFT, 50 * k, voice=0, direct=0.95) for k in range(4)]
    faint = [create_segment(RIGHT, start + 50 * k, slot=1, direct=direct, voice=voice) for k in range(4)]
    window = talker + [segment._replace(energy=segment.energy / 20) for segment in faint]
    assert len(cluster_windows([window] * 3)[0]) == expected_count


def create_turns(*turns):
    """A window of three segments for each (delay, voice)."""
    return [[create_segment(delay, 100 * k, voice=voice) for k in range(3)] for delay, voice in turns]


@pytest.mark.parametrize(
    ("turns", "max_count", "expected"),
    [
        ([(LEFT, 0), (LEFT, 1), (LEFT, 0)], 8, [[0, 2], [1]]),
        ([(LEFT, 0), (LEFT, 1), (LEFT, 0)], 1, [[0, 1, 2]]),
        ([(LEFT, 0), (RIGHT, 1), (RIGHT, 0), (LEFT, 1)], 2, [[0, 2], [1, 3]]),
        ([(LEFT, 0), (RIGHT, 0)], 8, [[0, 1]]),
        ([(LEFT, 0), (RIGHT, 0)] * 2, 8, [[0, 2], [1, 3]]),
    ],
    ids=["one position", "one output", "exchanged seats", "moved", "one voice at alternating positions"],
)
def test_clustering_regroups_turns_by_voice(turns, max_count, expected):
    talkers, _ = cluster_windows(create_turns(*turns), max_count)
    assert talkers == [[3 * turn + k for turn in talker for k in range(3)] for talker in expected]


def test_clustering_ignores_one_segment_of_another_voice():
    windows = create_turns((LEFT, 0), (LEFT, 0))
    windows[0][1] = create_segment(LEFT, 100, voice=1)
    assert cluster_windows(windows)[0] == [[*range(6)]]


def test_clustering_keeps_a_walker_whole():
    path = np.linspace(LEFT, RIGHT, 9)
    assert cluster_windows([[create_segment(d, 50 * k, had_spare_slot=True) for k, d in enumerate(path)]])[0] == [
        [*range(9)]
    ]


@pytest.mark.parametrize(("second_start", "expected"), [(0, [[0], [1]]), (200, [[0, 1]])])
def test_clustering_separates_close_neighbours_only_if_they_speak_at_once(second_start, expected):
    assert cluster_windows([[create_segment(0, 0), create_segment(2e-5, second_start, slot=1)]])[0] == expected


def test_clustering_routes_and_counts_a_talker_without_an_output():
    window = [create_segment(delay, 100 * k, slot=k % 2, length=80) for k, delay in enumerate([LEFT, MIDDLE, RIGHT])]
    talkers, clustering = cluster_windows([window] * 3, max_count=2)
    assert len(talkers) == 2 and clustering.unassigned_count == 1


@pytest.mark.parametrize(("named_count", "direct", "expected"), [(2, 0.3, True), (2, 0.8, False), (1, 0.3, False)])
def test_clustering_is_unresolved_if_several_are_named_and_all_is_diffuse(named_count, direct, expected):
    (clustering := Clustering(named_count)).add_window([create_segment(LEFT, 0, direct=direct)], 0)
    assert clustering.is_unresolved == expected


@pytest.mark.parametrize("seed", range(5))
def test_clustering_routes_every_segment_once(seed):
    rng = np.random.default_rng(seed)
    windows = [
        [
            create_segment(rng.uniform(-3e-3, 3e-3), 40 * k, rng.integers(3), rng.integers(2, 40), voice=k % 3)
            for k in range(12)
        ]
        for _ in range(4)
    ]
    talkers, _ = cluster_windows(windows, max_count := rng.integers(1, 9))
    assert len(talkers) <= max_count and sorted(np.concatenate(talkers)) == [*range(48)]


@pytest.mark.parametrize("seed", range(5))
def test_split_runs_covers_the_flags_with_short_segments(seed):
    rng = np.random.default_rng(seed)
    flags, covered = (rng.random(20) < 0.7).repeat(rng.integers(1, 90, 20)), []
    for frames in split_runs(flags, rng.random(len(flags))):
        assert 0 < frames.stop - frames.start <= 63
        covered += range(frames.start, frames.stop)
    assert covered == np.flatnonzero(flags).tolist()


def locate_segment(*arguments, **options):
    return get_position(cluster_windows([[create_segment(*arguments, start=0, **options)]])[1].clusters[0], LOCATOR)


@pytest.mark.parametrize("delay", [LEFT, 3.3e-5, 2e-3])
def test_locator_finds_the_delay(delay):
    segment = create_segment(delay, 0)
    assert LOCATOR.estimate_direction(segment.planes, segment.weight)[0] == pytest.approx(delay, abs=1e-6)


def test_assign_outputs_goes_from_left_to_right_unless_a_talker_is_known():
    positions, known_distances = [locate_segment(delay) for delay in (RIGHT, LEFT, MIDDLE)], np.full((3, 3), np.nan)
    assert assign_outputs(positions, [None] * 3, known_distances) == [2, 0, 1]
    known_distances[0, 0], known_distances[1, 2] = 0.05, 0.6
    assert assign_outputs(positions, [None] * 3, known_distances) == [0, 1, 2]


def test_choose_reference_mic_avoids_a_microphone_that_hardly_hears_the_talker():
    assert choose_reference_mic(locate_segment(0, gains=(1, 0.8)), 1) == 1
    assert choose_reference_mic(locate_segment(0, gains=(1, 0.1)), 1) == 0
