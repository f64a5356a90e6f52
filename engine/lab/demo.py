"""Separating the bundled recording, and measuring the result."""

import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

from nullsteer.api.analysis import separate
from nullsteer.files.atomic import create_files_atomically, translate_write_errors
from nullsteer.files.containers import Container, write_audio_file
from nullsteer.files.naming import get_output_paths
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.sounds import load_demo_recording

CONTAINER = Container("WAV", "PCM_16")


class DemoResult(NamedTuple):
    mixture: Path
    talkers: list[Path]
    gains: list[float]  # dB of scale-invariant SDR, over each talker's reference microphone
    seconds: float
    speed: float  # times real time


def run_demo(directory: Path) -> DemoResult:
    mixture, references, rate = load_demo_recording()
    seconds = len(mixture) / rate
    with translate_write_errors(directory):
        paths = _find_unused_paths(directory, references.shape[1])
    with create_files_atomically(paths, force=False) as temporary_paths:
        separate(mixture, rate)  # loads the kernels, which is not timed
        start = time.process_time()
        talkers = separate(mixture, rate)
        speed = seconds / (time.process_time() - start)
        for path, temporary_path, audio in zip(paths, temporary_paths, [mixture, *talkers.T[..., None]], strict=True):
            with translate_write_errors(path):
                write_audio_file(temporary_path, CONTAINER, rate, audio.shape[1], [audio])
    tracks = zip(references.T, talkers.T, mixture.T, strict=True)
    gains = [si_sdr(reference, output) - si_sdr(reference, microphone) for reference, output, microphone in tracks]
    return DemoResult(mixture=paths[0], talkers=paths[1:], gains=gains, seconds=seconds, speed=speed)


def _find_unused_paths(directory: Path, talker_count: int) -> list[Path]:
    """Return paths for the mixture and each talker, numbered so that no file is overwritten."""
    mixtures = (directory / ("mixture.wav" if run == 1 else f"mixture-{run}.wav") for run in count(1))
    candidates = ([mixture, *get_output_paths(None, [mixture] * talker_count)] for mixture in mixtures)
    return next(paths for paths in candidates if not any(path.exists() for path in paths))
