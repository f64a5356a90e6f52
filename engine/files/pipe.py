"""Writing audio to a pipe."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import numpy as np

from nullsteer.errors import OutputError
from nullsteer.files import wav
from nullsteer.files.atomic import translate_write_errors
from nullsteer.files.pcm import ENCODINGS, Audio, PcmFormat, encode_pcm
from nullsteer.files.source import STANDARD_STREAM, STDOUT
lazy from nullsteer.files.resampling import Resampler


class PipeOutput:
    """Writes each block immediately, so samples above full scale are clipped rather than scaled."""

    def __init__(self, stream: FileIO, pcm: PcmFormat, resampler: Resampler | None) -> None:
        self._stream, self._pcm, self._resampler = stream, pcm, resampler
        self._clipped_count = 0

    @property
    def warnings(self) -> list[str]:
        warning = f"{self._clipped_count} samples were clipped. Lower the input's level, or pipe float samples."
        return [warning] if self._clipped_count and not ENCODINGS[self._pcm.encoding].is_float else []

    def write_block(self, audio: Audio) -> None:
        self.write_unresampled(self._resampler.process_block(audio) if self._resampler else audio)

    def write_unresampled(self, audio: Audio) -> None:
        self._clipped_count += int(np.count_nonzero(np.abs(audio) > 1))
        with translate_write_errors("to the pipe"):
            write_all(self._stream, encode_pcm(audio, self._pcm.encoding))


@contextmanager
def open_pipe(
    pcm: PcmFormat, raw: bool, path: Path = STANDARD_STREAM, input_rate: int | None = None
) -> Iterator[PipeOutput]:
    """Open standard output or a named pipe for WAV or `raw` samples, which are resampled from `input_rate`."""
    with translate_write_errors(path):
        stream = FileIO(os.dup(STDOUT) if path == STANDARD_STREAM else path, "w")
    with stream:
        if stream.isatty():
            raise OutputError(f"The output {path} is a terminal: expected a pipe, or a file named with -o.")
        with translate_write_errors("to the pipe"):
            write_all(stream, b"" if raw else wav.build_stream_header(pcm))
        input_rate = input_rate or pcm.rate
        resampler = None if input_rate == pcm.rate else Resampler(input_rate, pcm.rate, pcm.channel_count)
        yield (output := PipeOutput(stream, pcm, resampler))
        if resampler:
            output.write_unresampled(resampler.flush_output())


def write_all(stream: FileIO, data: bytes) -> None:
    """An unbuffered write may take only part of `data`."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(stream.fileno(), remaining) :]
