"""The controls of a running engine: one array, which any thread may write and the audio path reads each block.

Each control is one aligned word that is valid on its own, so no lock is needed. Its reader ramps to it.
"""

from nullsteer.kernels.runtime.state import Double1, aligned_zeros

SELECTED_TALKER = 0  # the talker on every output, counted from 1, or ALL_TALKERS or BY_DIRECTION
TARGET_AZIMUTH = 1  # degrees
FROZEN = 2  # adaptation is paused
BYPASSED = 3  # the outputs are the delayed microphones
RESET_REQUESTS = 4  # a count
CONTROL_COUNT = 5

ALL_TALKERS = 0
BY_DIRECTION = -1


def create_controls() -> Double1:
    return aligned_zeros(CONTROL_COUNT, dtype=float)
