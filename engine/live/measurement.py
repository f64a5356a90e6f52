"""Short runs on a real device, for `doctor` and `profile`."""

import time
from dataclasses import replace

import numpy as np

from nullsteer.errors import DeviceError
from nullsteer.files.pcm import Audio
from nullsteer.live import portaudio
from nullsteer.live.devices import plan_route
from nullsteer.live.options import LiveOptions
from nullsteer.live.session import Session, copy_frames

CAPTURE_TIMEOUT_SECONDS = 10
PROBE_SECONDS = 1
PROBE_RMS = 0.05
SETTLING_SECONDS = 0.5
MAX_ROUND_TRIP_SECONDS = 1
MIN_PEAK_RATIO = 10  # of the cross-correlation's maximum to its mean


def open_session(options: LiveOptions) -> Session:
    return Session(portaudio.call_with_timeout(lambda: plan_route(options, options.rate)))


def capture_audio(session: Session, seconds: float, probe: Audio) -> Audio:
    """Play `probe`, and return the first `seconds` of a new session's inputs, (frames, channels)."""
    frame_count, deadline = int(seconds * session.rate), time.monotonic() + seconds + CAPTURE_TIMEOUT_SECONDS
    with session:
        portaudio.call_with_timeout(lambda: session.start_streams(session.route, probe))
        while session.frame_count < frame_count:
            if time.monotonic() > deadline:
                raise DeviceError(f"{session.route} delivers no audio: replug it, or restart the sound server")
            time.sleep(portaudio.POLL_INTERVAL_SECONDS)
            session.promote_threads()
    return copy_frames(session.shared.inputs, 0, frame_count)


def measure_loopback(options: LiveOptions) -> tuple[int, int, int]:
    """Return the device's rate, its block size, and its round trip through a loopback cable in frames."""
    with portaudio.release_on_exit():
        # One talker, as the device may have fewer outputs than there are talkers.
        session = open_session(replace(options, talker=1) if options.output_count > 1 else options)
        name = session.route.input.device.name
        if not session.route.is_duplex:
            raise DeviceError(f"{name} is not duplex: expected a sound card or JACK client that captures and plays")
        probe, start = np.zeros_like(session.shared.outputs), int(SETTLING_SECONDS * session.rate)
        noise = np.random.default_rng(0).normal(0, PROBE_RMS, PROBE_SECONDS * session.rate)
        probe[start : start + len(noise)] = noise[:, None]
        captured = capture_audio(session, SETTLING_SECONDS + PROBE_SECONDS + MAX_ROUND_TRIP_SECONDS, probe)[start:]
    spectra = np.fft.rfft(captured, axis=0) * np.fft.rfft(noise, len(captured)).conj()[:, None]
    correlation = np.abs(np.fft.irfft(spectra, axis=0)[: MAX_ROUND_TRIP_SECONDS * session.rate]).sum(1)
    if not correlation.max() > MIN_PEAK_RATIO * correlation.mean():
        raise DeviceError(f"{name} did not capture the probe noise: connect a cable from its output to its input")
    return session.rate, int(session.shared.capture.block_size[0]), int(correlation.argmax())
