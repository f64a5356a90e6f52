"""The last stages of the audio path: the mixer and the router."""

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import create_state
from nullsteer.graph.tables import StageTables
from nullsteer.kernels.render.mixer import Mixer, Router, mix_talkers, route_talkers
from nullsteer.kernels.runtime.controls import BY_DIRECTION, SELECTED_TALKER, TARGET_AZIMUTH
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Int1, aligned_copy


def add_mixer(
    tables: StageTables, settings: Settings, talkers: Signal, microphones: Signal, reference_mics: Int1, is_open: Int1
) -> Signal:
    block_size, count = tables.timing.block_size, len(talkers.ring)
    state = create_state(
        tables,
        Mixer,
        is_gated=settings.gate,
        is_open=is_open,
        reference_mics=reference_mics,
        talkers=talkers.ring,
        microphones=microphones.ring,
        lag=talkers.lag - microphones.lag,
        target=create_ring(count, block_size),
        count=count,
    )
    state.talker_gains[:] = not settings.gate
    tables.audio.add_stage(mix_talkers, state)
    return Signal(ring=state.target, lags=talkers.lags | {"tick": block_size})


def add_router(tables: StageTables, settings: Settings, talkers: Signal, selected: Int1, monitored: bool) -> Router:
    """If `monitored`, the outputs are followed by a channel for each talker, which no selection affects."""
    count = len(talkers.ring)
    gains = aligned_copy(np.eye(count) if settings.toward is None else np.zeros((1, count)))
    if settings.toward is not None:
        tables.controls[[SELECTED_TALKER, TARGET_AZIMUTH]] = BY_DIRECTION, settings.toward
    target = create_ring(len(gains) + count * monitored, tables.timing.block_size)
    state = create_state(tables, Router, selected=selected, talkers=talkers.ring, gains=gains, target=target)
    tables.audio.add_stage(route_talkers, state)
    return state


def get_selected_talker(router: Router) -> int | None:
    """The talker who is on every output, counted from 1."""
    requested = int(router.controls[SELECTED_TALKER])
    return (int(router.selected[0]) + 1 if requested == BY_DIRECTION else requested) or None
