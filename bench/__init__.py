"""Benchmarks. Run each from the checkout's root, as in `python -m bench.speed`; each prints Markdown tables."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # costs are for one core, and its threads slow down small solves
