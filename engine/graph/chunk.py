"""What both drivers yield while they process a recording."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class OutputChunk(NamedTuple):
    """The next output samples, aligned with the input, and their metadata frames: a few dozen per second."""

    talkers: NDArray[np.float32]  # (samples, talkers)
    times: NDArray[np.float64]  # (frames,) seconds from the start of the recording
    delays: NDArray[np.float32]  # (frames, talkers) seconds by which a talker reaches microphone 1 after microphone 2
    degrees: NDArray[np.float32]  # (frames, talkers); NaN where the microphones' positions are not known
    active: NDArray[np.bool_]  # (frames, talkers)
    failed: NDArray[np.bool_]  # (frames, talkers) whether an output has fallen back to its microphone
