"""The separating block against its PyTorch statement, on speech."""

import os

import numpy as np
import pytest
from scenes import compute_ratio_db, load_double_talk

from nullsteer.kernels.network import offline
from nullsteer.offline.refinement import RESOLUTIONS, Refiner
from nullsteer.offline.spectra import BufferPool

torch = __import__("torch") if os.environ.get("CI") else pytest.importorskip("torch", reason="needs the extra training")
LENGTH = 2**15


def create_inputs(mic_count, slot_count):
    mixture, images, _ = load_double_talk()
    scale, rng = 1 / mixture.std(), np.random.default_rng(0)
    mixture = np.stack([np.roll(mixture[:LENGTH, mic % 2], mic // 2) for mic in range(mic_count)])
    mixture = (scale * mixture + 0.03 * rng.standard_normal(mixture.shape)).astype(np.float32)
    reference_mics = np.arange(slot_count) % mic_count
    estimates = 0.7 * scale * images[:LENGTH].T[np.arange(slot_count) % 2] + 0.2 * mixture[reference_mics]
    return mixture, reference_mics, estimates


@pytest.fixture
def parameters(monkeypatch):
    """The bundled weights, with some on every feature."""
    parameters = dict(offline.load_parameters("offline"))
    weight = parameters["bin_input.weight"]
    parameters["bin_input.weight"] = np.where(weight == 0, np.roll(weight, 8, axis=1), weight)
    monkeypatch.setattr(offline, "load_parameters", lambda name: parameters)
    monkeypatch.setattr(offline, "_load_weights", offline._load_weights.__wrapped__)
    return parameters


def as_batch(array):
    return torch.tensor(array)[None]


@pytest.mark.parametrize("resolution", RESOLUTIONS)
@pytest.mark.parametrize("mic_count", [1, 2, 5])
def test_beamform_matches_pytorch(mic_count, resolution):
    from training.beamformer import Resolution, beamform_offline

    mixture, reference_mics, estimates = create_inputs(mic_count, 2)
    signals = map(as_batch, (mixture, mixture[reference_mics], estimates))
    expected = beamform_offline(*signals, Resolution(*resolution))[0].numpy()
    actual = Refiner(mixture, None, BufferPool()).apply_beamformers(reference_mics, estimates, resolution)
    assert compute_ratio_db(actual - expected, expected) < -55


@pytest.mark.parametrize(("mic_count", "slot_count", "echo_gain"), [(1, 1, 0), (2, 2, 0), (2, 3, 0.5), (4, 2, 0)])
def test_refine_matches_pytorch(parameters, mic_count, slot_count, echo_gain):
    from training.offline_network import OfflineNetwork

    mixture, reference_mics, estimates = create_inputs(mic_count, slot_count)
    echo, network = echo_gain * mixture[:, ::-1], OfflineNetwork().requires_grad_(False)
    network.load_state_dict({name: torch.tensor(array) for name, array in parameters.items()})
    expected = network(*map(as_batch, (mixture, echo, reference_mics, estimates)))
    actual = Refiner(mixture, echo if echo_gain else None, BufferPool()).refine_once(reference_mics, estimates)
    assert compute_ratio_db(actual.signals - expected.image[0].numpy(), actual.signals) < -30  # products have 8 bits
    np.testing.assert_allclose(actual.activity.T, expected.activity_logits[0].sigmoid(), atol=0.06)
