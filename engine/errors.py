"""Errors that the user can fix. A message names the parameter, its value and what was expected."""

from collections.abc import Iterator
from contextlib import contextmanager


class NullsteerError(Exception):
    """The command line prints these without a traceback and exits with `exit_code`."""

    exit_code = 1


class SettingsError(NullsteerError, ValueError):
    """A flag, argument or config file is invalid."""

    exit_code = 2


class InputError(NullsteerError, ValueError):
    """The audio cannot be read, or cannot be separated."""

    exit_code = 3


class OutputError(NullsteerError):
    """The result cannot be written."""

    exit_code = 4


class DeviceError(NullsteerError):
    """The audio device cannot be used."""

    exit_code = 5


class MissingDependencyError(NullsteerError):
    """An optional package or system library is not installed."""

    exit_code = 6


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Translate a failed import of an optional package into a MissingDependencyError."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"{purpose} needs the package {error.name}: run pip install '.[{extra}]' in nullsteer's directory"
        ) from error
