"""Linux's real-time scheduling, memory locking and sensors. On other systems these functions do nothing."""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

IS_LINUX = sys.platform == "linux"
AUDIO_PRIORITY = 70
WORKER_PRIORITY = 40
MCL_CURRENT = 1
MCL_ONFAULT = 4  # without this flag, locking triples the resident memory
THERMAL_DIRECTORY = Path("/sys/class/thermal")


def promote_thread(thread_id: int, name: str, priority: int) -> bool:
    """Name a thread for `top -H`, and give it SCHED_FIFO unless it has a priority. Return whether it has one now."""
    if not IS_LINUX:
        return False
    with suppress(OSError):
        Path(f"/proc/self/task/{thread_id}/comm").write_text(name)
    with suppress(OSError):  # an unprivileged user runs without
        if not os.sched_getparam(thread_id).sched_priority:
            os.sched_setscheduler(thread_id, os.SCHED_FIFO, os.sched_param(priority))
        return True
    return False


def lock_memory() -> None:
    """Return free heap memory to the system, and lock the rest."""
    if IS_LINUX:
        ctypes.CDLL(None).malloc_trim(0)
        ctypes.CDLL(None).mlockall(MCL_CURRENT | MCL_ONFAULT)


def read_memory_mb(path: Path, key: str) -> float | None:
    """Return the entry `key` of a /proc file that counts in kibibytes."""
    return round(int(re.findall(rf"{key}:\s*(\d+)", path.read_text())[0]) * 1024 / 1e6, 1) if IS_LINUX else None


def read_temperature() -> float | None:
    """Return the temperature of the hottest thermal zone in degrees Celsius, or None if there is no sensor."""
    temperatures = []
    for path in THERMAL_DIRECTORY.glob("thermal_zone*/temp"):
        with suppress(OSError, ValueError):  # a disabled sensor cannot be read
            temperatures.append(int(path.read_text()) / 1000)
    return max(temperatures, default=None)
