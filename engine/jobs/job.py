"""Separating one recording from files or a pipe, and writing all requested outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from nullsteer.api.analysis import Separation, select_microphones
from nullsteer.api.annotations import ChunkWriter, get_label_format, open_directions_file, open_labels_file
from nullsteer.api.background import BackgroundExtractor
from nullsteer.api.drivers import create_driver
from nullsteer.api.quality import QualityEstimator, QualityReport
from nullsteer.config.settings import Settings
from nullsteer.errors import InputError, OutputError, SettingsError, require_extra
from nullsteer.files.atomic import check_output_path, create_file_atomically, translate_write_errors
from nullsteer.files.containers import AUDIO_EXTENSIONS
from nullsteer.files.decoders import open_source
from nullsteer.files.output import Destination, check_output, open_output
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.recording import Recording, list_channels, open_recording
from nullsteer.files.source import STANDARD_STREAM, STDOUT_PATH, is_pipe
from nullsteer.graph.channels import plan_channels

ProgressCallback = Callable[[int, int | None], None]  # processed samples, and their total if it is known


class JobResult(NamedTuple):
    paths: list[Path]  # the files written
    verdict: QualityReport
    warnings: list[str]


@dataclass(frozen=True)
class Job:
    input_paths: Sequence[Path]
    destination: Destination
    settings: Settings
    raw_format: PcmFormat | None = None  # of inputs with no header
    playback_path: Path | None = None  # the loudspeaker signal; overrides the settings' `reference`
    sync: bool = True
    background_path: Path | None = None
    directions_path: Path | None = None
    labels_path: Path | None = None
    report_path: Path | None = None

    @contextmanager
    def open_recording(self) -> Iterator[tuple[Recording, Settings]]:
        """Yield the recording and the settings that apply to it."""
        settings = self.settings
        if settings.driver == "offline" and (pipe := next(filter(is_pipe, self.input_paths), None)):
            raise SettingsError(f"The offline preset expects a file, and {pipe} is a pipe. Use --preset live.")
        with open_recording(self.input_paths, raw=self.raw_format, all_tracks=bool(settings.channels)) as recording:
            _check_channels("--channels", settings.channels, recording.channel_count)
            if self.playback_path:
                settings = msgspec.structs.replace(settings, reference=_add_playback(recording, self.playback_path))
            _check_channels("--reference", settings.reference, recording.channel_count)
            recording = select_microphones(recording, settings)
            for source in recording.sources:
                if not is_pipe(source.path) and not any(map(len, source.read_blocks())):
                    raise source.make_empty_error()
            yield recording, settings

    def separate_recording(self, on_progress: ProgressCallback = lambda done, total: None) -> JobResult:
        """Validate all options and paths before separating, and publish the files only afterwards."""
        with self.open_recording() as (recording, settings), ExitStack() as stack:
            rate, force, inputs = recording.rate, self.destination.force, recording.paths
            destination = replace(self.destination, rate=settings.output_rate)
            background_target = Destination(self.background_path, force, destination.rate, track_title="Background")
            if self.report_path:
                with require_extra("lab", "--report"):
                    from nullsteer.lab.report import HtmlReport
            mics = plan_channels(settings, rate, recording.channel_count).reference_mics
            is_count_known = settings.talkers != "auto" and settings.toward is None
            self._check_outputs(destination, background_target, recording, mics if is_count_known else mics[:1])

            separation = Separation(recording, settings, self.sync)
            mics = separation.driver.channels.reference_mics
            paths = self._check_outputs(destination, background_target, recording, mics)
            writers = [*self._open_annotations(recording, len(mics), stack)]
            estimator, outputs = QualityEstimator(rate, mics), []
            if self.report_path:
                page_path = stack.enter_context(create_file_atomically(self.report_path, force, inputs))
                title = ", ".join(path.name for path in inputs)
                report = stack.enter_context(HtmlReport(title, rate, mics, settings, page_path.parent))
            if self.background_path:
                outputs.append(background := stack.enter_context(open_output(background_target, recording, [0])))
                extractor = BackgroundExtractor(rate, mics)
            # Opened last and so published first: if writing the audio fails, no file is published.
            outputs.insert(0, output := stack.enter_context(open_output(destination, recording, mics)))

            for chunk, microphones in separation.iter_chunks_with_input():
                output.write_block(chunk.talkers)
                estimator.add_chunk(chunk, microphones)
                for write_chunk in writers:
                    write_chunk(chunk)
                if self.background_path:
                    background.write_block(extractor.process_block(chunk.talkers, microphones))
                if self.report_path:
                    with translate_write_errors(self.report_path):
                        report.add_chunk(chunk, microphones)
                on_progress(estimator.sample_count, recording.frame_count)
            if self.background_path:
                background.write_block(extractor.flush_output())
            verdict = estimator.create_report(separation.failures.failed_intervals, recording.missing_intervals)
            if self.report_path:
                with translate_write_errors(self.report_path):
                    report.write_page(page_path, verdict, *separation.driver.demixing_response, separation.warnings)
        return JobResult(paths, verdict, separation.warnings + [text for each in outputs for text in each.warnings])

    def _check_outputs(
        self, destination: Destination, background: Destination, recording: Recording, reference_mics: Sequence[int]
    ) -> list[Path]:
        """Validate all output paths, and return them."""
        extra_paths = [path for path in (self.directions_path, self.labels_path, self.report_path) if path]
        if pipes := {STANDARD_STREAM, STDOUT_PATH} & {*extra_paths, background.path}:
            raise SettingsError(f"Only the talkers can be written to {pipes.pop()}. Name a file for each other output.")
        if self.labels_path:
            get_label_format(self.labels_path)
        for path in extra_paths:
            check_output_path(path, destination.force, recording.paths)
        if background.path:
            if background.path.suffix.lower() not in AUDIO_EXTENSIONS:
                raise SettingsError(f"--background {background.path}: expected an audio file's name, such as rest.wav.")
            extra_paths += check_output(background, recording, [0])
        paths = check_output(destination, recording, reference_mics) + extra_paths
        for path, other in permutations([*paths, *map(Path, filter(None, [self.settings.state]))], 2):
            if other.resolve().is_relative_to(path.resolve()):
                raise OutputError(f"{path} is named for two outputs: expected a distinct path for each.")
        return paths

    def _open_annotations(self, recording: Recording, talker_count: int, stack: ExitStack) -> Iterator[ChunkWriter]:
        force, inputs = self.destination.force, recording.paths
        if self.labels_path:
            yield stack.enter_context(open_labels_file(self.labels_path, inputs[0].stem, recording.rate, force, inputs))
        if path := self.directions_path:
            has_geometry = bool(self.settings.spacing or self.settings.array)
            yield stack.enter_context(open_directions_file(path, talker_count, has_geometry, force, inputs))


@cache
def warm_up_kernels(settings: Settings, rate: int, channel_count: int) -> None:
    """Compile or load every kernel that a recording of this format needs."""
    driver = create_driver(settings, rate, channel_count)
    burst = np.random.default_rng(0).standard_normal((rate, channel_count), np.float32)
    burst[: rate // 2] *= 0.01  # a stationary signal would be classified as a pause
    driver.run_diarization(lambda: [burst])
    list(driver.process_blocks([burst]))


def _check_channels(flag: str, numbers: Sequence[int] | None, channel_count: int) -> None:
    if numbers and max(numbers) > channel_count:
        raise SettingsError(f"The input has no channel {max(numbers)}: expected {flag} from 1 to {channel_count}.")


def _add_playback(recording: Recording, path: Path) -> tuple[int, ...]:
    """Append the channels of the file `path` to `recording`, and return their numbers, counted from 1."""
    if is_pipe(path):
        raise InputError(f"--reference {path} is a pipe: expected channel numbers or a file.")
    source, first_number = open_source(path, None, ExitStack()), recording.channel_count + 1
    if source.channel_count > 2:
        raise InputError(f"--reference {path} has {source.channel_count} channels: expected mono or stereo.")
    recording.microphones += list_channels(source)
    recording.paths.append(path)
    return tuple(range(first_number, recording.channel_count + 1))
