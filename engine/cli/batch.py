"""nullsteer batch"""

import os
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from nullsteer.cli.flags import Force, KeepNames, OutputSettingsFlags, Sync, expand_flag_groups
from nullsteer.cli.startup import optimize_imports
from nullsteer.errors import NullsteerError


@expand_flag_groups
def batch(
    inputs: Annotated[list[Path], Argument(metavar="PATH...", readable=False, help="Files, or directories to search.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIRECTORY", help="Gets a directory per recording.")],
    flags: OutputSettingsFlags,
    jobs: Annotated[int | None, Option("--jobs", "-j", metavar="N", min=1, help="By default one per core.")] = None,
    takes: Annotated[bool, Option("--takes", help="A directory is one recording, with a file per microphone.")] = False,
    keep_names: KeepNames = False,
    sync: Sync = True,
    force: Force = False,
) -> None:
    """Separate many recordings on all cores, skipping finished ones."""
    with optimize_imports():
        from nullsteer.files.output import Destination
        from nullsteer.jobs.batch import run_batch
        from nullsteer.jobs.discovery import find_batch_entries
        from nullsteer.jobs.job import Job

    settings = flags.load_settings("offline")
    template = Job([], Destination(output, force, keep_names=keep_names), settings, sync=sync)
    entries, ignored_paths = find_batch_entries(inputs, output, takes)
    counts = Counter[str]()
    with closing(run_batch(entries, template, 1 if settings.state else jobs or os.cpu_count() or 1)) as results:
        for recording, status, warnings in results:
            counts[status] += 1
            echo("\n    ".join([f"[{counts.total()}/{len(entries)}] {status} {recording}", *warnings]), err=True)
    if ignored_paths:
        suffixes = ", ".join(sorted({path.suffix.lower() or "no extension" for path in ignored_paths}))
        message = f"{len(ignored_paths)} other files were ignored ({suffixes}). Name any that is a recording."
        echo(f"nullsteer: {message}", err=True)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts["failed"]:
        raise NullsteerError(f"{summary}. The reasons are above.")
    echo(f"nullsteer: {summary}. The talkers are in {output}.", err=True)
