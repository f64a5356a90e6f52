"""Converts milliseconds to sample counts with fast FFTs. Nothing is resampled."""

from bisect import bisect
from typing import Any, NamedTuple

from nullsteer.config.settings import Settings
from nullsteer.kernels.dsp.fft import get_padded_bin_count
from nullsteer.kernels.dsp.grid import Grid

MAX_BLOCK_MS = 2
FAST_SIZES = sorted(2**a * 3**b * 5**c for a in range(20) for b in range(5) for c in range(3))


def round_to_fast_size(count: float) -> int:
    above = bisect(FAST_SIZES, count)
    return min(FAST_SIZES[max(above - 1, 0) : above + 1], key=lambda size: abs(size - count))


def _round_to_blocks(milliseconds: float, rate: int, block_size: int) -> int:
    return block_size * round_to_fast_size(milliseconds * rate / 1000 / block_size)


class Timing(NamedTuple):
    """In samples. The streaming sizes are multiples of `block_size`."""

    rate: int
    block_size: int
    frame: int
    hop: int
    period: int  # between two jobs of the worker
    deadline: int
    delay_samples: int  # by which the audio waits for the worker
    fitted_size: int  # of an FFT with only the bins of `frame` on which the FIR filters are fitted

    def round_to_blocks(self, milliseconds: float) -> int:
        """The nearest fast multiple of `block_size`."""
        return _round_to_blocks(milliseconds, self.rate, self.block_size)

    def to_samples(self, milliseconds: float) -> int:
        return int(milliseconds * self.rate / 1000)

    @property
    def grid(self) -> Grid:
        return self.get_grid(self.frame, self.hop)

    def get_grid(self, frame: int, hop: int) -> Grid:
        return Grid(get_padded_bin_count(frame), self.rate / frame, hop / self.rate)

    def trim_padding(self, matrices: Any) -> tuple[Any, Any]:
        """The bins' frequencies, and `matrices` without their padding."""
        bins = min(self.frame // 2 + 1, matrices.shape[2])
        return self.grid.frequencies[:bins], matrices[:, :, :bins]


def plan_timing(settings: Settings, rate: int) -> Timing:
    block_size = max(size for size in FAST_SIZES if size % 2 == 0 and 1000 * size <= MAX_BLOCK_MS * rate)
    hop = _round_to_blocks(settings.hop_ms, rate, block_size)
    frame = max(_round_to_blocks(settings.frame_ms, rate, block_size), 2 * hop)
    frames = round(settings.blockwise.block_ms * rate / 1000 / hop) if settings.learner == "blockwise" else 1
    period = hop * max(frames, 1)
    deadline = min(period, block_size * max(1, round(settings.deadline_ms * rate / 1000 / block_size)))
    return Timing(
        rate=rate,
        block_size=block_size,
        frame=frame,
        hop=hop,
        period=period,
        deadline=deadline,
        delay_samples=period + deadline if settings.hold_back else 0,
        fitted_size=min(frame, 2 * round_to_fast_size(frame * settings.fir.fit_hz / rate)),
    )
