"""Signals at the points where an exception would be lost or would leave partial results."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import signal
from pathlib import Path
from nullsteer.files.atomic import create_files_atomically
from nullsteer.files.interrupts import install_signal_handlers

signal.signal(signal.SIGINT, signal.default_int_handler)
install_signal_handlers()
"""


def run_program(text):
    result = subprocess.run([sys.executable, "-c", PRELUDE + text], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_exit_on_signal_in_finalizer_removes_temporary_files(number):
    program = f"""
class Resource:
    def __del__(self):
        signal.raise_signal({number:d})

with create_files_atomically([Path("new/directory/a.wav")], False):
    Resource()
"""
    assert run_program(program) == (128 + number, "")
    assert [*Path().iterdir()] == []


def test_create_files_atomically_defers_signal_between_renames(files):
    program = """
replace = Path.replace
Path.replace = lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT))
with create_files_atomically([Path("a.wav"), Path("b.wav")], False):
    pass
"""
    assert run_program(program) == (130, "")
    assert files() == ["a.wav", "b.wav"]


def test_install_signal_handlers_keeps_sigint_ignored():
    program = """
signal.signal(signal.SIGINT, signal.SIG_IGN)
install_signal_handlers()
signal.raise_signal(signal.SIGINT)
"""
    assert run_program(program) == (0, "")
