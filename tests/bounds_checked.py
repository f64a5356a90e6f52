"""Random settings, rates, channel counts and lengths. test_any_settings.py runs these; to try more of them:

CASES=1000 NUMBA_BOUNDSCHECK=1 pytest tests/bounds_checked.py
"""

import math
import os
import random
import sys
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from msgspec import inspect
from numpy.testing import assert_allclose
from scenes import load_double_talk

from nullsteer import NullsteerError, Separator, separate
from nullsteer.config.limits import MAX_RATE, MAX_SPACING_METRES, MAX_TALKERS, MIN_RATE, MIN_SPACING_METRES
from nullsteer.config.settings import Settings
from nullsteer.graph.channels import get_max_microphones, plan_channels
from nullsteer.kernels.runtime.schedule import process_audio
from nullsteer.kernels.stream.beamformer import update_beamformers

CASES = int(os.environ.get("CASES", 60))
SPEECH = load_double_talk()[0]
MAX_SAMPLES = 40_000  # of all channels together: a case takes a fraction of a second

# An exception inside a stage cannot leave its C function: Python only reports it, and pytest then only warns.
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*(the input|channel|talker|microphones):UserWarning")


def draw_between(rng, low, high):
    """Often at a limit, and else as likely in any octave."""
    lowest = low or high / 1000
    return rng.choice([low, low, high, *[lowest * (high / lowest) ** rng.random()] * 4])


def draw_value(rng, kind):
    match kind:
        case inspect.Metadata():
            return draw_value(rng, kind.type)
        case inspect.StructType():
            return {field.name: draw_value(rng, field.type) for field in kind.fields}
        case inspect.LiteralType():
            return rng.choice(kind.values)
        case inspect.BoolType():
            return rng.random() < 0.5
        case inspect.IntType():
            return round(draw_between(rng, kind.ge, kind.le))
        case inspect.FloatType():
            return draw_between(rng, kind.ge, kind.le)


def draw_case(rng, driver, crosstalk=None, **fixed):
    """Settings that validation accepts, and a rate and a channel count that they accept."""
    schema = inspect.type_info(Settings)
    fixed |= {
        "driver": driver,
        "spacing": rng.choice([None, draw_between(rng, MIN_SPACING_METRES, MAX_SPACING_METRES)]),
    }
    fixed["learner"] = "tracker" if driver == "offline" else rng.choice(["tracker", "blockwise", "decorrelation"])
    fixed.setdefault(
        "talkers", rng.choice([None, rng.randint(1, MAX_TALKERS)]) if fixed["learner"] == "tracker" else None
    )
    rate = rng.choice([MIN_RATE, 16_000, 44_100, round(draw_between(rng, MIN_RATE, MAX_RATE))])
    while True:
        content = draw_value(rng, schema) | fixed
        content["crosstalk"] |= {"delay_ms": rng.choice([None, draw_between(rng, 2, 512)])} | (crosstalk or {})
        with suppress(msgspec.ValidationError, NullsteerError):
            settings = msgspec.convert(content, Settings)
            channels = rng.randint(2, get_max_microphones(settings))
            plan_channels(settings, rate, channels)
            return settings, rate, channels


def draw_audio(rng, length, channels):
    """Speech with a little noise, at any level, and at times with a gap of digital silence."""
    start, noise = rng.randrange(len(SPEECH)), np.random.default_rng(0).normal(0, 1e-3, (length, channels))
    rows = start + np.add.outer(np.arange(length), np.arange(channels) // 2 * 5000)
    audio = (SPEECH[rows % len(SPEECH), np.arange(channels) % 2] + noise) * rng.choice([1e-6, 1, 1, 2**31])
    audio[rng.randrange(2 * length) :][: length // 3] = 0
    return audio.astype(np.float32)


def create_burst(rate, channels, start, length, peak=1):
    """Noise that is too short to be a DC offset."""
    audio = np.zeros((start + rate // 16 + length, channels), np.float32)
    audio[start:][: rate // 16] = np.random.default_rng(0).uniform(-peak, peak, (rate // 16, channels))
    return audio


def test_stage_reports_an_index_out_of_bounds(monkeypatch):
    separator, reports = Separator(16_000), []
    monkeypatch.setattr(sys, "unraisablehook", reports.append)
    tables = separator.pipeline.tables
    (state,) = (packed.state for step, packed in tables.worker.stages if step is update_beamformers)
    tables.worker.add_stage(update_beamformers, state._replace(level=state.level[:-1]))
    engine = tables.build_engine(tables.input_buffer.repeat(2, axis=1))
    process_audio(engine.address, SPEECH[:16_000], np.empty_like(SPEECH[:16_000]), True)
    assert {report.exc_type for report in reports} == {IndexError}


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("driver", ["stream", "offline"])
def test_separate_output_is_finite(driver, seed):
    rng = random.Random(seed)
    settings, rate, channels = draw_case(rng, driver)
    print(settings, rate, channels)
    two_jobs = 2 * Separator(rate, channels, settings).pipeline.timing.period if driver == "stream" else 0
    length = math.ceil(draw_between(rng, 1, MAX_SAMPLES / channels)) + rng.choice([0, two_jobs, two_jobs])
    talkers = separate(draw_audio(rng, length, channels), rate, settings)
    assert talkers.shape == (length, settings.talkers or channels)
    assert np.isfinite(talkers).all()


@pytest.mark.parametrize("seed", range(CASES // 20))
def test_separate_output_is_finite_across_offline_windows(seed):
    rng = random.Random(seed)
    options = {"window_s": 8, "passes": 1}
    settings, _, channels = draw_case(rng, "offline", {"enabled": False}, offline=options)
    print(settings, channels)
    audio = draw_audio(rng, rng.randint(11 * MIN_RATE, 17 * MIN_RATE), channels)
    assert np.isfinite(separate(audio, MIN_RATE, settings)).all()


@pytest.mark.parametrize("seed", range(CASES))
def test_separator_without_adaptation_only_delays_by_its_latency(seed):
    rng = random.Random(seed)
    settings, rate, channels = draw_case(
        rng, "stream", {"step": 0, "method": "paper"}, gate=False, talkers=None, dereverb=False
    )
    print(settings, rate, channels)
    separator = Separator(rate, channels, settings)
    audio = create_burst(rate, channels, rng.randrange(rate // 10), separator.latency, peak=0.2)  # no corruption
    audio[:, 1] *= seed % 2  # a dead channel sends the microphones along their own path
    out = np.empty_like(audio)
    process_audio(separator.pipeline.engine.address, audio, out, False)
    assert_allclose(out, np.roll(audio, separator.latency, axis=0), atol=2e-4)


@pytest.mark.parametrize("seed", range(CASES // 4))
def test_separate_passes_a_faulty_input_through_aligned(seed):
    rng = random.Random(seed)
    settings, rate, channels = draw_case(rng, "offline", talkers=None)
    print(settings, rate, channels)
    audio = create_burst(rate, channels, 0, rng.randrange(100))
    audio[:, 1], ramp = 0, rate // 40
    assert_allclose(separate(audio, rate, settings)[ramp:], audio[ramp:], atol=1e-5)
