"""Output protection: a fade-in, a peak limiter, and a trim gain that suppresses acoustic feedback.

There is no look-ahead. After the fade-in, audio below `CEILING` passes unchanged.
"""

from typing import NamedTuple

import numpy as np

from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.state import Double1, Int1, Real2

CEILING = 0.98  # of full scale
RISE_SECONDS = 0.05  # from silence to unity gain
FEEDBACK_POWER = 0.2  # a tone at −4 dB of full scale; speech of that mean power clips badly
POWER_TIME_CONSTANT_SECONDS = 0.25
TRIM_ATTACK_SECONDS = 0.5  # for the trim to fall by a factor of e
TRIM_RELEASE_SECONDS = 40.0
MIN_TRIM = 0.01
SILENT_CHANNEL = -1  # in `source_indices`


class LimiterState(NamedTuple):
    sample_seconds: float
    source_indices: Int1  # (outputs,) the source channel of each output
    gain: Double1  # (1,)
    trim: Double1  # (1,) the upper bound of `gain`
    power: Double1  # (1,) the smoothed square of the peak


def create_limiter(rate: int, source_indices: list[int]) -> LimiterState:
    indices = np.array(source_indices, np.int64)
    return LimiterState(1 / rate, source_indices=indices, gain=np.zeros(1), trim=np.ones(1), power=np.zeros(1))


@kernel
def apply_limiter(state: LimiterState, source: Real2, out: Real2) -> None:
    """Limit `source`, (frames, channels), into `out`, (frames, outputs). Non-finite samples become 0."""
    seconds, source_indices = state.sample_seconds, state.source_indices
    gain, trim, power = state.gain[0], state.trim[0], state.power[0]
    for i in range(len(out)):
        peak = 0.0
        for k in range(len(source_indices)):
            sample = 0.0 if source_indices[k] == SILENT_CHANNEL else source[i, source_indices[k]]
            out[i, k] = sample if np.isfinite(sample) else 0
            peak = max(peak, abs(out[i, k]))
        power += (min(peak * peak, 1.0) - power) * seconds / POWER_TIME_CONSTANT_SECONDS
        trim *= 1 - seconds / TRIM_ATTACK_SECONDS if power > FEEDBACK_POWER else 1 + seconds / TRIM_RELEASE_SECONDS
        trim = min(max(trim, MIN_TRIM), 1.0)
        gain = min(gain + seconds / RISE_SECONDS, trim, CEILING / peak)
        for k in range(len(source_indices)):
            out[i, k] *= gain
    state.gain[0], state.trim[0], state.power[0] = gain, trim, power if power > 1e-20 else 0  # flush denormals
