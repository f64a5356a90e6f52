"""An engine's memory as one relocatable block, and the C tables from which the shim rebuilds it.

Every allocation that a state refers to is copied into the block. A pointer is any 64-bit integer of a state whose value
lies in one of those allocations, or is a stage's address, so a new kind of state needs no code here.
"""

import ctypes
from bisect import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nullsteer.graph.tables import iterate_arrays
from nullsteer.kernels.runtime.compile import CFunction
from nullsteer.kernels.runtime.state import CACHE_LINE_BYTES, PackedState

WORD_BYTES = 8


def _get_allocation(array: np.ndarray) -> tuple[int, int]:
    """Return the first address of the array that owns the memory of `array`, and the address after its last byte."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return byte_bounds(array) if array.size else (array.ctypes.data, array.ctypes.data)


def _format_array(declaration: str, values: Iterable[Any]) -> str:
    return f"static const {declaration}[] = {{{','.join(map(str, values))}}};\n"


class MemoryImage:
    def __init__(self, states: Sequence[PackedState], functions: Sequence[CFunction]) -> None:
        arrays = [array for packed in states for _, (array, _) in iterate_arrays("", packed.state)]
        arrays += [packed.words for packed in states]
        self._functions = functions
        self._allocations = sorted({*map(_get_allocation, arrays)})
        self._offsets: list[int] = []
        self._content = bytearray()
        for start, stop in self._allocations:
            self._content += bytes((start - len(self._content)) % CACHE_LINE_BYTES)  # which keeps the alignment
            self._offsets.append(len(self._content))
            self._content += ctypes.string_at(start, stop - start)
        self._content += bytes(-len(self._content) % CACHE_LINE_BYTES)
        self.byte_count = len(self._content)

        self._data_pointers: set[int] = set()  # the indices of the words that hold an offset
        self._function_pointers: set[int] = set()  # and of those that hold an index into `functions`
        for array in arrays:
            if array.dtype == np.int64 and array.size:
                self._relocate_pointers(array)

    def get_offset(self, address: int) -> int | None:
        """Return the offset in the image that corresponds to `address`, if there is one."""
        index = bisect(self._allocations, address, key=lambda allocation: allocation[0]) - 1
        start, stop = self._allocations[index]
        return self._offsets[index] + address - start if start <= address <= stop else None

    def _relocate_pointers(self, array: np.ndarray) -> None:
        words, addresses = np.frombuffer(self._content, np.int64), [function.address for function in self._functions]
        first_word = (self.get_offset(array.ctypes.data) or 0) // WORD_BYTES
        for index, value in enumerate(array.ravel().tolist(), first_word):
            if value in addresses:
                words[index] = addresses.index(value)
                self._function_pointers.add(index)
            elif (offset := self.get_offset(value)) is not None:
                words[index] = offset
                self._data_pointers.add(index)

    def format_tables(self) -> str:
        """Return image.h. It omits the cache lines that are zero, and stores equal ones once."""
        lines = np.frombuffer(self._content, np.uint64).reshape(-1, CACHE_LINE_BYTES // WORD_BYTES)
        line_indices = np.flatnonzero(lines.any(axis=1))
        contents, content_indices = np.unique(lines[line_indices], axis=0, return_inverse=True)
        names = [f"stage_{index}" for index in range(len(self._functions))]
        return "".join(
            [
                *(f'void {name}(void) __asm__("{f.name}");\n' for name, f in zip(names, self._functions, strict=True)),
                f"static void (*const functions[])(void) = {{{','.join(names)}}};\n",
                _format_array("uint64_t line_contents", map(hex, contents.ravel().tolist())),
                _format_array("uint32_t line_indices", line_indices.tolist()),
                _format_array("uint32_t content_indices", content_indices.tolist()),
                _format_array("uint32_t data_pointers", sorted(self._data_pointers)),
                _format_array("uint32_t function_pointers", sorted(self._function_pointers)),
            ]
        )
