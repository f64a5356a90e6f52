"""Resolve device names, and negotiate formats that the devices support."""

import errno
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec

from nullsteer.config.arrays import ARRAYS
from nullsteer.config.limits import MAX_RATE, MIN_RATE
from nullsteer.errors import DeviceError
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.device.limiter import SILENT_CHANNEL
from nullsteer.live import portaudio, pulse
from nullsteer.live.options import PIPE, LiveOptions, choose_block_size
from nullsteer.live.portaudio import Device, DeviceUnavailableError, Direction, Port, get_stable_name

COMMON_RATES_HZ = 48_000, 44_100, 16_000, 32_000, 96_000
GUESSED_RATE_HZ = 44_100  # PortAudio reports this as the default of every ALSA device that supports it
STEREO_CHANNEL_COUNT = 2
USB_PCM_NAME = "usb audio"  # part of the name of every USB device, webcams included


class Route(NamedTuple):
    options: LiveOptions  # with the `channels` setting fitted to the input device
    input: Port
    block_size: int  # 0 for the sound server's own
    notices: list[str]  # deviations from what the user may expect
    output: Port | None = None
    output_indices: tuple[int, ...] = ()  # the engine output on each channel of the output device
    playback_busy: bool = False  # the input device should play too, but another program holds its output

    @property
    def is_duplex(self) -> bool:
        """Whether one stream serves both directions. Through PulseAudio or PipeWire, each xrun would add delay."""
        device, rate, _ = self.input
        return device.is_direct and self.output is not None and (self.output.device, self.output.rate) == (device, rate)

    @property
    def ports_by_direction(self) -> dict[Direction, Port]:
        return {"input": self.input, "output": self.output} if self.output else {"input": self.input}

    @property
    def warning_messages(self) -> list[str]:
        message = f"another program plays on {self.input.device.name}, so nothing is played until it closes the device"
        return [message] if self.playback_busy else []

    def __str__(self) -> str:
        playback = f", playing on {self.output.device.name}" if self.output else ""
        return f"{self.input.device.name} at {self.input.rate} Hz{playback}"


def find_device(
    devices: list[Device], name: str | None, direction: Direction, channel_count: int = 1, needs_playback: bool = False
) -> Device:
    """Return the best of the devices whose names contain `name`, or the default input if `name` is None."""
    pattern = get_stable_name(name or "")
    min_count = channel_count if name and pattern in USB_PCM_NAME else 1  # or "USB" would settle for a mono webcam
    usable = [device for device in devices if device.get_channel_count(direction)]
    matches = [
        device
        for device in usable
        if (pattern in device.stable_name if name else device.is_default_input)
        and device.get_channel_count(direction) >= min_count
    ]
    preferences: list[Callable[[Device], bool]] = [
        lambda device: device.name == name,
        lambda device: pattern in (device.stable_name, device.stable_name.partition(" (hw:")[0]),
        lambda device: device.get_channel_count(direction) >= channel_count,
        lambda device: needs_playback and device.output_count > 0,
        lambda device: pattern in device.name.partition(": ")[0].casefold(),  # the card's name before the PCM's
        lambda device: device.on_default_host_api or device.host_api == "JACK",  # Windows lists each device thrice
    ]
    for is_preferred in preferences:
        matches = [*filter(is_preferred, matches)] or matches
    names = ", ".join(repr(device.name) for device in matches or usable) or "none"
    if not matches:
        description = f"{direction} named {name!r}" if name else f"default {direction}"
        description += f" with {min_count} channels" if min_count > 1 else ""
        hint = f"plug it in, or close the program that holds it ({direction}s: {names})"
        raise DeviceUnavailableError(f"there is no {description}: {hint}")
    if len({device.name for device in matches}) > 1:
        raise DeviceError(f"{name!r} matches several devices: expected one of {names}")
    return matches[0]


def _find_format(device: Device, direction: Direction, rate: int | None, channel_count: int) -> Port | None:
    """Return the supported format closest to `rate` and `channel_count`."""
    native_rate = None if device.host_api == "ALSA" and device.rate == GUESSED_RATE_HZ else device.rate
    counts = dict.fromkeys([channel_count, device.get_channel_count(direction)])  # some open only with all channels
    rates = dict.fromkeys(filter(None, [rate, native_rate, *COMMON_RATES_HZ]))
    ports = (Port(device, rate, count) for rate in rates for count in counts if count and MIN_RATE <= rate <= MAX_RATE)
    return next((port for port in ports if portaudio.supports_format(direction, port)), None)


def _negotiate_format(device: Device, direction: Direction, rate: int | None, channel_count: int) -> Port:
    if port := _find_format(device, direction, rate, channel_count):
        return port
    if portaudio.probe_pcm(device, direction) == 0:
        raise DeviceError(
            f"{device.name} supports no PCM format at a common rate, as with HDMI on a Raspberry Pi: "
            "expected a USB adapter, or ALSA's `default`, which converts"
        )
    if pulse.get_target_name(direction) and not device.is_direct:
        raise pulse.make_missing_error(direction)
    raise DeviceUnavailableError(f"{device.name} accepts no common {direction} format: is another program using it?")


def _filter_same_device(devices: list[Device], port: Port | None) -> list[Device]:
    """Keep only the device of `port`, if given: while it is unplugged, a partial name may match another device."""
    return [device for device in devices if not port or device.stable_name == port.device.stable_name]


def _select_channels(options: LiveOptions, source: Device, notices: list[str]) -> tuple[int, ...] | None:
    """Return the `channels` setting for `source`: by default its only channel, or a known array's first microphones."""
    settings = options.settings
    if settings.channels or settings.array:
        return settings.channels
    if source.input_count == 1 and settings.tracks_talkers and not settings.reference:
        return (1,)
    if source.input_count <= max(options.input_indices) + 1:
        return None
    for name, array in ARRAYS.items():
        is_match = array.device_name and array.device_name.casefold() in source.stable_name
        if is_match and source.input_count >= max(array.channels):
            first, second = array.channels[:2]
            notices.append(f"using channels {first} and {second} of {source.name}: --array {name} uses them all")
            return first, second
    notices.append(f"using channels 1 and 2 of {source.name}: choose others with --channels")
    return None


def _plan_input(options: LiveOptions, rate: int | None, source: Device) -> Route:
    notices: list[str] = []
    settings = msgspec.structs.replace(options.settings, channels=_select_channels(options, source, notices))
    options = replace(options, settings=settings)
    if source.input_count < (required_count := max(options.input_indices) + 1):
        mono_hint = "the papers' presets, arrays and references need more than one"
        hint = "choose among them with --channels" if source.input_count > 1 else mono_hint
        raise DeviceError(f"{source.name} has {source.input_count} input channels, expected {required_count}: {hint}")
    port = _negotiate_format(source, "input", rate, required_count)
    if rate not in (None, port.rate):
        notices.append(f"{source.name} does not support {rate} Hz, so it runs at {port.rate} Hz")
    block_size = choose_block_size(plan_timing(settings, port.rate), options.block_size)
    if source.host_api == "JACK" and options.block_size is None:
        block_size = 0  # any other size adds a period of delay
    return Route(options=options, input=port, block_size=block_size, notices=notices)


def _plan_output(route: Route, sink: Device) -> Route:
    count = route.options.output_count
    if sink.output_count < count:
        raise DeviceError(
            f"{sink.name} has {sink.output_count} output channels, expected {count}: "
            "choose one talker with --talker or --toward, or give fewer --talkers"
        )
    indices = [0] * min(STEREO_CHANNEL_COUNT, sink.output_count) if count == 1 else [*range(count)]
    port = _negotiate_format(sink, "output", route.input.rate, len(indices))
    indices += [SILENT_CHANNEL] * (port.channel_count - len(indices))
    return route._replace(output=port, output_indices=tuple(indices))


def plan_route(options: LiveOptions, rate: int | None, previous: Route | None = None) -> Route:
    """Plan at `rate` if the input device supports it, and on the devices of `previous` if that is given.

    Only a named device plays, since a laptop's built-in microphones and loudspeakers would cause feedback.
    """
    pulse.disable_stream_moves()
    devices, name = portaudio.scan_devices(), options.device or options.input
    sources = _filter_same_device(devices, previous.input if previous and name else None)
    source = find_device(sources, name, "input", max(options.input_indices) + 1, needs_playback=bool(options.device))
    route = _plan_input(options, rate, source)
    if options.output == PIPE:
        return route
    if options.device and not options.output:
        if source.output_count:
            return _plan_output(route, source)
        if portaudio.probe_pcm(source, "output") == errno.EBUSY:
            return route._replace(playback_busy=True)
    if name := options.output or options.device:
        previous_output = previous.output if previous else None
        try:
            sink = find_device(_filter_same_device(devices, previous_output), name, "output")
        except DeviceUnavailableError:
            if options.output or previous_output:
                raise
        else:
            return _plan_output(route, sink)
    if not options.record:
        cause = f"{source.name} has no playback" if options.device else "no output was named"
        route.notices.append(f"{cause}, so nothing is played: add --output NAME, --output - or --record FILE")
    return route


def list_device_formats() -> list[tuple[Device, Port | None, Port | None]]:
    """Return every device, with the formats in which its input and its output would be opened."""

    def find_default(device: Device, direction: Direction) -> Port | None:
        return _find_format(device, direction, None, min(device.get_channel_count(direction), STEREO_CHANNEL_COUNT))

    devices = portaudio.scan_devices()
    return [(device, find_default(device, "input"), find_default(device, "output")) for device in devices]
