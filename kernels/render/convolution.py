"""FIR filters from several inputs to several outputs, by overlap-save in uniform partitions of one block.

A row is one partition of one input: row = partition · inputs + input.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.runtime import ring, schedule
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, lane_index, make_complex, pad_to_lanes
from nullsteer.kernels.runtime.schedule import CURRENT_RESULT, PREVIOUS_RESULT, RESULT_CHANGE_SAMPLE, RESULT_SLOTS
from nullsteer.kernels.runtime.state import Complex1, Complex2, Int1, Int2, Real2, Real3, Real4

GROUP_SIZE = 2 * LANES  # see `_pack_spectra`


class Convolution(NamedTuple):
    counters: Int1
    block_size: int
    delay_samples: int  # by which the audio waits for its filters
    ramp_samples: int  # of the crossfade to new filters
    source: Real2  # ring
    target: Real2  # ring
    taps: Real3  # (outputs, inputs, partitions·block_size), the worker's
    versions: Int1  # (outputs,) the worker's: incremented for new taps
    partitions: Real2 = Shape("rows", "size")  # the worker's
    partition_spectra: Complex2 = Shape("rows", "bins")  # the worker's
    slots: Real4 = Shape(RESULT_SLOTS, "outputs", "groups", "packed_rows")
    slot_versions: Int2 = Shape(RESULT_SLOTS, "outputs")
    history: Real2 = Shape("groups", "packed_rows")  # the input spectra, circular and newest first
    spectra: Complex2 = Shape("scratch_rows", "bins")
    frames: Real2 = Shape("scratch_rows", "size")


def create_convolution(taps: Real3, block_size: int, **fields: object) -> Convolution:
    """`fields` are the other fields without a shape. The filters start as zero."""
    outputs, inputs, length = taps.shape
    rows, size = length // block_size * inputs, 2 * block_size
    sizes = {"rows": rows, "packed_rows": rows * GROUP_SIZE, "scratch_rows": max(2 * outputs, inputs)}
    sizes |= {"size": size, "bins": fft.get_padded_bin_count(size), "groups": pad_to_lanes(block_size) // LANES}
    return allocate_state(Convolution, taps=taps, block_size=block_size, outputs=outputs, **fields, **sizes)


def set_initial_delay(state: Convolution, inputs: Sequence[int], delay: int) -> None:
    """Until the first result is due, output k is `inputs[k]` delayed by `delay` samples."""
    block_size, groups = state.block_size, len(state.history)
    spectrum = np.fft.rfft(np.arange(2 * block_size) == delay % block_size)
    parts = [spectrum.real[:-1], np.r_[spectrum.real[-1], spectrum.imag[1:-1]]]
    packed = np.hstack([*np.pad(parts, [(0, 0), (0, groups * LANES - block_size)]).reshape(2, groups, LANES)])
    for output, index in enumerate(inputs):
        row = delay // block_size * len(state.source) + index
        state.slots[:, output, :, row * GROUP_SIZE : (row + 1) * GROUP_SIZE] = packed


@helper
def _pack_spectra(spectra: Complex2, block_size: int, packed: Real2, first_row: int) -> None:
    """Lay `spectra` out so that filtering reads memory sequentially, with no shuffle and no padding for the last bin.

    A group is the real parts of LANES bins, then their imaginary parts. The last bin is real, like the first, and is
    stored as the first one's imaginary part.
    """
    for row in range(len(spectra)):
        offset = (first_row + row) * GROUP_SIZE
        for group in range(len(packed)):
            z = spectra[row, lane_index(group * LANES)]
            packed[group, lane_index(offset)], packed[group, lane_index(offset + LANES)] = z.real, z.imag
        packed[0, offset + LANES] = spectra[row, block_size].real


@kernel
def partition_taps(state: Convolution) -> None:
    slot, block_size, inputs = schedule.get_next_result_slot(state.counters), state.block_size, len(state.source)
    for output in range(len(state.taps)):
        version, filters, taps = state.versions[output], state.slots[slot, output], state.taps[output]
        if version == state.slot_versions[slot, output]:
            continue
        if version == state.slot_versions[slot - 1, output]:
            ring.copy_array(state.slots[slot - 1, output].reshape(-1), filters.reshape(-1))
        else:
            for row in range(len(state.partitions)):
                ring.copy_array(taps[row % inputs, row // inputs * block_size :], state.partitions[row, :block_size])
            fft.forward_fft(state.partitions, state.partition_spectra)
            _pack_spectra(state.partition_spectra, block_size, filters, 0)
        state.slot_versions[slot, output] = version


@helper
def _multiply_partitions(filters: Real2, history: Real2, newest_row: int, block_size: int, spectrum: Complex1) -> None:
    """Sum each partition times the input of as many blocks ago."""
    length, first, last = history.shape[1], 0.0, 0.0
    for group in range(len(history)):
        real_real, imag_imag, real_imag, imag_real, offset = 0.0, 0.0, 0.0, 0.0, newest_row * GROUP_SIZE
        for start in range(0, length, GROUP_SIZE):
            a, b = filters[group, lane_index(start)], filters[group, lane_index(start + LANES)]
            c, d = history[group, lane_index(offset)], history[group, lane_index(offset + LANES)]
            real_real, imag_imag = real_real + a * c, imag_imag + b * d
            real_imag, imag_real = real_imag + a * d, imag_real + b * c
            offset = offset + GROUP_SIZE if offset + GROUP_SIZE < length else 0
        if group == 0:
            spectrum[lane_index(0)] = make_complex(real_real, imag_imag)
            first, last = spectrum[0].real, spectrum[0].imag
        spectrum[lane_index(group * LANES)] = make_complex(real_real - imag_imag, real_imag + imag_real)
    spectrum[0], spectrum[block_size] = first, last


@kernel
def convolve_block(state: Convolution) -> None:
    counters, block_size, spectra, frames = state.counters, state.block_size, state.spectra, state.frames
    now, (outputs, inputs, length) = counters[schedule.SAMPLE_COUNT], state.taps.shape
    newest_row = -(now // block_size) % (length // block_size) * inputs
    for index in range(inputs):
        samples = ring.get_ring_view(state.source, index, now - state.delay_samples, 2 * block_size)
        ring.copy_array(samples, frames[index])
    fft.forward_fft(frames[:inputs], spectra[:inputs])
    _pack_spectra(spectra[:inputs], block_size, state.history, newest_row)

    elapsed = now - block_size - counters[RESULT_CHANGE_SAMPLE]
    is_fading = elapsed < state.ramp_samples
    row_count = 2 * outputs if is_fading else outputs
    for row in range(row_count):
        slot = counters[CURRENT_RESULT if row < outputs else PREVIOUS_RESULT] % RESULT_SLOTS
        _multiply_partitions(state.slots[slot, row % outputs], state.history, newest_row, block_size, spectra[row])
    fft.inverse_fft(spectra[:row_count], frames[:row_count])
    for output in range(outputs):
        current, previous = frames[output, block_size:], frames[outputs + output, block_size:]
        for i in range(block_size if is_fading else 0):
            current[i] += np.float32(max(1 - (elapsed + i + 1) / state.ramp_samples, 0.0)) * (previous[i] - current[i])
        ring.write_ring(state.target, output, now - block_size, current)
