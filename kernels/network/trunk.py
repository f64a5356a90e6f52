"""The layers that all networks share. training/network.py states them in PyTorch.

`encode_bands` turns a frame's bins into bands. `run_layers` mixes those along time, across bands and among slots.
`decode_bands` gives each bin its context. A causal trunk carries its recurrent state from one call to the next.
The number of bands is a multiple of LANES, and that of each group a multiple of TILE_ROWS.
"""

from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.network.dense import Parameters, multiply_matrices, normalize_rms, sigmoid, silu
from nullsteer.kernels.network.quantized import QuantizedLayers, apply_quantized, quantize_layers
from nullsteer.kernels.runtime.compile import helper, view
from nullsteer.kernels.runtime.lanes import lanes, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Int2, Real1, Real2, Real3, Real4, aligned_copy, aligned_zeros

BIN_CHANNELS = 8
SHARED_CHANNELS = 16


class TrunkWeights(NamedTuple):
    groups: Int2  # (groups, 2): the number of bands, and the bins in each
    encoder: Real2  # (inputs of all groups, width)
    embedding: Real2  # (width, bands), with the encoders' biases
    backward_input: QuantizedLayers  # gates, then candidates
    forward_input: QuantizedLayers  # gates, candidates, then the output gates of both directions
    time_output: QuantizedLayers
    band_input: QuantizedLayers  # values to mix, their gates, then the values that slots share
    band_mixer: Real4  # (layers, mixer groups, bands in, bands out)
    band_output: QuantizedLayers  # on the gated values, then the other slots' shared values
    decoder: Real1  # for each group (width, outputs), end to end
    decoder_bias: Real1
    activity: Real1  # (width + 1,), with the bias last


class Trunk(NamedTuple):
    weights: TrunkWeights
    x: Real4  # (frames, slots, width, bands)
    enabled: Int2  # (frames, slots): 0 skips a frame of a slot, which the other slots then do not see
    forward_state: Adaptive[Real4]  # (layers, slots, channels, bands)
    backward_states: Real4  # (frames + 1, slots, channels, bands), of one layer
    normalized: Real2  # (width, bands)
    projected: Real3  # (slots, outputs of any dense layer, bands)
    gated: Real2  # (inputs of any dense layer, bands)
    shared_sum: Real2  # (SHARED_CHANNELS, bands)
    band_rows: Real2  # (bands, width)
    bin_rows: Real1  # (bins·BIN_CHANNELS,)
    no_bias: Real1


def load_trunk_weights(parameters: Parameters, band_groups: Any, causal: bool) -> TrunkWeights:
    layer_count = sum(name.endswith("band_mixer") for name in parameters)

    def get_layers(name: str) -> Any:
        return np.stack([parameters[f"trunk.layers.{index}.{name}"] for index in range(layer_count)])

    def get_groups(name: str) -> list[Any]:
        return [parameters["trunk." + name.format(index)] for index in range(len(band_groups))]

    def stack_rows(*parts: tuple[str, slice]) -> QuantizedLayers:
        weight, bias = (
            np.concatenate([get_layers(f"{name}.{kind}")[:, rows] for name, rows in parts], axis=1)
            for kind in ("weight", "bias")
        )
        return quantize_layers(weight, bias)

    forward_count = get_layers("gate.bias").shape[1] // (1 if causal else 2)
    forward, backward, all_rows = slice(forward_count), slice(forward_count, None), slice(None)
    encoder_bias = np.repeat(get_groups("encoders.{}.bias"), [count for count, _ in band_groups], axis=0)
    return TrunkWeights(
        groups=np.array(band_groups, np.int64),
        encoder=aligned_copy(np.hstack(get_groups("encoders.{}.weight")).T),
        embedding=aligned_copy((parameters["trunk.band_embedding"] + encoder_bias).T),
        backward_input=stack_rows(("gate", backward), ("candidate", backward)),
        forward_input=stack_rows(("gate", forward), ("candidate", forward), ("time_gate", all_rows)),
        time_output=stack_rows(("time_output", all_rows)),
        band_input=stack_rows(("band_input", all_rows), ("band_gate", all_rows), ("talker_input", all_rows)),
        band_mixer=aligned_copy(get_layers("band_mixer").mT),
        band_output=quantize_layers(
            np.concatenate([get_layers("band_output.weight"), get_layers("talker_output.weight")], axis=2),
            get_layers("band_output.bias"),
        ),
        decoder=aligned_copy(np.concatenate([weight.T.ravel() for weight in get_groups("decoders.{}.weight")])),
        decoder_bias=aligned_copy(np.concatenate(get_groups("decoders.{}.bias"))),
        activity=aligned_copy(np.append(parameters["trunk.activity.weight"], parameters["trunk.activity.bias"])),
    )


def create_trunk(weights: TrunkWeights, slot_count: int, frame_count: int = 1, allocate: Any = aligned_zeros) -> Trunk:
    """`allocate` makes the arrays that grow with `frame_count`, and need not clear them."""
    (width, band_count), layer_count = weights.embedding.shape, len(weights.band_mixer)
    recurrent_width = weights.time_output.input_count
    backward_count = weights.backward_input.biases.shape[1] // 2
    output_count = max(weights.forward_input.biases.shape[1], weights.band_input.biases.shape[1])
    return Trunk(
        weights=weights,
        x=allocate(frame_count, slot_count, width, band_count),
        enabled=np.ones((frame_count, slot_count), np.int64),
        forward_state=aligned_zeros(layer_count, slot_count, recurrent_width - backward_count, band_count),
        backward_states=allocate(frame_count + 1, slot_count, backward_count, band_count),
        normalized=aligned_zeros(width, band_count),
        projected=aligned_zeros(slot_count, output_count, band_count),
        gated=aligned_zeros(max(recurrent_width, width + SHARED_CHANNELS), band_count),
        shared_sum=aligned_zeros(SHARED_CHANNELS, band_count),
        band_rows=aligned_zeros(band_count, width),
        bin_rows=aligned_zeros(int(weights.groups.prod(axis=1).sum()) * BIN_CHANNELS),
        no_bias=aligned_zeros(max(width, band_count)),
    )


@view
def _get_matrix(values: Real1, start: int, row_count: int, column_count: int) -> Real2:
    return values[start : start + row_count * column_count].reshape(row_count, column_count)


@helper
def encode_bands(trunk: Trunk, bins: Real2, frame: int, slot: int) -> None:
    """From `bins`, (BIN_CHANNELS, bins), into `trunk.x`."""
    weights, rows, x, band_rows = trunk.weights, trunk.bin_rows, trunk.x[frame, slot], trunk.band_rows
    for index in range(len(rows) // BIN_CHANNELS):
        for channel in range(BIN_CHANNELS):
            rows[index * BIN_CHANNELS + channel] = bins[channel, index]
    band = start = weight_row = 0
    for group in range(len(weights.groups)):
        band_count, size = weights.groups[group, 0], weights.groups[group, 1] * BIN_CHANNELS
        encoder, encoded = weights.encoder[weight_row : weight_row + size], band_rows[band : band + band_count]
        multiply_matrices(_get_matrix(rows, start, band_count, size), encoder, trunk.no_bias, encoded)
        band, start, weight_row = band + band_count, start + band_count * size, weight_row + size
    for channel in range(len(x)):
        for band in range(x.shape[1]):
            x[channel, band] = band_rows[band, channel] + weights.embedding[channel, band]


@helper
def decode_bands(trunk: Trunk, frame: int, slot: int, context: Real2) -> float:
    """From `trunk.x` into `context`, (BIN_CHANNELS, bins). Returns the logit of speech."""
    weights, rows, x, band_rows = trunk.weights, trunk.bin_rows, trunk.normalized, trunk.band_rows
    normalize_rms(trunk.x[frame, slot], x)
    width, logit = len(x), 0.0
    for channel in range(width):
        for f in lanes(x.shape[1]):
            logit += weights.activity[channel] * x[channel, f]
        for band in range(x.shape[1]):
            band_rows[band, channel] = x[channel, band]
    band = first_bin = column = 0
    for group in range(len(weights.groups)):
        band_count, bin_count = weights.groups[group, 0], weights.groups[group, 1]
        size = bin_count * BIN_CHANNELS
        decoder = _get_matrix(weights.decoder, column * width, width, size)
        decoded = _get_matrix(rows, 0, band_count, size)
        multiply_matrices(band_rows[band : band + band_count], decoder, trunk.no_bias, decoded)
        bias = weights.decoder_bias[column:]
        for row in range(band_count):
            for channel in range(BIN_CHANNELS):
                target = context[channel, first_bin + row * bin_count :]
                for index in range(bin_count):
                    target[index] = decoded[row, index * BIN_CHANNELS + channel] + bias[index * BIN_CHANNELS + channel]
        band, first_bin, column = band + band_count, first_bin + band_count * bin_count, column + size
    return sum_lanes(logit) / x.shape[1] + weights.activity[width]


@helper
def _update_state(projected: Real2, previous: Real2, state: Real2) -> None:
    """h ← h + sigmoid(gate)·(candidate − h)"""
    for channel in range(len(state)):
        for f in lanes(state.shape[1]):
            change = projected[len(state) + channel, f] - previous[channel, f]
            state[channel, f] = previous[channel, f] + sigmoid(projected[channel, f]) * change


@helper
def _multiply_by_silu(values: Real2, gates: Real2, product: Real2) -> None:
    for channel in range(len(values)):
        for f in lanes(values.shape[1]):
            product[channel, f] = values[channel, f] * silu(gates[channel, f])


@helper
def _scan_backwards(trunk: Trunk, layer: int, slot: int) -> None:
    states, projected, previous = trunk.backward_states, trunk.projected[slot], len(trunk.x)
    states[previous, slot] = 0
    for frame in range(len(trunk.x) - 1, -1, -1):
        if trunk.enabled[frame, slot]:
            apply_quantized(trunk.weights.backward_input, layer, trunk.x[frame, slot], True, projected, False)
            _update_state(projected, states[previous, slot], states[frame, slot])
            previous = frame


@helper
def _mix_time(trunk: Trunk, layer: int, frame: int, slot: int) -> None:
    x, state, projected = trunk.x[frame, slot], trunk.forward_state[layer, slot], trunk.projected[slot]
    apply_quantized(trunk.weights.forward_input, layer, x, True, projected, False)
    _update_state(projected, state, state)
    _multiply_by_silu(state, projected[2 * len(state) :], trunk.gated)
    _multiply_by_silu(trunk.backward_states[frame, slot], projected[3 * len(state) :], trunk.gated[len(state) :])
    apply_quantized(trunk.weights.time_output, layer, trunk.gated, False, x, True)


@helper
def _project_bands(trunk: Trunk, layer: int, frame: int, slot: int) -> None:
    apply_quantized(trunk.weights.band_input, layer, trunk.x[frame, slot], True, trunk.projected[slot], False)
    shared = trunk.projected[slot, 2 * len(trunk.normalized) :]
    for channel in range(SHARED_CHANNELS):
        for f in lanes(shared.shape[1]):
            trunk.shared_sum[channel, f] += max(shared[channel, f], 0)


@helper
def _mix_bands(trunk: Trunk, layer: int, frame: int, slot: int) -> None:
    mixers, projected, gated = trunk.weights.band_mixer[layer], trunk.projected[slot], trunk.gated
    width = len(trunk.normalized)
    for group in range(len(mixers)):
        start, stop = group * width // len(mixers), (group + 1) * width // len(mixers)
        multiply_matrices(projected[start:stop], mixers[group], trunk.no_bias, gated[start:stop])
    _multiply_by_silu(gated[:width], projected[width:], gated)
    for channel in range(SHARED_CHANNELS):
        for f in lanes(gated.shape[1]):
            gated[width + channel, f] = trunk.shared_sum[channel, f] - max(projected[2 * width + channel, f], 0)
    apply_quantized(trunk.weights.band_output, layer, gated, False, trunk.x[frame, slot], True)


@helper
def run_layers(trunk: Trunk) -> None:
    """On all of `trunk.x`, in place."""
    frame_count, slot_count = trunk.enabled.shape
    for layer in range(len(trunk.forward_state)):
        for slot in range(slot_count if trunk.backward_states.shape[2] else 0):
            _scan_backwards(trunk, layer, slot)
        for frame in range(frame_count):
            trunk.shared_sum.reshape(-1)[:] = 0
            for slot in range(slot_count):
                if trunk.enabled[frame, slot]:
                    _mix_time(trunk, layer, frame, slot)
                    _project_bands(trunk, layer, frame, slot)
            for slot in range(slot_count):
                if trunk.enabled[frame, slot]:
                    _mix_bands(trunk, layer, frame, slot)
