"""The first paper's SIR, (11) and (12). Its signal is the straight component: the target alone, through the same
changing filters as the mixture. All else in the output is interference, the crosstalk filter's distortion included.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bench.papers.figures import RATE
from nullsteer.config.settings import Settings
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.runtime.schedule import NEWEST_RESULT, RESULT_DUE, process_audio


class Energies(NamedTuple):
    """Each of shape (..., seconds)."""

    target: NDArray
    jammer: NDArray
    straight: NDArray
    linear_error: NDArray
    filtered_error: NDArray

    def compute_sir(self, filtered: bool, seconds: slice) -> NDArray:
        """SIR_O − SIR_I in dB."""
        target, jammer, straight, *errors = (energy[..., seconds].sum(axis=-1) for energy in self)
        return 10 * np.log10(straight / errors[filtered] * jammer / target)


def measure_energies(settings: Settings, target: NDArray, jammer: NDArray) -> Energies:
    """Measure from the talkers' (samples, mics) images. The target belongs on the first output."""
    primary = Pipeline(settings, RATE, 2)
    linear = replace(settings, crosstalk=replace(settings.crosstalk, enabled=False))
    replicas = [Pipeline(linear, RATE, 2) for _ in range(2)]
    filtered, unfiltered, straight = _run_pipelines([primary, *replicas], [target + jammer, target + jammer, target])
    signals = target, jammer, straight, unfiltered - straight, filtered - straight
    return Energies(*(np.square(signal).reshape(len(target) // RATE, -1).sum(axis=1) for signal in signals))


def _get_filters(pipeline: Pipeline) -> NDArray:
    return next(stage.state.slots for _, stage in pipeline.tables.audio.stages if hasattr(stage.state, "slots"))


def _run_pipelines(pipelines: list[Pipeline], inputs: list[NDArray]) -> list[NDArray]:
    """Each pipeline's first output, aligned with its input. Only the first adapts; the others copy its filters."""
    primary, period, length = pipelines[0], pipelines[0].timing.period, len(inputs[0])
    signals = [np.pad(samples, [(0, primary.latency), (0, 0)]) for samples in inputs]
    filters, all_counters = [_get_filters(p) for p in pipelines], [p.tables.counters for p in pipelines]
    for start in range(0, length + primary.latency, period):
        for pipeline, signal, pipeline_filters, counters in zip(pipelines, signals, filters, all_counters, strict=True):
            block = signal[start : start + period]
            process_audio(pipeline.engine.address, block, block, pipeline is primary)
            pipeline_filters[:] = filters[0]
            counters[NEWEST_RESULT] = all_counters[0][NEWEST_RESULT]
            counters[RESULT_DUE:] = all_counters[0][RESULT_DUE:]
    return [signal[p.latency :][:length, 0] for p, signal in zip(pipelines, signals, strict=True)]
