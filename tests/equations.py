"""Equations in plain NumPy, for the kernels' tests. Bins are the last axis."""

import numpy as np

from nullsteer.kernels.dsp.grid import Grid

GRID = Grid(width=144, bin_hz=62.5, hop_seconds=0.032)  # the last bins lie above `speech_width`


def invert_bins(w):
    return np.linalg.inv(w.T).T


def filter_one_pole(x, pole):
    y = np.array(x, float)
    for i in range(1, y.shape[-1]):
        y[..., i] += pole * (y[..., i - 1] - y[..., i])
    return y


def smooth_zero_phase(x, pole):
    return filter_one_pole(filter_one_pole(x, pole)[..., ::-1], pole)[..., ::-1]


def project_to_reference_mics(w):
    return np.einsum("kkf,kmf->kmf", invert_bins(w), w)


def create_plane_waves(delays, size):
    """The mixing matrices of talkers who reach each microphone `delays` seconds before the previous one."""
    return np.exp(2j * np.pi * np.multiply.outer(np.outer(np.arange(size), delays), GRID.frequencies))
