import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import simulate_scene

from nullsteer.offline.redundancy import map_channels


@pytest.mark.parametrize(
    ("mixing", "expected"),
    [
        ([[1, 0], [0, 1]], [0, 1]),
        ([[0.8, 0.3], [0.3, 0.8], [1, 0], [0, 1]], [2, 3]),
        ([[1, 0], [0, 1], [0.5, 0.5]], [0, 1]),
        ([[1, 0], [0, 0], [0, 1], [-0.25, 0]], [0, 2]),
    ],
    ids=["independent", "stereo mix first", "mono mix last", "dead and inverted"],
)
def test_map_channels_finds_the_microphones_in_16_bit_audio(mixing, expected):
    channels = (simulate_scene("seated").mixture @ np.transpose(mixing) * 2**15).round() / 2**15
    channel_map = map_channels(np.array_split(channels, 7), len(mixing))
    assert channel_map.microphones == expected
    assert_allclose(channel_map.mixing, mixing, atol=1e-3)


@pytest.mark.parametrize("name", ["2 cm", "walking alone"])
def test_map_channels_keeps_close_microphones_without_noise(name):
    channels = simulate_scene(name).images[:, 0]
    assert len(map_channels([channels], channels.shape[1]).microphones) == channels.shape[1]
