import numpy as np
import pytest
import soundfile

from nullsteer.files.outages import OutageDetector

RATE = 8000


def make_noise(silent_spans):
    """Return 20 s of stereo noise that is zero in each (channel, start, end) of `silent_spans`."""
    samples = np.random.default_rng(0).normal(0, 0.1, (20 * RATE, 2)).astype(np.float32)
    for channel, start, end in silent_spans:
        samples[round(start * RATE) : round(end * RATE), channel] = 0
    return samples


@pytest.mark.parametrize(
    ("silent_spans", "expected"),
    [
        pytest.param([(1, 3, 6), (1, 8, 8.6)], [(3, 6), (8, 8.6)], id="one recorder twice"),
        pytest.param([(0, 3, 4), (1, 5, 6)], [(3, 4), (5, 6)], id="each recorder once"),
        pytest.param([(0, 3, 6), (1, 3, 6)], [], id="pause"),
        pytest.param([(1, 0, 3), (1, 18, 20)], [], id="late start and early end"),
        pytest.param([(0, 8, 12), (1, 0, 7), (1, 13, 20)], [], id="gated tracks"),
    ],
)
def test_missing_intervals_lists_every_outage(tmp_path, read_recording, silent_spans, expected):
    soundfile.write(tmp_path / "a.wav", make_noise(silent_spans), RATE)
    assert np.round(read_recording(tmp_path / "a.wav")[1].missing_intervals, 2).tolist() == [
        [*span] for span in expected
    ]


@pytest.mark.parametrize("block_count", [1, 17_001])
def test_outage_detector_is_independent_of_the_block_size(block_count):
    detector = OutageDetector(RATE, 2)
    for block in np.array_split(make_noise([(1, 3, 6)]), block_count):
        detector.add_block(block)
    assert detector.get_outages() == [range(3 * RATE - 16, 6 * RATE)]
