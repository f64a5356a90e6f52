import threading
import time

import numba

from nullsteer.kernels.runtime.platform import get_monotonic_ns
from nullsteer.kernels.runtime.threads import (
    create_semaphore,
    get_thread_id,
    post_from_python,
    post_semaphore,
    wait_semaphore,
)


def test_get_monotonic_ns_counts_nanoseconds(compiled):
    now = compiled(lambda: get_monotonic_ns())
    now()
    before, start, _, end, after = time.perf_counter(), now(), time.sleep(0.05), now(), time.perf_counter()
    assert 0.03 < (end - start) / 1e9 <= after - before


def test_wait_semaphore_blocks_for_each_post_and_get_thread_id_is_native(compiled):
    def wait_twice(semaphore):
        wait_semaphore(semaphore)
        wait_semaphore(semaphore)
        return get_thread_id()

    semaphore, thread_ids = create_semaphore(), []
    wait_twice = numba.njit(nogil=True)(wait_twice)
    wait_twice.compile("(int64[::1],)")
    worker = threading.Thread(target=lambda: thread_ids.append(wait_twice(semaphore)), daemon=True)
    compiled(lambda semaphore: post_semaphore(semaphore))(semaphore)
    worker.start()
    worker.join(0.2)
    assert worker.is_alive()
    post_from_python(semaphore)
    worker.join(30)
    assert thread_ids == [worker.native_id]
