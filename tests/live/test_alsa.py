"""USB and on-board cards as the real ALSA and PortAudio present them."""

import re
import time

import numpy as np
import pytest
from live.rigs import NULLSTEER, RESPEAKER, TIMEOUT_SECONDS, Pcm, make_speech, wait_until

INTERFACE = Pcm(1, 0, "Scarlett 2i2 USB", "USB Audio", 2, 2, "S32_LE")
MONO_WEBCAM, STEREO_WEBCAM = Pcm(0, 0, "USB Camera", "USB Audio", 1, 0), Pcm(3, 0, "Webcam C920", "USB Audio", 2, 0)
ADAPTER = Pcm(4, 0, "Dongle", "USB Audio", 0, 2)
HDMI = Pcm(5, 0, "vc4-hdmi-0", "MAI PCM i2s-hifi-0", 0, 2, "IEC958_SUBFRAME_LE")


def wait_for_log(live, expected_text):
    return wait_until(lambda: [line for line in live.log_lines if expected_text in line])


def test_live_prefers_an_interface_to_webcams_across_replugs(alsa):
    alsa.set_devices(MONO_WEBCAM)
    live = alsa.start_live("--device", "USB")
    assert "with 2 channels" in live.wait_for_status("waiting")["problem"]
    alsa.set_devices(MONO_WEBCAM, INTERFACE, STEREO_WEBCAM)
    status = live.wait_for_status()
    assert (status["device"], status["rate"]) == ("Scarlett 2i2 USB: Audio (hw:1,0)", 48_000)

    alsa.set_devices(MONO_WEBCAM, STEREO_WEBCAM)
    live.wait_for_status("waiting")
    time.sleep(1)  # two more scans
    assert live.events[-1]["state"] == "waiting"
    alsa.set_devices(STEREO_WEBCAM, INTERFACE._replace(card=7))
    assert live.wait_for_status()["device"] == "Scarlett 2i2 USB: Audio (hw:7,0)"


def test_live_waits_for_a_busy_output_and_uses_no_other(alsa):
    alsa.set_devices(INTERFACE._replace(busy=2), ADAPTER)
    live = alsa.start_live("--device", "USB")
    wait_for_log(live, "another program plays on Scarlett")
    assert not any("playing on" in line for line in live.log_lines)
    alsa.set_devices(INTERFACE, ADAPTER)
    wait_for_log(live, "playing on Scarlett")


def test_live_distinguishes_a_busy_pcm_from_another_of_the_same_name(alsa):
    headset, built_in = Pcm(0, 0, "sof-hda-dsp", "-", 2, 2), Pcm(0, 6, "sof-hda-dsp", "-", 2, 0)
    alsa.set_devices(headset, built_in._replace(busy=1))
    live = alsa.start_live("--input", "sof-hda-dsp: - (hw:1,6)")
    live.wait_for_status("waiting")
    alsa.set_devices(headset, built_in)
    assert live.wait_for_status()["device"] == "sof-hda-dsp: - (hw:0,6)"


def test_live_reports_a_plausible_delay_between_two_devices(alsa):
    alsa.set_devices(INTERFACE, ADAPTER)
    assert (
        10 < alsa.start_live("--input", "scarlett", "--output", "dongle").wait_for_status(seconds=1)["delay_ms"] < 500
    )


def test_live_closes_an_unplugged_device_within_a_few_polls(alsa):
    """PortAudio busy-waits until then. A status is printed every fifth poll, so counting them needs no timer."""
    alsa.set_devices(INTERFACE)
    live = alsa.start_live("--device", "scarlett")
    live.wait_for_status()
    alsa.set_devices()
    seconds = live.wait_for_status("waiting")["seconds"]
    assert sum((event.get("state"), event["seconds"]) == ("running", seconds) for event in live.events) <= 3


def test_devices_and_live_report_that_hdmi_supports_no_pcm_format(alsa):
    alsa.set_devices(INTERFACE, HDMI)
    listing = alsa.run_command(NULLSTEER, "devices").stdout
    assert re.search("Scarlett.* 48000 +--device", listing) and re.search("vc4-hdmi.* nothing: it supports no", listing)
    result = alsa.run_command(NULLSTEER, "live", "--input", "scarlett", "--output", "hdmi")
    assert result.returncode == 5 and "no PCM format" in result.stderr


def test_live_skips_the_processed_channel_of_a_respeaker(alsa):
    alsa.set_devices(RESPEAKER)
    alsa.set_input(np.random.default_rng(0).uniform(-1, 1, (16_000, 6)) * [0.9, 0.1, 0.01, 0, 0, 0])
    live = alsa.start_live("--input", "respeaker")
    assert live.wait_for_status(seconds=0.3)["microphones_db"] == pytest.approx([-20, -40], abs=0.2)
    assert "--array respeaker-usb" in live.log_lines[0]


@pytest.mark.parametrize("option", ["--output-rate", "--rate"])
def test_live_resamples_raw_output_to_a_rate_that_the_device_lacks(alsa, option):
    alsa.set_devices(INTERFACE)
    alsa.set_input(make_speech(1) + 0.2 * np.sin(2 * np.pi * 1000 / 48_000 * np.arange(48_000))[:, None])
    with (alsa.directory / "pipe").open("wb") as stdout:
        options = option, 16_000, "--talker", 1, "--output", "-", "--raw-output", "--duration", 1
        live = alsa.start_live("--input", "scarlett", "--set", "crosstalk.enabled=false", *options, stdout=stdout)
    assert live.process.wait(TIMEOUT_SECONDS) == 0
    piped = np.fromfile(alsa.directory / "pipe", "<i2")
    assert len(piped) / 16_000 == pytest.approx(live.events[-1]["seconds"], abs=0.01)
    assert np.abs(np.fft.rfft(piped, 16_000)).argmax() == 1000
