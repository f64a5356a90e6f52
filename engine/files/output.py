"""Writing the talkers of a recording to one file, a directory or a pipe."""

import math
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nullsteer.errors import OutputError
from nullsteer.files.atomic import check_output_path, create_files_atomically, translate_write_errors
from nullsteer.files.containers import Container, choose_container, write_audio_file, write_wav
from nullsteer.files.metadata import WAV_ONLY_CHUNKS, OutputDescription, has_invalid_ixml, rewrite_chunks
from nullsteer.files.naming import get_output_paths
from nullsteer.files.pcm import ENCODING_OF_SUBTYPE, Audio, PcmFormat, decode_pcm, encode_pcm
from nullsteer.files.permissions import create_directories, get_permission_templates
from nullsteer.files.pipe import PipeOutput, open_pipe, write_all
from nullsteer.files.recording import InputChannel, Recording
from nullsteer.files.resampling import resample_blocks
from nullsteer.files.source import BLOCK_FRAMES, STANDARD_STREAM, STDIN, STDIN_PATH, STDOUT, STDOUT_PATH, is_pipe
from nullsteer.files.timeline import SampleBuffer, stack_channels

SCALED_PEAK = 0.98  # of full scale
SPOOL_ENCODING = "f32le"
FALLBACK_PIPE_ENCODING = "s16le"  # supported by every player


@dataclass(frozen=True)
class Destination:
    """The output options."""

    path: Path | None  # a file, a directory or a pipe; by default beside the input
    force: bool = False
    rate: int | None = None  # by default the input's
    keep_names: bool = False
    raw: bool | None = None  # whether a pipe has no header; by default if the input had none
    track_title: str = "Talker {}"  # of a track whose microphone has no name


class OutputFile(NamedTuple):
    path: Path
    microphones: dict[int, InputChannel]  # by talker index: the reference microphone
    rate: int
    frame_count: int | None  # None if its talkers have several inputs: it is then on the recording's timeline
    container: Container


class FileOutput:
    """Spools each talker to an unnamed float file, since the peak and the length are known only at the end."""

    def __init__(self, destination: Destination, recording: Recording, paths: list[Path], spools: list[FileIO]) -> None:
        self.paths, self.warnings = paths, list[str]()
        self._destination, self._recording, self._spools = destination, recording, spools

    def write_block(self, talkers: Audio) -> None:
        with translate_write_errors(self.paths[0]):
            for spool, talker in zip(self._spools, talkers.T, strict=True):
                write_all(spool, encode_pcm(talker, SPOOL_ENCODING))

    def publish_files(self, files: list[OutputFile]) -> None:
        clipping = (block for file in files if file.container.is_clipping for block in self._read_spools(file))
        peak = max((float(np.abs(block).max(initial=0)) for block in clipping), default=0)
        if (gain := SCALED_PEAK / peak if peak > 1 else 1) < 1:
            self.warnings.append(f"The output was attenuated by {-20 * math.log10(gain):.1f} dB to avoid clipping.")
        with create_files_atomically(self.paths, self._destination.force, self._recording.paths) as temporary_paths:
            for file, temporary_path in zip(files, temporary_paths, strict=True):
                with translate_write_errors(file.path):
                    self._write_file(file, temporary_path, (block * gain for block in self._read_spools(file)))

    def _write_file(self, file: OutputFile, temporary_path: Path, blocks: Iterator[Audio]) -> None:
        (source, _, clock), channel_count = next(iter(file.microphones.values())), len(file.microphones)
        if file.frame_count is None and any(mic.clock != clock for mic in file.microphones.values()):
            self.warnings.append("The talkers share one timeline. For each on its own input's, write to a directory.")
        if not (source.chunks and file.container.format in ("WAV", "RF64")):
            write_audio_file(temporary_path, file.container, file.rate, channel_count, blocks, source.tags)
            if WAV_ONLY_CHUNKS.intersection(dict(source.chunks)):
                self.warnings.append(f"{file.path} cannot hold the input's timecode, iXML or cues. A .wav keeps them.")
            return
        pcm = PcmFormat(file.rate, channel_count, ENCODING_OF_SUBTYPE[file.container.subtype])
        start_seconds = clock.to_reference_position(0) / self._recording.rate if file.frame_count is None else 0
        tracks = [
            (mic.channel if mic.source is source else None, self._destination.track_title.format(index + 1))
            for index, mic in file.microphones.items()
        ]
        description = OutputDescription(file.path.name, pcm, source, round(start_seconds * file.rate), tracks)
        write_wav(temporary_path, pcm, rewrite_chunks(description), blocks)
        if has_invalid_ixml(source):
            self.warnings.append(f"{file.path} has no iXML: the iXML chunk of {source.path} is not valid XML.")

    def _read_spools(self, file: OutputFile) -> Iterator[Audio]:
        talkers = [_read_spool(self._spools[index]) for index in file.microphones]
        if file.frame_count is not None:
            talkers = [*map(InputChannel.to_input_clock, file.microphones.values(), talkers, strict=True)]
        blocks = stack_channels(talkers, [1] * len(talkers))
        blocks = resample_blocks(blocks, self._recording.rate, file.rate, len(talkers))
        return SampleBuffer(blocks, len(talkers)).iterate_blocks(0, file.frame_count)


def check_output(destination: Destination, recording: Recording, reference_mics: Sequence[int]) -> list[Path]:
    """Validate `destination` before any processing, create its directories, and return the paths of the files."""
    if _get_pipe_path(destination, recording):
        for path in recording.paths:
            status = os.fstat(STDIN) if path == STDIN_PATH else path.stat()  # Windows has no such path
            if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(STDOUT)):
                raise OutputError(f"The output is redirected into the input {path}: expected another file or a pipe.")
        return []
    paths = [file.path for file in _plan_files(destination, recording, reference_mics)]
    for path in paths:
        check_output_path(path, destination.force, recording.paths)
    for directory in dict.fromkeys(path.parent for path in paths):
        if directory.is_file():
            raise OutputError(f"{directory} is a file, not a directory. Choose another name, or one that ends in .wav.")
        with translate_write_errors(f"into {directory}"):
            create_directories(directory, get_permission_templates(recording.paths))
            tempfile.TemporaryFile(dir=directory).close()
    return paths


@contextmanager
def open_output(
    destination: Destination, recording: Recording, reference_mics: Sequence[int]
) -> Iterator[FileOutput | PipeOutput]:
    """The files are published, and `warnings` is complete, when the block exits without an exception."""
    paths = check_output(destination, recording, reference_mics)
    with ExitStack() as stack:
        if pipe_path := _get_pipe_path(destination, recording):
            is_raw = bool(recording.raw_format) if destination.raw is None else destination.raw
            encoding = ENCODING_OF_SUBTYPE.get(recording.subtype, FALLBACK_PIPE_ENCODING)
            encoding = recording.raw_format.encoding if recording.raw_format and is_raw else encoding
            pcm = PcmFormat(destination.rate or recording.rate, len(reference_mics), encoding)
            yield stack.enter_context(open_pipe(pcm, is_raw, pipe_path, input_rate=recording.rate))
            return
        # Beside the output, because the system's temporary directory may be in memory.
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=paths[0].parent, buffering=0)) for _ in reference_mics]
        yield (output := FileOutput(destination, recording, paths, spools))
        output.publish_files(_plan_files(destination, recording, reference_mics))  # the lengths are now exact


def _get_pipe_path(destination: Destination, recording: Recording) -> Path | None:
    path = destination.path
    if destination.keep_names:
        return None
    if path == STDOUT_PATH or (path is None and is_pipe(recording.microphones[0].source.path)):
        return STANDARD_STREAM
    return path if path and is_pipe(path) else None


def _plan_files(destination: Destination, recording: Recording, reference_mics: Sequence[int]) -> list[OutputFile]:
    microphones, files = [recording.microphones[index] for index in reference_mics], []
    paths = get_output_paths(destination.path, [mic.source.path for mic in microphones], destination.keep_names)
    for path in dict.fromkeys(paths):
        selected = {index: mic for index, mic in enumerate(microphones) if paths[index] == path}
        source, *others = dict.fromkeys(mic.source for mic in selected.values())
        if others and destination.keep_names:
            raise OutputError(f"{source.path} and {others[0].path} would both become {path}. Omit --keep-names.")
        timeline = recording if others else source
        rate = destination.rate or timeline.rate
        frame_count = round((timeline.frame_count or 0) * rate / timeline.rate)
        container = choose_container(path, source.subtype, rate, len(selected), frame_count)
        files.append(OutputFile(path, selected, rate, None if others else frame_count, container))
    return files


def _read_spool(spool: FileIO) -> Iterator[Audio]:
    spool.seek(0)
    while data := spool.read(BLOCK_FRAMES * np.float32().itemsize):
        yield decode_pcm(data, SPOOL_ENCODING, 1)
