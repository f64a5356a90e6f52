"""All use of sounddevice, including its private API. Any call may hang once a sound server has stalled or died."""

import atexit
import ctypes
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Literal, NamedTuple

from nullsteer.errors import DeviceError, MissingDependencyError
from nullsteer.live.threads import start_daemon

POLL_INTERVAL_SECONDS = 0.05
OPEN_TIMEOUT_SECONDS = 40  # longer than PulseAudio's own timeout
CLOSE_TIMEOUT_SECONDS = 2
BUFFERED_BLOCK_COUNT = 2
ALSA_ADDRESS = re.compile(r"\s*\((hw:\d+,(\d+))\)")  # the card's number and the PCM's
ALSA_STREAMS = {"output": 0, "input": 1}
ALSA_NONBLOCK = 1
STARTUP_ERROR = "PortAudio cannot start ({}): check the sound server"

Direction = Literal["input", "output"]

_call_lock = threading.Lock()  # PortAudio is not thread-safe
_streams: list[tuple[Any, object]] = []  # each keeps its callback's state alive


class DeviceUnavailableError(DeviceError):
    """A later attempt may succeed."""


class DeviceTimeoutError(DeviceError):
    """A call hangs, so only a new process can use PortAudio again."""


class Device(NamedTuple):
    device_index: int  # valid until `release_devices`
    name: str
    host_api: str  # such as ALSA or JACK
    input_count: int
    output_count: int
    rate: int  # its default, or PortAudio's guess
    is_default_input: bool = False
    on_default_host_api: bool = True

    @property
    def is_direct(self) -> bool:
        """Whether it has a steady clock, unlike PulseAudio or PipeWire behind ALSA."""
        return self.host_api == "JACK" or self.alsa_address is not None

    @property
    def alsa_address(self) -> str | None:
        return match[1] if (match := ALSA_ADDRESS.search(self.name)) else None

    @property
    def stable_name(self) -> str:
        return get_stable_name(self.name)

    def get_channel_count(self, direction: Direction) -> int:
        return self.input_count if direction == "input" else self.output_count


class Port(NamedTuple):
    """One direction of a device, in a format that it supports."""

    device: Device
    rate: int
    channel_count: int


def get_stable_name(name: str) -> str:
    """Casefold `name` and remove ALSA's card number, which changes at a reboot or a replug. The PCM's number stays."""
    return ALSA_ADDRESS.sub(r" (hw:,\2)", name).strip().casefold()


def call_with_timeout[Result](
    function: Callable[[], Result], on_poll: Callable[[], None] = lambda: None, timeout: float = OPEN_TIMEOUT_SECONDS
) -> Result:
    """Call `function` on a thread that is abandoned after `timeout` seconds, and call `on_poll` while waiting."""

    def call_locked() -> Result:
        with _call_lock:
            return function()

    future, remaining = start_daemon(call_locked), timeout
    while not wait([future], POLL_INTERVAL_SECONDS).done:
        on_poll()
        if (remaining := remaining - POLL_INTERVAL_SECONDS) < 0:
            raise DeviceTimeoutError(f"PortAudio hung for {timeout} s: restart the sound server, or replug the device")
    return future.result()


@cache
def _load_sounddevice() -> Any:
    try:
        import sounddevice
    except (OSError, ImportError) as error:
        hint = "on Debian or Raspberry Pi OS run sudo apt install libportaudio2"
        raise MissingDependencyError(f"audio devices need PortAudio ({error}): {hint}") from error
    except Exception as error:  # the import starts PortAudio, and PortAudioError is lost with the failed module
        raise DeviceUnavailableError(STARTUP_ERROR.format(error)) from error
    atexit.unregister(sounddevice._exit_handler)  # it would hang whenever `release_devices` has
    return sounddevice


def get_version() -> str:
    return str(_load_sounddevice().get_portaudio_version()[1]).partition(",")[0]


def scan_devices() -> list[Device]:
    """Return the devices that existed at the first scan since `release_devices`."""
    sounddevice = _load_sounddevice()
    try:
        if not sounddevice._initialized:
            sounddevice._initialize()
    except sounddevice.PortAudioError as error:
        raise DeviceUnavailableError(STARTUP_ERROR.format(error)) from error
    return [
        Device(
            device_index=info["index"],
            name=info["name"],
            host_api=sounddevice.query_hostapis(info["hostapi"])["name"].split()[0],
            input_count=info["max_input_channels"],
            output_count=info["max_output_channels"],
            rate=round(info["default_samplerate"]),
            is_default_input=info["index"] == sounddevice.default.device["input"],
            on_default_host_api=info["hostapi"] == sounddevice.default.hostapi,
        )
        for info in sounddevice.query_devices()
    ]


def supports_format(direction: Direction, port: Port) -> bool:
    check_settings = getattr(_load_sounddevice(), f"check_{direction}_settings")
    with suppress(_load_sounddevice().PortAudioError):
        check_settings(port.device.device_index, port.channel_count, "float32", samplerate=port.rate)
        return True
    return False


def probe_pcm(device: Device, direction: Direction) -> int | None:
    """Return the errno of opening an ALSA device, or None for others. PortAudio reports a busy PCM as absent."""
    if device.alsa_address is None:
        return None
    ctypes.CDLL("libasound.so.2", ctypes.RTLD_GLOBAL)
    alsa, pcm = ctypes.CDLL(None), ctypes.c_void_p()  # resolves the same symbols as PortAudio does
    result = alsa.snd_pcm_open(ctypes.byref(pcm), device.alsa_address.encode(), ALSA_STREAMS[direction], ALSA_NONBLOCK)
    if result == 0:
        alsa.snd_pcm_close(pcm)
    return -result


def start_stream(ports: dict[Direction, Port], block_size: int, callback_address: int, state: Any) -> None:
    """Run a C callback on the packed `state` until `release_devices`. With `block_size` 0 the device chooses."""
    sounddevice = _load_sounddevice()
    pair = [ports.get("input") or ports["output"], ports.get("output") or ports["input"]]  # it ignores an unused entry
    try:
        stream = sounddevice._StreamBase(
            "duplex" if len(ports) == 2 else next(iter(ports)),
            samplerate=pair[0].rate,
            blocksize=block_size,
            device=[port.device.device_index for port in pair],
            channels=[port.channel_count for port in pair],
            dtype="float32",
            latency=BUFFERED_BLOCK_COUNT * block_size / pair[0].rate,
            callback=callback_address,
            userdata=sounddevice._ffi.cast("void*", state.address),
        )
        _streams.append((stream, state))
        stream.start()
    except sounddevice.PortAudioError as error:
        message = f"{pair[0].device.name} cannot be opened ({error}): is another program using it?"
        raise DeviceUnavailableError(message) from error


def release_devices() -> None:
    """Close every stream and terminate PortAudio, so that the next scan sees replugged devices."""
    for stream, _ in reversed(_streams):
        stream.abort()
        stream.close()
    _streams.clear()
    if _load_sounddevice.cache_info().currsize and _load_sounddevice()._initialized:
        _load_sounddevice()._terminate()


@contextmanager
def release_on_exit() -> Iterator[None]:
    """Wrap all use of devices."""
    try:
        yield
    finally:
        call_with_timeout(release_devices, timeout=CLOSE_TIMEOUT_SECONDS)
