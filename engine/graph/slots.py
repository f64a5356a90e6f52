"""The stream separator's stages: the network in the audio path; beamformers, directions and voices in the worker."""

from typing import Any

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.graph.geometry import create_sector, get_max_delay, get_mic_positions
from nullsteer.graph.inputs import Inputs
from nullsteer.graph.postfilters import get_postfilter_timing
from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import create_state
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.network import voice
from nullsteer.kernels.render.activity import Activity
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import (
    Complex3,
    Int1,
    Real2,
    aligned_copy,
    aligned_zeros,
    complex_zeros,
)
from nullsteer.kernels.spatial import azimuth
from nullsteer.kernels.spatial.delay import create_delay_search
from nullsteer.kernels.stream import beamformer, directions, identity, postfilter, references, selection
from nullsteer.kernels.stream.features import Spectra, create_features
from nullsteer.kernels.stream.network import create_gains, create_network
from nullsteer.kernels.stream.signatures import BIN_COUNT, Signatures, create_signatures
from nullsteer.kernels.stream.unclaimed import Unclaimed

NETWORK_FRAME_MS = 32
COMMIT_MS = 48  # between two updates of the signatures
LEVEL_SECONDS = 1.6  # of the power that the beamformers' weights are floored by
BEAMFORMER_FRACTION = 0.2  # of tracker.slow_ms: the beamformers' time constant


def get_network_frame_size(timing: Timing) -> int:
    return timing.round_to_blocks(NETWORK_FRAME_MS)


def get_bin_frequencies(timing: Timing) -> Any:
    return np.arange(BIN_COUNT) * timing.rate / get_network_frame_size(timing)


def get_network_framing(settings: Settings, timing: Timing) -> tuple[int, int]:
    """Return the hop and the synthesis window's length, in samples."""
    hop, synthesis_length = get_postfilter_timing(settings, timing)
    synthesis_length = min(synthesis_length, get_network_frame_size(timing))
    return min(hop, synthesis_length // 2 // timing.block_size * timing.block_size), synthesis_length


def add_beamformers(
    tables: StageTables,
    settings: Settings,
    spectra: Complex3,
    estimates: Real2,
    reference_mics: Int1,
    demixing: Complex3,
) -> beamformer.Beamformers:
    """`spectra` must be of the frame that the ring `estimates` holds at the job's end."""
    timing, grid = tables.timing, tables.timing.grid
    analysis = stft.create_analysis(tables.counters, estimates, stft.hann_window(timing.frame), timing.hop, count=1)
    rate = grid.get_alpha(BEAMFORMER_FRACTION * settings.tracker.slow_ms / 1000)
    state = beamformer.create_beamformers(
        spectra[0], analysis.spectra[0], demixing, reference_mics, rate, grid.get_alpha(LEVEL_SECONDS)
    )
    tables.worker.add_stage(beamformer.analyze_estimates, analysis)
    tables.worker.add_stage(beamformer.update_beamformers, state)
    return state


def add_network(
    tables: StageTables, settings: Settings, inputs: Inputs, linear: Signal, reference_mics: Int1, results: Real2
) -> tuple[Signal, postfilter.PostFilter]:
    """The ring `results` gets each slot's output, and then each slot's estimate."""
    timing, slot_count, mic_count = tables.timing, len(linear.ring), len(inputs.microphones.ring)
    (hop, synthesis_length), size = get_network_framing(settings, timing), get_network_frame_size(timing)
    window = stft.hann_window(size) if synthesis_length == size else stft.asymmetric_window(size, synthesis_length // 2)
    hops_per_step = max(round(timing.to_samples(settings.crosstalk.model_ms) / hop), 1)
    step_seconds, width = hops_per_step * hop / timing.rate, max(fft.get_padded_bin_count(size), BIN_COUNT)
    transforms = complex_zeros(mic_count + slot_count + 2 * bool(len(inputs.echo)), width)
    signatures = create_signatures(slot_count, mic_count, settings.tracker.slow_ms / 1000)
    choice = references.References(
        tables.counters, inputs.usable, reference_mics.copy(), reference_mics, signatures.pair
    )
    state = postfilter.PostFilter(
        counters=tables.counters,
        controls=tables.controls,
        block_size=timing.block_size,
        hops_per_step=hops_per_step,
        steps_per_commit=max(round(COMMIT_MS / 1000 / step_seconds), 1),
        assigns_talkers=settings.tracks_talkers,
        limits=postfilter.Limits(
            noise=10 ** (-settings.noise_db / 20),
            bleed=10 ** (-settings.bleed_db / 20),
            linear=settings.crosstalk.floor,
        ),
        lag=linear.lag,
        microphones=inputs.microphones.ring,
        linear=linear.ring,
        echo=inputs.echo,
        playback=inputs.playback,
        probabilities=aligned_zeros(2, slot_count),
        speech_seconds=aligned_zeros(slot_count, dtype=float),
        nominal_mics=choice.nominal_mics,
        owners=np.arange(slot_count),
        window=aligned_copy(window),
        frames=aligned_zeros(len(transforms), size),
        transforms=transforms,
        spectra=Spectra(*np.split(transforms, [mic_count, mic_count + slot_count])),
        features=create_features(signatures, reference_mics, step_seconds),
        network=create_network(slot_count, 1000 * hop / timing.rate, 1000 * step_seconds),
        gains=create_gains(slot_count, width),
        unclaimed=allocate_state(Unclaimed, step_seconds=step_seconds, width=width),
        results=complex_zeros(2 * slot_count, width),
        synthesis=stft.create_synthesis(window, hop, synthesis_length, results),
    )
    if settings.tracks_talkers:
        tables.audio.add_stage(references.select_microphones, choice)
    tables.audio.add_stage(postfilter.run_postfilter, state)
    return Signal(results[:slot_count], linear.lags | {"post-filter": synthesis_length - timing.block_size}), state


def create_results_ring(timing: Timing, slot_count: int, slack: int) -> Real2:
    """Return the ring for `add_network`, sized for a worker that is up to `slack` samples late."""
    return create_ring(2 * slot_count, max(timing.frame, get_network_frame_size(timing)) + slack)


def add_locator(
    tables: StageTables, settings: Settings, signatures: Signatures, activity: Activity
) -> directions.Locator:
    timing, slot_count, frequencies = tables.timing, len(activity.active), get_bin_frequencies(tables.timing)
    positions = get_mic_positions(settings, signatures.mic_count)
    handover = create_state(
        tables,
        directions.Handover,
        period=timing.period,
        period_seconds=timing.period / timing.rate,
        signatures=signatures,
        active=activity.active,
        slot_count=slot_count,
        planes=signatures.mic_count**2,
    )
    state = allocate_state(
        directions.Locator,
        handover=handover,
        delay_search=create_delay_search(signatures.mic_count, frequencies[1], get_max_delay(positions)),
        azimuth_search=azimuth.create_azimuth_search(positions, frequencies),
        slots=slot_count,
    )
    tables.audio.add_stage(directions.hand_over_signature, handover)
    tables.worker.add_stage(directions.update_directions, state)
    return state


def add_identifier(
    tables: StageTables,
    voices: identity.Voices,
    estimates: Real2,
    beamformers: beamformer.Beamformers,
    locator: directions.Locator,
    postfilter_state: postfilter.PostFilter,
) -> None:
    """The stages enroll each output's voice in `voices`. `estimates` is the ring to which `beamformers` adapt."""
    timing, slot_count = tables.timing, len(estimates)
    if slot_count == 1:
        return
    size = timing.round_to_blocks(1000 * voice.FRAME_SECONDS)
    encoder = voice.create_voice_encoder(bin_hz=timing.rate / size)
    state = create_state(
        tables,
        identity.Identifier,
        period=timing.period,
        beamformers=beamformers,
        locator=locator,
        estimates=estimates,
        window=aligned_copy(np.sqrt(stft.hann_window(size))),
        encoder=encoder,
        enrolled=voices,
        candidates=identity.create_voices(slot_count**2),
        slots=slot_count,
        size=size,
        bins=fft.get_padded_bin_count(size),
        encoder_bins=encoder.filter_bank.weight.shape[1],
    )
    follower = allocate_state(
        identity.ExchangeFollower, postfilter=postfilter_state, published_exchanges=state.published_exchanges
    )
    tables.worker.add_stage(identity.identify_voices, state)
    tables.audio.add_stage(identity.follow_exchanges, follower)


def add_selection(tables: StageTables, settings: Settings, locator: directions.Locator, activity: Activity) -> Int1:
    """Return a (1,) array that holds the index of the slot in the target direction, or NO_TALKER."""
    positions, selected = get_mic_positions(settings, locator.handover.signatures.mic_count), np.array([NO_TALKER])
    if positions is not None:
        aim, azimuths = create_sector(settings, positions), locator.published_azimuths
        state = create_state(
            tables,
            selection.Selection,
            aim=aim,
            activity=activity,
            azimuths=azimuths,
            selected=selected,
            slots=len(activity.active),
        )
        tables.audio.add_stage(selection.select_slot, state)
    return selected
