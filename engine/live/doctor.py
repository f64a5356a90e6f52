"""The checks of `nullsteer doctor`. A finding that is not ok includes a hint."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.errors import DeviceError, MissingDependencyError
from nullsteer.files.pcm import Audio
from nullsteer.graph.diagnostics import describe_wiring
from nullsteer.kernels.input.validity import find_unusable_channels
from nullsteer.live import host, portaudio
from nullsteer.live.measurement import capture_audio, open_session
from nullsteer.live.options import LiveOptions
from nullsteer.live.profiling import get_default_rate, profile_engine
from nullsteer.live.status import compute_peaks_db
from nullsteer.live.threads import start_daemon

CAPTURE_SECONDS = 3
PROFILED_SECONDS = 4
CLIPPING_AMPLITUDE = 0.999
MAX_CLIPPED_FRACTION = 1e-4
MAX_PEAK_DB = -1
MIN_PEAK_DB = -60
MEMORY_INFO_PATH = Path("/proc/meminfo")
MIN_AVAILABLE_MB = 400  # compiling the kernels takes nearly this much
MAX_TEMPERATURE_CELSIUS = 75  # a Raspberry Pi throttles from 80


class Finding(NamedTuple):
    grade: Literal["ok", "warning", "failed"]
    subject: str
    text: str


def _format_peaks(audio: Audio) -> str:
    return f"peaks of {', '.join(f'{peak:z.0f}' for peak in compute_peaks_db(audio))} dB"


def check_microphones(captured: Audio, settings: Settings) -> Iterator[Finding]:
    samples, channel_count = np.nan_to_num(captured).astype(float), captured.shape[1]
    if not samples.any():
        yield Finding("failed", "channels", "all are silent: unmute the input in alsamixer, and check the cables")
        return
    unusable_channels = find_unusable_channels((samples.T @ samples).ravel(), channel_count)
    fault_message = describe_wiring(unusable_channels, settings, channel_count)
    yield Finding("failed" if fault_message else "ok", "channels", fault_message or "each has its own signal")
    levels, peak_db = _format_peaks(captured), max(compute_peaks_db(captured))
    if (np.abs(samples) >= CLIPPING_AMPLITUDE).mean(0).max() > MAX_CLIPPED_FRACTION:
        yield Finding("failed", "level", "the input is clipping: turn its gain down")
    elif peak_db > MAX_PEAK_DB:
        yield Finding("warning", "level", f"{levels}: louder speech will clip, so turn the gain down")
    elif peak_db < MIN_PEAK_DB:
        yield Finding("warning", "level", f"{levels}: talk during the check, or turn up the gain or phantom power")
    else:
        yield Finding("ok", "level", f"{levels}, no clipping")


def _check_realtime_permission() -> Finding:
    if not host.IS_LINUX:
        return Finding("ok", "real time", "left to the system: nullsteer raises its priority on Linux only")
    if start_daemon(host.promote_thread, 0, "", host.AUDIO_PRIORITY).result():  # on a throwaway thread
        return Finding("ok", "real time", "this user may raise the audio's priority")
    hint = f"run it with `nullsteer service`, or allow rtprio {host.AUDIO_PRIORITY} in /etc/security/limits.conf"
    return Finding("warning", "real time", f"no permission, so other programs can cause dropouts: {hint}")


def _check_memory() -> Finding:
    if (available_mb := host.read_memory_mb(MEMORY_INFO_PATH, "MemAvailable")) is None:
        return Finding("ok", "memory", "measured on Linux only")
    text = f"{available_mb:.0f} of {host.read_memory_mb(MEMORY_INFO_PATH, 'MemTotal'):.0f} MB available"
    if available_mb < MIN_AVAILABLE_MB:
        hint = "close other programs, or add swap for the first run"
        return Finding("warning", "memory", f"{text}, and compiling takes up to {MIN_AVAILABLE_MB} MB: {hint}")
    return Finding("ok", "memory", text)


def _check_temperature() -> Finding:
    if (celsius := host.read_temperature()) is None:
        return Finding("ok", "temperature", "no sensor was found")
    text = f"{celsius:.0f} °C"
    if celsius > MAX_TEMPERATURE_CELSIUS:
        return Finding("warning", "temperature", f"{text}: throttling can cause dropouts, so add a heat sink or a fan")
    return Finding("ok", "temperature", text)


def run_checks(options: LiveOptions) -> Iterator[Finding]:
    """Yield each finding as soon as it is known. The output device plays only silence."""
    rate = options.rate or get_default_rate(options.settings)
    yield _check_memory()  # before the engine is allocated
    try:
        with portaudio.release_on_exit():
            yield Finding("ok", "PortAudio", portaudio.call_with_timeout(portaudio.get_version))
            session = open_session(options)
            rate = session.rate
            captured = capture_audio(session, CAPTURE_SECONDS, probe=np.zeros_like(session.shared.outputs))
        yield Finding("ok", "device", str(session.route))
        yield from (Finding("warning", "device", message) for message in session.route.warning_messages)
        microphones, references = np.hsplit(captured, [session.pipeline.channels.microphones])
        yield from check_microphones(microphones, session.options.settings)
        if references.size:
            text = _format_peaks(references) if references.any() else "silent: play something during the check"
            yield Finding("ok", "reference", text)
    except (MissingDependencyError, DeviceError) as error:
        yield Finding("failed", "device" if isinstance(error, DeviceError) else "PortAudio", str(error))
    yield _check_realtime_permission()
    profile = profile_engine(options.settings, rate, options.block_size, PROFILED_SECONDS)
    yield Finding("ok" if profile.safe else "warning", "processor", profile.verdict)
    yield _check_temperature()  # after the load of profiling
