"""Converting the caller's arrays to the format that kernels take."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nullsteer.errors import InputError


def validate_rate(rate: Any) -> int:
    if not isinstance(rate, Real) or not float(rate).is_integer():
        raise InputError(f"rate={rate!r:.40} is invalid: expected a whole number of samples per second")
    return int(float(rate))


def convert_samples(audio: ArrayLike, channel_count: int | None = None) -> NDArray[np.float32]:
    """Return contiguous float32 (samples, channels). Integers of up to 32 bits are PCM, and are scaled to ±1."""
    try:
        array = np.asarray(audio)
    except ValueError:
        raise InputError("audio has rows that differ in length: expected shape (samples, channels)") from None
    if array.ndim != 2 or array.shape[1] != (channel_count or array.shape[1]):
        if array.size == 0 and channel_count:
            return np.zeros((0, channel_count), np.float32)
        hint = ": the axes are swapped, pass .T" if array.ndim == 2 and len(array) == channel_count else ""
        hint = ": for mono, pass audio[:, None]" if array.ndim == 1 else hint
        raise InputError(f"audio has shape {array.shape}, expected (samples, {channel_count or 'channels'}){hint}")
    if array.dtype == np.float32 and array.flags.carray:
        return array
    if array.dtype.kind not in "fiu":
        raise InputError(f"audio has dtype {array.dtype}, expected real numbers")
    with np.errstate(over="ignore"):
        samples = np.array(array, np.float32, order="C")
    if array.dtype.kind in "iu" and array.itemsize <= 4:
        samples /= 2 ** (8 * array.itemsize - 1)
        samples -= array.dtype.kind == "u"
    return samples
