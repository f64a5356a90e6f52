"""An engine's input and output channels."""

from typing import NamedTuple

from nullsteer.config.limits import MAX_CHANNELS, MAX_RATE, MAX_WINDOW_SAMPLES, MIN_RATE
from nullsteer.config.settings import Settings
from nullsteer.errors import InputError, SettingsError


class Channels(NamedTuple):
    """An engine takes the microphones and then the references, and outputs a channel for each talker."""

    microphones: int
    references: int
    reference_mics: tuple[int, ...]  # for each talker, the microphone whose image of it is output

    @property
    def inputs(self) -> int:
        return self.microphones + self.references

    @property
    def talkers(self) -> int:
        return len(self.reference_mics)


def get_reference_mics(settings: Settings, talkers: int, microphones: int) -> tuple[int, ...]:
    """From the first to the last, for talkers from left to right. With `toward`, all have the first."""
    last = microphones - 1 if settings.toward is None else 0
    return tuple(round(k * last / max(talkers - 1, 1)) for k in range(talkers))


def _list_channels(count: int) -> str:
    return ",".join(map(str, range(1, count + 1)))


def select_inputs(settings: Settings, available: int) -> list[int]:
    """An engine's inputs, as indices into `available` channels."""
    references = settings.reference_channels
    selected = [*(settings.channels or range(1, available + 1))]
    selected = [channel for channel in selected if channel not in references] + [*references]
    if max(selected, default=0) > available:
        message = f"there is no channel {max(selected)}: the audio has {available}"
        if len(settings.array or ()) == available:
            message += f". If those are the array's microphones, add --channels {_list_channels(available)}"
        raise InputError(message)
    return [channel - 1 for channel in selected]


def get_max_microphones(settings: Settings) -> int:
    return 2 if settings.learner == "blockwise" or settings.scaling == "direction" else MAX_CHANNELS


def plan_channels(settings: Settings, rate: int, inputs: int) -> Channels:
    """For `inputs` selected channels. Raises an error if `settings` do not support them."""
    references = len(settings.reference_channels)
    microphones = inputs - references
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"rate={rate} is out of range: expected {MIN_RATE} to {MAX_RATE} Hz, so resample first")
    if microphones < (1 if settings.tracks_talkers else 2):
        raise InputError("the input is mono: the papers' presets need two microphones, so use offline, live or pi")
    if microphones > (max_microphones := get_max_microphones(settings)):
        raise InputError(
            f"the input has {microphones} microphones and this preset takes at most {max_microphones}: "
            f"choose among them, such as --channels {_list_channels(max_microphones)}"
        )
    if settings.array and len(settings.array) != microphones:
        raise InputError(
            f"the array has {len(settings.array)} microphones and the input {microphones}: name them with --channels"
        )
    max_seconds = MAX_WINDOW_SAMPLES // (rate * microphones)
    if settings.driver == "offline" and settings.offline.window_s > max_seconds:
        raise SettingsError(
            f"offline.window_s: must be at most {max_seconds} for {microphones} channels at {rate} Hz "
            f"to fit in memory, and is {settings.offline.window_s:g}"
        )
    if settings.talkers == "auto" and settings.driver != "offline":
        raise SettingsError("talkers: auto needs the whole recording and --preset offline: give a number for a stream")
    talkers = settings.talkers if isinstance(settings.talkers, int) else microphones
    if not settings.tracks_talkers and not 2 <= talkers == microphones:
        raise SettingsError(f"talkers={talkers}: expected {microphones}, one per microphone, for {settings.learner}")
    reference_mics = get_reference_mics(settings, talkers, microphones)
    return Channels(microphones=microphones, references=references, reference_mics=reference_mics)
