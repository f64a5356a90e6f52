"""Envelope correlation, a permutation cue that needs no geometry.

An output's fraction of the power in a bin rises when its talker speaks, and so does that talker's fraction over all
bins. Where it correlates with another output's instead, the bin is permuted.
"""

from typing import NamedTuple

from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.runtime.allocation import Shape, allocate_state
from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import abs_squared, lanes, sum_lanes
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Real1, Real2, Real3, aligned_copy

MEAN_SECONDS = 1.0  # slower changes are removed, as a moving talker would look like two who alternate
CORRELATION_SECONDS = 5.0  # time constant
CORRELATION_GAIN = 10.0  # so that this cue overrules the delays, which a channel that is no room does not have
POWER_FLOOR = 0.008  # of the long-term spectrum: a bin below it has little weight
LOUD_WEIGHT = 0.45  # added as a bin rises above that spectrum: where one talker always dominates, only the level varies
CORNER_HZ = 130.0  # above it a bin's weight falls with frequency, since movement affects low bins least


class Envelopes(NamedTuple):
    mean_alpha: float
    correlation_alpha: float
    bin_weights: Real1  # (bins of speech,)
    fractions: Real2 = Shape("talkers", "bins")  # centred on zero
    mean: Adaptive[Real1] = Shape("talkers")  # of the fraction over all bins
    correlation: Adaptive[Real3] = Shape("talkers", "talkers", "bins")  # of output i in a bin with j over all bins


def create_envelopes(grid: Grid, talkers: int) -> Envelopes:
    weights = 1 / (CORNER_HZ + grid.frequencies[: grid.speech_width])
    return allocate_state(
        Envelopes,
        mean_alpha=grid.get_alpha(MEAN_SECONDS),
        correlation_alpha=grid.get_alpha(CORRELATION_SECONDS),
        bin_weights=aligned_copy(weights / weights.sum()),
        talkers=talkers,
        bins=grid.width,
    )


@kernel
def correlate_envelopes(state: Envelopes, y: Complex2, inverse_psd: Real2) -> None:
    """Add one frame `y`, (talkers, bins), whose long-term spectrum has the inverse `inverse_psd`."""
    fractions, correlation, alpha = state.fractions, state.correlation, state.correlation_alpha
    talkers, width = y.shape
    for f in lanes(width):
        total = 0.0
        for k in range(talkers):
            fractions[k, f] = abs_squared(y[k, f]) * inverse_psd[k, f]
            total += fractions[k, f]
        scale = 1 / (total + POWER_FLOOR) + LOUD_WEIGHT / (total + 1)
        for k in range(talkers):
            fractions[k, f] = (fractions[k, f] - total * (1 / talkers)) * scale
    for j in range(talkers):
        full_band = 0.0
        for f in lanes(len(state.bin_weights)):
            full_band += state.bin_weights[f] * fractions[j, f]
        deviation = sum_lanes(full_band) - state.mean[j]
        state.mean[j] += state.mean_alpha * deviation
        gain = CORRELATION_GAIN * alpha * deviation
        for i in range(talkers):
            for f in lanes(width):
                correlation[i, j, f] = (1 - alpha) * correlation[i, j, f] + gain * fractions[i, f]
