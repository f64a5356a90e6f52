"""The kernels' compiler, cache, state layout and scheduler."""
