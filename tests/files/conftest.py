import numpy as np
import pytest
import soundfile

from nullsteer.files.recording import open_recording


@pytest.fixture
def audio():
    """Two seconds of stereo noise at 16 kHz that is exactly representable in 16 bits."""
    return (np.random.default_rng(0).integers(-8000, 8000, (32_000, 2)) / 2**15).astype(np.float32)


@pytest.fixture
def wav_path(tmp_path, audio):
    path = tmp_path / "talk.wav"
    soundfile.write(path, audio, 16_000, "PCM_16")
    return path


@pytest.fixture
def read_recording():
    def read_recording(*paths, **options):
        with open_recording(paths, **options) as recording:
            recording.synchronize_clocks(within_file=True)
            blocks = list(recording.read_blocks())
        assert all(block.dtype == np.float32 and block.flags.c_contiguous for block in blocks)
        return np.concatenate(blocks), recording

    return read_recording
