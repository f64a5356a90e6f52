"""Third-party separators, each at the best settings found for such scenes: (samples, mics) to (samples, talkers)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pyroomacoustics import bss
from scipy.signal import ShortTimeFFT, get_window

FRAME_SIZE = 4096
HOP_SIZE = 1024
ONLINE_HOP_SIZE = 512
ITERATIONS = 50


def _apply_in_stft(separate: Callable[[NDArray], NDArray], mixture: NDArray, hop: int = HOP_SIZE) -> NDArray:
    """Run a separator that maps (frames, bins, mics) to (frames, bins, talkers)."""
    stft = ShortTimeFFT(get_window("hann", FRAME_SIZE), hop, fs=1)
    np.random.seed(0)  # pyroomacoustics draws its starting points from the global generator
    return stft.istft(separate(stft.stft(mixture.T).T).T, k1=len(mixture)).T


OFFLINE_PEERS = {
    "AuxIVA": partial(_apply_in_stft, partial(bss.auxiva, n_iter=ITERATIONS, model="gauss")),
    "ILRMA": partial(_apply_in_stft, partial(bss.ilrma, n_iter=ITERATIONS)),
    "FastMNMF2": partial(_apply_in_stft, partial(bss.fastmnmf2, n_iter=ITERATIONS)),
}


def run_fast_mnmf(mixture: NDArray, talker_count: int) -> NDArray:
    return _apply_in_stft(partial(bss.fastmnmf2, n_src=talker_count, n_iter=ITERATIONS), mixture)


def run_online_auxiva(mixture: NDArray) -> NDArray:
    from oobss import OnlineAuxIVA  # its licence is non-commercial: for comparison only, and never a dependency

    model = OnlineAuxIVA(mixture.shape[1], FRAME_SIZE // 2 + 1, forget=0.99, inner_iter=1, cov_scale=1e-3)
    return _apply_in_stft(
        lambda spectra: np.array([model.partial_fit(frame) for frame in spectra]), mixture, ONLINE_HOP_SIZE
    )


def run_natural_gradient_ica(spectra: NDArray, iterations: int) -> NDArray:
    """Run on (mics, bins, frames), with no ordering, scaling or loss."""
    from ssspy.bss.fdica import NaturalGradLaplaceFDICA

    model = NaturalGradLaplaceFDICA(permutation_alignment=False, scale_restoration=False, record_loss=False)
    return model(spectra, n_iter=iterations)
