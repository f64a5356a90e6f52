"""Speech separation: `separate` and `analyse` for a recording, `Separator` for a stream."""

lazy from importlib import metadata

from nullsteer.errors import NullsteerError

# Numba loads at first use, so that the command line starts without it.
lazy from nullsteer.api.analysis import Analysis, analyse, separate
lazy from nullsteer.api.separator import Direction, Separator

__all__ = ["Analysis", "Direction", "NullsteerError", "Separator", "analyse", "separate"]
__version__: str


def __getattr__(name: str) -> str:
    """Read `__version__` at first use, since the package's metadata is slow to load."""
    if name == "__version__":
        return metadata.version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
