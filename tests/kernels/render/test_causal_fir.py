import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.render import causal_fir
from nullsteer.kernels.runtime.schedule import compile_stage
from nullsteer.kernels.runtime.state import PackedState, aligned_copy, complex_zeros

FRAME = 64
LOOKAHEAD = 4
LENGTH = 16
BINS = FRAME // 2 + 1
DFT = np.exp(-2j * np.pi * np.outer(np.arange(BINS), np.arange(LENGTH) - LOOKAHEAD) / FRAME)  # (bins, taps)


def pad_bins(spectra):
    return aligned_copy(np.pad(spectra, [(0, 0), (0, 0), (0, fft.get_padded_bin_count(FRAME) - BINS)]))


def run_jobs(state, count):
    packed = PackedState(state)
    for _ in range(count):
        compile_stage(causal_fir.fit_causal_filters).ctypes(packed.address)
    return state


def fit_filters(spectra, ideal, jobs=40, tolerance=0.0):
    reference_mics = np.arange(len(ideal)) % ideal.shape[1]
    fields = {"spectra": spectra, "steps": 2, "forgetting_factor": 0.9}
    state = causal_fir.create_causal_fit(pad_bins(ideal), reference_mics, FRAME, FRAME, LOOKAHEAD, LENGTH, **fields)
    return run_jobs(state._replace(tolerance=tolerance), jobs)


@pytest.fixture
def create_spectra(noise):
    """Frames of correlated channels."""
    return lambda size: pad_bins(np.fft.rfft(noise(20, size, FRAME) + noise(20, 1, FRAME)))


@pytest.mark.parametrize(("talkers", "size"), [(2, 2), (3, 3), (1, 4), (3, 2), (2, 1)])
def test_fit_causal_filters_solves_weighted_least_squares(noise, create_spectra, talkers, size):
    ideal = np.fft.rfft(noise(talkers, size, FRAME)) / FRAME**0.5
    state = fit_filters(create_spectra(size), ideal)
    mirrored = np.r_[1, np.full(BINS - 2, 2), 1]
    metric = state.metric[:, :, :BINS] * mirrored
    normal = np.einsum("fs,ijf,ft->isjt", DFT.conj(), metric, DFT).real.reshape(size * LENGTH, -1)
    projection = np.einsum("fs,ijf,kjf->isk", DFT.conj(), metric, ideal).real.reshape(size * LENGTH, -1)
    assert_allclose(state.taps.reshape(talkers, -1), np.linalg.solve(normal, projection).T, atol=1e-3)


def test_fit_causal_filters_weighs_errors_by_input_covariance(noise, create_spectra):
    spectra = create_spectra(2)
    metric = fit_filters(spectra, np.fft.rfft(noise(2, 2, FRAME)), jobs=1).metric[:, :, :BINS]
    covariance = np.einsum("n,nif,njf->ijf", 0.9 ** np.arange(20)[::-1], spectra.conj(), spectra)[..., :BINS]
    assert_allclose(metric / np.trace(metric), covariance / np.trace(covariance), atol=1e-3)


@pytest.mark.parametrize("level", [1e-7, 1, 1e9])
def test_fit_causal_filters_reproduces_realizable_filters_at_any_level(noise, create_spectra, level):
    taps = noise(2, 2, LENGTH)
    assert_allclose(fit_filters(aligned_copy(level * create_spectra(2)), taps @ DFT.T).taps, taps, atol=1e-3)


def test_fit_causal_filters_keeps_pure_delay_in_silence(noise):
    state = fit_filters(complex_zeros(1, 2, fft.get_padded_bin_count(FRAME)), np.fft.rfft(noise(2, 2, FRAME)))
    assert_allclose(state.taps.reshape(4, -1), np.outer([1, 0, 0, 1], np.arange(LENGTH) == LOOKAHEAD), atol=1e-6)


def test_fit_causal_filters_refits_only_changed_rows(noise, create_spectra):
    taps = noise(3, 2, LENGTH)
    state = fit_filters(create_spectra(2), taps @ DFT.T, tolerance=causal_fir.TOLERANCE)
    versions = state.versions.copy()
    state.demixing[1] *= 0.5
    state.demixing[2] = 0
    run_jobs(state, 10)
    assert state.versions[0] == versions[0] and state.versions[1] > versions[1]
    assert_allclose(state.taps[:2], [taps[0], taps[1] / 2], atol=0.03)
    assert abs(state.taps[2]).max() < 1e-3
