"""Band-limited interpolation with a table of Kaiser-windowed sincs."""

import numpy as np

from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.state import Double1, Real2, aligned_copy

PHASE_COUNT = 256
KAISER_BETA = 8.0  # errors near −80 dB outside the transition band


def create_sinc_filters(taps: int, cutoff: float) -> Real2:
    """(PHASE_COUNT + 1, taps). Row p reads p / PHASE_COUNT samples after tap `taps // 2 - 1`. Nyquist is 1."""
    times = np.arange(taps) - (taps // 2 - 1) - np.linspace(0, 1, PHASE_COUNT + 1)[:, None]
    filters = np.sinc(cutoff * times) * np.i0(KAISER_BETA * np.sqrt(1 - (2 * times / taps) ** 2))
    return aligned_copy(filters / filters.sum(1, keepdims=True))


@kernel
def interpolate_samples(filters: Real2, audio: Real2, positions: Double1, out: Real2) -> None:
    """`audio` is (channels, samples) and `out` (positions, channels). A position is that of the filter's first tap."""
    for i in range(len(positions)):
        first = int(positions[i])
        phase = (positions[i] - first) * PHASE_COUNT
        before, after, weight = filters[int(phase)], filters[int(phase) + 1], np.float32(phase - int(phase))
        for k in range(len(audio)):
            samples, total = audio[k, first:], np.float32(0)
            for tap in range(len(before)):
                total += (before[tap] + weight * (after[tap] - before[tap])) * samples[tap]
            out[i, k] = total
