"""The audio path's stage that runs the causal network, and applies its gains.

It gives two signals for each slot. The estimate is the talker alone, and the beamformer learns from it. The output also
has as much of the noise and of the other talkers as the settings leave.
"""

from typing import NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.dsp.stft import Synthesis, overlap_add
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.controls import FROZEN
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lane_index, lanes, sum_lanes
from nullsteer.kernels.runtime.ring import get_ring_view
from nullsteer.kernels.runtime.schedule import FAULT, SAMPLE_COUNT
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Double1, Int1, Real1, Real2
from nullsteer.kernels.stream.continuity import follow_handovers, merge_shared_talkers, order_new_pair
from nullsteer.kernels.stream.features import Features, Spectra, analyze_frame, update_signatures
from nullsteer.kernels.stream.network import Gains, Network, run_step
from nullsteer.kernels.stream.signatures import BIN_COUNT, commit_frames
from nullsteer.kernels.stream.unclaimed import Unclaimed, get_route_weights, measure_unclaimed, route_unclaimed

TOP_BAND_FIRST_BIN = 160  # 5 kHz: bins above BIN_COUNT get the mean gains from here on
OCCUPIED_SECONDS = 0.3  # of speech, until which a slot's output has less of the rest


class Limits(NamedTuple):
    """The minimum gains on the noise, on the other talkers and on the beamformer's output."""

    noise: float
    bleed: float
    linear: float


class PostFilter(NamedTuple):
    counters: Int1
    controls: Double1
    block_size: int
    hops_per_step: int
    steps_per_commit: int
    assigns_talkers: int  # 0 after a paper's learner, which does that itself
    limits: Limits
    lag: int  # of `linear` behind the other rings
    microphones: Real2  # ring
    linear: Real2  # ring
    echo: Real2  # ring; no channels without a reference
    playback: Real2  # ring
    probabilities: Real2  # (2, slots): of speech in the outputs, and in the estimates
    speech_seconds: Double1  # (slots,)
    nominal_mics: Adaptive[Int1]  # (slots,) the reference microphones while all are usable
    owners: Adaptive[Int1]  # (slots,) see `follow_handovers`
    window: Real1
    frames: Real2  # (mics + slots + 2 or 0, size)
    transforms: Complex2  # of `frames`; `spectra` are its parts
    spectra: Spectra
    features: Features
    network: Network
    gains: Gains
    unclaimed: Unclaimed
    results: Complex2  # (2·slots, bins): the outputs, then the estimates
    synthesis: Synthesis


@helper
def _add_windowed(samples: Real1, window: Real1, frame: Real1) -> None:
    for i in range(len(window)):
        frame[i] += window[i] * samples[i]


@helper
def _transform_frames(state: PostFilter, starts_step: bool) -> None:
    """Window and transform the rings' latest frames. The echo's are needed only if `starts_step`."""
    now, window, frames, mic_count = state.counters[SAMPLE_COUNT], state.window, state.frames, len(state.microphones)
    row_count = len(frames) if starts_step else mic_count + len(state.linear)
    frames[:row_count].reshape(-1)[:] = 0
    for mic in range(mic_count):
        _add_windowed(get_ring_view(state.microphones, mic, now - state.lag, len(window)), window, frames[mic])
    for slot in range(len(state.linear)):
        _add_windowed(get_ring_view(state.linear, slot, now, len(window)), window, frames[mic_count + slot])
    if starts_step and len(state.echo):
        _add_windowed(get_ring_view(state.echo, 0, now - state.lag, len(window)), window, frames[-2])
        for channel in range(len(state.playback)):
            _add_windowed(get_ring_view(state.playback, channel, now - state.lag, len(window)), window, frames[-1])
    fft.forward_fft(frames[:row_count], state.transforms[:row_count])


@helper
def _extend_gains(state: PostFilter, slot: int) -> None:
    """Give the microphone's bins from BIN_COUNT on the real gain that fits the estimate from TOP_BAND_FIRST_BIN on."""
    gains, microphone = state.gains, state.spectra.microphones[state.features.reference_mics[slot]]
    linear, scale = state.spectra.linear[slot], state.features.scale[0]
    retained, energy, noise_fraction = 0.0, EPSILON, 0.0
    for offset in lanes(BIN_COUNT - TOP_BAND_FIRST_BIN):
        f = lane_index(TOP_BAND_FIRST_BIN + offset.start)
        x, y = scale * microphone[f], scale * linear[f]
        retained += ((gains.microphone[slot, f] * x + gains.linear[slot, f] * y) * conj(x)).real
        energy, noise_fraction = energy + abs_squared(x), noise_fraction + gains.noise_fraction[slot, f]
    gains.microphone[slot, BIN_COUNT:] = min(max(sum_lanes(retained) / sum_lanes(energy), 0.0), 1.0)
    gains.noise_fraction[slot, BIN_COUNT:] = sum_lanes(noise_fraction) / (BIN_COUNT - TOP_BAND_FIRST_BIN)


@helper
def _apply_gains(state: PostFilter) -> None:
    gains, limits, slot_count = state.gains, state.limits, len(state.linear)
    for slot in range(slot_count):
        microphone = state.spectra.microphones[state.features.reference_mics[slot]]
        occupancy = min(state.speech_seconds[slot] / OCCUPIED_SECONDS, 1.0)
        bleed, noise = occupancy * limits.bleed, occupancy * limits.noise
        output_weight, estimate_weight = get_route_weights(state.unclaimed, slot)
        state.probabilities[0, slot] = max(state.network.speech_probabilities[slot], output_weight)
        state.probabilities[1, slot] = max(state.network.speech_probabilities[slot], estimate_weight)
        for f in lanes(state.results.shape[1]):
            x, y = microphone[f], state.spectra.linear[slot, f]
            estimate = gains.microphone[slot, f] * x + gains.linear[slot, f] * y
            unclaimed = state.unclaimed.gains[f] * x
            output = estimate + output_weight * unclaimed
            output += limits.linear * (y - output)
            output += (bleed + (noise - bleed) * gains.noise_fraction[slot, f]) * (x - output)
            state.results[slot, f], state.results[slot_count + slot, f] = output, estimate + estimate_weight * unclaimed


@helper
def _commit_signatures(state: PostFilter) -> None:
    signatures, positions = state.features.signatures, state.features.positions
    commit_frames(signatures)
    if state.assigns_talkers and not state.counters[FAULT]:
        follow_handovers(state.features, state.network, state.speech_seconds, state.nominal_mics, state.owners)
        order_new_pair(signatures, state.speech_seconds, positions)


@helper
def run_postfilter(state: PostFilter) -> None:
    now, hop, slot_count = state.counters[SAMPLE_COUNT], state.synthesis.hop, len(state.linear)
    if now % hop:
        return
    step_index, hop_index = divmod(now // hop - 1, state.hops_per_step)
    _transform_frames(state, hop_index == 0)
    has_sound = hop_index == 0 and analyze_frame(state.features, state.spectra)
    if has_sound:
        run_step(state.network, state.features, state.spectra, step_index, state.gains)
        merge_shared_talkers(state.owners, state.gains, state.network.speech_probabilities)
        if state.assigns_talkers and slot_count > 1:
            fraction = measure_unclaimed(state.unclaimed, state.features, state.spectra, state.gains)
            route_unclaimed(state.unclaimed, state.features, fraction, state.network.speech_probabilities)
        for slot in range(slot_count):
            _extend_gains(state, slot)
    elif hop_index == 0:
        state.network.speech_probabilities[:] = state.unclaimed.weight[:] = 0
        state.gains.microphone.reshape(-1)[:] = 0
        state.gains.linear.reshape(-1)[:] = 0
    _apply_gains(state)
    if has_sound and not state.controls[FROZEN]:
        update_signatures(state.features, state.spectra, state.results[slot_count:], state.probabilities[1])
        if (step_index + 1) % state.steps_per_commit == 0:
            _commit_signatures(state)
    overlap_add(state.synthesis, state.results, now - state.block_size)
