"""The causal network: complex gains for each bin, on a slot's microphone and on its beamformer's output.

The trunk runs on every second step of the per-bin head. training/live/network.py states it in PyTorch.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.network.dense import (
    Dense,
    add_matrix,
    apply_dense,
    apply_silu,
    load_dense,
    load_parameters,
    sigmoid,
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
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import lane_index, lanes, make_complex
from nullsteer.kernels.runtime.state import (
    Adaptive,
    Complex2,
    Real1,
    Real2,
    Real4,
    aligned_copy,
    aligned_zeros,
    complex_zeros,
)
from nullsteer.kernels.stream.features import FEATURE_COUNT, Features, Spectra, compute_features
from nullsteer.kernels.stream.signatures import BIN_COUNT

BAND_GROUPS = (16, 2), (8, 8), (8, 20)  # (band count, bins per band)
CHUNK_BINS = 64  # that the per-bin layers take at once, so that they stay in the first cache
CHUNK_COUNT = BIN_COUNT // CHUNK_BINS
MODES_MS = (4, 8), (2, 8), (4, 16)  # the synthesis hops and steps that it was trained at
STEPS_PER_TRUNK_STEP = 2


class Gains(NamedTuple):
    """(slots, bins), for at least BIN_COUNT bins."""

    microphone: Complex2
    linear: Complex2
    noise_fraction: Real2  # of the power that the estimate leaves of the microphone


class Network(NamedTuple):
    bin_input: Dense
    bin_reduce: Dense
    bin_skip: Dense
    bin_context: Dense
    bin_output: Dense
    trunk: Trunk
    speech_probabilities: Real1 = Shape("slots")
    skips: Real4 = Shape("slots", CHUNK_COUNT, "bin_skip_rows", CHUNK_BINS)
    contexts: Adaptive[Real4] = Shape(
        "slots", CHUNK_COUNT, "bin_skip_rows", CHUNK_BINS
    )  # from the last step of the trunk
    bins: Real2 = Shape(BIN_CHANNELS, BIN_COUNT)  # the trunk's input or output
    features: Real2 = Shape(FEATURE_COUNT, CHUNK_BINS)
    local: Real2 = Shape("bin_input_rows", CHUNK_BINS)
    chunk: Real2 = Shape(BIN_CHANNELS, CHUNK_BINS)
    outputs: Real2 = Shape("bin_output_rows", CHUNK_BINS)


def create_gains(slot_count: int, width: int) -> Gains:
    microphone, linear = complex_zeros(2, slot_count, width)
    return Gains(microphone=microphone, linear=linear, noise_fraction=aligned_zeros(slot_count, width))


def _freeze_arrays[Weights: tuple](weights: Weights) -> Weights:
    """Make the arrays in `weights` read-only, which excludes them from an engine's state: instances share them."""
    for field in weights:
        if isinstance(field, tuple):
            _freeze_arrays(field)
        elif isinstance(field, np.ndarray):
            field.flags.writeable = False
    return weights


@cache
def _load_weights(mode_index: int) -> tuple[dict[str, Dense], TrunkWeights]:
    parameters = dict(load_parameters("live"))
    parameters["bin_input.bias"] = parameters["bin_input.bias"] + parameters["mode_biases"][mode_index]
    parameters["bin_context.bias"] = aligned_copy(0 * parameters["bin_skip.bias"])
    layers = {name: _freeze_arrays(load_dense(parameters, name)) for name in Network._fields if name.startswith("bin_")}
    return layers, _freeze_arrays(load_trunk_weights(parameters, BAND_GROUPS, causal=True))


def create_network(slot_count: int, hop_ms: float, step_ms: float) -> Network:
    distances = [abs(math.log(hop_ms / hop)) + abs(math.log(step_ms / step)) for hop, step in MODES_MS]
    layers, trunk_weights = _load_weights(distances.index(min(distances)))
    sizes = {f"{name}_rows": len(layer.bias) for name, layer in layers.items()}
    return allocate_state(Network, **layers, trunk=create_trunk(trunk_weights, slot_count), slots=slot_count, **sizes)


@helper
def _encode_slot(network: Network, features: Features, spectra: Spectra, slot: int, runs_trunk: bool) -> None:
    for chunk in range(CHUNK_COUNT):
        compute_features(features, spectra, slot, chunk * CHUNK_BINS, network.features)
        apply_dense(network.bin_input, network.features, network.local)
        apply_silu(network.local)
        apply_dense(network.bin_skip, network.local, network.skips[slot, chunk])
        if runs_trunk:
            apply_dense(network.bin_reduce, network.local, network.chunk)
            for channel in range(BIN_CHANNELS):
                for f in lanes(CHUNK_BINS):
                    network.bins[channel, lane_index(chunk * CHUNK_BINS + f.start)] = network.chunk[channel, f]
    if runs_trunk:
        encode_bands(network.trunk, network.bins, 0, slot)


@helper
def _update_context(network: Network, slot: int) -> None:
    network.speech_probabilities[slot] = 1 / (1 + math.exp(-decode_bands(network.trunk, 0, slot, network.bins)))
    for chunk in range(CHUNK_COUNT):
        for channel in range(BIN_CHANNELS):
            for f in lanes(CHUNK_BINS):
                network.chunk[channel, f] = network.bins[channel, lane_index(chunk * CHUNK_BINS + f.start)]
        apply_dense(network.bin_context, network.chunk, network.contexts[slot, chunk])


@helper
def _decode_slot(network: Network, slot: int, gains: Gains) -> None:
    outputs = network.outputs
    for chunk in range(CHUNK_COUNT):
        hidden = network.skips[slot, chunk]
        add_matrix(network.contexts[slot, chunk], hidden)
        apply_silu(hidden)
        apply_dense(network.bin_output, hidden, outputs)
        for g in lanes(CHUNK_BINS):
            f, mask = lane_index(chunk * CHUNK_BINS + g.start), sigmoid(2 * outputs[4, g] + 1)
            rest, correction = make_complex(outputs[0, g], outputs[1, g]), make_complex(outputs[2, g], outputs[3, g])
            gains.microphone[slot, f], gains.linear[slot, f] = mask * (0.5 + rest), mask * (0.5 + correction - rest)
            gains.noise_fraction[slot, f] = sigmoid(outputs[5, g])


@kernel
def run_step(network: Network, features: Features, spectra: Spectra, step_index: int, gains: Gains) -> None:
    """After `analyze_frame`, fill the first BIN_COUNT bins of `gains`."""
    runs_trunk, slot_count = step_index % STEPS_PER_TRUNK_STEP == 0, len(network.skips)
    for slot in range(slot_count):
        _encode_slot(network, features, spectra, slot, runs_trunk)
    if runs_trunk:
        run_layers(network.trunk)
    for slot in range(slot_count):
        if runs_trunk:
            _update_context(network, slot)
        _decode_slot(network, slot, gains)
