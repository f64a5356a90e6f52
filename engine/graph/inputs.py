"""The first stages of the audio path: from the raw inputs to clean, calibrated microphones."""

from nullsteer.config.settings import Settings
from nullsteer.graph.channels import Channels
from nullsteer.graph.diagnostics import describe_channel_status, describe_input_faults
from nullsteer.graph.echo import add_echo_canceller
from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import add_ring, create_state
from nullsteer.graph.tables import StageTables
from nullsteer.kernels.dsp.stft import hann_window
from nullsteer.kernels.input import calibration, hum
from nullsteer.kernels.input.corruption import BurstDetector, drop_corrupt_samples
from nullsteer.kernels.input.validity import Validity, check_microphones, silence_unusable
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Int1, Real2, aligned_copy


def add_cleaning(tables: StageTables, settings: Settings, mic_count: int) -> tuple[BurstDetector, Validity]:
    """The stages that both drivers begin with. They change the input buffer in place."""
    microphones = tables.input_buffer[:mic_count]
    detector = create_state(tables, BurstDetector, input_buffer=tables.input_buffer, mics=mic_count)
    validity = create_state(tables, Validity, microphones=microphones, mics=mic_count)
    tables.audio.add_stage(drop_corrupt_samples, detector)
    tables.audio.add_stage(check_microphones, validity)
    if settings.tracks_talkers:  # the papers' methods get neither hum removal nor calibration
        tables.audio.add_stage(hum.remove_hum, hum.create_hum_filter(microphones, tables.timing.rate))
    return detector, validity


def add_calibration(tables: StageTables, microphones: Real2, capacity: int) -> Real2:
    """Returns a ring of the last `capacity` gains."""
    mic_count, size = len(microphones), tables.timing.round_to_blocks(calibration.FRAME_MS)
    grid = tables.timing.get_grid(size, size)
    state = create_state(
        tables,
        calibration.Calibrator,
        calibration=calibration.create_calibration(mic_count, grid),
        microphones=microphones,
        window=aligned_copy(hann_window(size)),
        history=create_ring(mic_count, size),
        gains=aligned_copy(1 + create_ring(mic_count, capacity)),
        mics=mic_count,
        size=size,
        bins=grid.width,
    )
    tables.audio.add_stage(calibration.apply_calibration, state)
    return state.gains


class Inputs:
    """Adds its stages to `tables`. The ring of `microphones` holds `capacity` samples.

    An unusable microphone is silent there, unless FAULT is set and all pass through.
    """

    def __init__(self, tables: StageTables, settings: Settings, channels: Channels, capacity: int) -> None:
        self._tables, self._settings, microphones = tables, settings, tables.input_buffer[: channels.microphones]
        self._burst_detector, self._validity = add_cleaning(tables, settings, channels.microphones)
        self.usable: Int1 = self._validity.usable  # 0 for an excluded microphone
        self.echo = self.playback = create_ring(0, 1)
        if channels.references:
            self.echo, self.playback = add_echo_canceller(tables, channels.microphones, capacity)
        tables.audio.add_stage(silence_unusable, self._validity)
        self._gains = add_calibration(tables, microphones, capacity) if settings.tracks_talkers else None
        self.microphones = Signal(ring=add_ring(tables, microphones, capacity), lags={})

    def add_restoration(self, output: Signal, reference_mics: Int1) -> None:
        """Undo the calibration of each channel's reference microphone in `output`, whose ring holds one block."""
        if self._gains is not None:
            state = calibration.Restoration(
                counters=self._tables.counters,
                gains=self._gains,
                lag=output.lag - self._tables.timing.block_size,
                reference_mics=reference_mics,
                outputs=output.ring,
            )
            self._tables.audio.add_stage(calibration.restore_gains, state)

    @property
    def fault_message(self) -> str | None:
        """The input's current fault."""
        return describe_channel_status(self._validity.channel_status.tolist(), self._settings)

    @property
    def warnings(self) -> list[str]:
        """The faults of all input so far."""
        return describe_input_faults(self._burst_detector, self._validity, self._settings)
