import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import uniform_filter1d

from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.runtime.state import complex_zeros
from nullsteer.kernels.spatial.beamformer import DIAGONAL_LOADING, LEVEL_FLOOR, VARIANCE_FLOOR
from nullsteer.kernels.stream.beamformer import (
    ACTIVE_FRACTION,
    IDLE_RATE,
    PRIOR_WEIGHT,
    create_beamformers,
    update_beamformers,
)

BIN_COUNT, FRAME_COUNT, RATE, LEVEL_RATE = 32, 40, 0.06, 0.04


def draw_complex(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def draw_scene(mic_count, reference_mics):
    """The mixture, (frames, mics, bins), each talker at their reference microphone, and the mixing vectors."""
    rng, talker_count = np.random.default_rng(0), len(reference_mics)
    sources = draw_complex(rng, FRAME_COUNT, talker_count, BIN_COUNT) * rng.random((FRAME_COUNT, talker_count, 1)) ** 3
    mixing = draw_complex(rng, talker_count, mic_count, BIN_COUNT)
    mixture = np.einsum("tkf,kmf->tmf", sources, mixing) + 1e-2 * draw_complex(rng, FRAME_COUNT, mic_count, BIN_COUNT)
    return mixture, sources * mixing[range(talker_count), reference_mics], mixing


def run_beamformers(mixture, estimates, reference_mics):
    mic_count = mixture.shape[1]
    spectra = complex_zeros(mic_count, BIN_COUNT), complex_zeros(len(reference_mics), BIN_COUNT)
    demixing = create_selections(reference_mics, mic_count, BIN_COUNT)
    state = create_beamformers(*spectra, demixing, np.array(reference_mics), RATE, LEVEL_RATE)
    for state.microphones[:], state.estimates[:] in zip(mixture, estimates, strict=True):
        update_beamformers(state)
    return demixing


def compute_expected_demixing(mixture, estimates, reference_mics):
    level = covariance = correlation = 0
    for x, estimate in zip(mixture, estimates, strict=True):
        level += LEVEL_RATE * (np.mean(abs(x) ** 2, axis=0) - level)
        powers = abs(np.stack([estimate, x[reference_mics] - estimate])) ** 2
        pooled = uniform_filter1d(powers + VARIANCE_FLOOR * abs(x[reference_mics]) ** 2, 3, mode="constant")
        weights, (energy, rest_energy) = 1 / (pooled + LEVEL_FLOOR * level), powers.sum(2)
        activity = (energy / (energy + ACTIVE_FRACTION * rest_energy))[:, None, None, None]
        interference = np.minimum(activity.sum() - activity + IDLE_RATE, 1)
        covariance += interference * (np.einsum("kf,if,jf->kfij", weights[0], x, x.conj()) - RATE * covariance)
        products = np.einsum("kf,if->kfi", weights[1] * estimate.conj(), x)[..., None]
        correlation += activity * (products - RATE * correlation)
    identity = np.eye(mixture.shape[1])
    loading = DIAGONAL_LOADING * np.einsum("kfii->kf", covariance)[..., None, None] / len(identity)
    rows = np.linalg.solve(covariance + loading * identity, correlation).conj()
    response = correlation[range(len(reference_mics)), :, reference_mics][..., None]
    rows *= response / (rows * correlation).sum(2, keepdims=True).real
    prior = PRIOR_WEIGHT / (abs(response) + PRIOR_WEIGHT)
    return ((1 - prior) * rows + prior * identity[reference_mics][:, None, :, None])[..., 0].mT


@pytest.mark.parametrize(("mic_count", "reference_mics"), [(1, [0]), (2, [0, 1]), (4, [0, 2, 3])])
def test_update_beamformers_matches_equations(mic_count, reference_mics):
    mixture, estimates, _ = draw_scene(mic_count, reference_mics)
    expected = compute_expected_demixing(mixture, estimates, reference_mics)
    assert_allclose(run_beamformers(mixture, estimates, reference_mics), expected, atol=2e-2, rtol=2e-2)


def test_update_beamformers_passes_talker_and_cancels_other():
    mixture, estimates, mixing = draw_scene(3, [0, 2])
    responses = np.einsum("kmf,jmf->kjf", run_beamformers(mixture, estimates, [0, 2]), mixing)
    assert np.median(abs(responses[0, 0] / mixing[0, 0] - 1)) < 0.03
    assert np.median(abs(responses[0, 1] / mixing[1, 0])) < 0.03


def test_update_beamformers_passes_reference_microphone_in_empty_slot():
    mixture, estimates, _ = draw_scene(2, [0, 1])
    assert_array_equal(
        run_beamformers(mixture, estimates * [[1], [0]], [0, 1])[1], create_selections([1], 2, BIN_COUNT)[0]
    )
