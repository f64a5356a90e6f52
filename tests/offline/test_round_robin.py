import threading

import pytest

from nullsteer.offline.round_robin import map_round_robin


@pytest.mark.parametrize(("names", "expected"), [("a", "a0 a1 a2 a3 a4"), ("ab", "a0 b1 a2 b3 a4")])
def test_map_round_robin_rotates_the_workers_and_keeps_the_order(names, expected):
    workers = [lambda item, name=name: f"{name}{item}" for name in names]
    assert list(map_round_robin(workers, range(5))) == expected.split()


def test_map_round_robin_runs_two_at_once_and_reads_few_items_ahead():
    barrier, items = threading.Barrier(2, timeout=30), iter(range(100))
    results = map_round_robin([lambda item: item > 1 or barrier.wait()] * 2, items)
    next(results)
    assert next(items) == 3


def test_map_round_robin_raises_a_workers_error_and_leaves_no_thread():
    thread_count = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(map_round_robin([lambda item: 1 / item] * 2, [2, 1, 0, 1, 2]))
    assert threading.active_count() == thread_count
