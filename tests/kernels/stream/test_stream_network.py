import numpy as np
import pytest
from scenes import load_double_talk

from nullsteer.kernels.network.dense import load_parameters
from nullsteer.kernels.runtime.state import aligned_copy
from nullsteer.kernels.stream.features import Spectra, analyze_frame, create_features, update_signatures
from nullsteer.kernels.stream.network import MODES_MS, create_gains, create_network, run_step
from nullsteer.kernels.stream.signatures import BIN_COUNT, commit_frames, create_signatures

CHUNK_STEPS = 16
CHUNK_COUNT = 6
STEP_SECONDS = 0.008
MAX_RELATIVE_ERROR = 10**-2.5  # in power: the trunk multiplies in 8 bits


def compute_spectra(signals):
    """(channels, steps, bins)"""
    frames = np.lib.stride_tricks.sliding_window_view(signals, 2 * BIN_COUNT, axis=1)[:, ::128]
    return np.fft.rfft(frames[:, : CHUNK_STEPS * CHUNK_COUNT] * np.hanning(2 * BIN_COUNT))[..., :-1].astype("F")


@pytest.mark.parametrize(
    ("mic_count", "reference_mics", "has_playback", "mode_index"),
    [(2, [0, 1], False, 0), (1, [0], True, 1), (4, [0, 2, 3], True, 2)],
)
def test_run_step_matches_pytorch(mic_count, reference_mics, has_playback, mode_index):
    torch = pytest.importorskip("torch")
    from training.live import features, network
    from training.network import get_peer_matrix

    mixture, talkers = (signals[16_000:40_000].T for signals in load_double_talk()[:2])
    sources = compute_spectra(
        np.vstack([mixture, np.roll(mixture, 2, axis=1) + 0.3 * talkers, talkers, talkers[:, ::-1]])
    )
    slot_count = len(reference_mics)
    mics, linear, playback = sources[:mic_count], sources[4 : 4 + slot_count], has_playback * sources[6:]
    probabilities = np.random.default_rng(0).random((slot_count, mics.shape[1]), np.float32)

    expected_network = network.LiveNetwork()
    expected_network.load_state_dict({name: torch.tensor(array) for name, array in load_parameters("live").items()})
    extractor = features.FeatureExtractor(1, mic_count, torch.tensor(reference_mics), CHUNK_STEPS, STEP_SECONDS)
    state, peers = expected_network.create_state(slot_count), get_peer_matrix(1, slot_count)
    signatures = create_signatures(slot_count, mic_count, features.SLOW_SECONDS)
    actual_features = create_features(signatures, np.array(reference_mics), STEP_SECONDS)
    actual_network, gains = create_network(slot_count, *MODES_MS[mode_index]), create_gains(slot_count, BIN_COUNT)

    errors, powers = np.zeros((2, 4))
    for start in range(0, mics.shape[1], CHUNK_STEPS):
        x, y, z, p = (
            torch.tensor(a[None, :, start : start + CHUNK_STEPS]) for a in (mics, linear, playback, probabilities)
        )
        with torch.no_grad():
            expected = expected_network(
                extractor.compute_features(x, y, z[:, :1], z[:, 1:])[0], state, peers, mode_index
            )
            extractor.update_signatures(x[:, reference_mics], y, p)
        for step in range(CHUNK_STEPS):
            frame = [aligned_copy(spectra[:, start + step]) for spectra in (mics, linear, playback[: 2 * has_playback])]
            assert analyze_frame(actual_features, Spectra(*frame))
            run_step(actual_network, actual_features, Spectra(*frame), step, gains)
            update_signatures(actual_features, Spectra(*frame), frame[1], aligned_copy(probabilities[:, start + step]))
            actual = *gains, actual_network.speech_probabilities
            logits = expected.noise_logits[:, step], expected.activity_logits[:, step // 2]
            reference = expected.microphone[:, step], expected.linear[:, step], *map(torch.sigmoid, logits)
            errors += [np.mean(abs(a - b.numpy()) ** 2) for a, b in zip(actual, reference, strict=True)]
            powers += [float(values.abs().square().mean()) for values in reference]
        commit_frames(signatures)
    assert (errors < MAX_RELATIVE_ERROR * powers).all(), 10 * np.log10(errors / powers)
