"""Real FFTs of rows of any even size, to and from spectra that are padded to whole lanes.

Twiddle factors are polynomials, so there is no plan. Sizes whose prime factors are 2, 3 and 5 are fast.

A multiple of 32 up to MAX_PAIRED_SIZE takes a Stockham FFT on the stack, of two rows at once as its real and imaginary
parts. Any other row of 2M samples is transformed as M complex values by the four-step algorithm (Bailey, "FFTs in
external or hierarchical memory", 1990), which is slower but needs only about 300·√M bytes of stack.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nullsteer.kernels.runtime.compile import c_function, formula, helper, kernel
from nullsteer.kernels.runtime.lanes import (
    LANES,
    REAL,
    conj,
    emit_shuffle,
    lane_index,
    lanes,
    make_complex,
    pad_to_lanes,
    reverse_lanes,
    where,
)
from nullsteer.kernels.runtime.platform import array_at, stack_array
from nullsteer.kernels.runtime.state import Complex1, Complex2, Real2

MAX_PAIRED_SIZE = 12_288  # samples, for 200 kB of stack
SLACK = 5 * LANES  # values after each buffer of the paired FFT, for the overrun of its last lanes
LANE_OFFSETS = np.arange(LANES, dtype=np.float32)
GROUP_OFFSETS = LANE_OFFSETS // 4 * 4


def get_padded_bin_count(size: int) -> int:
    """Return the width of the spectrum of `size` samples."""
    return pad_to_lanes(size // 2 + 1)


def _create_interleaver(group_size: int) -> Any:
    """Return an intrinsic that stores four vectors at an address, taking `group_size` lanes from each in turn."""
    order = [
        v * LANES + first + i for first in range(0, LANES, group_size) for v in range(4) for i in range(group_size)
    ]

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, arguments[1])
        halves = [emit_shuffle(builder, x, y, [*range(2 * LANES)]) for x, y in ((a, b), (c, d))]
        pointer = builder.inttoptr(arguments[0], ir.VectorType(ir.FloatType(), 4 * LANES).as_pointer())
        builder.store(emit_shuffle(builder, halves[0], halves[1], order), pointer, align=4)

    return intrinsic(
        lambda typing_context, address, vectors: (types.void(types.intp, types.UniTuple(REAL, 4)), emit_ir)
    )


_interleave_lanes = _create_interleaver(1)
_interleave_groups = _create_interleaver(4)


@formula
def _get_twiddles(n: Any, period: int) -> Any:
    """exp(−2πi·n/period) for 0 ≤ n < period, from the Taylor series of half the angle."""
    x = where(n > 0.5 * period, n - period, n) * (math.pi / period)
    u = x * x
    sine = x * (1 + u * (-1 / 6 + u * (1 / 120 + u * (-1 / 5040 + u * (1 / 362880 - u * (1 / 39916800))))))
    cosine = 1 + u * (
        -1 / 2 + u * (1 / 24 + u * (-1 / 720 + u * (1 / 40320 + u * (u * (1 / 479001600) - 1 / 3628800))))
    )
    return make_complex(1 - 2 * sine * sine, -2 * sine * cosine)


@helper
def _fill_roots(roots: Complex1, count: int) -> None:
    for f in lanes(count):
        roots[f] = _get_twiddles(f.start + LANE_OFFSETS[lane_index(0)], count)


@formula
def _read_work(work: Real2, start: int) -> Any:
    """`work` is (2, values): the real parts and the imaginary parts."""
    return make_complex(work[0, lane_index(start)], work[1, lane_index(start)])


@formula
def _write_work(work: Real2, start: int, value: Any) -> None:
    work[0, lane_index(start)], work[1, lane_index(start)] = value.real, value.imag


@formula
def _apply_butterfly(work: Real2, start: int, spacing: int) -> Any:
    """Return the four-point DFT of the values at start + (0, 1, 2, 3)·spacing."""
    a, c = _read_work(work, start), _read_work(work, start + 2 * spacing)
    b, d = _read_work(work, start + spacing), _read_work(work, start + 3 * spacing)
    rotated = make_complex(b.imag - d.imag, d.real - b.real)
    return (a + c) + (b + d), (a - c) + rotated, (a + c) - (b + d), (a - c) - rotated


@helper
def _transform_columns(work: Real2, roots: Complex1, source: int, target: int) -> int:
    """Transform each lane of the len(roots) vectors at the offset `source`. Return `source` or `target`: the result."""
    length, stride = len(roots), 1
    while length > 1:
        radix = 4 if length % 4 == 0 else 2
        while length % radix:
            radix += 1
        length //= radix
        run, spacing = stride * LANES, length * stride * LANES
        for p in range(length):
            read, write, root = source + p * run, target + p * run * radix, np.uint64(p * stride)
            if radix == 4:
                w1, w2, w3 = roots[root], roots[root + root], roots[root + root + root]
                for q in lanes(run):
                    a, b, c, d = _apply_butterfly(work, read + q.start, spacing)
                    _write_work(work, write + q.start, a)
                    _write_work(work, write + q.start + run, b * w1)
                    _write_work(work, write + q.start + 2 * run, c * w2)
                    _write_work(work, write + q.start + 3 * run, d * w3)
            elif radix == 3:
                for q in lanes(run):
                    a, b = _read_work(work, read + q.start), _read_work(work, read + q.start + spacing)
                    c = _read_work(work, read + q.start + 2 * spacing)
                    even, odd = a - 0.5 * (b + c), 0.75**0.5 * make_complex(b.imag - c.imag, c.real - b.real)
                    _write_work(work, write + q.start, a + (b + c))
                    _write_work(work, write + q.start + run, (even + odd) * roots[root])
                    _write_work(work, write + q.start + 2 * run, (even - odd) * roots[root + root])
            elif radix == 2:
                for q in lanes(run):
                    a, b = _read_work(work, read + q.start), _read_work(work, read + q.start + spacing)
                    _write_work(work, write + q.start, a + b)
                    _write_work(work, write + q.start + run, (a - b) * roots[root])
            else:
                for j in range(radix):
                    for q in lanes(run):
                        total, index = 0.0, j * p * stride
                        for r in range(radix):
                            total += _read_work(work, read + q.start + r * spacing) * roots[np.uint64(index)]
                            index += j * length * stride
                            index -= len(roots) if index >= len(roots) else 0
                        _write_work(work, write + q.start + j * run, total)
        stride, source, target = stride * radix, target, source
    return source


@helper
def _transform_pair(work: Real2, roots: Complex1, size: int) -> int:
    """Transform the first `size` values of `work`, and return the result's offset.

    Two passes of radix 4 bring the stride to a whole vector. Their twiddle factors differ between lanes.
    """
    other, row_bytes = size + SLACK, work.strides[0]
    _write_work(work, size, make_complex(0.0, 0.0))
    for is_first in True, False:
        offsets = LANE_OFFSETS[lane_index(0)] if is_first else GROUP_OFFSETS[lane_index(0)]
        source, target = (0, other) if is_first else (other, 0)
        for f in lanes(size // 4):
            w = _get_twiddles(f.start + offsets, size)
            a, b, c, d = _apply_butterfly(work, source + f.start, size // 4)
            b, c, d = b * w, c * (w * w), d * (w * (w * w))
            address = np.int64(work.ctypes.data) + work.itemsize * (target + 4 * f.start)
            if is_first:
                _interleave_lanes(address, (a.real, b.real, c.real, d.real))
                _interleave_lanes(address + row_bytes, (a.imag, b.imag, c.imag, d.imag))
            else:
                _interleave_groups(address, (a.real, b.real, c.real, d.real))
                _interleave_groups(address + row_bytes, (a.imag, b.imag, c.imag, d.imag))
    return _transform_columns(work, roots, 0, other)


@helper
def _transform_in_pairs(frames: Real2, spectra: Complex2, is_inverse: int) -> None:
    """An odd last row is paired with itself. Exchanging real and imaginary parts inverts the transform."""
    size, half = frames.shape[1], frames.shape[1] // 2
    width, roots = 2 * (size + SLACK) + LANES, stack_array(size // LANES + LANES)
    work = array_at(stack_array(width).ctypes.data, (2, width), np.float32)
    _fill_roots(roots, size // LANES)
    for row in range(0, len(frames), 2):
        other = min(row + 1, len(frames) - 1)
        if is_inverse:
            for f in lanes(half):
                a, b = spectra[row, f], spectra[other, f]
                _write_work(work, f.start, make_complex(a.imag + b.real, a.real - b.imag))
                _write_work(
                    work, size + 1 - LANES - f.start, reverse_lanes(make_complex(b.real - a.imag, a.real + b.imag))
                )
            for edge in 0, half:
                work[0, edge], work[1, edge] = spectra[other, edge].real, spectra[row, edge].real
        else:
            for t in lanes(size):
                work[0, t], work[1, t] = frames[row, t], frames[other, t]
        result = _transform_pair(work, roots[: size // LANES], size)
        if is_inverse:
            for t in lanes(size):
                value = _read_work(work, result + t.start) * (1 / size)
                frames[row, t], frames[other, t] = value.imag, value.real
        else:
            work[0, result + size], work[1, result + size] = work[0, result], work[1, result]
            for f in lanes(half):
                a = 0.5 * _read_work(work, result + f.start)
                b = 0.5 * conj(reverse_lanes(_read_work(work, result + size + 1 - LANES - f.start)))
                spectra[row, f], spectra[other, f] = a + b, make_complex(a.imag - b.imag, b.real - a.real)
            spectra[row, half], spectra[other, half] = work[0, result + half], work[1, result + half]


@formula
def _load_lanes(row: Complex1, start: int) -> Any:
    """Return row[start : start + LANES]. Lanes outside the row repeat its first or last value."""
    if 0 <= start <= len(row) - LANES:
        return row[lane_index(start)]
    staged = stack_array(LANES)
    for lane in range(LANES):
        staged[lane] = row[min(max(start + lane, 0), len(row) - 1)]
    return staged[lane_index(0)]


@formula
def _store_lanes(row: Complex1, start: int, value: Any, first: int, stop: int) -> None:
    """Store `value` at row[start : start + LANES], except outside row[first:stop]."""
    staged = stack_array(LANES)
    staged[lane_index(0)] = value
    for index in range(max(first, start), min(stop, start + LANES)):
        row[np.uint64(index)] = staged[np.uint64(index - start)]


@formula
def _split_bins(row: Complex1, start: int, half: int, is_inverse: int) -> Any:
    """From bins k = start + lane and M − k of the complex transform to those of the real one, or back to conjugates."""
    value, mirror = _load_lanes(row, start), reverse_lanes(_load_lanes(row, half + 1 - LANES - start))
    value, mirror = (conj(value), mirror) if is_inverse else (value, conj(mirror))
    odd = (value - mirror) * _get_twiddles(start + LANE_OFFSETS[lane_index(0)], 2 * half)
    even, odd = value + mirror, make_complex(odd.imag, -odd.real)
    return 0.5 * (even + odd), 0.5 * conj(even - odd)


@helper
def _transform_in_four_steps(source: Complex1, target: Complex1, half: int, is_inverse: int) -> None:
    """The M = `half` values are a matrix: transform its columns, twiddle and transpose, and transform the columns."""
    row_count = int(math.sqrt(half))
    while half % row_count:
        row_count -= 1
    column_count = half // row_count
    other, roots = column_count * LANES, stack_array(column_count + LANES)
    work = array_at(stack_array(2 * other).ctypes.data, (2, 2 * other), np.float32)

    _fill_roots(roots, row_count)
    for column in range(0, column_count, LANES):
        for row in range(row_count):
            start = row * column_count + column
            _write_work(
                work, row * LANES, _split_bins(source, start, half, 1)[0] if is_inverse else _load_lanes(source, start)
            )
        if is_inverse and column == 0:  # the imaginary parts of the first and the last bin are ignored
            first, last = 0.5 * source[0].real, 0.5 * source[half].real
            work[0, 0], work[1, 0] = last + first, last - first
        result = _transform_columns(work, roots[:row_count], 0, other)
        for row in range(row_count):
            start = result + row * LANES
            _write_work(
                work, start, _read_work(work, start) * _get_twiddles(row * (column + LANE_OFFSETS[lane_index(0)]), half)
            )
        for lane in range(min(LANES, column_count - column)):
            for row in range(row_count):
                index = np.uint64(result + row * LANES + lane)
                target[np.uint64((column + lane) * row_count + row)] = complex(work[0, index], work[1, index])

    _fill_roots(roots, column_count)
    for column in range(0, row_count, LANES):
        for row in range(column_count):
            _write_work(work, row * LANES, _load_lanes(target, row * row_count + column))
        result = _transform_columns(work, roots[:column_count], 0, other)
        for row in range(column_count):
            value = _read_work(work, result + row * LANES)
            value = conj(value) * (1 / half) if is_inverse else value
            _store_lanes(target, row * row_count + column, value, 0, (row + 1) * row_count)

    if not is_inverse:
        target[half] = target[0]
        for start in range(0, half // 2 + 1, LANES):
            low, high = _split_bins(target, start, half, 0)
            _store_lanes(target, start, low, 0, half // 2 + 1)
            _store_lanes(target, half + 1 - LANES - start, reverse_lanes(high), half // 2 + 1, half + 1)


@c_function
def transform_rows(frames: int, spectra: int, row_count: int, size: int, width: int, is_inverse: int) -> None:
    """`frames` is the address of (row_count, size) samples, and `spectra` that of (row_count, width) bins."""
    half, bins = size // 2, array_at(spectra, (row_count, width), np.complex64)
    if size % (2 * LANES) == 0 and size <= MAX_PAIRED_SIZE:
        _transform_in_pairs(array_at(frames, (row_count, size), np.float32), bins, is_inverse)
        return
    samples = array_at(frames, (row_count, half), np.complex64)
    for row in range(row_count):
        source, target = (bins[row], samples[row]) if is_inverse else (samples[row], bins[row])
        _transform_in_four_steps(source, target, half, is_inverse)


@kernel
def forward_fft(frames: Real2, spectra: Complex2) -> None:
    """Transform each row of (rows, size) into the first size / 2 + 1 columns of the same row of `spectra`."""
    transform_rows(frames.ctypes.data, spectra.ctypes.data, len(frames), frames.shape[1], spectra.shape[1], 0)


@kernel
def inverse_fft(spectra: Complex2, frames: Real2) -> None:
    transform_rows(frames.ctypes.data, spectra.ctypes.data, len(frames), frames.shape[1], spectra.shape[1], 1)
