import numpy as np
import pytest
from scenes import load_double_talk

from nullsteer.api.quality import QualityEstimator
from nullsteer.graph.chunk import OutputChunk

MIXTURE, IMAGES, RATE = load_double_talk()
CROSSTALK = MIXTURE - IMAGES


def estimate_quality(talkers, microphones=MIXTURE, block_count=1, failed_intervals=(), is_active=(1, 1)):
    estimator = QualityEstimator(RATE, [0, 1])
    for output, input_block in zip(
        np.array_split(talkers, block_count), np.array_split(microphones, block_count), strict=True
    ):
        estimator.add_chunk(
            OutputChunk(output, np.zeros(1), *np.zeros((2, 1, 2)), np.array([is_active], bool), np.zeros((1, 2), bool)),
            input_block,
        )
    return estimator.create_report(failed_intervals, [])


def test_quality_estimator_rises_as_crosstalk_falls():
    estimates = [
        estimate_quality(IMAGES + crosstalk_gain * CROSSTALK).removed for crosstalk_gain in (1, 0.5, 0.1, 0.03, 0)
    ]
    assert estimates[0] == [0, 0] and min(estimates[-1]) > 15
    assert (np.diff(estimates, axis=0) > 0).all()


def test_quality_estimator_ignores_uniform_attenuation():
    assert max(estimate_quality(MIXTURE / 10).removed) < 3


def test_quality_estimator_ignores_dc_offset_and_hum():
    hum = 0.1 + 0.1 * np.sin(2 * np.pi * 50 * np.arange(len(MIXTURE)) / RATE, dtype=np.float32)[:, None]
    verdict = estimate_quality(MIXTURE, MIXTURE + hum)
    assert max(verdict.removed) < 1
    assert (
        verdict.summary_lines[0].startswith("speech on 2 outputs") and "nothing was removed" in verdict.summary_lines[0]
    )


def test_quality_estimator_reports_interval_with_crosstalk():
    talkers, leak_interval = IMAGES.copy(), slice(9 * RATE, 11 * RATE)
    talkers[leak_interval] += CROSSTALK[leak_interval] / 2
    assert estimate_quality(IMAGES).passages == []
    ((start, end, _),) = estimate_quality(talkers).passages
    assert (start, end) == pytest.approx((9, 11), abs=1.6)
    assert (
        estimate_quality(talkers, failed_intervals=[(5, 12)]).summary_lines[-1]
        == "check by ear: 0:05.0 to 0:12.0 (not separated)"
    )


def test_quality_estimator_is_independent_of_block_size():
    assert estimate_quality(IMAGES, block_count=1001) == estimate_quality(IMAGES)


def test_quality_estimator_does_not_count_silent_output():
    verdict = estimate_quality(IMAGES * [1, 0], is_active=(1, 0))
    assert (verdict.talkers, verdict.summary_lines[2]) == (1, "output 2 has no talker")
