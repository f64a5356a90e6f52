"""The linear renderers, which apply the worker's (talkers, mics, bins) matrices to the audio."""

import math
from collections.abc import Sequence

from nullsteer.config.settings import Settings
from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import create_state
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp import stft
from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.render import causal_fir, convolution, stft_renderer
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.schedule import RESULT_SLOTS
from nullsteer.kernels.runtime.state import Complex3, Real2, aligned_copy

FIT_SECONDS = 1.6  # time constant of the input covariance on which the causal filters are fitted


def get_renderer_lags(settings: Settings, timing: Timing) -> dict[str, int]:
    if settings.renderer == "stft":
        return {"held back": timing.delay_samples, "renderer's frame": timing.frame - timing.block_size}
    return {"held back": timing.delay_samples, "filters' look-ahead": _get_lookahead(settings, timing)}


def _get_lookahead(settings: Settings, timing: Timing) -> int:
    return min(timing.to_samples(settings.fir.lookahead_ms), timing.frame // 2)


def add_renderer(
    tables: StageTables,
    settings: Settings,
    microphones: Real2,
    spectra: Complex3,
    demixing: Complex3,
    reference_mics: Sequence[int],
    capacity: int,
) -> Signal:
    """Earlier stages of the worker fill `spectra` and `demixing`. Each talker starts as its reference microphone."""
    timing, target, (talkers, mics, bins) = tables.timing, create_ring(len(demixing), capacity), demixing.shape
    if settings.renderer == "stft":
        window = stft.hann_window(timing.frame)
        renderer = create_state(
            tables,
            stft_renderer.StftRenderer,
            delay_samples=timing.delay_samples,
            source=microphones,
            window=aligned_copy(window),
            demixing=demixing,
            slots=aligned_copy([create_selections(reference_mics, mics, bins)] * RESULT_SLOTS),
            synthesis=stft.create_synthesis(window, timing.hop, timing.frame, target),
            talkers=talkers,
            mics=mics,
            size=timing.frame,
            bins=bins,
        )
        tables.worker.add_stage(stft_renderer.publish_matrices, renderer)
        tables.audio.add_stage(stft_renderer.apply_matrices, renderer)
    else:
        fit = _add_causal_fit(tables, settings, spectra, demixing, reference_mics)
        filters = convolution.create_convolution(
            taps=fit.taps,
            block_size=timing.block_size,
            counters=tables.counters,
            delay_samples=timing.delay_samples,
            ramp_samples=min(timing.to_samples(settings.fir.ramp_ms), timing.period),
            source=microphones,
            target=target,
            versions=fit.versions,
        )
        convolution.set_initial_delay(filters, reference_mics, fit.lookahead)
        tables.worker.add_stage(convolution.partition_taps, filters)
        tables.audio.add_stage(convolution.convolve_block, filters)
    return Signal(ring=target, lags=get_renderer_lags(settings, timing))


def _add_causal_fit(
    tables: StageTables, settings: Settings, spectra: Complex3, demixing: Complex3, reference_mics: Sequence[int]
) -> causal_fir.CausalFit:
    timing, lookahead = tables.timing, _get_lookahead(settings, tables.timing)
    block_count = math.ceil((lookahead + timing.to_samples(settings.fir.tail_ms)) / timing.block_size)
    fit = causal_fir.create_causal_fit(
        demixing=demixing,
        reference_mics=reference_mics,
        frame=timing.frame,
        size=timing.fitted_size,
        lookahead=lookahead,
        length=min(block_count * timing.block_size, timing.frame),
        spectra=spectra,
        steps=settings.fir.steps,
        forgetting_factor=1 - timing.grid.get_alpha(FIT_SECONDS),
    )
    tables.worker.add_stage(causal_fir.fit_causal_filters, fit)
    return fit
