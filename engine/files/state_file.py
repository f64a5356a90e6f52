"""The file of the setting `state`: each output's signature and voice, in hertz and seconds, for any sample rate."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from nullsteer.config.limits import MAX_STATE_BYTES
from nullsteer.config.settings import Settings
from nullsteer.files.atomic import check_output_path, create_file_atomically
from nullsteer.kernels.network.dense import load_parameters
from nullsteer.kernels.network.voice import EMBEDDING_SIZE, NO_VOICE, Voice
from nullsteer.kernels.spatial.signature import convert_to_matrices, convert_to_planes

FORMAT = "nullsteer seats"
VERSION = 1
POSITION_TOLERANCE_METRES = 1e-3
MAX_WEIGHT = 1e6
MAX_SECONDS = 1e9
MAX_EMBEDDING_VALUE = 1e3

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
EmbeddingValue = Annotated[float, Meta(ge=-MAX_EMBEDDING_VALUE, le=MAX_EMBEDDING_VALUE)]
MatrixElement = Annotated[float, Meta(ge=-1, le=1)]


class Signature(Struct):
    """The mean of u·uᴴ, where u has the microphones' phases, the square roots of their magnitudes, and unit length."""

    weight: list[Annotated[float, Meta(ge=0, le=MAX_WEIGHT)]]  # at each frequency
    real: list[list[list[MatrixElement]]]  # (mics, mics, frequencies)
    imaginary: list[list[list[MatrixElement]]]


class VoiceRecord(Struct):
    encoder: int  # the checksum of its weights: another encoder's embeddings cannot be compared
    seconds: Seconds
    embedding: list[EmbeddingValue]  # the mean


class TalkerRecord(Struct, omit_defaults=True):
    output: Annotated[int, Meta(ge=1)]
    microphone: Annotated[int, Meta(ge=1)]  # at which it is given
    seconds: Seconds  # of speech
    signature: Signature
    voice: VoiceRecord | None = None


class Header(Struct):
    format: str
    version: int


class StateRecord(Header):
    microphones: int
    array: list[tuple[float, float, float]] | None
    hertz: Annotated[list[float], Meta(min_length=1)]
    everyone: Signature
    seats: list[TalkerRecord]


class KnownTalker(NamedTuple):
    output: int  # from 0
    reference_mic: int
    speech_seconds: float
    planes: Any  # (mics², bins), as in kernels/spatial/signature.py
    weight: Any  # (bins,)
    voice: Voice = NO_VOICE


def open_state_file(settings: Settings, mic_count: int) -> StateFile | None:
    return StateFile(settings, mic_count) if settings.state else None


class StateFile:
    """The constructor reads the file. An invalid one is never overwritten: `path` then gets the suffix `.new`."""

    def __init__(self, settings: Settings, mic_count: int) -> None:
        self.path, self.warnings = Path(settings.state or ""), list[str]()
        self._mic_count, self._array, self._record = mic_count, settings.array, None
        check_output_path(self.path, force=True)
        while self.path.exists() and not self._record:
            try:
                self._record = self._read_record()
            except (OSError, ValueError, msgspec.MsgspecError, RecursionError) as error:
                fallback_path = self.path.with_name(f"{self.path.name}.new")
                self.warnings.append(
                    f"{self.path} cannot be used ({error}), so it is left as it is: "
                    f"the state is saved to {fallback_path}"
                )
                self.path = fallback_path

    def _read_record(self) -> StateRecord:
        if (byte_count := self.path.stat().st_size) > MAX_STATE_BYTES:
            raise ValueError(f"it has {byte_count} bytes; expected at most {MAX_STATE_BYTES}")
        header = msgspec.json.decode(text := self.path.read_text("utf-8-sig"), type=Header)
        if header.format != FORMAT:
            raise ValueError(f"format is {header.format!r}; expected {FORMAT!r}")
        if header.version != VERSION:
            raise ValueError(f"version is {header.version}, of a later release; expected {VERSION}")
        record = msgspec.json.decode(text, type=StateRecord)
        if record.microphones != self._mic_count:
            raise ValueError(f"microphones is {record.microphones}, of another array; expected {self._mic_count}")
        if record.array and self._array and not np.allclose(record.array, self._array, 0, POSITION_TOLERANCE_METRES):
            raise ValueError(f"array is {record.array}, another array; expected {[*self._array]}")
        _validate_record(record)
        return record

    def read_talkers(self, frequencies: Any) -> list[KnownTalker]:
        """Return the stored talkers, with their signatures interpolated to `frequencies` in hertz."""
        if not (record := self._record):
            return []
        talkers = []
        for seat in record.seats:
            planes = convert_to_planes(np.array(seat.signature.real) + 1j * np.array(seat.signature.imaginary))
            *rows, weight = (np.interp(frequencies, record.hertz, r, right=0) for r in (*planes, seat.signature.weight))
            talker = KnownTalker(
                output=seat.output - 1,
                reference_mic=seat.microphone - 1,
                speech_seconds=seat.seconds,
                planes=np.array(rows),
                weight=weight,
                voice=_decode_voice(seat.voice),
            )
            talkers.append(talker)
        return talkers

    def write_talkers(self, talkers: Sequence[KnownTalker], frequencies: Any) -> None:
        """Write the file with mode 0600, because voices identify people. Stored talkers of other outputs are kept."""
        talkers = [*{talker.output: talker for talker in (*self.read_talkers(frequencies), *talkers)}.values()]
        weight = sum((talker.weight for talker in talkers), np.zeros(len(frequencies)))
        planes = sum((t.planes * t.weight for t in talkers), np.zeros((self._mic_count**2, len(frequencies))))
        record = StateRecord(
            format=FORMAT,
            version=VERSION,
            microphones=self._mic_count,
            array=[*self._array] if self._array else None,
            hertz=np.asarray(frequencies).tolist(),
            everyone=_encode_signature(planes / (weight + 1e-9), weight),
            seats=[_encode_talker(talker) for talker in talkers],
        )
        with create_file_atomically(self.path, force=True) as temporary_path:
            temporary_path.chmod(0o600)
            temporary_path.write_bytes(msgspec.json.encode(record))


def _validate_record(record: StateRecord) -> None:
    expected = record.microphones, record.microphones, len(record.hertz)
    for signature in record.everyone, *(seat.signature for seat in record.seats):
        for name, shape in ("real", expected), ("imaginary", expected), ("weight", expected[2:]):
            if (actual := np.shape(getattr(signature, name))) != shape:
                raise ValueError(f"signature.{name} has shape {actual}; expected {shape} from microphones and hertz")
    if len(set(outputs := [seat.output for seat in record.seats])) < len(outputs):
        raise ValueError(f"seats have the outputs {outputs}; expected each at most once")
    for seat in record.seats:
        if seat.microphone > record.microphones:
            raise ValueError(f"a seat's microphone is {seat.microphone}; expected at most {record.microphones}")
        if (size := len(_decode_voice(seat.voice).embedding)) != EMBEDDING_SIZE:
            raise ValueError(f"voice.embedding has {size} values; expected {EMBEDDING_SIZE}")


def _get_encoder_checksum() -> int:
    return zlib.crc32(load_parameters("voice")["output.weight"].tobytes())


def _decode_voice(record: VoiceRecord | None) -> Voice:
    if not record or record.encoder != _get_encoder_checksum():
        return NO_VOICE
    return Voice(embedding=record.seconds * np.array(record.embedding), seconds=record.seconds)


def _encode_talker(talker: KnownTalker) -> TalkerRecord:
    embedding, seconds = talker.voice
    voice = VoiceRecord(
        encoder=_get_encoder_checksum(),
        seconds=_round_values(seconds, MAX_SECONDS),
        embedding=_round_values(embedding / (seconds + 1e-9), MAX_EMBEDDING_VALUE),
    )
    return TalkerRecord(
        output=talker.output + 1,
        microphone=talker.reference_mic + 1,
        seconds=_round_values(talker.speech_seconds, MAX_SECONDS),
        signature=_encode_signature(talker.planes, talker.weight),
        voice=voice if seconds else None,
    )


def _encode_signature(planes: Any, weight: Any) -> Signature:
    matrices = convert_to_matrices(planes)
    return Signature(
        weight=_round_values(weight, MAX_WEIGHT),
        real=_round_values(matrices.real),
        imaginary=_round_values(matrices.imag),
    )


def _round_values(values: Any, limit: float = 1.0) -> Any:
    return np.nan_to_num(np.asarray(values, float)).clip(-limit, limit).round(4).tolist()
