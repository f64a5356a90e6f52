"""The options of `nullsteer live`, validated before any device is opened."""

import math
import re
import sys
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from msgspec.structs import replace

from nullsteer.config.limits import MAX_RATE, MIN_RATE
from nullsteer.config.settings import Settings
from nullsteer.errors import SettingsError
from nullsteer.graph.channels import Channels, plan_channels, select_inputs
from nullsteer.graph.timing import Timing

PIPE = "-"
NUMERIC_DEVICE_NAME = re.compile(r"\(?((plug)?hw:)?\d*(,\d+)?\)?")
MIN_BLOCK_FRAMES = 16
DEFAULT_BLOCK_SECONDS = 0.0027


def is_directory_path(path: Path) -> bool:
    return path.is_dir() or not path.suffix


def get_max_block_size(timing: Timing) -> int:
    """A job may be posted up to a block late, which the worker loses from its deadline."""
    return timing.deadline // 2


def choose_block_size(timing: Timing, requested_size: int | None) -> int:
    max_size = get_max_block_size(timing)
    default_size = 2 ** round(math.log2(DEFAULT_BLOCK_SECONDS * timing.rate))
    block_size = requested_size or max(MIN_BLOCK_FRAMES, min(default_size, max_size))
    if block_size > max_size:
        raise SettingsError(
            f"--block={block_size} exceeds half of the learner's deadline at {timing.rate} Hz: "
            f"expected at most {max_size} frames, or a larger hop_ms and deadline_ms"
        )
    return block_size


@dataclass(frozen=True)
class LiveOptions:
    settings: Settings
    device: str | None = None
    input: str | None = None
    output: str | None = None
    rate: int | None = None
    block_size: int | None = None
    talker: int | None = None  # counted from 1
    record: Path | None = None
    duration: float | None = None
    raw: bool = False
    force: bool = False
    socket: Path | None = None  # None for the default control socket

    def __post_init__(self) -> None:
        if self.settings.driver == "offline":
            raise SettingsError("driver=offline needs a whole recording: expected a streaming one, as in --preset live")
        if self.device is not None and self.input is not None:
            raise SettingsError(f"--device={self.device!r} conflicts with --input={self.input!r}: expected only one")
        for flag, name in ("device", self.device), ("input", self.input), ("output", self.output):
            if name is not None and NUMERIC_DEVICE_NAME.fullmatch(name.strip()):
                raise SettingsError(
                    f"--{flag}={name!r} is not a device name, and numbers change at a reboot or a replug: "
                    "expected part of a name from `nullsteer devices`"
                )
        if self.rate is not None and not MIN_RATE <= self.rate <= MAX_RATE:
            raise SettingsError(f"--rate={self.rate} is out of range: expected {MIN_RATE} to {MAX_RATE}, such as 48000")
        if self.block_size is not None and self.block_size < MIN_BLOCK_FRAMES:
            raise SettingsError(f"--block={self.block_size} is too small: expected at least {MIN_BLOCK_FRAMES} frames")
        talker_count = self.channel_layout.talkers
        if self.talker is not None and not 1 <= self.talker <= talker_count:
            raise SettingsError(f"--talker={self.talker} is out of range: expected 1 to {talker_count}")
        if self.talker is not None and (toward := self.settings.toward) is not None:
            raise SettingsError(f"--talker={self.talker} conflicts with --toward={toward:g}: expected only one")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise SettingsError(f"--duration={self.duration:g} is out of range: expected a positive number of seconds")
        if self.raw and self.output != PIPE:
            raise SettingsError("--raw-output applies to the pipe only: expected --output - with it")

    @property
    def input_indices(self) -> list[int]:
        """The zero-based device channel of each engine input."""
        settings, references = self.settings, self.settings.reference_channels
        if settings.channels is None:
            free = (channel for channel in count(1) if channel not in references)
            settings = replace(settings, channels=(*islice(free, len(settings.array)),) if settings.array else (1, 2))
        return select_inputs(settings, sys.maxsize)

    @property
    def channel_layout(self) -> Channels:
        return plan_channels(self.settings, self.rate or MIN_RATE, len(self.input_indices))

    @property
    def output_count(self) -> int:
        """The number of channels to play or pipe."""
        return 1 if self.talker or self.settings.toward is not None else self.channel_layout.talkers
