"""The voice encoder: an embedding of one talker's speech. training/voice/network.py states the same in PyTorch.

It takes a chunk of CHUNK_FRAMES power spectra, of FRAME_SECONDS under a sine window at half overlap. Embeddings of
chunks add up, and the cosine between two sums says how similar the voices are. The level does not matter.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.network.dense import (
    Dense,
    apply_dense,
    load_dense,
    load_parameters,
    normalize_rms,
    silu,
)
from nullsteer.kernels.network.quantized import QuantizedLayers, apply_quantized, quantize_layers
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.approx import log
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, lane_index, sum_lanes
from nullsteer.kernels.runtime.state import Real1, Real2, aligned_copy, aligned_zeros

FRAME_SECONDS = 0.064
CHUNK_FRAMES = LANES
CHUNK_SECONDS = CHUNK_FRAMES * FRAME_SECONDS / 2
MIN_FREQUENCY_HZ = 60
MAX_FREQUENCY_HZ = 7400
MEL_CORNER_HZ = 700
POWER_FLOOR = 1e-4  # of a band, relative to the chunk's mean
BAND_COUNT = 96
CHANNEL_COUNT = 128
SHIFTED_COUNT = 32  # channels that a layer takes from an earlier frame, and as many from a later one
LAYER_COUNT = 6
EMBEDDING_SIZE = 64


class Voice(NamedTuple):
    """Of one span of speech, or of several with a leading axis."""

    embedding: Any  # (EMBEDDING_SIZE,): the mean times `seconds`
    seconds: Any


NO_VOICE = Voice(embedding=np.zeros(EMBEDDING_SIZE), seconds=0.0)


class VoiceEncoder(NamedTuple):
    filter_bank: Dense  # (BAND_COUNT, bins)
    input_layer: Dense
    expansions: QuantizedLayers
    projections: QuantizedLayers
    output_layer: Dense
    bands: Real2 = Shape(BAND_COUNT, CHUNK_FRAMES)
    channels: Real2 = Shape(CHANNEL_COUNT, CHUNK_FRAMES)
    scratch: Real2 = Shape(CHANNEL_COUNT, CHUNK_FRAMES)
    hidden: Real2 = Shape(2 * CHANNEL_COUNT, CHUNK_FRAMES)  # the gates, then the values
    outputs: Real2 = Shape(EMBEDDING_SIZE, CHUNK_FRAMES)


def get_mel_filters(bin_hz: float) -> Any:
    """Triangular filters of (BAND_COUNT, bins up to MAX_FREQUENCY_HZ), for bins that are `bin_hz` apart."""
    edges = np.geomspace(MEL_CORNER_HZ + MIN_FREQUENCY_HZ, MEL_CORNER_HZ + MAX_FREQUENCY_HZ, BAND_COUNT + 2)
    frequencies = MEL_CORNER_HZ + np.arange(0, MAX_FREQUENCY_HZ, bin_hz)
    return np.array([np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(BAND_COUNT)])


@cache
def _load_layers(name: str) -> QuantizedLayers:
    parameters, prefixes = load_parameters("voice"), [f"layers.{index}.{name}" for index in range(LAYER_COUNT)]
    weights, biases = ([parameters[f"{prefix}.{part}"] for prefix in prefixes] for part in ("weight", "bias"))
    return quantize_layers(aligned_copy(weights), aligned_copy(biases))


def create_voice_encoder(bin_hz: float) -> VoiceEncoder:
    return allocate_state(
        VoiceEncoder,
        filter_bank=Dense(weight=aligned_copy(get_mel_filters(bin_hz)), bias=aligned_zeros(BAND_COUNT)),
        input_layer=load_dense(load_parameters("voice"), "input"),
        expansions=_load_layers("expansion"),
        projections=_load_layers("projection"),
        output_layer=load_dense(load_parameters("voice"), "output"),
    )


@helper
def _shift_channels(x: Real2, distance: int, y: Real2) -> None:
    """Copy `x` to `y`, and rotate the first SHIFTED_COUNT channels by `distance` frames and the next by −`distance`."""
    for channel in range(len(x)):
        offset = -distance if channel < SHIFTED_COUNT else distance if channel < 2 * SHIFTED_COUNT else 0
        for frame in range(CHUNK_FRAMES):
            y[channel, frame] = x[channel, (frame + offset) % CHUNK_FRAMES]


@kernel
def embed_chunk(state: VoiceEncoder, power: Real2, embedding: Real1) -> None:
    """Fill `embedding`, (EMBEDDING_SIZE,), from `power`, (bins, CHUNK_FRAMES), with any number of bins."""
    frames, bands, x, scratch, hidden = lane_index(0), state.bands, state.channels, state.scratch, state.hidden
    apply_dense(state.filter_bank, power[: state.filter_bank.weight.shape[1]], bands)
    power_sum = 1e-30
    for band in range(BAND_COUNT):
        power_sum += bands[band, frames]
    scale = BAND_COUNT * CHUNK_FRAMES / sum_lanes(power_sum)
    for band in range(BAND_COUNT):
        bands[band, frames] = (log(scale * bands[band, frames] + POWER_FLOOR) + 4) * (1 / 3)
    apply_dense(state.input_layer, bands, x)
    for layer in range(LAYER_COUNT):
        _shift_channels(x, 1 << layer % 3, scratch)
        apply_quantized(state.expansions, layer, scratch, True, hidden, False)
        for channel in range(CHANNEL_COUNT):
            scratch[channel, frames] = silu(hidden[channel, frames]) * hidden[CHANNEL_COUNT + channel, frames]
        apply_quantized(state.projections, layer, scratch, False, x, True)
    normalize_rms(x, scratch)
    apply_dense(state.output_layer, scratch, state.outputs)
    for index in range(EMBEDDING_SIZE):
        embedding[index] = sum_lanes(state.outputs[index, frames]) / CHUNK_FRAMES
