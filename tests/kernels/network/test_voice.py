import numpy as np
import pytest
import soundfile

from nullsteer import sounds
from nullsteer.kernels.network import voice
from nullsteer.kernels.network.dense import load_parameters
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros

BIN_HZ = 15.625
MAX_ERROR = 2 * voice.LAYER_COUNT * 10**-3.4  # each 8-bit layer adds about −34 dB


def compute_power(name):
    """(chunks, CHUNK_FRAMES, bins) of a bundled voice."""
    samples, rate = soundfile.read(sounds.VOICES[name])
    size = round(rate / BIN_HZ)
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2][: 8 * voice.CHUNK_FRAMES]
    return np.square(abs(np.fft.rfft(frames * np.sqrt(np.hanning(size))))).reshape(8, voice.CHUNK_FRAMES, -1)


def embed_chunks(power):
    encoder, embeddings = voice.create_voice_encoder(BIN_HZ), aligned_zeros(len(power), voice.EMBEDDING_SIZE)
    for chunk, embedding in zip(power, embeddings, strict=True):
        voice.embed_chunk(encoder, aligned_copy(chunk.T), embedding)
    return embeddings


@pytest.mark.parametrize("gain", [1e-8, 1.0, 1e8])
def test_embed_chunk_matches_pytorch_at_any_level(gain):
    torch = pytest.importorskip("torch")
    from training.voice.examples import MEL_FILTERS
    from training.voice.network import VoiceNetwork

    network, power, filters = VoiceNetwork(), compute_power("john"), MEL_FILTERS.numpy()
    network.load_state_dict({name: torch.tensor(array) for name, array in load_parameters("voice").items()})
    expected = network(torch.tensor(power[..., : filters.shape[1]] @ filters.T).float()).detach().numpy()
    assert np.square(embed_chunks(gain * power) - expected).sum() < MAX_ERROR * np.square(expected).sum()


def test_embed_chunk_is_finite_in_digital_silence():
    assert np.isfinite(embed_chunks(np.zeros((1, voice.CHUNK_FRAMES, 513)))).all()
