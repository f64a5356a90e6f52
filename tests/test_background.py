import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.api.background import BackgroundExtractor


@pytest.mark.parametrize("length", [1, 511, 512, 5000])
@pytest.mark.parametrize("block_count", [1, 37])
def test_background_extractor_returns_the_residual_for_any_block_size(length, block_count):
    microphones = np.random.default_rng(0).standard_normal((length, 2), np.float32)
    background, talkers = BackgroundExtractor(16_000, [0, 1]), microphones * np.float32([0.7, 0])
    outputs = map(
        background.process_block,
        np.array_split(talkers, block_count),
        np.array_split(microphones, block_count),
        strict=True,
    )
    assert_allclose(np.concatenate([*outputs, background.flush_output()]), 0.3 * microphones[:, :1], atol=1e-5)
