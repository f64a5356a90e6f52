"""Work on two cores whose result does not depend on how many there are."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, starmap

from nullsteer.kernels.runtime.platform import FLUSH_DENORMALS
from nullsteer.kernels.runtime.schedule import set_float_mode


@contextmanager
def flush_denormals() -> Iterator[None]:
    mode = set_float_mode(FLUSH_DENORMALS)
    try:
        yield
    finally:
        set_float_mode(mode)


def map_round_robin[Item, Result](
    workers: Sequence[Callable[[Item], Result]], items: Iterable[Item]
) -> Iterator[Result]:
    """Give the items to the workers in rotation, and yield the results in order. Several workers get a thread each."""
    jobs = zip(cycle(range(len(workers))), items, strict=False)
    workers = [flush_denormals()(worker) for worker in workers]
    if len(workers) == 1:
        yield from starmap(lambda index, item: workers[index](item), jobs)
        return
    with ExitStack() as stack:
        threads, running = [stack.enter_context(ThreadPoolExecutor(1)) for _ in workers], deque[Future[Result]]()
        for index, item in jobs:
            running.append(threads[index].submit(workers[index], item))
            if len(running) > len(workers):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
