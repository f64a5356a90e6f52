import logging
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest
import scipy  # noqa: F401 (or a command that runs in this process would hide it from later tests)
import soundfile
from scenes import load_double_talk

from nullsteer.cli import main


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def conversation_audio():
    """Write the demo's first three seconds to talk.wav, and return them."""
    mixture, _, rate = load_double_talk()
    soundfile.write("talk.wav", mixture[: 3 * rate], rate, "PCM_16")
    return soundfile.read("talk.wav", dtype="float32")[0]


@pytest.fixture
def run_command(monkeypatch, capfd):
    """Run the command line in this process, which saves loading Numba again."""

    def run_command(arguments):
        monkeypatch.setattr(sys, "argv", ["nullsteer", *arguments.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return subprocess.CompletedProcess(arguments, exit_info.value.code, *capfd.readouterr())

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield run_command
    for number, handler in handlers.items():
        signal.signal(number, handler)
    logging.getLogger("nullsteer").setLevel(logging.NOTSET)


@pytest.fixture
def spawn_command():
    """Start the real command, with pipes on all three streams, in a process group of its own."""

    def spawn_command(arguments, **options):
        command = [Path(sys.executable).with_name("nullsteer"), *arguments.split()]
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        process = stack.enter_context(subprocess.Popen(command, process_group=0, **streams | options))
        stack.callback(process.kill)
        return process

    # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ExitStack() as stack:
        yield spawn_command
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def files():
    return lambda: sorted(str(path) for path in Path().rglob("*") if path.is_file())
