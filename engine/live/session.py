"""An engine and its worker thread. A session outlives its streams, so the adaptive state survives a replug."""

import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nullsteer.files.pcm import Audio
from nullsteer.files.resampling import Resampler
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.device import callback
from nullsteer.kernels.device.callback import CaptureState, Meters, PlaybackState, compile_callback
from nullsteer.kernels.device.drift import TAP_COUNT, DriftState, create_drift_state
from nullsteer.kernels.device.limiter import create_limiter
from nullsteer.kernels.runtime.state import PackedState, aligned_zeros
from nullsteer.kernels.runtime.threads import post_from_python
from nullsteer.live import host, portaudio
from nullsteer.live.devices import Route
from nullsteer.live.portaudio import Direction, Port

RESAMPLED_FRAMES = 1024


class Session:
    """The constructor compiles every kernel that `route` needs. The worker runs within the context."""

    def __init__(self, route: Route) -> None:
        options = route.options
        self.options, self.route, self.rate = options, route, route.input.rate
        # Raw output has no header to announce the device's rate, so it keeps the requested one.
        self.output_rate = options.settings.output_rate or (options.rate if options.raw else None) or self.rate
        self.pipeline = Pipeline(options.settings, self.rate, len(options.input_indices), monitored=True)
        self.pipeline.load_state_file()
        self.shared = callback.create_shared_state(self.pipeline.engine, self.rate)
        self.output_columns = slice(options.output_count)  # of `shared.outputs`
        self.talker_columns = slice(-self.pipeline.channels.talkers, None)
        self.stop_event = threading.Event()  # ends the readers of the histories
        self.limiter = create_limiter(self.rate, [])
        self._drift: DriftState | None = None
        self._packed = PackedState(self.shared, owner=self.pipeline)
        run_worker = compile_callback(callback.run_worker).ctypes
        self._worker = threading.Thread(target=run_worker, args=[self._packed.address], daemon=True)
        Resampler(self.rate, self.output_rate, 1)
        compile_callback(callback.capture_block)
        if route.output and not route.is_duplex:
            compile_callback(callback.play_block)

    def __enter__(self) -> Self:
        self._worker.start()
        host.promote_thread(self._worker.native_id or 0, "learner", host.WORKER_PRIORITY)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.shared.stop_requested[0] = True
        post_from_python(self.shared.job_semaphore)
        self._worker.join()

    def start_streams(self, route: Route, probe: Audio | None = None) -> None:
        """Stream until `portaudio.release_devices`. A `probe`, shaped like `shared.outputs`, replaces the output."""
        shared, output, output_count = self.shared, route.output, self.options.output_count
        played = shared.outputs if probe is None else probe
        for meters in shared.capture, shared.playback:
            meters.thread_id[0] = meters.delay_us[0] = 0
        self.route, self._drift = route, None
        self.limiter = limiter = create_limiter(output.rate if output else self.rate, [*route.output_indices])
        ports = route.ports_by_direction
        if output and not route.is_duplex:
            self._drift = create_drift_state(self.rate, output.rate, output_count, self.frame_count)
            resampled = aligned_zeros(RESAMPLED_FRAMES, output_count)
            playback = PlaybackState(shared, played=played, drift=self._drift, resampled=resampled, limiter=limiter)
            self._start_stream({"output": ports.pop("output")}, callback.play_block, playback)
            limiter = create_limiter(self.rate, [])
        count, indices = route.input.channel_count, np.array(route.options.input_indices)
        capture = CaptureState(shared, channel_count=count, input_indices=indices, played=played, limiter=limiter)
        self._start_stream(ports, callback.capture_block, capture)

    def _start_stream(self, ports: dict[Direction, Port], function: Callable[..., int], state: Any) -> None:
        packed = PackedState(state, owner=self.pipeline)  # a hung stream may call back after the session has ended
        portaudio.start_stream(ports, self.route.block_size, compile_callback(function).address, packed)

    def promote_threads(self) -> None:
        """Give PortAudio's threads real-time priority. Their ids are known only after their first callback."""
        for meters in self.stream_meters:
            if meters.thread_id[0]:
                host.promote_thread(int(meters.thread_id[0]), "audio", host.AUDIO_PRIORITY)
        host.lock_memory()

    @property
    def frame_count(self) -> int:
        """The number of frames captured so far."""
        return int(self.shared.capture.frame_count[0])

    @property
    def stream_meters(self) -> list[Meters]:
        return [self.shared.capture, self.shared.playback] if self._drift else [self.shared.capture]

    @property
    def delay_seconds(self) -> float:
        """The delay from the microphones to the output, including the buffers that the devices report."""
        resampling_frames = self.frame_count - int(self._drift.position[0]) + TAP_COUNT // 2 if self._drift else 0
        device_seconds = sum(int(meters.delay_us[0]) for meters in self.stream_meters) / 1e6
        return max(device_seconds, 0) + (self.pipeline.latency + resampling_frames) / self.rate


def copy_frames(history: Audio, start: int, stop: int) -> Audio:
    """Copy the frames `start` to `stop` out of a ring buffer."""
    return history[np.arange(start, stop) % len(history)]
