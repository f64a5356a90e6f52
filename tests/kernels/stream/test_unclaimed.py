import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.state import aligned_copy, complex_zeros
from nullsteer.kernels.stream.features import Spectra, analyze_frame, create_features
from nullsteer.kernels.stream.network import create_gains
from nullsteer.kernels.stream.signatures import BIN_COUNT, create_signatures
from nullsteer.kernels.stream.unclaimed import Unclaimed, get_route_weights, measure_unclaimed, route_unclaimed

STEP_SECONDS = 0.008


def create_states(slot_count, spectra):
    features = create_features(create_signatures(slot_count, 2, 5.0), np.arange(slot_count) % 2, STEP_SECONDS)
    analyze_frame(features, spectra)
    return allocate_state(Unclaimed, step_seconds=STEP_SECONDS, width=BIN_COUNT), features


@pytest.fixture
def noise_spectra(complex_noise):
    x, linear = (aligned_copy(complex_noise(2, BIN_COUNT)) for _ in range(2))
    return Spectra(x, linear, complex_zeros(0, BIN_COUNT))


def test_measure_unclaimed_gives_speech_that_no_slot_outputs(noise_spectra, complex_noise):
    (state, features), gains, (x, linear, _) = (
        create_states(2, noise_spectra),
        create_gains(2, BIN_COUNT),
        noise_spectra,
    )
    gains.microphone[:], gains.linear[:] = 0.2 * complex_noise(2, 2, BIN_COUNT)
    gains.noise_fraction[:] = np.linspace(0, 1, BIN_COUNT)
    ratios = gains.microphone + gains.linear * linear / x
    speech = np.maximum(1 - gains.noise_fraction * abs(1 - ratios) ** 2, 0).mean(axis=0)
    expected = np.maximum(speech - abs(ratios).sum(axis=0), 0)
    fraction = measure_unclaimed(state, features, noise_spectra, gains)
    assert_allclose(state.gains, expected, atol=2e-3)
    assert fraction == pytest.approx(np.average(expected, weights=np.linalg.norm(x, axis=0)), abs=1e-3)


@pytest.mark.parametrize(
    ("fraction", "probabilities", "expected_weights"),
    [(0.9, [0.99, 0.2, 0.4], [0, 0, 1]), (0.1, [0.99, 0.2, 0.4], [0, 0, 0]), (0.9, [0.99, 0.01, 0], [0, 0, 0])],
)
def test_route_unclaimed_chooses_the_most_uncertain_slot(noise_spectra, fraction, probabilities, expected_weights):
    state, features = create_states(3, noise_spectra)
    route_unclaimed(state, features, fraction, aligned_copy(probabilities))
    assert [get_route_weights(state, slot)[0] for slot in range(3)] == expected_weights


def test_route_unclaimed_prefers_a_slot_whose_signature_fits(noise_spectra):
    state, features = create_states(3, noise_spectra)
    state.gains[:], features.signatures.confidences[3], features.log_distances[3] = 1, 1, features.log_distances[-1] - 1
    route_unclaimed(state, features, 0.9, aligned_copy([0.03, 0.02, 0.4]))
    assert state.slot[0] == 0


@pytest.mark.parametrize(("seconds", "expected_weights"), [(0.4, (1, 0)), (0.7, (1, 1))])
def test_route_unclaimed_lets_the_slot_adapt_only_to_a_persistent_route(noise_spectra, seconds, expected_weights):
    state, features = create_states(2, noise_spectra)
    for _ in range(round(seconds / STEP_SECONDS)):
        route_unclaimed(state, features, 0.9, aligned_copy([0.4, 0]))
    assert get_route_weights(state, 0) == expected_weights
