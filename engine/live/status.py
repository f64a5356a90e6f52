"""The status of a session. The fields are those of --status-json."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from nullsteer.api.separator import get_directions
from nullsteer.files.pcm import Audio
from nullsteer.graph.outputs import get_selected_talker
from nullsteer.kernels.runtime.schedule import MISSED_DEADLINES, RECOVERY_COUNT
from nullsteer.live.session import Session, copy_frames

LEVEL_WINDOW_SECONDS = 0.25
MIN_LEVEL_DB = -120.0
LOAD_WINDOW_POLLS = 40
MIN_FAULT_POLLS = 10  # before a fault is logged, as JACK connects its channels one by one
FEEDBACK_TRIM_DB = -3
MAX_MISS_FRACTION = 0.25  # of the jobs in the load window


class TalkerStatus(Struct):
    level_db: float
    active: bool
    delay_ms: float | None
    degrees: float | None


class Status(Struct, tag_field="event", tag="status"):
    state: str  # waiting, starting, running or stopped
    device: str | None = None
    rate: int | None = None
    seconds: float = 0.0  # of audio so far
    microphones_db: list[float] = []
    references_db: list[float] = []
    talkers: list[TalkerStatus] = []
    controls: dict[str, Any] = {}
    chosen: int | None = None  # the talker on every output, counted from 1
    audio_load: float = 0.0  # fractions of one core
    learner_load: float = 0.0
    delay_ms: float | None = None
    trim_db: float = 0.0
    xruns: int = 0
    misses: int = 0
    resets: int = 0
    problem: str | None = None


class Counters(NamedTuple):
    frames: int = 0
    audio_ns: int = 0
    worker_ns: int = 0
    misses: int = 0
    resets: int = 0


def to_decibels(amplitude: float) -> float:
    return round(max(20 * math.log10(amplitude), MIN_LEVEL_DB), 1) if 0 < amplitude < math.inf else MIN_LEVEL_DB


def compute_peaks_db(audio: Audio) -> list[float]:
    return [to_decibels(np.abs(channel).max(initial=0)) for channel in audio.T]


def _round_or_none(value: float | None, digits: int) -> float | None:
    return None if value is None or math.isnan(value) else round(value, digits)


class StatusReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._window: deque[Counters] = deque(maxlen=LOAD_WINDOW_POLLS)
        self._increase = Counters()  # over the window
        self._fault_poll_count = 0

    def read_status(self, state: str) -> Status:
        """Call this once per poll."""
        session, pipeline, shared = self._session, self._session.pipeline, self._session.shared
        counters = Counters(
            frames=session.frame_count,
            audio_ns=int(shared.capture.busy_ns[0] + shared.playback.busy_ns[0]),
            worker_ns=int(shared.worker_busy_ns[0]),
            misses=int(pipeline.tables.counters[MISSED_DEADLINES]),
            resets=int(pipeline.tables.counters[RECOVERY_COUNT]),
        )
        self._window.append(counters)
        self._increase = Counters._make(np.subtract(counters, self._window[0]).tolist())
        self._fault_poll_count = self._fault_poll_count + 1 if pipeline.fault_message else 0
        window_ns, is_running = 1e9 * max(self._increase.frames, 1) / session.rate, state == "running"
        start = counters.frames - (int(LEVEL_WINDOW_SECONDS * session.rate) if is_running else 0)
        inputs_db = compute_peaks_db(copy_frames(shared.inputs, start, counters.frames))
        levels = compute_peaks_db(copy_frames(shared.outputs[:, session.talker_columns], start, counters.frames))
        talkers = [
            TalkerStatus(level, is_running and bool(active), _round_or_none(1e3 * delay, 4), _round_or_none(degrees, 1))
            for level, active, (delay, degrees) in zip(levels, pipeline.active, get_directions(pipeline), strict=True)
        ]
        return Status(
            state=state,
            device=session.route.input.device.name,
            rate=session.rate,
            seconds=round(counters.frames / session.rate, 3),
            microphones_db=inputs_db[: pipeline.channels.microphones],
            references_db=inputs_db[pipeline.channels.microphones :],
            talkers=talkers,
            chosen=get_selected_talker(pipeline.router),
            audio_load=round(self._increase.audio_ns / window_ns, 3),
            learner_load=round(self._increase.worker_ns / window_ns, 3),
            delay_ms=round(1000 * session.delay_seconds, 1) if is_running else None,
            trim_db=to_decibels(session.limiter.trim[0]),
            xruns=int(shared.capture.xrun_count[0] + shared.playback.xrun_count[0]),
            misses=counters.misses,
            resets=counters.resets,
            problem=pipeline.fault_message,
        )

    def get_warnings(self) -> Iterator[str]:
        """Yield the warnings that apply as of the last `read_status`."""
        pipeline = self._session.pipeline
        if self._fault_poll_count >= MIN_FAULT_POLLS and (fault_message := pipeline.fault_message):
            yield fault_message
        if to_decibels(self._session.limiter.trim[0]) < FEEDBACK_TRIM_DB:
            yield "the output was attenuated to stop feedback: use headphones, or lower the volume or the input's gain"
        if self._increase.resets:
            yield "the learner diverged, and was reset"
        if self._increase.misses > 2 + MAX_MISS_FRACTION * self._increase.frames / pipeline.timing.period:
            yield "the learner often misses its deadline: use a smaller --block or --preset pi. See `nullsteer doctor`"
