"""The intervals in which an output fell back to its microphone."""

from nullsteer.files.time_format import format_list, format_time
from nullsteer.graph.chunk import OutputChunk

MERGE_GAP_SECONDS = 1.0
MIN_DURATION_SECONDS = 0.3


class FailureLog:
    def __init__(self) -> None:
        self._intervals: list[tuple[float, float]] = []  # start and end in seconds

    def add_chunk(self, chunk: OutputChunk) -> None:
        for time in chunk.times[chunk.failed.any(axis=1)].tolist():
            is_continuation = self._intervals and time - self._intervals[-1][1] < MERGE_GAP_SECONDS
            self._intervals.append((self._intervals.pop()[0] if is_continuation else time, time))

    @property
    def failed_intervals(self) -> list[tuple[float, float]]:
        return [(start, end) for start, end in self._intervals if end - start >= MIN_DURATION_SECONDS]

    @property
    def warnings(self) -> list[str]:
        times = format_list(f"{format_time(start)} to {format_time(end)}" for start, end in self.failed_intervals)
        return [f"separation failed, so an output is its microphone from {times}"] if times else []
