"""Scale-invariant signal-to-distortion ratio. Needs only NumPy, so it works without the `lab` extra."""

import numpy as np
from numpy.typing import ArrayLike

EPSILON = 1e-12  # limits the result to ±120 dB


def si_sdr(reference: ArrayLike, estimate: ArrayLike) -> float:
    """In dB, for two mono signals of one length. Silence in either scores lowest."""
    reference, estimate = np.asarray(reference, float), np.asarray(estimate, float)
    energies = (reference @ reference) * (estimate @ estimate)
    explained = np.clip((reference @ estimate) ** 2 / energies if energies else 0, EPSILON, 1 - EPSILON)
    return float(10 * np.log10(explained / (1 - explained)))
