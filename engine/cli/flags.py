"""Flags that several commands share. A command takes a group of them as one dataclass parameter."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

lazy from nullsteer.config.loading import load_settings, parse_assignments
lazy from nullsteer.config.settings import Settings

Rate = Annotated[int | None, Option(metavar="HZ", help="The sample rate to request from the device.")]
BlockSize = Annotated[int | None, Option("--block", metavar="FRAMES", help="Of the device; by default about 3 ms.")]
RawOutput = Annotated[bool, Option("--raw-output", help="Pipe 16-bit samples with no WAV header.")]
Socket = Annotated[
    Path | None, Option(metavar="PATH", envvar="NULLSTEER_SOCKET", readable=False, help="The control socket.")
]
KeepNames = Annotated[bool, Option("--keep-names", help="Name each output as its input, in the -o directory.")]
Sync = Annotated[bool, Option(help="Measure and correct the microphones' clocks, or assume that they are locked.")]
Force = Annotated[bool, Option("--force", help="Replace outputs that exist.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]


@dataclass
class SettingsFlags:
    """Every field after `assignments` overrides the setting of its name."""

    preset: Annotated[str | None, Option(metavar="NAME", help="See `nullsteer config`.")] = None
    config: Annotated[Path | None, Option(metavar="FILE", help="YAML settings, over the preset's.")] = None
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Sets one; may repeat.")] = None
    spacing: Annotated[str | None, Option(metavar="METRES", help="Between the microphones: 0.04 or 4cm.")] = None
    channels: Annotated[str | None, Option(metavar="1,2", help="The input channels to use.")] = None
    talkers: Annotated[str | None, Option(metavar="N|auto", help="By default one per microphone.")] = None
    reference: Annotated[str | None, Option(metavar="CH[,CH]", help="Channels with the loudspeaker signal.")] = None
    array: Annotated[str | None, Option(metavar="NAME|FILE", help="Positions, such as respeaker-usb.")] = None
    toward: Annotated[float | None, Option(metavar="DEGREES", help="Output only the talker nearest this.")] = None
    dereverb: Annotated[bool | None, Option(help="Remove each talker's late reverberation.")] = None

    def load_settings(self, default_preset: str, **other_flags: Any) -> Settings:
        overrides = {key: value for key, value in (vars(self) | other_flags).items() if value is not None}
        preset, config = overrides.pop("preset", None), overrides.pop("config", None)
        assignments = parse_assignments(overrides.pop("assignments", []))
        return load_settings(preset, config, assignments | overrides, default_preset)


@dataclass
class OutputSettingsFlags(SettingsFlags):
    output_rate: Annotated[int | None, Option(metavar="HZ", help="By default the input's.")] = None
    state: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Keeps each talker's output between runs.")
    ] = None


@dataclass
class InputDeviceFlags:
    """The fields are those of `LiveOptions`, whose module is too slow to import for --help."""

    device: Annotated[str | None, Option(metavar="NAME", help="Part of a name in `nullsteer devices`.")] = None
    input: Annotated[str | None, Option(metavar="NAME", help="A device to capture from only.")] = None
    rate: Rate = None
    block_size: BlockSize = None
    talker: Annotated[int | None, Option(metavar="K", help="Play or pipe only this talker, from 1.")] = None


@dataclass
class DeviceFlags(InputDeviceFlags):
    output: Annotated[str | None, Option(metavar="NAME", help="A device to play on, or - for a pipe.")] = None
    record: Annotated[Path | None, Option(metavar="PATH", help="A WAV file of all talkers, or a directory.")] = None


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of `command` to Typer as its fields, since Typer has no reusable groups."""
    parameters, groups = list[Parameter](), dict[str, Any]()
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        parameters += signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields(group)})
        command(**arguments)

    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    call_command.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    return call_command
