"""Time the real capture callback and worker on speech, without an audio device."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from nullsteer.config.arrays import ARRAYS
from nullsteer.config.settings import Settings
from nullsteer.errors import SettingsError
from nullsteer.files.pcm import Audio
from nullsteer.graph.pipeline import Pipeline
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.device.callback import CaptureState, capture_block, compile_callback, create_shared_state
from nullsteer.kernels.device.limiter import create_limiter
from nullsteer.kernels.runtime.schedule import CURRENT_JOB, NANOSECONDS, POSTED_JOB, run_worker_job
from nullsteer.kernels.runtime.state import Int2, PackedState
from nullsteer.live.host import read_memory_mb
from nullsteer.live.options import MIN_BLOCK_FRAMES, LiveOptions, choose_block_size, get_max_block_size
from nullsteer.sounds import load_demo_recording

DEFAULT_RATE_HZ = 48_000
ARRAY_RATES_HZ = {"respeaker-usb": 16_000, "respeaker-xvf3800": 16_000}  # fixed by their six-channel firmware
WARM_UP_SECONDS = 0.5
MAX_PROFILE_SECONDS = 600
MAX_DEADLINE_FRACTION = 0.5  # the rest is for the driver, cold caches and other programs
TRIED_BLOCK_SIZES = [MIN_BLOCK_FRAMES << shift for shift in range(9)]  # up to 4096 frames
CPU_CLOCK = time.perf_counter_ns if sys.platform == "win32" else time.thread_time_ns  # Windows' has 16 ms steps
MIN_DEVICE_DELAY_BLOCKS = 2  # one to capture and one to play
PROCESS_STATUS_PATH = Path("/proc/self/status")  # the peak in getrusage would include the parent process


class TimeStatistics(Struct):
    median_ms: float
    p999_ms: float
    max_ms: float
    deadline_ms: float

    @property
    def is_safe(self) -> bool:
        return self.p999_ms <= MAX_DEADLINE_FRACTION * self.deadline_ms


class StageLoad(Struct):
    thread: str
    name: str
    load: float  # a fraction of one core


class Profile(Struct):
    rate: int
    channels: int
    block: int
    stages: list[StageLoad]
    load: float
    callback: TimeStatistics
    learner: TimeStatistics
    delays_ms: dict[str, float]  # by cause
    round_trip_ms: float
    round_trip_measured: bool
    memory_mb: float | None  # known on Linux only
    safe: bool
    smallest_safe_block: int | None = None
    verdict: str = ""


def get_default_rate(settings: Settings) -> int:
    """Return the rate to profile at without a device. Settings hold an array's positions, but not its name."""
    positions = [[*position[:2]] for position in settings.array or ()]
    for name, rate in ARRAY_RATES_HZ.items():
        if positions and all(position in ARRAYS[name].microphones for position in positions):
            return rate
    return DEFAULT_RATE_HZ


def summarize_times(nanoseconds: ArrayLike, deadline_seconds: float) -> TimeStatistics:
    median, p999, maximum = (np.percentile(np.array(nanoseconds), [50, 99.9, 100]) / 1e6).round(4).tolist()
    return TimeStatistics(median, p999, maximum, round(1000 * deadline_seconds, 4))


def _make_speech(rate: int, channel_count: int) -> Audio:
    """Resample the demo. Channels beyond its two are delayed by multiples of 0.1 s, so that none is a copy."""
    mixture, _, demo_rate = load_demo_recording()
    times = np.arange(len(mixture) * rate // demo_rate) * (demo_rate / rate)
    speech = np.empty((len(times), channel_count), np.float32)
    for k in range(channel_count):
        speech[:, k] = np.interp(times - k // 2 * demo_rate / 10, np.arange(len(mixture)), mixture[:, k % 2])
    return speech


def _measure_cpu_ns(function: Callable[..., object], *arguments: int) -> int:
    start_ns = CPU_CLOCK()
    function(*arguments)
    return CPU_CLOCK() - start_ns


def _sum_by_name(names: list[str], table: Int2) -> Counter[str]:
    """Return the nanoseconds of each stage, which may occur in `table` more than once."""
    nanoseconds = Counter[str]()
    for name, row in zip(names, table, strict=True):
        nanoseconds[name] += int(row[NANOSECONDS])
    return nanoseconds


def _time_engine(pipeline: Pipeline, block_size: int, seconds: float) -> tuple[list[int], list[int], int]:
    """Return the CPU time of each callback and of each job, and the callbacks' total wall time, in nanoseconds."""
    rate, engine, counters = pipeline.rate, pipeline.engine, pipeline.tables.counters
    count, output_count = pipeline.channels.inputs, len(pipeline.router.gains)
    speech, output, time_info = _make_speech(rate, count), np.empty((block_size, output_count), np.float32), np.zeros(3)
    shared, limiter = create_shared_state(engine, rate), create_limiter(rate, [*range(output_count)])
    state = PackedState(CaptureState(shared, count, np.arange(count), played=shared.outputs, limiter=limiter))
    callback = compile_callback(capture_block).ctypes
    arguments = output.ctypes.data, block_size, time_info.ctypes.data, 0, state.address
    for frame_count in WARM_UP_SECONDS * rate + pipeline.timing.period, max(seconds * rate, pipeline.timing.period):
        engine.state.audio_table[:, NANOSECONDS] = engine.state.worker_table[:, NANOSECONDS] = 0
        callback_ns, job_ns, shared.capture.busy_ns[0] = [], [], 0
        for _ in range(int(frame_count) // block_size + 1):
            block = speech[shared.capture.frame_count[0] % (len(speech) - block_size) :]
            callback_ns.append(_measure_cpu_ns(callback, block.ctypes.data, *arguments))
            if counters[POSTED_JOB] != counters[CURRENT_JOB]:
                job_ns.append(_measure_cpu_ns(run_worker_job, engine.address))
    return callback_ns, job_ns, int(shared.capture.busy_ns[0])


def run_trial(settings: Settings, rate: int, block_size: int, seconds: float, loopback: int | None = None) -> Profile:
    """Profile one block size. `loopback` is the device's round trip in frames, if that was measured."""
    pipeline = Pipeline(settings, rate, len(LiveOptions(settings).input_indices), timed=True, monitored=True)
    callback_ns, job_ns, callback_wall_ns = _time_engine(pipeline, block_size, seconds)
    audio = _sum_by_name(pipeline.tables.audio.stage_names, pipeline.engine.state.audio_table)
    audio["copy_and_limit"] = callback_wall_ns - audio.total()
    worker = _sum_by_name(pipeline.tables.worker.stage_names, pipeline.engine.state.worker_table)
    duration_ns = 1e9 * len(callback_ns) * block_size / rate
    stages = [  # the tables count wall time, so they only apportion the CPU time
        StageLoad(thread, name, round(sum(cpu_ns) / duration_ns * stage_ns / table.total(), 6))
        for thread, table, cpu_ns in [("audio", audio, callback_ns), ("learner", worker, job_ns)]
        for name, stage_ns in table.items()
    ]
    callback = summarize_times(callback_ns, block_size / rate)
    learner = summarize_times(job_ns, (pipeline.timing.deadline - block_size) / rate)
    estimate = {"device, at least": MIN_DEVICE_DELAY_BLOCKS * block_size}
    lags = pipeline.lags | (estimate if loopback is None else {"device, measured": loopback})
    return Profile(
        rate=rate,
        channels=pipeline.channels.inputs,
        block=block_size,
        stages=stages,
        load=round(sum(stage.load for stage in stages), 6),
        callback=callback,
        learner=learner,
        delays_ms={cause: round(1000 * frames / rate, 3) for cause, frames in lags.items()},
        round_trip_ms=round(1000 * sum(lags.values()) / rate, 3),
        round_trip_measured=loopback is not None,
        memory_mb=read_memory_mb(PROCESS_STATUS_PATH, "VmHWM"),
        safe=callback.is_safe and learner.is_safe,
    )


def format_verdict(is_safe: bool, load: float, block_size: int, min_safe_size: int | None) -> str:
    usage = f"{load:.0%} of one core"
    if is_safe:
        return f"it runs at a block of {block_size} on {usage}; the smallest safe block is {min_safe_size}"
    if min_safe_size:
        return f"a block of {block_size} is not safe, on {usage}: use --block {min_safe_size}"
    return f"no block is safe, on {usage}: try --preset pi or --rate 16000"


def profile_engine(
    settings: Settings, rate: int, block_size: int | None, seconds: float, loopback: int | None = None
) -> Profile:
    """Profile `block_size`, and search for the smallest safe block size."""
    if not 0 < seconds <= MAX_PROFILE_SECONDS:
        raise SettingsError(f"--seconds={seconds:g} is out of range: expected above 0, up to {MAX_PROFILE_SECONDS}")
    timing = plan_timing(settings, rate)
    profile = run_trial(settings, rate, choose_block_size(timing, block_size), seconds, loopback)
    for size in sorted({profile.block, *(size for size in TRIED_BLOCK_SIZES if size <= get_max_block_size(timing))}):
        if (profile if size == profile.block else run_trial(settings, rate, size, seconds)).safe:
            profile.smallest_safe_block = size
            break
    profile.verdict = format_verdict(profile.safe, profile.load, profile.block, profile.smallest_safe_block)
    return profile
