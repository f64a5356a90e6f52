"""The schema of a scene file. Lengths are in metres, times in seconds, angles in degrees and levels in dB."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from nullsteer import sounds
from nullsteer.config import parsing
from nullsteer.config.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE
from nullsteer.errors import SettingsError

MAX_SECONDS = 3600
MAX_METRES = 50
MAX_IMAGE_SAMPLES = 250_000_000  # 1 GB, since a scene is rendered in memory

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Degrees = Annotated[float, Meta(ge=-180, le=180)]
Decibels = Annotated[float, Meta(ge=-120, le=40)]
Side = Annotated[float, Meta(ge=1, le=MAX_METRES)]
Coordinate = Annotated[float, Meta(ge=-MAX_METRES, le=MAX_METRES)]
Point = tuple[Coordinate, Coordinate, Coordinate]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Every key is explained in example_scene.yaml."""


class Room(Section, frozen=True):
    size: tuple[Side, Side, Side] = (4.5, 3.6, 2.5)
    rt60: Annotated[float, Meta(ge=0, le=2)] = 0.2


class Array(Section, frozen=True):
    spacing: Annotated[float, Meta(ge=0, le=2)] | None = None
    count: Annotated[int, Meta(ge=2, le=MAX_CHANNELS)] = 2
    positions: Annotated[list[Point], Meta(min_length=2, max_length=MAX_CHANNELS)] | None = None
    centre: Point | None = None
    xy: Annotated[float, Meta(gt=0, le=180)] | None = None
    radius: Annotated[float, Meta(gt=0, le=2)] | None = None
    each: Annotated[float, Meta(ge=0.03, le=2)] | None = None

    def __post_init__(self) -> None:
        if self.positions and (self.spacing is not None or self.count not in (2, self.mic_count)):
            raise SettingsError(f"positions conflicts with spacing={self.spacing}, count={self.count}: expected either")
        if sum(map(bool, [self.positions or self.spacing, self.radius, self.each])) > 1:
            raise SettingsError("expected only one of spacing, positions, radius and each")
        if self.xy and self.mic_count != 2:
            raise SettingsError(f"xy={self.xy:g} with {self.mic_count} microphones: expected two microphones")

    @property
    def mic_count(self) -> int:
        return len(self.positions) if self.positions else self.count


class Talker(Section, frozen=True):
    angle: Degrees | None = None
    distance: Annotated[float, Meta(ge=0.05, le=MAX_METRES)] = 1.0
    level: Decibels = 0.0
    path: Annotated[list[tuple[Seconds, Degrees]], Meta(min_length=1)] | None = None
    speaks: list[tuple[Seconds, Seconds]] | None = None
    voice: str | None = None
    skip: Seconds = 0.0
    height: Annotated[float, Meta(ge=-MAX_METRES, le=MAX_METRES)] = 0.0
    sway: Annotated[float, Meta(ge=0, le=0.2)] = 0.0

    def __post_init__(self) -> None:
        if (self.angle is None) == (self.path is None):
            raise SettingsError(f"angle={self.angle}, path={self.path}: expected either an angle or a path")
        if self.path and self.sway:
            raise SettingsError(f"sway={self.sway:g} with a path: expected sway=0, or an angle")
        times = [time for time, _ in self.path or []]
        if times != sorted(set(times)):
            raise SettingsError(f"path has the times {times}: expected [seconds, degrees] whose times increase")
        if any(end <= start for start, end in self.speaks or []):
            raise SettingsError(f"speaks={self.speaks}: expected [start, end] pairs, each end after its start")


class Turns(Section, frozen=True):
    shortest: Annotated[float, Meta(ge=0.5, le=MAX_SECONDS)] = 2.0
    longest: Annotated[float, Meta(ge=0.5, le=MAX_SECONDS)] = 5.0
    overlap: Seconds = 1.0

    def __post_init__(self) -> None:
        if self.longest < self.shortest:
            raise SettingsError(f"longest={self.longest:g}: expected at least shortest={self.shortest:g}")


class Scene(Section, frozen=True):
    talkers: Annotated[list[Talker], Meta(min_length=1, max_length=MAX_CHANNELS)]
    room: Room = Room()
    array: Array = Array()
    rate: Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)] = 16_000
    seconds: Annotated[float, Meta(ge=0.1, le=MAX_SECONDS)] = 20.0
    hiss: Decibels | None = -40.0
    noise: Decibels | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    turns: Turns | None = None

    def __post_init__(self) -> None:
        if self.array.each and (self.array.count != len(self.talkers) or any(talker.path for talker in self.talkers)):
            raise SettingsError(f"array.each is set: expected array.count={self.array.count} talkers, none with a path")
        if self.turns and any(talker.speaks for talker in self.talkers):
            raise SettingsError("turns conflicts with a talker's speaks: expected only one of them")
        if self.seconds > (max_seconds := MAX_IMAGE_SAMPLES / (self.rate * len(self.talkers) * self.array.mic_count)):
            raise SettingsError(f"seconds={self.seconds:g} does not fit in memory: expected at most {max_seconds:.1f}")

    @property
    def sample_count(self) -> int:
        return round(self.seconds * self.rate)


def validate_scene(scene: Scene) -> Scene:
    """Check the ranges of a scene built in Python, which may contain NumPy scalars and arrays."""
    return parsing.convert_to_struct(msgspec.to_builtins(scene, enc_hook=lambda value: value.tolist()), Scene)


def read_scene(path: Path) -> Scene:
    """Voice paths are relative to the scene file."""

    def resolve_voice(talker: Talker) -> Talker:
        if talker.voice is None or talker.voice in sounds.VOICES:
            return talker
        return msgspec.structs.replace(talker, voice=str(path.absolute().parent / talker.voice))

    scene = parsing.convert_to_struct(parsing.read_yaml_mapping(path), Scene)
    return msgspec.structs.replace(scene, talkers=[resolve_voice(talker) for talker in scene.talkers])
