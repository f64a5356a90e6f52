"""One streaming engine: every buffer allocated, every stage compiled, ready for `process_audio`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nullsteer.config.limits import MIN_SPEECH_SECONDS
from nullsteer.config.settings import Settings
from nullsteer.errors import SettingsError
from nullsteer.files.state_file import open_state_file
from nullsteer.graph import postfilters, slots
from nullsteer.graph.channels import plan_channels
from nullsteer.graph.dereverberation import add_dereverberation, get_dereverberation_frame_size
from nullsteer.graph.diagnostics import describe_talker_count
from nullsteer.graph.inputs import Inputs
from nullsteer.graph.outputs import add_mixer, add_router
from nullsteer.graph.papers import add_analysis, add_estimator
from nullsteer.graph.persistence import restore_talkers, save_talkers, start_beamformers
from nullsteer.graph.renderers import add_renderer, get_renderer_lags
from nullsteer.graph.signal import Signal
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import plan_timing
from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.render.mixer import NO_TALKER
from nullsteer.kernels.render.readout import DirectionReadout, read_directions
from nullsteer.kernels.runtime.state import PackedState, Real2, aligned_zeros
from nullsteer.kernels.stream.identity import create_voices

WORKER_SLACK_SECONDS = 0.25  # a worker this late still finds its audio in the ring


class Pipeline:
    def __init__(
        self, settings: Settings, rate: int, input_count: int, timed: bool = False, monitored: bool = False
    ) -> None:
        self._arguments = settings, rate, input_count, timed, monitored
        if settings.driver == "offline":
            raise SettingsError("the offline preset needs the whole recording: use the preset live for a stream")
        channels = plan_channels(settings, rate, input_count)
        self.settings, self.rate, self.channels = settings, rate, channels
        self.timing = timing = plan_timing(settings, rate)
        self.tables = tables = StageTables(timing, input_count)

        window, hop, _ = postfilters.get_crosstalk_window(settings, timing)
        capacity = max(len(window), slots.get_network_frame_size(timing)) + max(hop, timing.hop)
        capacity += settings.dereverb * get_dereverberation_frame_size(tables)
        slack = timing.period + int(WORKER_SLACK_SECONDS * rate)
        linear_lag = sum(get_renderer_lags(settings, timing).values())
        self.inputs = Inputs(tables, settings, channels, timing.frame + linear_lag + capacity + slack)
        self.reference_mic_indices = mics = np.array(channels.reference_mics)
        results = slots.create_results_ring(timing, channels.talkers, slack)
        ring, self.estimator = self.inputs.microphones.ring, None
        if settings.tracks_talkers:
            spectra = add_analysis(
                tables, ring, linear_lag + slots.get_network_framing(settings, timing)[1] - timing.block_size
            )
            self.demixing = create_selections(channels.reference_mics, channels.microphones, timing.grid.width)
            estimates = results[channels.talkers :]
            self._beamformers = slots.add_beamformers(tables, settings, spectra, estimates, mics, self.demixing)
        else:
            spectra = add_analysis(tables, ring, lag=0)
            self.estimator = add_estimator(tables, settings, spectra)
            self.demixing = self.estimator.demixing
        linear = add_renderer(tables, settings, ring, spectra, self.demixing, channels.reference_mics, capacity)
        talkers = self._add_postfilters(linear, results, capacity)
        if settings.dereverb:
            talkers = add_dereverberation(tables, talkers, self.inputs.microphones, self.reference_mic_indices)
        self.active = self._activity.active  # for each output, whether its talker is speaking
        self._locator, selected = None, np.array([NO_TALKER])
        self._voices = create_voices(channels.talkers)
        if settings.tracks_talkers and self.postfilter:
            self._locator = slots.add_locator(tables, settings, self.postfilter.features.signatures, self._activity)
            slots.add_identifier(tables, self._voices, estimates, self._beamformers, self._locator, self.postfilter)
            selected = slots.add_selection(tables, settings, self._locator, self._activity)
        output = add_mixer(tables, settings, talkers, self.inputs.microphones, mics, self._activity.open)
        self.inputs.add_restoration(output, mics)
        self.router = add_router(tables, settings, output, selected, monitored)

        self.state_file = open_state_file(settings, channels.microphones)
        self.lags = {cause: samples for cause, samples in output.lags.items() if samples}
        self.latency = output.lag
        self.engine = tables.build_engine(self.router.target, timed, [read_directions])
        self.readout = PackedState(self._create_readout())

    def _add_postfilters(self, linear: Signal, results: Real2, capacity: int) -> Signal:
        """The beamformers adapt to the network's estimates, so with them it runs even if its output is unused."""
        tables, settings, talkers, self.postfilter = self.tables, self.settings, linear, None
        method = settings.crosstalk.method if settings.crosstalk.enabled else None
        if method == "paper":
            talkers = postfilters.add_crosstalk_filter(tables, settings, linear, capacity)
        if method == "model" or settings.tracks_talkers:
            filtered, self.postfilter = slots.add_network(
                tables, settings, self.inputs, linear, self.reference_mic_indices, results
            )
            talkers = filtered if method == "model" else talkers
            probabilities, speech_seconds = self.postfilter.probabilities[0], self.postfilter.speech_seconds
        else:
            probabilities = postfilters.add_level_detector(tables, talkers)
            speech_seconds = aligned_zeros(len(self.reference_mic_indices), dtype=float)
        self._activity = postfilters.add_activity(tables, probabilities, speech_seconds)
        return talkers

    def _create_readout(self) -> DirectionReadout:
        locator, settings = self._locator, self.settings
        delay_source = locator or self.estimator
        assert delay_source
        return DirectionReadout(
            delays=delay_source.delays,
            is_located=locator.is_located if locator else aligned_zeros(0, dtype=np.int64),
            speech_seconds=self._activity.speech_seconds,
            azimuths=locator.azimuths if locator and settings.array else aligned_zeros(0),
            spacing=settings.spacing if settings.spacing and not settings.array else np.nan,
        )

    def _read_directions(self) -> Real2:
        """Return (2, talkers): the delays, and the degrees."""
        result = np.empty((2, len(self.active)), np.float32)
        address = result.ctypes.data
        read_directions.ctypes(self.readout.address, address, address + result.strides[0])
        return result

    def load_state_file(self) -> None:
        """Restore the talkers from the file of the setting `state`, before any audio. A reset discards them."""
        if self.state_file and self._locator:
            frequencies = slots.get_bin_frequencies(self.timing)
            restore_talkers(self.state_file, self._locator, self._voices, self._activity.speech_seconds, frequencies)
            start_beamformers(self._beamformers, self.state_file.read_talkers(self.timing.grid.frequencies))

    def clear_voices(self) -> None:
        self._voices.embeddings[:], self._voices.seconds[:] = 0, 0

    def save_state_file(self) -> None:
        if self.state_file and self.postfilter:
            frequencies = slots.get_bin_frequencies(self.timing)
            save_talkers(
                self.state_file, self.postfilter.features, self._voices, self._activity.speech_seconds, frequencies
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """The tables hold addresses, so a copy is built anew and then given this one's state."""
        return self.__class__, self._arguments, self.tables.state_tree.take_snapshot()

    def __setstate__(self, snapshot: dict[str, np.ndarray]) -> None:
        self.tables.state_tree.restore_snapshot(snapshot)

    @property
    def delay_seconds(self) -> NDArray[np.float32]:
        """Seconds by which the first microphone hears each output's talker after the second; NaN until it speaks."""
        return self._read_directions()[0]

    @property
    def azimuth_degrees(self) -> NDArray[np.float32]:
        """Azimuths with an array, angles from broadside with a spacing, and otherwise NaN."""
        return self._read_directions()[1]

    @property
    def input_warnings(self) -> list[str]:
        """Warnings about all the input so far."""
        if self.fault_message or not self.settings.tracks_talkers:
            return self.inputs.warnings
        talker_count = int((self._activity.speech_seconds >= MIN_SPEECH_SECONDS).sum())
        return self.inputs.warnings + describe_talker_count(talker_count, self.channels.talkers, unassigned_count=0)

    @property
    def fault_message(self) -> str | None:
        """Why the input is passing through unseparated, if it is."""
        return self.inputs.fault_message
