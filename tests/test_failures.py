import numpy as np

from nullsteer.api.failures import FailureLog
from nullsteer.graph.chunk import OutputChunk


def test_failure_log_merges_intervals_across_chunks_and_outputs():
    times, failures = np.arange(200) / 10, FailureLog()
    failed = np.column_stack(
        [(times >= 2) & (times <= 4) | (times == 9), (times >= 4.5) & (times <= 6) | (times >= 18)]
    )
    for indices in np.array_split(np.arange(len(times)), 7):
        failures.add_chunk(OutputChunk(None, times[indices], None, None, None, failed[indices]))
    assert failures.failed_intervals == [(2, 6), (18, 19.9)]
    assert failures.warnings[0].endswith("from 0:02.0 to 0:06.0, 0:18.0 to 0:19.9")
    assert FailureLog().warnings == []
