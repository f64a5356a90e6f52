"""The first paper's crosstalk filter, and speech activity."""

from typing import Any

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.graph.player import process_blocks
from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import add_ring, create_state
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.papers import crosstalk
from nullsteer.kernels.papers.level_detector import LevelDetector, detect_speech
from nullsteer.kernels.render.activity import Activity, update_activity
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Double1, Real1, Real2, aligned_copy

POWER_SECONDS = 10  # time constant of the power that the crosstalk filter's δ is relative to
MIN_TAP_SPACING_MS = 8  # of the crosstalk filter


def get_postfilter_timing(settings: Settings, timing: Timing) -> tuple[int, int]:
    """The hop, and the synthesis window's length."""
    delay_ms = settings.postfilter_delay_ms
    hop = timing.round_to_blocks(min(settings.crosstalk.hop_ms, delay_ms / 2))
    return hop, max(timing.round_to_blocks(delay_ms), 2 * hop)


def get_crosstalk_window(settings: Settings, timing: Timing) -> tuple[Any, int, int]:
    """The analysis window, the hop, and the synthesis window's length."""
    hop, length = get_postfilter_timing(settings, timing)
    size = max(timing.round_to_blocks(settings.crosstalk.frame_ms), length)
    return stft.hann_window(size) if length == size else stft.asymmetric_window(size, length // 2), hop, length


def add_crosstalk_filter(tables: StageTables, settings: Settings, source: Signal, capacity: int) -> Signal:
    timing, options = tables.timing, settings.crosstalk
    window, hop, length = get_crosstalk_window(settings, timing)
    sizes = {"outputs": len(source.ring), "bins": fft.get_padded_bin_count(len(window)), "taps": options.taps}
    stride = max(1, round(timing.to_samples(MIN_TAP_SPACING_MS) / hop))
    model = create_state(
        tables,
        crosstalk.CrosstalkModel,
        stride=stride,
        step=options.step,
        delta=options.delta,
        forgetting_factor=1 - hop / timing.rate / POWER_SECONDS,
        history_frames=options.taps * stride,
        **sizes,
    )
    state = create_state(
        tables,
        crosstalk.CrosstalkFilter,
        lag=source.lag + hop,
        floor=options.floor,
        source=source.ring,
        window=aligned_copy(window),
        model=model,
        synthesis=stft.create_synthesis(window, hop, length, create_ring(len(source.ring), capacity)),
        **sizes,
    )
    tables.audio.add_stage(crosstalk.filter_crosstalk, state)
    return Signal(ring=state.synthesis.target, lags=source.lags | {"crosstalk filter": length - timing.block_size})


def filter_crosstalk(settings: Settings, timing: Timing, talkers: Real2) -> Real2:
    """Run the crosstalk filter on a whole signal, (talkers, samples)."""
    tables, capacity = StageTables(timing, len(talkers)), 2 * len(get_crosstalk_window(settings, timing)[0])
    source = Signal(ring=add_ring(tables, tables.input_buffer, capacity), lags={})
    output = add_crosstalk_filter(tables, settings, source, capacity)
    engine, latency = tables.build_engine(output.ring), output.lag + timing.block_size
    return np.concatenate([*process_blocks(engine, latency, [np.ascontiguousarray(talkers.T)])]).T


def add_activity(tables: StageTables, probabilities: Real1, speech_seconds: Double1) -> Activity:
    count = len(probabilities)
    state = create_state(tables, Activity, probabilities=probabilities, speech_seconds=speech_seconds, outputs=count)
    tables.audio.add_stage(update_activity, state)
    return state


def add_level_detector(tables: StageTables, talkers: Signal) -> Real1:
    """Returns each talker's speech probability, for presets without the network."""
    state = create_state(tables, LevelDetector, lag=talkers.lag, source=talkers.ring, outputs=len(talkers.ring))
    tables.audio.add_stage(detect_speech, state)
    return state.speech
