"""The main loop of `nullsteer live`: wait for the devices, monitor the streams, and reopen them when they fail."""

import errno
import json
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any, TextIO

import numpy as np

from nullsteer.errors import DeviceError
from nullsteer.kernels.runtime.cache import get_last_save_time
from nullsteer.kernels.runtime.controls import RESET_REQUESTS
from nullsteer.live import portaudio, pulse, sinks
from nullsteer.live.control_server import ControlServer
from nullsteer.live.devices import Route, plan_route
from nullsteer.live.display import open_display
from nullsteer.live.events import EventBroadcaster, write_lines
from nullsteer.live.options import PIPE, LiveOptions
from nullsteer.live.portaudio import POLL_INTERVAL_SECONDS, DeviceUnavailableError, call_with_timeout
from nullsteer.live.service import notify_systemd
from nullsteer.live.session import Session
from nullsteer.live.status import Status, StatusReader
from nullsteer.live.threads import start_daemon

RETRY_POLLS = round(0.5 / POLL_INTERVAL_SECONDS)
ALSA_STALL_SECONDS = 0.25  # short, as PortAudio busy-waits on an unplugged device until its stream is closed
JACK_STALL_SECONDS = 1.5
SERVER_STALL_SECONDS = 3  # an idle PulseAudio device may sleep for 2 s
MIN_STALL_BLOCKS = 4
JOIN_TIMEOUT_SECONDS = 3
WARNING_REPEAT_SECONDS = 600  # a warning is repeated only after its cause was absent this long
STOPPED = -math.inf  # as `end_time`
RESTART_VARIABLE = "NULLSTEER_RUN_STATE"

log = logging.getLogger("nullsteer")


class _FinishedError(Exception):
    """The duration has elapsed, or a signal has arrived."""


class _CompiledError(Exception):
    """Compiling has doubled the resident memory, which a restart frees."""


@dataclass
class RunState:
    """What a restarted process inherits, through `RESTART_VARIABLE`."""

    end_time: float  # of `time.monotonic`
    rate: int | None = None  # set once the sinks are open
    has_run: bool = False
    outage_message: str | None = None
    controls: list[float] | None = None  # set only for a restart


def _get_stall_seconds(route: Route) -> float:
    timeouts = [
        ALSA_STALL_SECONDS if device.alsa_address else JACK_STALL_SECONDS if device.is_direct else SERVER_STALL_SECONDS
        for device, _, _ in route.ports_by_direction.values()
    ]
    return max(*timeouts, MIN_STALL_BLOCKS * route.block_size / route.input.rate)


class Supervisor:
    def __init__(self, options: LiveOptions) -> None:
        self.events = EventBroadcaster()
        self._options = options
        self._server = ControlServer(options, self.events)
        self._resources = ExitStack()
        self._writers: list[Future[None]] = []
        self._session: Session | None = None
        self._status_reader: StatusReader | None = None
        self._state = "starting"
        self._warning_times: dict[str, float] = {}
        self._run = RunState(end_time=time.monotonic() + (options.duration or math.inf))
        if RESTART_VARIABLE in os.environ:
            self._run = RunState(**json.loads(os.environ.pop(RESTART_VARIABLE)))
            self._server.values[:RESET_REQUESTS] = self._run.controls

    def request_stop(self, *signal_arguments: Any) -> None:
        self._run.end_time = STOPPED

    @property
    def is_finished(self) -> bool:
        return time.monotonic() >= self._run.end_time

    def restart_process(self) -> None:
        self._run.controls = self._server.values[:RESET_REQUESTS].tolist()
        os.execve(sys.executable, sys.orig_argv, os.environ | {RESTART_VARIABLE: json.dumps(asdict(self._run))})

    def run_until_stopped(self, json_stream: TextIO | None) -> None:
        options, run = self._options, self._run
        if options.record:  # validate the path now instead of when the device appears
            sinks.choose_recording_path(options.record, options.force, is_restart=run.rate is not None)
        with self._resources, suppress(_FinishedError):
            if json_stream:
                lines = self._resources.enter_context(self.events.open_subscription())
                self._start_writer(self.events.close_subscriptions, write_lines, lines, json_stream)
            self._server.start_listening(self._resources)
            self._resources.push(self._publish_stopped)
            while True:
                with portaudio.release_on_exit():
                    self._run_streams()
                for _ in range(RETRY_POLLS if run.outage_message else 0):
                    self._poll_status()
                    time.sleep(POLL_INTERVAL_SECONDS)
        if not run.has_run and run.outage_message and run.end_time != STOPPED:
            raise DeviceError(f"no audio arrived within --duration={options.duration:g}: {run.outage_message}")

    def _run_streams(self) -> None:
        """Open the devices, and return when they fail or should be reopened."""
        options, rate, previous = self._options, self._run.rate, self._session.route if self._session else None
        try:
            route = call_with_timeout(lambda: plan_route(options, rate or options.rate, previous), self._poll_status)
            if rate not in (None, route.input.rate):
                raise DeviceError(f"the device was reopened as {route}, expected {rate} Hz: start again")
            session = self._session or self._start_session(route)
            indirect = [direction for direction, port in route.ports_by_direction.items() if not port.device.is_direct]
            with pulse.watch_removals(indirect) as removal:
                call_with_timeout(lambda: session.start_streams(route), self._poll_status)
                self._watch_streams(session, removal)
        except DeviceUnavailableError as error:
            if not self._run.outage_message:
                log.warning(f"waiting: {error}")
            self._state, self._run.outage_message = "waiting", str(error)
            self._poll_status()  # before closing the streams, which may take long

    def _start_session(self, route: Route) -> Session:
        options, is_restart, cache_time = self._options, self._run.rate is not None, get_last_save_time()
        self._start_duration(math.inf)  # the duration excludes compiling
        session = call_with_timeout(lambda: Session(route), self._poll_status, timeout=math.inf)
        self._start_duration(time.monotonic() + SERVER_STALL_SECONDS)
        if get_last_save_time() != cache_time and not self._run.controls and os.name == "posix":  # Windows has no exec
            raise _CompiledError
        self._session, self._status_reader = self._resources.enter_context(session), StatusReader(session)
        self._server.attach_session(session)
        for notice in [] if is_restart else route.notices:
            log.info(notice)
        if options.settings.state:
            self._start_writer(session.stop_event.set, sinks.write_state_file, session)
        if options.record:
            path = sinks.choose_recording_path(options.record, options.force, is_restart)
            self._start_writer(session.stop_event.set, sinks.write_recording, session, path)
        if options.output == PIPE:
            self._start_writer(session.stop_event.set, sinks.write_pipe, session, options.raw or is_restart)
        self._run.rate = session.rate
        return session

    def _start_writer(self, stop: Callable[[], None], function: Callable[..., None], *arguments: object) -> None:
        """Run `function` on a thread until `stop` is called at exit. `_poll_status` re-raises its exception."""
        self._writers.append(writer := start_daemon(function, *arguments))
        self._resources.callback(wait, [writer], JOIN_TIMEOUT_SECONDS)
        self._resources.callback(stop)

    def _watch_streams(self, session: Session, removal: Future[None]) -> None:
        """Raise DeviceUnavailableError if a stream stalls. Return if a busy output has become free.

        Timeouts are counted in polls, since time in which this process did not run says nothing about the device.
        """
        route, source, is_running = session.route, session.route.input.device, False
        frame_counts = [meters.frame_count[0] for meters in session.stream_meters]
        last_progress_poll, timeout_seconds = 0, float(SERVER_STALL_SECONDS)
        for poll in count(1):
            self._poll_status()
            time.sleep(POLL_INTERVAL_SECONDS)
            if removal.done():
                removal.result()
            new_counts = [meters.frame_count[0] for meters in session.stream_meters]
            if np.greater(new_counts, frame_counts).all():
                if not is_running:
                    self._report_running(session)
                    is_running, timeout_seconds = True, _get_stall_seconds(route)
                frame_counts, last_progress_poll = new_counts, poll
            elif (poll - last_progress_poll) * POLL_INTERVAL_SECONDS >= timeout_seconds:
                hint = "check its cable, its power and the sound server"
                raise DeviceUnavailableError(f"the audio of {source.name} has stopped: {hint}")
            if route.playback_busy and is_running and poll % RETRY_POLLS == 0:
                error_number = call_with_timeout(lambda: portaudio.probe_pcm(source, "output"), self._poll_status)
                if error_number != errno.EBUSY:
                    return

    def _report_running(self, session: Session) -> None:
        session.promote_threads()
        self._start_duration(time.monotonic())
        log.info(f"{'resumed' if self._run.has_run else 'running'}: {session.route}")
        for warning in session.route.warning_messages:
            log.warning(warning)
        self._state, self._run.outage_message, self._run.has_run = "running", None, True

    def _poll_status(self) -> None:
        """Do the periodic work, which continues while the device is absent or hangs."""
        notify_systemd("READY=1\nWATCHDOG=1")  # ready even without a device, or booting would wait for it
        self._publish_status(self._state)
        for warning in self._status_reader.get_warnings() if self._status_reader else []:
            if time.monotonic() > self._warning_times.get(warning, -math.inf) + WARNING_REPEAT_SECONDS:
                log.warning(warning)
            self._warning_times[warning] = time.monotonic()
        for writer in filter(Future.done, self._writers):
            writer.result()
        if self.is_finished:
            raise _FinishedError

    def _publish_status(self, state: str) -> None:
        status = self._status_reader.read_status(state) if self._status_reader else Status(state)
        status.problem = self._run.outage_message or status.problem
        status.controls = self._server.get_controls().controls
        self.events.publish_status(status)

    def _publish_stopped(self, exception_type: type[BaseException] | None, *exception: Any) -> None:
        if exception_type is not _CompiledError:
            self._publish_status("stopped")

    def _start_duration(self, start_time: float) -> None:
        """Count the duration from `start_time`, unless audio has already arrived."""
        if not self._run.has_run and self._run.end_time != STOPPED:
            self._run.end_time = start_time + (self._options.duration or math.inf)


def run_live(options: LiveOptions, status_json: bool) -> None:
    """Run until the duration elapses or a signal arrives. After compiling or a hang, the process restarts."""
    supervisor = Supervisor(options)
    with open_display(None if status_json else lambda: supervisor.events.latest_status) as log_stream:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, supervisor.request_stop)
        json_stream = log_stream if options.output == PIPE else sys.stdout
        try:
            return supervisor.run_until_stopped(json_stream if status_json else None)
        except _CompiledError:
            pass
        except portaudio.DeviceTimeoutError:
            if not supervisor.is_finished:
                log.warning("PortAudio hangs, so the process restarts and loses what it has learned")
    if supervisor.is_finished:
        os._exit(0)  # finalizing the interpreter could crash the abandoned thread
    supervisor.restart_process()
