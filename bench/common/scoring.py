"""A score for any number of talkers, microphones and outputs."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from nullsteer.lab.si_sdr import si_sdr

SKIPPED_SECONDS = 4
MIN_GAIN_DB = -30.0


def compute_talker_gains(images: NDArray, mixture: NDArray, outputs: NDArray, rate: int) -> NDArray:
    """Return each talker's SI-SDR gain over their best microphone. With enough outputs, no two talkers share one."""
    images, mixture, outputs = (signal[SKIPPED_SECONDS * rate :] for signal in (images, mixture, outputs))
    gain_matrix = np.array(
        [
            [
                max(si_sdr(mic_image, output) for mic_image in image) - max(map(si_sdr, image, mixture.T, strict=True))
                for output in outputs.T
            ]
            for image in images.transpose(1, 2, 0)
        ]
    )
    gain_matrix = np.fmax(gain_matrix, MIN_GAIN_DB)
    return (
        gain_matrix[linear_sum_assignment(-gain_matrix)]
        if len(gain_matrix) <= gain_matrix.shape[1]
        else gain_matrix.max(axis=1)
    )
