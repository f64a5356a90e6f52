"""Separating a stream in blocks of any size."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nullsteer.api.controls import Controls
from nullsteer.api.samples import convert_samples, validate_rate
from nullsteer.config.loading import load_settings
from nullsteer.config.settings import Settings
from nullsteer.errors import InputError, SettingsError
from nullsteer.graph.channels import select_inputs
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.runtime.schedule import process_audio


class Direction(NamedTuple):
    delay: float  # arrival at microphone 1 minus arrival at microphone 2, in seconds; NaN until the talker speaks
    degrees: float | None  # the azimuth with `array`; with `spacing`, from broadside and negative towards microphone 1


def create_direction(delay: float, degrees: float, settings: Settings) -> Direction:
    return Direction(float(delay), float(degrees) if settings.array or settings.spacing else None)


def get_directions(pipeline: Pipeline) -> list[Direction]:
    pairs = zip(pipeline.delay_seconds, pipeline.azimuth_degrees, strict=True)
    return [create_direction(delay, degrees, pipeline.settings) for delay, degrees in pairs]


def resolve_settings(preset: str | Settings, overrides: Mapping[str, Any] | None, **arguments: Any) -> Settings:
    if isinstance(preset, Settings):
        return preset
    explicit = {key: value for key, value in arguments.items() if value is not None}
    return load_settings(preset, overrides={**(overrides or {}), **explicit})


class Separator(Controls):
    """Separates a stream of (samples, channels) blocks. Only the controls are thread-safe.

    `settings` overrides the preset by dotted key, such as {"crosstalk.enabled": False}.
    """

    def __init__(
        self,
        rate: int,
        channels: int = 2,
        preset: str | Settings = "live",
        spacing: float | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        talkers: int | None = None,
        reference: int | Sequence[int] | None = None,
    ) -> None:
        self.settings = resolve_settings(preset, settings, spacing=spacing, talkers=talkers, reference=reference)
        self.rate, self.channels = validate_rate(rate), operator.index(channels)
        self._input_columns = select_inputs(self.settings, self.channels)
        self.reset()
        self.pipeline.load_state_file()
        for warning in self.pipeline.state_file.warnings if self.pipeline.state_file else []:
            warnings.warn(warning, stacklevel=2)

    def save_state(self) -> None:
        """Write the talkers' spatial covariances to the path in the setting `state`."""
        if not self.settings.state:
            raise SettingsError('state=None, so there is no file to save to: expected settings={"state": PATH}')
        self.pipeline.save_state_file()

    def reset(self, *, keep_audio: bool = False) -> None:
        """Reset the adaptive state and, unless `keep_audio`, the controls and the buffered audio."""
        if keep_audio:
            return super().reset()
        self.pipeline = Pipeline(self.settings, self.rate, len(self._input_columns))
        self._bind_pipeline()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Bind the controls of a copy to its own pipeline."""
        vars(self).update(state)
        self._bind_pipeline()

    def _bind_pipeline(self) -> None:
        pipeline, self._output_count = self.pipeline, len(self.pipeline.router.gains)
        pipeline.engine.state.input_columns[:] = self._input_columns
        super().__init__(pipeline.tables.controls, self.settings, pipeline.channels.talkers)
        self.process(np.zeros((0, self.channels), np.float32))  # compiles before the first real block

    def process(self, block: ArrayLike, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """Map (samples, channels) to (samples, talkers). With a float32 `block` and `out`, no buffer is allocated."""
        samples = convert_samples(block, self.channels)
        shape = len(samples), self._output_count
        if out is None:
            out = np.empty(shape, np.float32)
        elif not (isinstance(out, np.ndarray) and out.dtype == np.float32 and out.shape == shape and out.flags.carray):
            raise InputError(f"out must be a writable, contiguous float32 array of shape {shape}")
        process_audio(self.pipeline.engine.address, samples, out, True)
        return out

    def flush(self) -> NDArray[np.float32]:
        """Process `latency` samples of silence, and return the output."""
        return self.process(np.zeros((self.latency, self.channels), np.float32))

    @property
    def latency(self) -> int:
        """Samples by which the output lags the input."""
        return self.pipeline.latency

    @property
    def directions(self) -> list[Direction]:
        return get_directions(self.pipeline)

    @property
    def active(self) -> list[bool]:
        """Whether each output's talker is speaking."""
        return [bool(flag) for flag in self.pipeline.active]

    @property
    def problem(self) -> str | None:
        """The current input fault, or None."""
        return self.pipeline.fault_message
