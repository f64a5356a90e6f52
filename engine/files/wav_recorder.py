"""A WAV file whose header is valid after every write, for live recording."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from nullsteer.errors import OutputError
from nullsteer.files import wav
from nullsteer.files.atomic import check_output_path, translate_write_errors
from nullsteer.files.pcm import Audio, PcmFormat, encode_pcm
from nullsteer.files.pipe import write_all

SYNC_SECONDS = 2  # the maximum audio lost in a power failure


class WavRecorder:
    """Writes block on the disk, so the audio thread must not call them. The file stays valid after an OutputError."""

    def __init__(self, path: Path, file: FileIO, pcm: PcmFormat) -> None:
        self._path, self._file, self._pcm = path, file, pcm
        self._data_bytes = self._synced_bytes = 0

    def write_block(self, audio: Audio) -> None:
        with translate_write_errors(self._path):
            write_all(self._file, data := encode_pcm(audio, self._pcm.encoding))
            self._data_bytes += len(data)
            self._file.seek(0)
            write_all(self._file, wav.build_file_header(self._pcm, self._data_bytes))
            self._file.seek(0, os.SEEK_END)
            if self._data_bytes - self._synced_bytes >= SYNC_SECONDS * self._pcm.rate * self._pcm.frame_bytes:
                os.fsync(self._file.fileno())
                self._synced_bytes = self._data_bytes


def check_recording_path(path: Path, force: bool) -> None:
    if path.suffix.lower() != ".wav":
        raise OutputError(f"--record {path}: expected {path.stem}.wav, since WAV stays valid after a power failure.")
    check_output_path(path, force)


@contextmanager
def open_wav_recorder(path: Path, pcm: PcmFormat, force: bool) -> Iterator[WavRecorder]:
    """Create the file under its final name, unlike other outputs, so that it survives SIGKILL."""
    check_recording_path(path, force)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(path, "w" if force else "x")
    with file:
        with translate_write_errors(path):
            write_all(file, wav.build_file_header(pcm, 0))
        yield WavRecorder(path, file, pcm)
