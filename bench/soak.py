"""24 hours of speech, silence and faults through one `live` separator. Fails if it degrades or leaks memory."""

import math
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.common.episodes import CLIP_SECONDS, SPEECH_CLIPS, Episode, create_episodes
from bench.common.running import process_stream
from bench.common.scenes import RATE
from bench.common.scoring import compute_talker_gains
from bench.common.speech import create_parser
from bench.common.tables import Row, print_table
from nullsteer import Separator
from nullsteer.graph.slots import COMMIT_MS
from nullsteer.kernels.runtime.schedule import (
    BUFFERED_SAMPLES,
    CURRENT_RESULT,
    MISSED_DEADLINES,
    NEWEST_RESULT,
    POSTED_JOB,
    RECOVERY_COUNT,
    RESULT_CHANGE_SAMPLE,
    SAMPLE_COUNT,
)

MAX_LOSS_DB = 0.5
MAX_GROWTH_MB = 2
MAX_DIFFERENCE = 1e-3  # of the output's level: a filter's partitions may be summed in another order
COUNTER_BITS = 31, 32


def get_resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def create_separator(rate: int) -> Separator:
    return Separator(rate, 3, "live", reference=3)


class SoakTest:
    def __init__(self, episodes: list[Episode], rate: int) -> None:
        self.episodes, self.separator = episodes, create_separator(rate)
        self.sample_count = self.non_finite_count = self.misdiagnosis_count = 0
        self.scores: list[list[tuple[float, float]]] = []  # of the first hour and the last
        self.resident_mb: list[float] = []

    def run_hours(self, hours: int) -> Iterator[Row]:
        """The hours between the first and the last play the episodes in other orders."""
        counters = self.separator.pipeline.tables.counters
        for hour in range(1, hours + 1):
            if hour in (1, hours):
                self.scores.append([self._score_episode(episode) for episode in self.episodes])
            else:
                for index in np.random.default_rng(hour).permutation(len(self.episodes)):
                    self._play_episode(self.episodes[index])
            self.resident_mb.append(get_resident_mb())
            values = counters[[SAMPLE_COUNT, NEWEST_RESULT, MISSED_DEADLINES, RECOVERY_COUNT]]
            yield str(hour), [self.resident_mb[-1], *(f"{value:,}" for value in values)]

    def _play_clip(self, clip: NDArray, repeat_count: int, is_separable: bool = True) -> NDArray:
        """Return the last repetition's output."""
        for _ in range(repeat_count):
            talkers = process_stream(self.separator, clip)
            self.sample_count += len(clip)
            self.non_finite_count += talkers.size - np.count_nonzero(np.isfinite(talkers))
            self.misdiagnosis_count += (self.separator.problem is None) != is_separable
        return talkers

    def _play_episode(self, episode: Episode) -> tuple[NDArray, NDArray]:
        """Return the outputs for the first and the last clip of speech."""
        self._play_clip(episode.fault_clip, episode.repeat_count, episode.is_separable)
        mixture = episode.simulation.mixture
        return self._play_clip(mixture, 1), self._play_clip(mixture, SPEECH_CLIPS - 1)

    def _score_episode(self, episode: Episode) -> tuple[float, float]:
        (mixture, images), latency = episode.simulation, self.separator.latency
        first, last = (
            compute_talker_gains(
                images[:-latency],
                mixture[:-latency, :2],
                np.nan_to_num(talkers[latency:], posinf=0, neginf=0),
                self.separator.rate,
            )
            for talkers in self._play_episode(episode)
        )
        return first.mean(), last.mean()

    def generate_checks(self) -> Iterator[tuple[str, float, float]]:
        """Yield each check's name, value and upper limit."""
        counters, period = self.separator.pipeline.tables.counters, self.separator.pipeline.timing.period
        first, last = np.mean(self.scores, axis=(1, 2))
        yield "SDR lost from the first hour to the last (dB)", first - last, MAX_LOSS_DB
        yield "memory gained since the first hour (MB)", max(self.resident_mb) - self.resident_mb[0], MAX_GROWTH_MB
        yield "output samples that are not finite", self.non_finite_count, 0
        yield "clips after which `problem` was wrong", self.misdiagnosis_count, 0
        yield "samples miscounted", abs(counters[SAMPLE_COUNT] + counters[BUFFERED_SAMPLES] - self.sample_count), 0
        yield "samples since the learner's last job", abs(counters[SAMPLE_COUNT] - counters[POSTED_JOB]), period
        yield "results not yet in use", abs(counters[NEWEST_RESULT] - counters[CURRENT_RESULT]), 1
        yield "late results", counters[MISSED_DEADLINES], 0
        yield "restarts of the learner", counters[RECOVERY_COUNT], 0
        for bits in COUNTER_BITS:
            difference = compare_across_counter(2**bits, self.episodes[0].simulation.mixture, self.separator.rate)
            yield f"relative change of the output where the sample counter passes 2^{bits}", difference, MAX_DIFFERENCE


def compare_across_counter(sample_index: int, mixture: NDArray, rate: int) -> float:
    """Return the relative change of the output when the sample counter passes `sample_index` during `mixture`."""
    baseline, advanced = create_separator(rate), create_separator(rate)
    timing = advanced.pipeline.timing
    cycle = math.lcm(timing.period, timing.round_to_blocks(COMMIT_MS))  # so that both have the same frame boundaries
    indices = [SAMPLE_COUNT, RESULT_CHANGE_SAMPLE]
    baseline.pipeline.tables.counters[indices] = cycle * 64  # at zero there would be no earlier frames to process
    advanced.pipeline.tables.counters[indices] = (sample_index - len(mixture) // 2) // cycle * cycle
    expected = process_stream(baseline, mixture)
    return float(np.std(process_stream(advanced, mixture) - expected) / expected.std())


def print_scores(soak: SoakTest) -> None:
    headers = [f"{hour} hour: {clip}" for hour in ("First", "Last") for clip in (f"next {CLIP_SECONDS} s", "settled")]
    table, names = np.hstack(soak.scores), [episode.name for episode in soak.episodes]
    print_table(["SDR gain (dB) after", *headers], [*zip(names, table, strict=True), ("**mean**", table.mean(axis=0))])


def main() -> None:
    parser = create_parser("soak", __doc__)
    parser.add_argument("--hours", type=int, default=24, help="of audio (default: %(default)s)")
    parser.add_argument("--rate", type=int, default=RATE, help="in Hz (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.hours < 2:
        parser.error(f"--hours={arguments.hours}: expected 2 or more")
    soak, start_time = SoakTest(create_episodes(arguments.speech, arguments.rate), arguments.rate), time.process_time()
    headers = ["Hour", "Resident MB, with the test audio", "Samples", "Results", "Late results", "Restarts"]
    print_table(headers, soak.run_hours(arguments.hours))
    speed = soak.sample_count / arguments.rate / (time.process_time() - start_time)
    print(f"{speed:.0f} times faster than real time.\n")
    print_scores(soak)

    checks = [(name, value, limit, value <= limit) for name, value, limit in soak.generate_checks()]
    rows = [
        (name, [f"{value:.3g}", f"{limit:g}", "yes" if passed else "**no**"]) for name, value, limit, passed in checks
    ]
    print_table(["Check", "Value", "At most", "Held"], rows)
    sys.exit(0 if all(passed for *_, passed in checks) else 1)


if __name__ == "__main__":
    main()
