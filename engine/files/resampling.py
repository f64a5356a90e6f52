"""Streaming sample rate conversion. soxr cannot start at a fractional offset, which clock correction needs."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from nullsteer.files.pcm import Audio
from nullsteer.kernels.dsp.resampling import create_sinc_filters, interpolate_samples

HALF_TAP_COUNT = 32  # at the lower rate: flat, and free of aliases, up to 92% of its Nyquist frequency


class Resampler:
    """Output sample n lies at `offset + n · rate / new_rate` of the input, regardless of the block sizes.

    There is no time shift, and `process_block` buffers 32 samples of the lower rate: 2 ms at 16 kHz.
    Equal rates pass unchanged, without buffering.
    """

    def __init__(self, rate: float, new_rate: float, channel_count: int, offset: float = 0.0) -> None:
        self._step, self._offset = rate / new_rate, offset
        self._is_copy = rate == new_rate and offset == 0
        self._half_tap_count = math.ceil(HALF_TAP_COUNT * max(1, self._step))
        self._filters = create_sinc_filters(2 * self._half_tap_count, min(1, 1 / self._step))
        self._buffer = np.zeros((channel_count, self._half_tap_count - 1), np.float32)  # from the next first tap
        self._discarded_count = self._input_count = self._output_count = 0
        self.process_block(np.zeros((0, channel_count), np.float32))  # compile before any audio arrives

    def process_block(self, block: Audio) -> Audio:
        """Take (samples, channels), and return the output samples that the input so far determines."""
        if self._is_copy:
            return block
        self._input_count += len(block)
        end = math.ceil((self._input_count - self._half_tap_count - self._offset) / self._step)
        return self._interpolate_until(block, end)

    def flush_output(self) -> Audio:
        """Return the remaining output, so that its total duration equals the input's."""
        silence = np.zeros((self._half_tap_count, len(self._buffer)), np.float32)
        return self._interpolate_until(silence, round((self._input_count - self._offset) / self._step))

    def _interpolate_until(self, block: Audio, end: int) -> Audio:
        # One more column, as rounding may put the last position on the next integer index.
        buffered = np.concatenate([self._buffer, block.T, np.zeros((len(self._buffer), 1))], axis=1, dtype=np.float32)
        positions = self._offset + self._step * np.arange(self._output_count, end) - self._discarded_count
        output = np.empty((len(positions), len(buffered)), np.float32)
        interpolate_samples(self._filters, np.ascontiguousarray(buffered), positions, output)
        self._output_count += len(output)
        next_position = int(self._offset + self._step * self._output_count) - self._discarded_count
        consumed_count = min(next_position, buffered.shape[1] - 1)
        self._buffer, self._discarded_count = buffered[:, consumed_count:-1], self._discarded_count + consumed_count
        return output


def resample_blocks(
    blocks: Iterable[Audio], rate: float, new_rate: float, channel_count: int, offset: float = 0.0
) -> Iterator[Audio]:
    """Apply a `Resampler` to all of `blocks`."""
    if rate == new_rate and offset == 0:
        yield from blocks
        return
    resampler = Resampler(rate, new_rate, channel_count, offset)
    yield from map(resampler.process_block, blocks)
    yield resampler.flush_output()
