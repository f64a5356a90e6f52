"""docs/robot.md: a six-channel array with two talkers and its own loudspeaker, through the real commands."""

import numpy as np
import pytest
import soundfile
from live.rigs import RESPEAKER, estimate_lag
from scipy.signal import resample_poly

from nullsteer import sounds
from nullsteer.config.arrays import ARRAYS
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate

RATE = 16_000
DEVICE_RATE = 48_000
SECONDS = 30
AZIMUTHS = 20, 140
LOUDSPEAKER_AZIMUTH = 260  # no talker is there
OPTIONS = "--input", "ReSpeaker", "--array", "respeaker-usb", "--output-rate", RATE, "--output", "-", "--raw-output"


@pytest.fixture(scope="module")
def room():
    """Return the loudspeaker signal, and the image of each source at each microphone. Each talker starts alone."""
    recordings = (soundfile.read(path) for path in sounds.VOICES.values())
    voices = [np.resize(resample_poly(voice, RATE, rate), SECONDS * RATE) for voice, rate in recordings]
    sources = [
        Talker(90 - AZIMUTHS[0], speaks=[(1, 4), (7, SECONDS)]),
        Talker(90 - AZIMUTHS[1], speaks=[(4, SECONDS)]),
        Talker(90 - LOUDSPEAKER_AZIMUTH, distance=0.2),
    ]
    array = Array(positions=[(x, y, 0) for x, y in ARRAYS["respeaker-usb"].microphones])
    return voices[2], simulate(Scene(sources, Room(), array, RATE, SECONDS), voices).images


def start_live(alsa, played, images, *options):
    microphones = images.sum(1) + np.random.default_rng(0).normal(0, 1e-4, (len(images), 4))
    channels = np.column_stack([microphones.mean(1), microphones, 0.5 * played])
    alsa.set_input(resample_poly(channels, DEVICE_RATE // RATE, 1))
    with (alsa.directory / "output").open("wb") as stdout:
        return alsa.start_live(*OPTIONS, "--state", alsa.directory / "seats.json", *options, stdout=stdout)


def stop_and_read_output(alsa, live, images):
    """Return the output, aligned with `images`."""
    status, output = live.stop_process(), np.fromfile(alsa.directory / "output", "<i2") / 2**15
    assert len(output) / RATE == pytest.approx(status["seconds"], abs=0.01)
    return output[estimate_lag(output, images[: len(output), :2, 0].sum(1)) :]


def compute_gain_db(output, images, talker, start, stop):
    """Return the SI-SDR gain over the talker's reference microphone."""
    span = slice(int(start * RATE), int(stop * RATE))
    scores = [(si_sdr(image[talker], output[span]), si_sdr(image[talker], image.sum(0))) for image in images[span].T]
    return np.subtract(*max(scores))


def test_live_selects_each_talker_by_azimuth_and_again_after_a_restart(alsa, room):
    played, images = room
    alsa.set_devices(RESPEAKER._replace(rate=DEVICE_RATE, other_rate=DEVICE_RATE))
    live, outputs, times = start_live(alsa, played, images, "--toward", AZIMUTHS[0]), [], [9]
    for azimuth, next_azimuth in zip(AZIMUTHS, [AZIMUTHS[1], LOUDSPEAKER_AZIMUTH], strict=True):
        status = live.wait_for_status(seconds=times[-1] + 4)
        outputs.append(status["chosen"])
        assert status["talkers"][status["chosen"] - 1]["degrees"] == pytest.approx(azimuth, abs=10)
        times.append(alsa.send_control("toward", next_azimuth)["seconds"] + 0.5)
    live.wait_for_status(seconds=times[-1] + 1.5)
    output = stop_and_read_output(alsa, live, images)
    gains = [compute_gain_db(output, images, talker, times[talker], times[talker] + 3.5) for talker in range(2)]
    assert min(gains) > 8
    assert abs(output[int(times[-1] * RATE) :]).max() < 1e-3

    # Both talk after half a second. The loudspeaker is quiet, as its echo is learned anew at each start.
    images = np.pad(images[16 * RATE :, :2], [(RATE // 2, 0), (0, 0), (0, 0)])
    live = start_live(alsa, np.zeros(len(images)), images, "--toward", AZIMUTHS[0])
    status = live.wait_for_status(seconds=2)
    assert status["chosen"] == outputs[0]
    assert status["talkers"][outputs[1] - 1]["degrees"] == pytest.approx(AZIMUTHS[1], abs=10)
    first_gain_db = compute_gain_db(stop_and_read_output(alsa, live, images), images, 0, 0.5, 1.5)
    assert first_gain_db > 3
