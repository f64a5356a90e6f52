"""The diarization error rate of `offline` on meetings in which people change seats, scored by pyannote.metrics.

Overlapping speech is scored, and a collar of 0.25 s on either side of a boundary is not.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from bench.common.speech import VoicePaths, create_parser, read_voice
from bench.common.tables import print_table
from nullsteer import analyse
from nullsteer.lab.conversation import draw_turns
from nullsteer.lab.scene import Array, Room, Scene, Talker, Turns
from nullsteer.lab.simulate import simulate

RATE = 16_000
MEETING_SECONDS = 120
COLLAR_SECONDS = 0.5  # both sides together
FRAME_SECONDS = 0.02
MIN_SPEECH_POWER = 3e-3  # of a frame of a dry voice, relative to its mean
MIN_PAUSE_SECONDS = 0.3
CONDITIONS = {"ring": [0, 1, 2, 3], "mono": [0]}  # the microphones
COMPONENTS = ["missed detection", "false alarm", "confusion"]


def find_speech(voice: NDArray) -> Timeline:
    frames = np.flatnonzero(np.square(voice).reshape(-1, round(FRAME_SECONDS * RATE)).mean(axis=1) > MIN_SPEECH_POWER)
    return Timeline([Segment(k * FRAME_SECONDS, (k + 1) * FRAME_SECONDS) for k in frames]).support(MIN_PAUSE_SECONDS)


def simulate_meeting(voice_paths: VoicePaths, seed: int) -> tuple[NDArray, Annotation]:
    """Three or four people take turns. Half-way, the first moves to an empty seat and the second takes theirs."""
    rng = np.random.default_rng(seed)
    count = min(3 + seed % 2, len(voice_paths))
    angles = rng.permutation(np.linspace(-140, 140, count + 1) + rng.uniform(-15, 15, count + 1)).tolist()
    room, array = Room((5.5, 4.6, 2.8), rng.uniform(0.25, 0.4)), Array(count=4, radius=0.032, centre=(2.6, 2.1, 0.9))
    scene = Scene([Talker(angle) for angle in angles[:count]], room, array, RATE, MEETING_SECONDS, -45, -25, seed)
    later_angles, talkers, voices, reference = [angles[count], angles[0], *angles[2:count]], [], [], Annotation()
    for person, turns in enumerate(draw_turns(replace(scene, turns=Turns(2, 8, 0.5)), rng)):
        voice = read_voice(voice_paths[np.random.default_rng(seed).permutation(len(voice_paths))[person]], RATE)
        voice = np.resize(np.roll(voice, rng.integers(len(voice))), scene.sample_count)
        for segment in find_speech(voice).crop(Timeline([Segment(*turn) for turn in turns])):
            reference[segment, person] = person
        for is_late, angle in enumerate([angles[person], later_angles[person]]):
            intervals = [turn for turn in turns if (turn[0] > MEETING_SECONDS / 2) == is_late]
            talkers.append(Talker(angle, 1.1, level=rng.uniform(-2, 2), speaks=intervals, height=0.3, sway=0.05))
            voices.append(voice)
    return simulate(replace(scene, talkers=talkers), voices).mixture, reference


def score_meetings(meetings: list[tuple[NDArray, Annotation]], mics: list[int], is_told: bool) -> Iterator[float | str]:
    """Yield the error rate and its COMPONENTS in percent, and in how many meetings the talker count is right."""
    metric, correct_count = DiarizationErrorRate(collar=COLLAR_SECONDS), 0
    for mixture, reference in meetings:
        hypothesis, count = Annotation(), len(reference.labels())
        for start, end, talker in analyse(mixture[:, mics], RATE, talkers=count if is_told else "auto").segments:
            hypothesis[Segment(start, end), talker] = talker
        metric(reference, hypothesis, uem=Timeline([Segment(0, MEETING_SECONDS)]))
        correct_count += len(hypothesis.labels()) == count
    yield 100 * abs(metric)
    yield from (100 * metric[component] / metric["total"] for component in COMPONENTS)
    yield f"{correct_count} of {len(meetings)}"


def main() -> None:
    parser = create_parser("diarization", __doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3], help="each makes a meeting")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=[*CONDITIONS])
    arguments = parser.parse_args()
    meetings = [simulate_meeting(arguments.speech, seed) for seed in arguments.seeds]
    rows = (
        (f"{name}, `--talkers {'N' if is_told else 'auto'}`", score_meetings(meetings, CONDITIONS[name], is_told))
        for name in arguments.conditions
        for is_told in (False, True)
    )
    print_table(["%", "Error rate", *COMPONENTS, "right count"], rows)


if __name__ == "__main__":
    main()
