"""Standard error while `nullsteer live` runs: the log, and on a terminal a status panel."""

import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

lazy from rich.console import Console
lazy from rich.file_proxy import FileProxy
lazy from rich.live import Live

from nullsteer.live.status import Status

STDERR_DESCRIPTOR = 2
PANEL_REFRESH_HZ = 10
BAR_CELL_COUNT = 24
BAR_RANGE_DB = 60
CLIPPING_DB = -0.1


def _format_meter(name: str, level_db: float) -> str:
    filled = round(BAR_CELL_COUNT * min(max(1 + level_db / BAR_RANGE_DB, 0), 1))
    return f"{name:<13}{'█' * filled:·<{BAR_CELL_COUNT}} {level_db:4.0f} dB"


def format_panel(status: Status) -> str:
    if status.state != "running":
        return status.state
    lines = [f"{status.device}, {status.rate} Hz, {status.seconds:.0f} s. Ctrl-C ends it.", ""]
    for number, level in enumerate(status.microphones_db, 1):
        lines.append(_format_meter(f"microphone {number}", level) + "  clipping" * (level >= CLIPPING_DB))
    for number, level in enumerate(status.references_db, 1):
        lines.append(_format_meter(f"reference {number}", level))
    for number, talker in enumerate(status.talkers, 1):
        position = "" if talker.delay_ms is None else f"{talker.delay_ms:+.2f} ms"
        position = position if talker.degrees is None else f"{talker.degrees:+.0f}°"
        labels = "  chosen" * (number == status.chosen) + "  talking" * talker.active
        lines.append(f"{_format_meter(f'talker {number}', talker.level_db)}  {position:>8}{labels}")
    load = f"load {status.audio_load:.0%} audio, {status.learner_load:.0%} learner"
    summary = [f"delay {status.delay_ms:.0f} ms", load, f"xruns {status.xruns}", f"late {status.misses}"]
    lines += "", "   ".join([*summary, *filter(status.controls.get, ["frozen", "bypassed"])])
    return "\n".join([*lines, status.problem] if status.problem else lines)


class _ErrorIgnoringFile(io.FileIO):
    """Lets the process outlive its terminal."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


@contextmanager
def open_display(get_status: Callable[[], Status] | None) -> Iterator[TextIO]:
    """Yield the log's stream. With `get_status`, a terminal shows a panel below the log.

    Descriptor 2 is discarded meanwhile, as ALSA, JACK and PortAudio flood it at each attempt to open a device.
    """
    with ExitStack() as stack:
        file = _ErrorIgnoringFile(os.dup(STDERR_DESCRIPTOR), "w")
        stream: Any = stack.enter_context(io.TextIOWrapper(file, errors="replace", line_buffering=True))
        os.dup2(stack.enter_context(io.FileIO(os.devnull, "w")).fileno(), STDERR_DESCRIPTOR)
        stack.callback(os.dup2, file.fileno(), STDERR_DESCRIPTOR)
        if get_status and stream.isatty():
            console = Console(file=stream, markup=False, highlight=False, emoji=False)
            panel = Live(
                console=console,
                get_renderable=lambda: format_panel(get_status()),
                refresh_per_second=PANEL_REFRESH_HZ,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            stream = FileProxy(stack.enter_context(panel).console, stream)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler):
                stack.callback(handler.setStream, handler.setStream(stream))
        yield stream
