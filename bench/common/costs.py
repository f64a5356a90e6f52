"""Measuring the time and memory of a call or a command."""

import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import soundfile
from numpy.typing import NDArray

METER_COMMAND = [sys.executable, "-I", "-S", Path(__file__).with_name("meter.py")]
NULLSTEER = Path(sysconfig.get_path("scripts"), "nullsteer")


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


def time_call(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """Return the result of `function`, and its CPU time."""
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def measure_cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    return time_call(function, *arguments)[1]


def measure_command(*arguments: str | Path, **options: Any) -> Cost:
    """Measure `nullsteer ARGUMENTS`, from its start to its exit. `options` are those of `subprocess.run`."""
    run = subprocess.run([*METER_COMMAND, NULLSTEER, *arguments], capture_output=True, text=True, **options)
    if run.returncode:
        sys.exit(f"nullsteer {' '.join(map(str, arguments))} failed:\n{run.stderr}")
    return Cost(*map(float, run.stdout.split()))


def measure_file_run(wav_path: Path, preset: str, *arguments: str | Path, **options: Any) -> Cost:
    output = wav_path.with_stem("talkers")
    return measure_command("separate", wav_path, "-o", output, "--force", "--preset", preset, *arguments, **options)


def measure_pipe_run(wav_path: Path, preset: str) -> Cost:
    with subprocess.Popen(["cat", wav_path], stdout=subprocess.PIPE) as cat:
        return measure_command("separate", "-", "-o", "-", "--preset", preset, stdin=cat.stdout)


def write_wav(directory: Path, mixture: NDArray, rate: int, repeat_count: int = 1) -> Path:
    path = directory / "input.wav"
    with soundfile.SoundFile(path, "w", rate, mixture.shape[1], "PCM_16") as file:
        for _ in range(repeat_count):
            file.write(mixture)
    return path
