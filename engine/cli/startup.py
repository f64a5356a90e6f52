"""Reduce the time and memory that importing the engine takes."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

GC_THRESHOLD_OBJECTS = 20_000  # at 700, garbage collection takes a tenth of the compile time


@contextmanager
def optimize_imports(scipy: bool = False) -> Iterator[None]:
    """Wrap the first import of the engine. Unless `scipy`, block SciPy, which Numba would import needlessly."""
    if not scipy:
        sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
    gc.enable()
