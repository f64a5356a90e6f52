import json
import os

import numpy as np
import pytest
from typer.testing import CliRunner

from nullsteer import Separator
from nullsteer.cli import build_app
from nullsteer.config.loading import load_settings
from nullsteer.errors import SettingsError
from nullsteer.kernels.runtime import cache
from nullsteer.live import doctor, host, portaudio, profiling
from nullsteer.live.options import LiveOptions
from nullsteer.live.profiling import (
    TimeStatistics,
    get_default_rate,
    profile_engine,
    summarize_times,
)


@pytest.mark.parametrize("preset", ["live", "blockwise"])
def test_profile_engine_lists_every_stage_and_adds_up_the_delay(preset):
    profile, separator = profile_engine(load_settings(preset), 16_000, 64, 1), Separator(16_000, preset=preset)
    tables = separator.pipeline.tables
    assert [stage.name for stage in profile.stages] == [
        *tables.audio.stage_names,
        "copy_and_limit",
        *tables.worker.stage_names,
    ]
    assert profile.load == pytest.approx(sum(stage.load for stage in profile.stages)) and profile.load > 0
    assert profile.round_trip_ms == pytest.approx(sum(profile.delays_ms.values())) == (separator.latency + 128) / 16
    assert profile.callback.deadline_ms == 4
    assert profile.learner.deadline_ms == (tables.timing.deadline - 64) / 16


def test_summarize_times_returns_percentiles_in_milliseconds():
    assert summarize_times(range(0, 1_000_001, 1000), 0.002) == TimeStatistics(0.5, 0.999, 1, 2)


@pytest.mark.parametrize(
    ("callback_ms", "job_fraction", "min_safe_size", "expected_text"),
    [
        (1, 0.5, 32, "it runs"),
        (4, 0.1, 128, "it runs"),
        (4.1, 0.1, 256, "use --block 256"),
        (1, 0.51, None, "no block is safe"),
    ],
)
def test_profile_engine_requires_half_of_each_deadline_to_be_spare(
    monkeypatch, callback_ms, job_fraction, min_safe_size, expected_text
):
    def time_engine(pipeline, block_size, seconds):
        """Every callback takes `callback_ms`, and every job `job_fraction` of its deadline."""
        _, _, wall_ns = real_time_engine(pipeline, block_size, seconds)
        return [1e6 * callback_ms], [1e9 * job_fraction * (pipeline.timing.deadline - block_size) / 16_000], wall_ns

    real_time_engine = profiling._time_engine
    monkeypatch.setattr(profiling, "_time_engine", time_engine)
    profile = profile_engine(load_settings("blockwise"), 16_000, 128, 0.01)
    assert expected_text in profile.verdict and profile.smallest_safe_block == min_safe_size


def test_profile_prints_every_section():
    table = CliRunner().invoke(build_app(), ["profile", "--seconds", "1", "--rate", "16000"]).output
    assert all(expected_text in table for expected_text in ("convolve", "99.9%", "round trip", "memory", "verdict"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, 48_000),
        ({"array": "respeaker-hat"}, 48_000),
        ({"array": "respeaker-usb"}, 16_000),
        ({"array": "respeaker-usb", "channels": "2,4"}, 16_000),
        ({"array": "respeaker-xvf3800"}, 16_000),
    ],
)
def test_get_default_rate_is_the_rate_of_a_named_array(overrides, expected):
    assert get_default_rate(load_settings(overrides=overrides)) == expected


@pytest.mark.skipif(not host.IS_LINUX, reason="memory is measured on Linux only")
def test_profile_excludes_the_memory_of_compiling(monkeypatch):
    ballast_mb = np.ones(400_000_000, np.uint8).nbytes / 1e6  # raises this process's peak, as compiling does
    monkeypatch.setattr(cache, "get_last_save_time", iter(range(2)).__next__)
    output = CliRunner().invoke(build_app(), ["profile", "--json", "--seconds", "0.1", "--rate", "16000"]).stdout
    assert 50 < json.loads(output)["memory_mb"] < ballast_mb


def test_profile_engine_rejects_zero_seconds():
    with pytest.raises(SettingsError, match="--seconds"):
        profile_engine(load_settings(), 16_000, None, 0)


def test_profile_and_doctor_use_no_linux_api_on_other_systems(monkeypatch):
    monkeypatch.setattr(host, "IS_LINUX", False)
    monkeypatch.delattr(os, "sched_getparam", raising=False)
    monkeypatch.setattr(portaudio, "get_version", lambda: "any")
    monkeypatch.setattr(portaudio, "scan_devices", list)
    monkeypatch.setattr(doctor, "PROFILED_SECONDS", 0.1)
    findings = {
        finding.subject: finding.text for finding in doctor.run_checks(LiveOptions(load_settings(), rate=16_000))
    }
    assert "Linux only" in findings["real time"] and "processor" in findings
    assert profile_engine(load_settings(), 16_000, None, 0.1).memory_mb is None


@pytest.mark.skipif(not host.IS_LINUX, reason="memory is measured on Linux only")
@pytest.mark.parametrize(
    ("available_kib", "millidegrees", "expected"),
    [(800_000, 52_100, ["ok", "819 of 1024 MB", "52 °C"]), (200_000, 81_000, ["warning", "205 of 1024 MB", "81 °C"])],
)
def test_doctor_json_reports_memory_and_temperature(monkeypatch, tmp_path, available_kib, millidegrees, expected):
    (tmp_path / "meminfo").write_text(f"MemTotal:  1000000 kB\nMemFree: 1 kB\nMemAvailable:  {available_kib} kB\n")
    for index, value in enumerate([30_000, millidegrees, ""]):
        (tmp_path / f"thermal_zone{index}").mkdir()
        (tmp_path / f"thermal_zone{index}/temp").write_text(f"{value}\n")
    monkeypatch.setattr(doctor, "MEMORY_INFO_PATH", tmp_path / "meminfo")
    monkeypatch.setattr("nullsteer.live.host.THERMAL_DIRECTORY", tmp_path)
    monkeypatch.setattr(doctor, "PROFILED_SECONDS", 0.1)
    monkeypatch.setattr(portaudio, "get_version", lambda: "any")
    monkeypatch.setattr(portaudio, "scan_devices", list)
    result = CliRunner().invoke(build_app(), ["doctor", "--json", "--rate", "16000"])
    report = json.loads(result.stdout)
    findings = {finding["subject"]: finding for finding in report["findings"]}
    assert (report["ready"], findings["device"]["grade"], result.exception.exit_code) == (False, "failed", 5)
    grade, *texts = expected
    for subject, text in zip(["memory", "temperature"], texts, strict=True):
        assert (findings[subject]["grade"], findings[subject]["text"][: len(text)]) == (grade, text)
