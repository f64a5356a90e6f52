"""The offline network: complex gains per bin on a slot's microphone, its last estimate and its beamformers' outputs.

training/offline_network.py states it in PyTorch. Spectra are those of 1024 samples at 16 kHz, every 512 samples.
"""

from functools import cache
from typing import Any, NamedTuple

from nullsteer.kernels.network.dense import (
    Dense,
    add_matrix,
    apply_dense,
    apply_silu,
    load_dense,
    load_parameters,
)
from nullsteer.kernels.network.trunk import (
    BIN_CHANNELS,
    Trunk,
    TrunkWeights,
    create_trunk,
    decode_bands,
    encode_bands,
    load_trunk_weights,
    run_layers,
)
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.approx import exp, log
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import abs_squared, conj, lane_index, lanes, make_complex, sqrt
from nullsteer.kernels.runtime.state import Complex3, Complex4, Int1, Real1, Real2, Real3, aligned_zeros

BAND_GROUPS = (16, 4), (8, 16), (8, 40)
BIN_COUNT = 512
CHUNK_BINS = 64  # that pass through the layers on bins together, and stay in the first-level cache
SIGNAL_COUNT = 5  # the microphone, the last estimate and three beamformers


class Inputs(NamedTuple):
    mixture: Complex3  # (frames, mics, bins)
    echo_power: Real3  # (frames, mics, bins) of the cancelled echo; no frames without one
    reference_mics: Int1  # (slots,)
    levels: Real1  # (slots,) the mean power of the reference microphone
    estimates: Complex4  # (SIGNAL_COUNT − 1, frames, slots, bins)


class Outputs(NamedTuple):
    images: Complex3  # (frames, slots, bins)
    activity_logits: Real2  # (frames, slots)


class Network(NamedTuple):
    bin_input: Dense
    bin_reduce: Dense
    bin_skip: Dense
    bin_context: Dense
    bin_output: Dense
    trunk: Trunk
    bins: Real2 = Shape(BIN_CHANNELS, BIN_COUNT)  # the trunk's input or output
    features: Real2 = Shape("feature_count", CHUNK_BINS)
    local: Real2 = Shape("channels", CHUNK_BINS)
    hidden: Real2 = Shape("channels", CHUNK_BINS)
    chunk: Real2 = Shape(BIN_CHANNELS, CHUNK_BINS)
    gains: Real2 = Shape(
        2 * SIGNAL_COUNT + 2, CHUNK_BINS
    )  # complex, on each signal, then one for dereverberation that is not applied


@cache
def _load_weights() -> tuple[dict[str, Dense], TrunkWeights]:
    parameters, names = load_parameters("offline"), [name for name in Network._fields if name.startswith("bin_")]
    return {name: load_dense(parameters, name) for name in names}, load_trunk_weights(
        parameters, BAND_GROUPS, causal=False
    )


def create_network(slot_count: int, frame_count: int, allocate: Any = aligned_zeros) -> Network:
    layers, trunk_weights = _load_weights()
    channels, feature_count = layers["bin_input"].weight.shape
    trunk = create_trunk(trunk_weights, slot_count, frame_count, allocate)
    return allocate_state(Network, **layers, trunk=trunk, channels=channels, feature_count=feature_count)


@helper
def _compute_local(network: Network, inputs: Inputs, frame: int, slot: int, first_bin: int) -> None:
    """The features of one chunk, and from them `network.local`."""
    mixture, estimates, features = inputs.mixture[frame], inputs.estimates, network.features
    mic, level = inputs.reference_mics[slot], inputs.levels[slot] + 1e-20
    floor, inverse_level = 1e-7 * level + 1e-20, 1 / level
    for out in lanes(CHUNK_BINS):
        f = lane_index(first_bin + out.start)
        x = mixture[mic, f]
        inverse_power = 1 / (abs_squared(x) + floor)
        features[0, out] = log((abs_squared(x) + floor) * inverse_level) * 0.2 + 1
        features[1, out] = exp(0.15 * log(abs_squared(estimates[0, frame, slot, f]) * inverse_level + 1e-30))
        first_peers = last_peers = 0 * x.real
        for other in range(len(inputs.levels)):
            if other != slot:
                first_peers += abs_squared(estimates[0, frame, other, f])
                last_peers += abs_squared(estimates[SIGNAL_COUNT - 2, frame, other, f])
        features[2, out] = log(first_peers * inverse_power + 1e-3) * 0.25
        features[3, out] = log(last_peers * inverse_power + 1e-3) * 0.25
        for signal in range(SIGNAL_COUNT - 1):
            y, row = estimates[signal, frame, slot, f], 4 + 4 * signal
            cross = y * conj(x) * inverse_power * sqrt((abs_squared(x) + floor) / (abs_squared(y) + floor))
            features[row, out] = log(abs_squared(y) * inverse_power + 1e-4) * 0.25
            features[row + 1, out] = log(abs_squared(x - y) * inverse_power + 1e-4) * 0.25
            features[row + 2, out], features[row + 3, out] = cross.real, cross.imag
        row, array_power = 4 * SIGNAL_COUNT, 0.0
        if len(inputs.echo_power):
            features[row, out] = log(1 + 30 * inverse_power * inputs.echo_power[frame, mic, f]) * 0.25
            features[row + 1, out] = log(1 + 100 * inverse_level * inputs.echo_power[frame, mic, f]) * 0.25
        for other in range(len(mixture)):
            array_power += abs_squared(mixture[other, f])
        features[row + 2, out] = min(max(log((array_power * (1 / len(mixture)) + floor) * inverse_power), -4), 4) * 0.5
        features[row + 3, out] = 1 / len(mixture)
    apply_dense(network.bin_input, features, network.local)
    apply_silu(network.local)


@helper
def _encode_frame(network: Network, inputs: Inputs, frame: int, slot: int) -> None:
    for first_bin in range(0, BIN_COUNT, CHUNK_BINS):
        _compute_local(network, inputs, frame, slot, first_bin)
        apply_dense(network.bin_reduce, network.local, network.chunk)
        for channel in range(BIN_CHANNELS):
            for f in lanes(CHUNK_BINS):
                network.bins[channel, lane_index(first_bin + f.start)] = network.chunk[channel, f]
    encode_bands(network.trunk, network.bins, frame, slot)


@helper
def _decode_frame(network: Network, inputs: Inputs, outputs: Outputs, frame: int, slot: int) -> None:
    """To compute the features again costs less than to keep them."""
    outputs.activity_logits[frame, slot] = decode_bands(network.trunk, frame, slot, network.bins)
    gains, microphone = network.gains, inputs.mixture[frame, inputs.reference_mics[slot]]
    for first_bin in range(0, BIN_COUNT, CHUNK_BINS):
        _compute_local(network, inputs, frame, slot, first_bin)
        for channel in range(BIN_CHANNELS):
            for f in lanes(CHUNK_BINS):
                network.chunk[channel, f] = network.bins[channel, lane_index(first_bin + f.start)]
        apply_dense(network.bin_skip, network.local, network.hidden)
        apply_dense(network.bin_context, network.chunk, network.local)
        add_matrix(network.local, network.hidden)
        apply_silu(network.hidden)
        apply_dense(network.bin_output, network.hidden, gains)
        for g in lanes(CHUNK_BINS):
            f = lane_index(first_bin + g.start)
            image = make_complex(gains[0, g], gains[1, g]) * microphone[f]
            for signal in range(1, SIGNAL_COUNT):
                image += (
                    make_complex(gains[2 * signal, g], gains[2 * signal + 1, g])
                    * inputs.estimates[signal - 1, frame, slot, f]
                )
            outputs.images[frame, slot, f] = image


@kernel
def run_network(network: Network, inputs: Inputs, outputs: Outputs) -> None:
    """The outputs of frames that `network.trunk.enabled` skips stay as they are."""
    enabled = network.trunk.enabled
    for frame in range(len(enabled)):
        for slot in range(enabled.shape[1]):
            if enabled[frame, slot]:
                _encode_frame(network, inputs, frame, slot)
    run_layers(network.trunk)
    for frame in range(len(enabled)):
        for slot in range(enabled.shape[1]):
            if enabled[frame, slot]:
                _decode_frame(network, inputs, outputs, frame, slot)
