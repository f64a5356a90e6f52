"""Dry voices: a directory of the user's, or the bundled ones."""

import warnings
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

import soundfile
from numpy.typing import NDArray
from scipy.signal import butter, resample_poly, sosfilt

from nullsteer import sounds

RUMBLE_HZ = 80
MIN_VOICES = 3

VoicePaths = Sequence[Path]  # a file per voice


def find_voices(directory: str) -> VoicePaths:
    files = sorted(path for path in Path(directory).glob("*") if path.suffix.lower() in (".wav", ".flac"))
    if len(files) < MIN_VOICES:
        raise ArgumentTypeError(f"{directory} has {len(files)} WAV or FLAC files: expected at least {MIN_VOICES}")
    return files


def create_parser(name: str, description: str | None) -> ArgumentParser:
    warnings.filterwarnings("ignore", ".*talker", UserWarning)  # about the talker count
    parser = ArgumentParser(f"python -m bench.{name}", description=description)
    help_text = "a directory with a WAV or FLAC file per voice; by default the bundled, synthetic voices"
    parser.add_argument("speech", nargs="?", type=find_voices, default=[*sounds.VOICES.values()], help=help_text)
    return parser


def read_voice(path: Path, rate: int) -> NDArray:
    """Return the first channel at `rate`, without rumble, at unit power."""
    samples, file_rate = soundfile.read(path, always_2d=True)
    rumble_filter = butter(4, RUMBLE_HZ, "highpass", fs=rate, output="sos")
    voice = sosfilt(rumble_filter, resample_poly(samples[:, 0], rate, file_rate))
    return voice / voice.std()
