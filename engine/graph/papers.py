"""The worker's stages for the papers' methods: from spectra to aligned and scaled demixing matrices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.graph.geometry import get_max_delay
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp import stft
from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND
from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.papers import decorrelation, ica, output_order, permutation, scaling, tdoa
from nullsteer.kernels.papers.envelopes import create_envelopes
from nullsteer.kernels.papers.long_term_spectrum import create_long_term_spectrum
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import Complex3, Real1, Real2, Real3, aligned_copy, aligned_zeros

DEFAULT_SPACING_METRES = 0.04  # for the initial matrices
INITIAL_NULL_SINE = 0.6  # the initial nulls point 37° to either side
INITIAL_NULL_DEPTH = 0.97  # below 1, so that the two rows differ where their phases coincide
START_HZ = 600.0, 1200.0  # between these, the weight of `decorrelation.start` is interpolated...
START_EXPONENTS = 1.0, 0.26  # ...between these exponents
MIN_LAG_COUNT = 1024


class Estimator(NamedTuple):
    step: Callable[[Any], None]
    state: Any  # its field `w` is (talkers, mics, bins)
    talker_state: Real3 | None = None  # (talkers, any, bins), permuted with `w`
    correlation: Real3 | None = None  # of the envelopes


class PaperStages(NamedTuple):
    estimator: Estimator
    directions: tdoa.Directions
    demixing: Complex3

    @property
    def delays(self) -> Real1:
        """Seconds by which each output's talker reaches the first microphone after the second."""
        return self.directions.delay[:, 0]


def _get_initial_delays(settings: Settings, count: int) -> Any:
    return np.linspace(-1, 1, count) * INITIAL_NULL_SINE * (settings.spacing or DEFAULT_SPACING_METRES) / SPEED_OF_SOUND


def _create_ica(settings: Settings, timing: Timing, spectra: Complex3) -> Estimator:
    options, (frames, _, bins) = settings.blockwise, spectra.shape
    left, right = np.exp(2j * np.pi * np.outer(_get_initial_delays(settings, 2), timing.grid.frequencies))
    null = np.full(bins, -INITIAL_NULL_DEPTH)
    state = allocate_state(
        ica.Ica,
        spectra=spectra,
        w=aligned_copy([[right, null], [null, left.conj()]]),
        iterations=options.iterations,
        step=options.step,
        gain=options.gain,
        forgetting_factor=max(1 - timing.period / max(timing.to_samples(options.level_ms), 1), 0),
        frames=frames,
        bins=bins,
    )
    return Estimator(step=ica.update_ica, state=state)


def _create_decorrelation(settings: Settings, timing: Timing, spectra: Complex3) -> Estimator:
    options, count, grid = settings.decorrelation, spectra.shape[1], timing.grid
    delays = np.subtract.outer(range(count), range(count)) * _get_initial_delays(settings, count)
    plane_waves = np.exp(2j * np.pi * np.multiply.outer(grid.frequencies, delays))
    identity_weight = (1 - options.start) ** np.interp(grid.frequencies, START_HZ, START_EXPONENTS)[:, None, None]
    b = (1 - identity_weight) * plane_waves + identity_weight * np.eye(count)
    state = allocate_state(
        decorrelation.Decorrelation,
        x=spectra[0],
        w=aligned_copy(np.moveaxis(np.linalg.inv(b), 0, 2)),
        step=options.step,
        forgetting_factor=options.memory,
        max_update_norm=options.largest_move,
        pole=grid.get_pole(options.pooling_hz),
        floor=options.least_power,
        as_printed=options.as_printed,
        spectrum=create_long_term_spectrum(grid, count),
        envelopes=create_envelopes(grid, count),
        talkers=count,
        bins=grid.width,
    )
    step, correlation = decorrelation.update_decorrelation, state.envelopes.correlation
    return Estimator(step=step, state=state, talker_state=state.powers[:, None], correlation=correlation)


ESTIMATORS = {"blockwise": _create_ica, "decorrelation": _create_decorrelation}


def _create_aligner(settings: Settings, timing: Timing, estimator: Estimator) -> permutation.Aligner:
    options, (talkers, _, bins) = settings.ordering, estimator.state.w.shape
    update_interval = max(1, round(timing.to_samples(options.every_ms) / timing.period))
    spacing = (settings.spacing or 0.0) if settings.learner == "blockwise" else 0.0
    max_delay = get_max_delay([[0], [settings.spacing]] if settings.spacing else None)
    order = allocate_state(
        output_order.OutputOrder,
        alpha=1 - math.exp(-update_interval * timing.period / timing.rate / output_order.TRACKING_SECONDS),
        min_saving=output_order.MIN_SAVING if options.by_place and not spacing else math.inf,
        delay=aligned_copy(_get_initial_delays(settings, talkers)),
        talkers=talkers,
    )
    return allocate_state(
        permutation.Aligner,
        enabled=options.enabled,
        update_interval=update_interval,
        spacing=spacing,
        pole=timing.grid.get_pole(options.smoothing_hz),
        margin=options.margin,
        w=estimator.state.w,
        talker_state=aligned_zeros(talkers, 0, bins) if estimator.talker_state is None else estimator.talker_state,
        correlation=aligned_zeros(talkers, talkers, bins) if estimator.correlation is None else estimator.correlation,
        directions=tdoa.create_directions(talkers, timing.grid, max_delay, max(timing.fitted_size, MIN_LAG_COUNT)),
        order=order,
        talkers=talkers,
        bins=bins,
    )


def add_analysis(tables: StageTables, microphones: Real2, lag: int) -> Complex3:
    """Returns the (frames, mics, bins) spectra that the worker computes from the ring `microphones` for each job."""
    timing, window = tables.timing, stft.hann_window(tables.timing.frame)
    state = stft.create_analysis(tables.counters, microphones, window, timing.hop, timing.period // timing.hop, lag)
    tables.worker.add_stage(stft.analyse_frames, state)
    return state.spectra


def add_estimator(tables: StageTables, settings: Settings, spectra: Complex3) -> PaperStages:
    _, count, bins = spectra.shape
    estimator = ESTIMATORS[settings.learner](settings, tables.timing, spectra)
    aligner = _create_aligner(settings, tables.timing, estimator)
    demixing = create_selections(range(count), count, bins)
    scale = scaling.scale_by_direction if settings.scaling == "direction" else scaling.scale_by_microphone
    tables.worker.add_stage(estimator.step, estimator.state)
    tables.worker.add_stage(permutation.align_permutations, aligner)
    tables.worker.add_stage(scale, allocate_state(scaling.Scaling, scaled=demixing, **aligner._asdict()))
    return PaperStages(estimator=estimator, directions=aligner.directions, demixing=demixing)
