"""Separating a whole recording, from an array or from the command line's files."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nullsteer.api.annotations import Segment, Segmenter
from nullsteer.api.background import BackgroundExtractor
from nullsteer.api.drivers import create_driver
from nullsteer.api.failures import FailureLog
from nullsteer.api.quality import QualityEstimator, QualityReport
from nullsteer.api.samples import convert_samples, validate_rate
from nullsteer.api.separator import Direction, create_direction, resolve_settings
from nullsteer.config.limits import MAX_INPUT_CHANNELS
from nullsteer.config.settings import Settings
from nullsteer.errors import InputError
from nullsteer.files.pcm import Audio
from nullsteer.files.recording import Recording, list_channels
from nullsteer.files.source import Source
from nullsteer.files.timeline import Clock, SampleBuffer
from nullsteer.graph.channels import select_inputs
from nullsteer.graph.chunk import OutputChunk
from nullsteer.kernels.dsp.geometry import SPEED_OF_SOUND

BLOCK_SIZE = 65_536


@dataclass(frozen=True, eq=False)
class Analysis:
    talkers: Audio  # (samples, talkers)
    background: Audio  # (samples, 1): the first microphone's residual
    segments: list[Segment]  # intervals of speech
    directions: list[Direction]  # each talker's median over their active frames
    times: NDArray[np.float64]  # (frames,) seconds
    delays: NDArray[np.float32]  # (frames, talkers), as in `Direction.delay`
    verdict: QualityReport
    notes: list[str]  # warnings


class Separation:
    """The constructor synchronizes the inputs and runs the diarization, after which `driver.channels` is final."""

    def __init__(self, recording: Recording, settings: Settings, sync: bool = True) -> None:
        self.recording, self.failures = recording, FailureLog()
        self.driver = create_driver(settings, recording.rate, recording.channel_count)
        if self.driver.state_file and not self.driver.state_file.path.exists():
            self.driver.save_state()  # fails early if the path is not writable
        if sync:
            max_delay_seconds = _get_aperture_metres(settings, len(recording.microphones)) / SPEED_OF_SOUND
            recording.synchronize_clocks(settings.driver == "offline", max_delay_seconds)
        self.driver.run_diarization(recording.read_blocks)
        blocks = recording.read_blocks()
        if (first_block := next(blocks, None)) is None:
            raise recording.sources[0].make_empty_error()
        self._blocks = chain([first_block], blocks)

    def iter_chunks_with_input(self) -> Iterator[tuple[OutputChunk, Audio]]:
        """Yield each output chunk with the (samples, channels) input that it is aligned with."""
        pending = deque[Audio]()

        def enqueue_blocks() -> Iterator[Audio]:
            for block in self._blocks:
                pending.append(block)
                yield block

        def dequeue_blocks() -> Iterator[Audio]:
            while pending:
                yield pending.popleft()

        input_buffer, position = SampleBuffer(dequeue_blocks(), self.recording.channel_count), 0
        for chunk in self.driver.process_blocks(enqueue_blocks()):
            self.failures.add_chunk(chunk)
            yield chunk, input_buffer.read_frames(position, len(chunk.talkers))
            position += len(chunk.talkers)
        self.driver.save_state()

    @property
    def warnings(self) -> list[str]:
        state_warnings = self.driver.state_file.warnings if self.driver.state_file else []
        failure_warnings = self.failures.warnings if self.driver.is_separable else []
        return state_warnings + self.recording.warnings + self.driver.warnings + failure_warnings


def select_microphones(recording: Recording, settings: Settings) -> Recording:
    """Return `recording` with only the microphones and references that `settings` selects."""
    selected = [recording.microphones[index] for index in select_inputs(settings, recording.channel_count)]
    if (mic_count := len(selected) - len(settings.reference_channels)) < 1:
        raise InputError(f"reference={[*settings.reference_channels]} leaves no microphone: expected at least one")
    return replace(recording, microphones=selected[:mic_count], references=selected[mic_count:])


def separate(
    mixture: ArrayLike,
    rate: int,
    preset: str | Settings = "offline",
    spacing: float | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    talkers: int | str | None = None,
    reference: int | Sequence[int] | None = None,
    sync: bool = True,
) -> Audio:
    """Separate a (samples, mics) `mixture`, and return (samples, talkers) aligned with it.

    `settings` overrides the preset by dotted key. Input that cannot be separated is returned with a UserWarning.
    """
    resolved = resolve_settings(preset, settings, spacing=spacing, talkers=talkers, reference=reference)
    separation = Separation(_create_recording(mixture, rate, resolved), resolved, sync)
    blocks = (chunk.talkers for chunk, _ in separation.iter_chunks_with_input())
    output = _concatenate_blocks(blocks, separation.recording, separation.driver.channels.reference_mics)
    for warning in separation.warnings:
        warnings.warn(warning, stacklevel=2)
    return output


def analyse(
    mixture: ArrayLike,
    rate: int,
    preset: str | Settings = "offline",
    spacing: float | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    talkers: int | str | None = None,
    reference: int | Sequence[int] | None = None,
    sync: bool = True,
) -> Analysis:
    """Like `separate`, but also return the metadata. Warnings are returned in `notes`, and not issued."""
    resolved = resolve_settings(preset, settings, spacing=spacing, talkers=talkers, reference=reference)
    recording = _create_recording(mixture, rate, resolved)
    separation = Separation(recording, resolved, sync)
    reference_mics = separation.driver.channels.reference_mics
    quality = QualityEstimator(recording.rate, reference_mics)
    background = BackgroundExtractor(recording.rate, reference_mics)
    background_blocks, metadata = [], []

    def generate_blocks() -> Iterator[Audio]:
        for chunk, inputs in separation.iter_chunks_with_input():
            quality.add_chunk(chunk, inputs)
            metadata.append((chunk.times, chunk.delays, chunk.degrees, chunk.active))
            background_blocks.append(background.process_block(chunk.talkers, inputs))
            yield chunk.talkers

    output = _concatenate_blocks(generate_blocks(), recording, reference_mics)
    times, delays, degrees, active = map(np.concatenate, zip(*metadata, strict=True))
    segmenter = Segmenter()
    segmenter.add_activity(times, active)
    is_located = (active & np.isfinite(delays)).T
    return Analysis(
        talkers=output,
        background=_concatenate_blocks([*background_blocks, background.flush_output()], recording, [0]),
        segments=segmenter.get_segments(len(output) / recording.rate),
        directions=[_get_median_direction(delays[at, k], degrees[at, k], resolved) for k, at in enumerate(is_located)],
        times=times,
        delays=delays,
        verdict=quality.create_report(separation.failures.failed_intervals, recording.missing_intervals),
        notes=separation.warnings,
    )


def _get_median_direction(delays: NDArray, degrees: NDArray, settings: Settings) -> Direction:
    """The median of `degrees` is circular, so that it holds for azimuths on both sides of 0°."""
    if not len(delays):
        return create_direction(np.nan, np.nan, settings)
    mean = np.angle(np.exp(1j * np.radians(degrees)).sum(), deg=True)
    order = np.argsort((degrees - mean + 180) % 360)
    return create_direction(np.median(delays), degrees[order[len(order) // 2]], settings)


def _get_aperture_metres(settings: Settings, mic_count: int) -> float:
    """Return the array's extent, or 0 if its geometry is unknown."""
    if settings.array:
        return float(np.linalg.norm(np.ptp(settings.array, axis=0)))
    return (settings.spacing or 0) * (mic_count - 1)


def _create_recording(mixture: ArrayLike, rate: int, settings: Settings) -> Recording:
    samples = convert_samples(mixture)
    sample_count, channel_count = samples.shape
    if sample_count == 0:
        raise InputError(f"mixture has no samples: its shape is {samples.shape}, expected at least one row")
    if sample_count <= MAX_INPUT_CHANNELS < channel_count:
        raise InputError(f"mixture has shape {samples.shape}, expected (samples, mics): the axes are swapped, pass .T")

    def read_blocks() -> Iterator[Audio]:
        return (samples[start : start + BLOCK_SIZE].copy() for start in range(0, sample_count, BLOCK_SIZE))

    source = Source(Path("the mixture"), validate_rate(rate), channel_count, sample_count, "FLOAT", read_blocks)
    return select_microphones(Recording(list_channels(source)), settings)


def _concatenate_blocks(blocks: Iterable[Audio], recording: Recording, reference_mics: Sequence[int]) -> Audio:
    """Return one array whose column k is on the sample clock of microphone `reference_mics[k]`."""
    microphones = [recording.microphones[index] for index in reference_mics]
    frame_count, position = microphones[0].source.frame_count or 0, 0
    output = np.zeros(((recording.frame_count or 0) + 1, len(microphones)), np.float32)
    for block in blocks:
        output[position : position + len(block)] = block
        position += len(block)
    for k, microphone in enumerate(microphones):
        if microphone.clock != Clock():
            resampled = microphone.to_input_clock(SampleBuffer([output[:, k : k + 1].copy()], 1).iterate_blocks(0))
            output[:frame_count, k] = SampleBuffer(resampled, 1).read_frames(0, frame_count)[:, 0]
    return output[:frame_count]
