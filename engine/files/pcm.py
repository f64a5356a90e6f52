"""Interleaved little-endian samples, to and from float32. libsndfile lacks S24_LE, and rounds down when it writes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nullsteer.errors import SettingsError

Audio = NDArray[np.float32]  # (samples, channels), full scale at ±1


class Encoding(NamedTuple):
    subtype: str  # libsndfile's name
    sample_bytes: int
    is_float: bool = False


PADDED_24 = "s24in32le"  # ALSA's S24_LE: the low three bytes of four
ENCODINGS = {
    PADDED_24: Encoding("PCM_24", 4),
    "u8": Encoding("PCM_U8", 1),
    "s16le": Encoding("PCM_16", 2),
    "s24le": Encoding("PCM_24", 3),
    "s32le": Encoding("PCM_32", 4),
    "f32le": Encoding("FLOAT", 4, is_float=True),
    "f64le": Encoding("DOUBLE", 8, is_float=True),
}
ENCODING_OF_SUBTYPE = {encoding.subtype: name for name, encoding in ENCODINGS.items()} | {"PCM_S8": "u8"}
INT32_SCALE = 2**31
SIGN_BIT = 0x80  # flipping it converts an unsigned byte to a signed one


@dataclass(frozen=True)
class PcmFormat:
    rate: int
    channel_count: int
    encoding: str = "s16le"

    def __post_init__(self) -> None:
        if self.encoding not in ENCODINGS:
            raise SettingsError(f"--raw {self.encoding}: expected one of {', '.join(ENCODINGS)}.")
        if self.rate < 1 or self.channel_count < 1:
            raise SettingsError(f"--rate {self.rate}, --raw-channels {self.channel_count}: expected positive values.")

    @property
    def frame_bytes(self) -> int:
        return self.channel_count * ENCODINGS[self.encoding].sample_bytes

    @property
    def bit_depth(self) -> int:
        return 8 * ENCODINGS[self.encoding].sample_bytes


def decode_pcm(data: bytes, encoding: str, channel_count: int) -> Audio:
    """`data` must hold complete frames."""
    _, sample_bytes, is_float = ENCODINGS[encoding]
    if is_float:
        return np.frombuffer(data, f"<f{sample_bytes}").astype(np.float32).reshape(-1, channel_count)
    if encoding == "s24le":  # NumPy has no such type: put a zero byte below each sample
        padded = np.zeros((len(data) // sample_bytes, 4), np.uint8)
        padded[:, 1:] = np.frombuffer(data, np.uint8).reshape(-1, sample_bytes)
        return decode_pcm(padded.tobytes(), "s32le", channel_count)
    integers = np.frombuffer(data, f"<i{sample_bytes}")
    if encoding == "u8":
        integers = integers ^ -SIGN_BIT
    elif encoding == PADDED_24:
        integers = integers << 8
    return (integers.astype(np.float32) / 2 ** (8 * sample_bytes - 1)).reshape(-1, channel_count)


def encode_pcm(audio: Audio, encoding: str) -> bytes:
    """Integer formats are clipped to full scale."""
    _, sample_bytes, is_float = ENCODINGS[encoding]
    if is_float:
        return audio.astype(f"<f{sample_bytes}").tobytes()
    if encoding == PADDED_24:
        return (quantize_samples(audio, 3) >> 8).tobytes()
    top_bytes = quantize_samples(audio, sample_bytes).reshape(-1, 1).view(np.uint8)[:, -sample_bytes:]
    return (top_bytes ^ SIGN_BIT if encoding == "u8" else top_bytes).tobytes()


def quantize_samples(audio: Audio, sample_bytes: int) -> NDArray[np.int32]:
    """Round to samples of `sample_bytes`, held in the top of 32 bits."""
    scale = 2 ** (8 * sample_bytes - 1)
    steps = np.rint(audio.astype(np.float64, order="C") * scale).clip(-scale, scale - 1)
    return (steps * (INT32_SCALE // scale)).astype("<i4")
