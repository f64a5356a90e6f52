"""Real sound servers on private sockets, and `nullsteer live` as a process of its own."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from ctypes.util import find_library
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scenes import load_double_talk

NULLSTEER = str(Path(sys.executable).with_name("nullsteer"))
RATE = 48_000
PERIOD_FRAMES = 128
TIMEOUT_SECONDS = 240  # the first start compiles


def require_packages(is_present, packages, installer="apt"):
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs: {installer} install {packages}")


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def make_speech(seconds):
    mixture, _, rate = load_double_talk()
    spectrum = np.fft.rfft(mixture[: int(seconds * rate)], axis=0)
    audio = np.fft.irfft(spectrum, int(seconds * RATE), axis=0)
    return np.ascontiguousarray(0.1 * audio / np.abs(audio).max(), np.float32)


def estimate_lag(delayed, original):
    size = len(delayed) + len(original)
    return int(np.fft.irfft(np.fft.rfft(delayed, size) * np.fft.rfft(original, size).conj())[: len(delayed)].argmax())


@contextmanager
def run_in_background(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()  # after SIGKILL, a JACK server would keep one of the machine's eight server slots
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


class LiveProcess:
    def __init__(self, process, status_file, log_file):
        self.process, self.status_file, self.log_file = process, status_file, log_file

    @property
    def log_lines(self):
        lines = self.log_file.read_text().splitlines()
        return [line for line in lines if not line.startswith("{") and "compiling" not in line]

    @property
    def events(self):
        return [json.loads(line) for line in self.status_file.read_text().split("\n")[:-1] if line.startswith("{")]

    def wait_for_status(self, state="running", seconds=0, predicate=lambda status: True):
        """Return the first new status in `state` that has at least `seconds` of audio and satisfies `predicate`."""
        event_count = len(self.events)

        def find_status():
            assert self.process.poll() is None, self.log_lines
            statuses = (event for event in self.events[event_count:] if event.get("state") == state)
            return next((status for status in statuses if status["seconds"] >= seconds and predicate(status)), None)

        return wait_until(find_status)

    def find_threads(self, name):
        tasks = Path(f"/proc/{self.process.pid}/task")
        return wait_until(lambda: [task for task in tasks.iterdir() if _read_thread_name(task) == name])

    def find_thread(self, name):
        return self.find_threads(name)[0]

    def stop_process(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log_lines
        return self.events[-1]


def _read_thread_name(task):
    with suppress(OSError):
        return (task / "comm").read_text().strip()


class Rig(ExitStack):
    """Commands run here see no server but the rig's."""

    def __init__(self, directory):
        super().__init__()
        require_packages(find_library("portaudio"), "libportaudio2")
        self.directory, self.name = directory, uuid.uuid4().hex[:12]
        self.environment = os.environ | {
            "JACK_DEFAULT_SERVER": self.name,
            "JACK_NO_START_SERVER": "1",
            "JACK_NO_AUDIO_RESERVATION": "1",
            "PULSE_SERVER": f"unix:{directory}/socket",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={directory}/none",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={directory}/none",
            "XDG_RUNTIME_DIR": str(directory),
            "NULLSTEER_SOCKET": str(directory / "control"),
            "PIPEWIRE_RUNTIME_DIR": str(directory),
            "XDG_STATE_HOME": str(directory),
            "XDG_CONFIG_HOME": str(directory),
            "HOME": str(directory),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        }

    def spawn_process(self, *command, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": self.environment} | options
        return self.enter_context(run_in_background(list(map(str, command)), **options))

    def run_command(self, *command):
        return subprocess.run(
            list(map(str, command)), env=self.environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )

    def send_control(self, *arguments):
        result = self.run_command(NULLSTEER, "control", *arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def compile_library(self, source, *options):
        """Compile a C file from this directory, for LD_PRELOAD."""
        require_packages(shutil.which("cc"), "gcc")
        library = self.directory / f"{source}.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name(source), *options], check=True
        )
        return str(library)

    def start_live(self, *arguments, stdout=None):
        status_file, log_file = (self.directory / uuid.uuid4().hex for _ in range(2))
        with status_file.open("w") as status, log_file.open("w") as log:
            process = self.spawn_process(
                NULLSTEER, "live", "--status-json", *arguments, stdout=stdout or status, stderr=log
            )
        return LiveProcess(process, log_file if stdout else status_file, log_file)


class Pcm(NamedTuple):
    card: int
    number: int
    card_name: str
    name: str
    inputs: int
    outputs: int
    format: str = "S16_LE"
    rate: int = 44_100
    other_rate: int = 48_000
    busy: int = 0  # 1 for capture, 2 for playback


RESPEAKER = Pcm(2, 0, "ReSpeaker 4 Mic Array (UAC1.0)", "USB Audio", 6, 2, "S24_3LE", 16_000, 16_000)


class AlsaRig(Rig):
    """Mock `hw:` cards below the real PortAudio."""

    def __init__(self, directory):
        super().__init__(directory)
        require_packages(Path("/usr/include/alsa/pcm_external.h").exists(), "libasound2-dev")
        self.set_devices()
        self.environment |= {
            "LD_PRELOAD": self.compile_library("mock_cards.c", "-lasound"),
            "MOCK_CARDS": f"{directory}/cards",
        }

    def set_devices(self, *pcms):
        """Replace the list of mock devices with `pcms`."""
        (self.directory / "cards.tmp").write_text("".join("|".join(map(str, pcm)) + "\n" for pcm in pcms))
        (self.directory / "cards.tmp").replace(self.directory / "cards")

    def set_input(self, audio):
        """Set what the devices capture, in processes that start from now on."""
        np.asarray(audio, np.float32).tofile(self.directory / "audio")
        self.environment["MOCK_AUDIO"] = str(self.directory / "audio")


class JackDevice:
    """A JACK client that PortAudio treats as an audio device. It outputs silence until `signal` is set."""

    def __init__(self, client, inputs, outputs):
        self.signal, self.position, self.is_loopback, self.received, self.before_block = (
            None,
            0,
            False,
            [],
            lambda: None,
        )
        self.client = client
        self.output_ports = [client.outports.register(f"capture_{k}") for k in range(inputs)]
        self.input_ports = [client.inports.register(f"playback_{k}") for k in range(outputs)]
        client.set_process_callback(self.process_block)
        client.activate()

    def process_block(self, frames):
        self.before_block()
        block = np.zeros((frames, len(self.output_ports)), np.float32)
        received = np.array([port.get_array() for port in self.input_ports]).T
        if self.is_loopback:
            block = received
        elif self.signal is not None:
            block = self.signal[np.arange(self.position, self.position + frames) % len(self.signal)]
            self.position += frames
            self.received.append(received)
        for port, samples in zip(self.output_ports, block.T, strict=True):
            port.get_array()[:] = samples

    def play_signal(self, signal):
        """Play `signal` in a loop, and return what was received during the first pass."""
        self.received, self.position, self.signal = [], 0, signal
        wait_until(lambda: len(self.received) * PERIOD_FRAMES >= len(signal))
        return np.concatenate(self.received[:])[: len(signal)]


class JackRig(Rig):
    def __init__(self, directory):
        super().__init__(directory)
        # One at a time: JACK names a client's socket after the client alone, whatever its server.
        lock_path = Path(tempfile.gettempdir(), f"nullsteer-jack-{os.getuid()}.lock")
        fcntl.flock(self.enter_context(lock_path.open("w")), fcntl.LOCK_EX)

    def start_server(self):
        require_packages(shutil.which("jackd"), "jackd2")
        # Synchronous, with a long timeout: the server waits for each client, so no audio is lost on a busy machine.
        options = "-r", "-S", "-t", 300, "-d", "dummy", "-r", RATE, "-p", PERIOD_FRAMES
        self.server = self.spawn_process("jackd", "-n", self.name, *options)
        assert self.run_command("jack_wait", "--wait", "--timeout", 30).returncode == 0

    def add_device(self, name="rig", inputs=2, outputs=2):
        import jack

        client = jack.Client(name, no_start_server=True, servername=self.name)
        self.callback(client.close)
        return JackDevice(client, inputs, outputs)


ASOUNDRC = """
pcm.rig { type asym  capture.pcm { type pulse device "room.monitor" }  playback.pcm { type pulse device "ears" } }
pcm.microphones { type asym  capture.pcm { type pulse device "room.monitor" } }
pcm.headphones { type asym  playback.pcm { type pulse device "ears" } }
"""
RAW_FLOAT_OPTIONS = "--raw", "--format=float32le", f"--rate={RATE}", "--channels=2", "--latency-msec=30"


class PulseRig(Rig):
    """PulseAudio behind ALSA, the interface that a USB device has. It drops samples now and then."""

    def __init__(self, directory):
        super().__init__(directory)
        plugin = any(Path("/usr/lib").glob("**/alsa-lib/libasound_module_pcm_pulse.so"))
        require_packages(
            plugin and shutil.which("pulseaudio") and shutil.which("pacat"),
            "pulseaudio pulseaudio-utils libasound2-plugins",
        )
        (directory / ".asoundrc").write_text(ASOUNDRC)

    def start_server(self):
        modules = [
            f"module-null-sink sink_name={name} rate={RATE} format=float32le norewinds=1" for name in ("room", "ears")
        ]
        modules.append(f"module-native-protocol-unix socket={self.directory}/socket auth-anonymous=1")
        options = "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm", "--realtime=no"
        self.server = self.spawn_process(
            "pulseaudio", *options, "--high-priority=no", *(f"--load={module}" for module in modules)
        )
        wait_until(lambda: self.run_command("pactl", "info").returncode == 0, 30)

    def play_audio(self, audio):
        path = self.directory / uuid.uuid4().hex
        audio.tofile(path)
        return self.spawn_process("pacat", "--device=room", *RAW_FLOAT_OPTIONS, path)

    def record_audio(self, device, seconds):
        recorder = self.spawn_process("parec", f"--device={device}", *RAW_FLOAT_OPTIONS, stdout=subprocess.PIPE)
        data = recorder.stdout.read(int(seconds * RATE) * 8)
        recorder.kill()
        return np.frombuffer(data, np.float32).reshape(-1, 2)


class PipeWireRig(PulseRig):
    """The same through PipeWire, WirePlumber and pipewire-pulse."""

    def __init__(self, directory):
        super().__init__(directory)
        programs = "pipewire", "wireplumber", "pipewire-pulse", "dbus-daemon"
        require_packages(all(map(shutil.which, programs)), "pipewire-pulse wireplumber dbus-daemon")
        self.environment["PULSE_SERVER"] = f"unix:{directory}/pulse/native"
        self.environment["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={directory}/bus"

    def start_server(self):
        self.spawn_process("dbus-daemon", "--session", f"--address=unix:path={self.directory}/bus")
        self.server = self.spawn_process("pipewire")
        wait_until(lambda: (self.directory / "pipewire-0").exists() and (self.directory / "bus").exists(), 30)
        self.spawn_process("wireplumber")
        self.spawn_process("pipewire-pulse")
        wait_until(lambda: self.run_command("pactl", "info").returncode == 0, 30)
        for name in "room", "ears":
            self.run_command("pactl", "load-module", "module-null-sink", f"sink_name={name}", f"rate={RATE}")
        wait_until(lambda: self.run_command("pactl", "set-default-sink", "ears").returncode == 0, 30)
