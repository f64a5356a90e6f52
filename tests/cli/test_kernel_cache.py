"""The compile cache on an unattended machine. A tiny kernel stands in for the real ones, which take long to compile."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROGRAM = """
import logging
from nullsteer.kernels.runtime.compile import kernel

def double(x: int):
    return 2 * x

logging.basicConfig(level=logging.INFO)
assert kernel(double)(21) == 42
"""


def start_program(prelude="", file=None, **environment):
    inherited = {key: value for key, value in os.environ.items() if key not in ("HOME", "XDG_CACHE_HOME")}
    environment = inherited | {"NULLSTEER_CACHE": "cache"} | environment
    command = [sys.executable, file] if file else [sys.executable, "-c", prelude + PROGRAM]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def has_compiled(process):
    log = process.communicate()[1]
    assert process.returncode == 0, log
    return "compiling" in log


def test_kernel_cache_keeps_one_valid_entry_after_concurrent_writes(files):
    assert sum(map(has_compiled, [start_program(), start_program()])) >= 1
    assert len(files()) == 1
    assert not has_compiled(start_program())


def test_kernel_cache_replaces_a_corrupt_entry(files):
    has_compiled(start_program())
    (entry,) = files()
    os.truncate(entry, Path(entry).stat().st_size // 2)
    assert has_compiled(start_program())
    assert not has_compiled(start_program())


def test_kernel_cache_is_invalidated_by_a_transitive_import():
    """The program imports `compile`, which here imports a module in another package, which imports a third."""
    sources = {
        "runtime/compile.py": "from nullsteer.kernels.dsp import (\n    absent,\n    callee,\n)\n",
        "dsp/callee.py": "from nullsteer.kernels.learn.deep.callee import step\n",
        "learn/deep/callee.py": "",
        "learn/unrelated.py": "",
    }
    prelude = (
        "import pathlib, nullsteer.kernels.runtime.cache as cache; cache.KERNELS_DIRECTORY = pathlib.Path('kernels')\n"
    )
    Path("program.py").write_text(prelude + PROGRAM)
    for name, text in sources.items():
        Path("kernels", name).parent.mkdir(parents=True, exist_ok=True)
        Path("kernels", name).write_text(text)
    assert has_compiled(start_program(file="program.py"))
    for name, is_stale in ("learn/unrelated.py", False), ("learn/deep/callee.py", True):
        Path("kernels", name).write_text("changed = True")
        assert has_compiled(start_program(file="program.py")) == is_stale


def test_kernel_cache_prunes_only_its_own_expired_entries():
    directory, emptied_directory = "cache/0123456789abcdef", "cache/fedcba9876543210"
    ages = {
        f"{directory}/unused-0123456789abcdef": 31,
        f"{emptied_directory}/unused-0123456789abcdef": 31,
        f"{directory}/recent-0123456789abcdef": 29,
        f"{directory}/notes.txt": 31,
        "cache/photos/holiday-0123456789abcdef": 31,
    }
    for name, days in ages.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
        os.utime(name, (time.time() - days * 86400,) * 2)
    assert has_compiled(start_program())
    assert [name for name in ages if Path(name).exists()] == [*ages][2:]
    assert not Path(emptied_directory).exists()


def test_kernel_cache_warns_once_if_it_is_unwritable():
    Path("cache").write_text("a file at the directory's path blocks root too")
    process = start_program()
    log = process.communicate()[1]
    assert (process.returncode, "at once" in log, log.count("set NULLSTEER_CACHE")) == (0, False, 1)


@pytest.mark.parametrize("prelude", ["", "import pwd; pwd.getpwuid = {}.__getitem__"], ids=["unusable", "unknown"])
def test_kernel_cache_writes_nothing_without_a_home_directory(files, prelude):
    assert has_compiled(start_program(prelude, NULLSTEER_CACHE="", **({} if prelude else {"HOME": os.devnull})))
    assert files() == []
