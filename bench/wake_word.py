"""Wake-word detections on a raw microphone and on the output of `live`. Needs pymicro-wakeword.

A simulated ReSpeaker USB array hears clips of "Hey Jarvis", which bench.wake_word_clips synthesizes.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model
from scipy.signal import butter, oaconvolve, sosfilt

from bench.common.speech import create_parser, find_voices, read_voice
from bench.common.tables import Row, print_table
from nullsteer import Separator
from nullsteer.config.arrays import ARRAYS
from nullsteer.lab.acoustics import RoomModel
from nullsteer.lab.scene import Array, Room, Scene, Talker

RATE = 16_000
ARRAY_NAME = "respeaker-usb"
CHANNEL_COUNT = 6
MICROPHONE_CHANNELS = slice(1, 5)
REFERENCE_CHANNEL = 5
ROOM = Room(size=(6.0, 5.0, 2.6), rt60=0.4)
ARRAY_POSITION = 2.2, 2.3, 0.9
SOURCE_HEIGHT_METRES = 0.1  # above the array
RESPONSE_SAMPLES = RATE // 2
WORD_RMS = 0.02  # at the array; the levels below are relative to it
SENSOR_NOISE_DB = -40
TALKER_SPREAD_DEGREES = 20  # to either side of azimuth 0
FEATURE_HOP_SECONDS = 0.01  # of the detector
WINDOW_SECONDS = 2.5  # from a word's onset, in which a detection counts; also the refractory period
LEAD_SECONDS = 3  # before a recording's first word
IDLE_SECONDS = 600
NEWCOMER_COUNT = 10

METHODS = "Microphone", "`--toward 0`", "`talker all`"


class Source(NamedTuple):
    azimuth_degrees: float
    distance_metres: float
    level_db: float = 0.0


FAN = Source(azimuth_degrees=240, distance_metres=1.5, level_db=3)
TELEVISION = Source(azimuth_degrees=100, distance_metres=2.0, level_db=-5)
LOUDSPEAKER = Source(azimuth_degrees=180, distance_metres=0.15, level_db=0)


class Recording(NamedTuple):
    channels: NDArray[np.float32]  # (samples, CHANNEL_COUNT)
    onsets_seconds: Sequence[float] = ()  # of the wake words


class Scenario(NamedTuple):
    recordings: list[Recording]
    history: Recording | None = None  # precedes each of the recordings


@cache
def create_room() -> RoomModel:
    array = Array(positions=[(x, y, 0) for x, y in ARRAYS[ARRAY_NAME].microphones], centre=ARRAY_POSITION)
    return RoomModel(Scene([Talker(angle=0)], ROOM, array, RATE))


@cache
def compute_impulse_responses(source: Source) -> list[NDArray]:
    room, offset = create_room(), np.array([0, 0, SOURCE_HEIGHT_METRES])
    position = room.get_source_position(90 - source.azimuth_degrees, source.distance_metres, offset, "the source")
    return room.compute_impulse_responses(position)


def render_image(signal: NDArray, source: Source) -> NDArray:
    """Return (samples, mics) with the reverberant tail, at the source's level over the signal's duration."""
    responses = compute_impulse_responses(source)
    image = np.column_stack([oaconvolve(signal, response[:RESPONSE_SAMPLES]) for response in responses])
    return image * (WORD_RMS * 10 ** (source.level_db / 20) / image[: len(signal)].std())


class Simulator:
    def __init__(self, clips: list[NDArray], speech: NDArray, seed: int) -> None:
        self.clips, self.speech, self.rng = clips, speech, np.random.default_rng(seed)

    def create_background(self, interferer: Source | None, seconds: float) -> NDArray[np.float32]:
        """Return (samples, CHANNEL_COUNT) of sensor noise and the interferer."""
        sample_count = round(seconds * RATE)
        channels = np.zeros((sample_count, CHANNEL_COUNT), np.float32)
        microphones = channels[:, MICROPHONE_CHANNELS]
        microphones += self.rng.normal(0, WORD_RMS * 10 ** (SENSOR_NOISE_DB / 20), microphones.shape)
        signal = np.resize(np.roll(self.speech, self.rng.integers(len(self.speech))), sample_count)
        if interferer is FAN:
            signal = sosfilt(butter(1, 500, fs=RATE, output="sos"), self.rng.standard_normal(sample_count))
        elif interferer is LOUDSPEAKER:
            channels[:, REFERENCE_CHANNEL] = signal = 0.9 * signal / abs(signal).max()
            signal = np.roll(np.tanh(1.5 * signal), RATE // 50)  # soft clipping, and 20 ms of playback latency
        if interferer:
            microphones += render_image(signal, interferer)[:sample_count]
        return channels

    def draw_talker(self) -> Source:
        return Source(self.rng.uniform(-TALKER_SPREAD_DEGREES, TALKER_SPREAD_DEGREES), self.rng.uniform(1, 2.5))

    def draw_clips(self, count: int) -> list[NDArray]:
        return [self.clips[index] for index in self.rng.permutation(len(self.clips))[:count]]

    def add_words(self, channels: NDArray, words: list[tuple[NDArray, Source]], interval_seconds: float) -> Recording:
        onsets_seconds = [LEAD_SECONDS + index * interval_seconds for index in range(len(words))]
        for onset_seconds, (clip, talker) in zip(onsets_seconds, words, strict=True):
            image = render_image(clip, talker)
            target = channels[round(onset_seconds * RATE) :][: len(image), MICROPHONE_CHANNELS]
            target += image[: len(target)]
        return Recording(channels, onsets_seconds)

    def create_sequence(
        self, interferer: Source | None, words: list[tuple[NDArray, Source]], interval_seconds: float
    ) -> Scenario:
        channels = self.create_background(interferer, LEAD_SECONDS + len(words) * interval_seconds)
        return Scenario([self.add_words(channels, words, interval_seconds)])

    def create_seated(self, interferer: Source | None) -> Scenario:
        """Every clip from one position, 4 s apart."""
        talker = self.draw_talker()
        return self.create_sequence(interferer, [(clip, talker) for clip in self.clips], interval_seconds=4)

    def create_succession(self) -> Scenario:
        """Each word from a new position, 10 s apart, over the television."""
        words = [(clip, self.draw_talker()) for clip in self.draw_clips(NEWCOMER_COUNT)]
        return self.create_sequence(TELEVISION, words, interval_seconds=10)

    def create_first_word(self) -> Scenario:
        """Alternative first words, which each follow the same IDLE_SECONDS of television."""
        channels = self.create_background(TELEVISION, IDLE_SECONDS + LEAD_SECONDS + WINDOW_SECONDS)
        history, continuation = np.split(channels, [IDLE_SECONDS * RATE])
        words = [(clip, self.draw_talker()) for clip in self.clips]
        return Scenario([self.add_words(continuation.copy(), [word], 0) for word in words], Recording(history))


def detect_wake_words(signal: NDArray) -> list[float]:
    """Return the detections' times in seconds, at the model's own threshold."""
    detector, times = MicroWakeWord.from_builtin(Model.HEY_JARVIS), list[float]()
    pcm = (2**15 * signal).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()
    for index, features in enumerate(MicroWakeWordFeatures().process_streaming(pcm)):
        seconds = index * FEATURE_HOP_SECONDS
        if detector.process_streaming(features) and (not times or seconds > times[-1] + WINDOW_SECONDS):
            times.append(seconds)
    return times


def count_detections(recording: Recording, separator: Separator | None) -> tuple[int, int]:
    """Return the numbers of true and false detections; without `separator`, on the first microphone."""
    output = separator.process(recording.channels) if separator else recording.channels[:, MICROPHONE_CHANNELS]
    times = detect_wake_words(output[:, 0])
    true_count = sum(any(0 < time - onset <= WINDOW_SECONDS for time in times) for onset in recording.onsets_seconds)
    return true_count, len(times) - true_count


def score_method(scenario: Scenario, method: str) -> str:
    separator = Separator(RATE, CHANNEL_COUNT, settings={"array": ARRAY_NAME, "toward": 0})
    if method == "`talker all`":
        separator.talker(None)
    separator = None if method == "Microphone" else separator
    counts = [count_detections(scenario.history, separator)] if scenario.history else []
    counts += [count_detections(recording, deepcopy(separator)) for recording in scenario.recordings]
    return "{} ({})".format(*np.sum(counts, axis=0))


def create_scenarios(simulator: Simulator) -> Iterator[tuple[str, Scenario]]:
    yield "Quiet", simulator.create_seated(None)
    yield "A fan", simulator.create_seated(FAN)
    yield "A television", simulator.create_seated(TELEVISION)
    yield "The box's own loudspeaker", simulator.create_seated(LOUDSPEAKER)
    yield "Ten people in succession", simulator.create_succession()
    yield "The first word after ten minutes", simulator.create_first_word()


def main() -> None:
    parser = create_parser("wake_word", __doc__)
    parser.add_argument("--clips", type=find_voices, required=True, help="a directory with a file per wake word")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    clips = [read_voice(path, RATE) for path in arguments.clips]
    speech = np.concatenate([read_voice(path, RATE) for path in arguments.speech])

    def score_scenarios() -> Iterator[Row]:
        for name, scenario in create_scenarios(Simulator(clips, speech, arguments.seed)):
            word_count = sum(len(recording.onsets_seconds) for recording in scenario.recordings)
            yield name, [str(word_count), *(score_method(scenario, method) for method in METHODS)]

    print_table(["Detections (false ones)", "Words", *METHODS], score_scenarios())


if __name__ == "__main__":
    main()
