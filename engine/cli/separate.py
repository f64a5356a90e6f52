"""nullsteer separate"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo
lazy from rich import console, progress

from nullsteer.cli.flags import Force, KeepNames, OutputSettingsFlags, Sync, expand_flag_groups
from nullsteer.cli.startup import optimize_imports
from nullsteer.errors import SettingsError
from nullsteer.files.interrupts import clean_up_after, defer_signals
lazy from nullsteer.files.pcm import PcmFormat
lazy from nullsteer.files.source import is_pipe
lazy from nullsteer.jobs.job import ProgressCallback

INPUT_HELP = "A recording, a file per microphone, or - for a pipe."
OUTPUT_HELP = "A file with a channel per talker, a directory with a file each, or - for a pipe. Default: beside INPUT."
REFERENCE_HELP = "Channels with the loudspeaker signal, or a file of it."
PLACEHOLDER_CHANNEL = "64"  # stands in for the channels of a --reference file until the job has counted them


@dataclass
class SeparateFlags(OutputSettingsFlags):
    reference: Annotated[str | None, Option(metavar="CH[,CH]|FILE", help=REFERENCE_HELP)] = None


@expand_flag_groups
def separate(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", readable=False, help=INPUT_HELP)],
    *,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUTPUT", readable=False, help=OUTPUT_HELP)] = None,
    flags: SeparateFlags,
    keep_names: KeepNames = False,
    sync: Sync = True,
    background: Annotated[Path | None, Option(metavar="FILE", help="Write what was removed.")] = None,
    directions: Annotated[Path | None, Option(metavar="FILE.csv", help="Write where each talker is.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Write who talks when: .rttm, or Audacity .txt.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with players and plots.")] = None,
    force: Force = False,
    raw: Annotated[str | None, Option(metavar="FORMAT", help="Headerless input: s16le, s24le, f32le, ...")] = None,
    rate: Annotated[int | None, Option(metavar="HZ", help="Of --raw input.")] = None,
    raw_channels: Annotated[int, Option(metavar="N", help="Of --raw input.")] = 2,
    raw_output: Annotated[bool | None, Option("--raw-output/--wav-output", help="For -o -. Default: as INPUT.")] = None,
) -> None:
    """Separate the talkers of a recording or a pipe.

    The default preset is offline, and live when the input is a pipe.
    """
    if (raw is None) != (rate is None):
        given = f"--raw={raw} lacks --rate" if rate is None else f"--rate={rate} lacks --raw"
        raise SettingsError(f"{given}: expected both for raw input, as in --raw s16le --rate 48000, or else neither")
    pcm = None if raw is None or rate is None else PcmFormat(rate, raw_channels, raw)
    playback_path = None
    if flags.reference and not re.fullmatch(r"[-\d,;\s]*", flags.reference):
        playback_path, flags.reference = Path(flags.reference), PLACEHOLDER_CHANNEL
    is_piped = any(map(is_pipe, inputs))
    settings = flags.load_settings("live" if is_piped else "offline")

    with optimize_imports(scipy=report is not None):
        from nullsteer.files.output import Destination
        from nullsteer.jobs.job import Job

    destination = Destination(output, force, keep_names=keep_names, raw=raw_output)
    job = Job(inputs, destination, settings, pcm, playback_path, sync, background, directions, labels, report)
    if sys.stderr.isatty() and not is_piped:
        with _open_progress_bar() as on_progress:
            outcome = job.separate_recording(on_progress)
    else:
        outcome = job.separate_recording()
    for line in [*outcome.verdict.summary_lines, *outcome.warnings, *(f"wrote {path}" for path in outcome.paths)]:
        echo(f"nullsteer: {line}", err=True)


@contextmanager
def _open_progress_bar() -> Iterator[ProgressCallback]:
    bar = progress.Progress(console=console.Console(stderr=True), transient=True)
    task = bar.add_task("Separating", total=None)

    def update_bar(completed: int, total: int | None) -> None:
        with defer_signals():  # `bar.stop` needs the locks that these calls hold
            bar.update(task, completed=completed, total=total)
            bar.start()  # deferred until now, so that it does not overdraw the message about compiling

    with clean_up_after(bar.stop):
        yield update_bar
