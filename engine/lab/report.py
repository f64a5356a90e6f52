"""A self-contained HTML report of a separation, whose size does not depend on the recording's length."""

import base64
import io
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jinja2
import msgspec
import numpy as np
import soundfile
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nullsteer.api.quality import FlaggedSegment, QualityReport
from nullsteer.config.loading import load_settings, read_presets
from nullsteer.config.settings import Settings
from nullsteer.files.resampling import Resampler
from nullsteer.files.time_format import format_time
from nullsteer.graph.chunk import OutputChunk
from nullsteer.lab import plots
from nullsteer.lab.timeline import Spectrogram, Timeline

EXCERPT_SECONDS = 30
MAX_PLAYED_SEGMENTS = 6
MIN_SEGMENT_SECONDS = 3
MAX_SEGMENT_SECONDS = 8
PLAYER_RATE = 24_000
PLAYER_PEAK = 0.9
MIN_PLAYER_SECONDS = 0.25  # browsers reject an MP3 of only a frame or two
MP3_COMPRESSION = 0.7  # 56 kb/s
DPI = 150


class HtmlReport:
    """Accumulates the chunks of a recording. Until it is closed, their audio is in a temporary file in `directory`.

    Its channels are the distinct `reference_mics`, followed by the outputs.
    """

    def __init__(
        self, title: str, rate: int, reference_mics: Sequence[int], settings: Settings, directory: Path
    ) -> None:
        self.title, self.rate, self.settings = title, rate, settings
        self.mics = sorted(set(reference_mics))
        self._channel_pairs = [(self.mics.index(mic), k) for k, mic in enumerate(reference_mics, len(self.mics))]
        self._spectrograms = [Spectrogram(rate) for _ in (*self.mics, *reference_mics)]
        self._metadata = Timeline((2, len(reference_mics)))  # delays and activity
        self._resampler = Resampler(rate, PLAYER_RATE, len(self._spectrograms))
        self._audio_file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._audio_file.close()

    def add_chunk(self, chunk: OutputChunk, inputs: NDArray) -> None:
        """`inputs` is (samples, channels), aligned with `chunk`."""
        audio = np.nan_to_num(np.column_stack([inputs[:, self.mics], chunk.talkers]), posinf=0, neginf=0)
        for spectrogram, samples in zip(self._spectrograms, audio.T, strict=True):
            spectrogram.add_samples(samples)
        self._audio_file.write(self._resampler.process_block(audio).tobytes())
        self._metadata.add_values(chunk.times, np.stack([chunk.delays, chunk.active], axis=1))

    def write_page(
        self, path: Path, quality: QualityReport, frequencies: NDArray, demixing: NDArray, warnings: Sequence[str] = ()
    ) -> None:
        """Overwrite `path`. `demixing` is W of y = W x, (talkers, mics, bins) at `frequencies`."""
        self._audio_file.write(self._resampler.flush_output().tobytes())
        seconds, channels = quality.seconds, range(len(self._spectrograms))
        times, metadata = self._metadata.get_means()
        delays, activity = metadata.swapaxes(0, 1)
        axis = plots.DirectionAxis(self.settings.spacing, delays)
        peak_power = max(spectrogram.powers.get_means()[1].max(initial=0) for spectrogram in self._spectrograms)
        starts = [find_excerpt_start(times, fractions, seconds) for fractions in activity.T]
        environment = jinja2.Environment(loader=jinja2.PackageLoader("nullsteer.lab", ""), autoescape=True)
        page = environment.get_template("report.html").render(
            report=self,
            quality=quality,
            warnings=warnings,
            mic_count=demixing.shape[1],
            colours=plots.COLOURS,
            excerpt_seconds=EXCERPT_SECONDS if seconds > EXCERPT_SECONDS else None,
            segment_players=[
                self._encode_players(*_get_excerpt_range(segment), channels)
                for segment in quality.passages[:MAX_PLAYED_SEGMENTS]
            ],
            excerpts=[
                (format_time(start), self._encode_players(start, EXCERPT_SECONDS, pair))
                for start, pair in zip(starts, self._channel_pairs, strict=True)
            ],
            spectrograms=[_encode_figure(plots.plot_spectrogram(s, peak_power, seconds)) for s in self._spectrograms],
            activity=_encode_figure(plots.plot_activity(times, activity, seconds)),
            directions=_encode_figure(plots.plot_directions(times, delays, activity, axis, seconds)),
            directivity=_encode_figure(plots.plot_directivity(frequencies, demixing[: len(starts)], axis)),
            settings=format_settings_diff(self.settings),
        )
        path.write_text(page, "utf-8", errors="replace")  # paths may have surrogates

    def _encode_players(self, start: float, seconds: float, channels: Sequence[int]) -> dict[int, str]:
        """Return base64 MP3 for each of `channels`, with one gain for all."""
        frame_bytes = len(self._spectrograms) * np.float32().itemsize
        self._audio_file.seek(round(start * PLAYER_RATE) * frame_bytes)
        data = self._audio_file.read(round(seconds * PLAYER_RATE) * frame_bytes)
        data = data.ljust(round(MIN_PLAYER_SECONDS * PLAYER_RATE) * frame_bytes, b"\0")
        audio = np.frombuffer(data, np.float32).reshape(-1, len(self._spectrograms)).T[[*channels]]
        scaled = PLAYER_PEAK * (audio / (np.abs(audio).max() or 1))
        return dict(zip(channels, map(_encode_audio, scaled), strict=True))


def find_excerpt_start(times: NDArray, activity: NDArray, seconds: float) -> float:
    """Return the start of the earliest excerpt in which one talker's `activity` at `times` is highest."""
    starts = np.arange(0, max(seconds - EXCERPT_SECONDS, 0) + 1).clip(max=max(seconds - EXCERPT_SECONDS, 0))
    totals = np.cumulative_sum(np.nan_to_num(activity), include_initial=True)
    speech = totals[np.searchsorted(times, starts + EXCERPT_SECONDS)] - totals[np.searchsorted(times, starts)]
    return float(starts[speech.argmax()])


def format_settings_diff(settings: Settings) -> str:
    """Return a config file with the nearest preset and the values that differ from it."""
    lines = [*_format_lines(msgspec.to_builtins(settings))]
    presets = {name: set(_format_lines(msgspec.to_builtins(load_settings(name)))) for name in read_presets()}
    name = max(presets, key=lambda name: len(presets[name].intersection(lines)))
    return "\n".join([f"preset: {name}", *(line for line in lines if line not in presets[name])])


def _format_lines(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _format_lines(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}: {msgspec.json.encode(value).decode().removesuffix('.0')}"


def _get_excerpt_range(segment: FlaggedSegment) -> tuple[float, float]:
    """Return the start and duration to play. A short segment is extended on both sides."""
    length = segment.end - segment.start
    margin = max(0, MIN_SEGMENT_SECONDS - length) / 2
    return max(0, segment.start - margin), min(length + 2 * margin, MAX_SEGMENT_SECONDS)


def _encode_audio(audio: NDArray) -> str:
    file = io.BytesIO()
    soundfile.write(file, audio, PLAYER_RATE, format="MP3", compression_level=MP3_COMPRESSION, bitrate_mode="CONSTANT")
    return base64.b64encode(file.getvalue()).decode()


def _encode_figure(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="webp", dpi=DPI, pil_kwargs={"quality": 85})
    return base64.b64encode(file.getvalue()).decode()
