"""nullsteer export"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from nullsteer.cli.flags import Force, SettingsFlags, expand_flag_groups
from nullsteer.cli.startup import optimize_imports


@expand_flag_groups
def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="For the library and its header.")
    ],
    flags: SettingsFlags,
    target: Annotated[
        Literal["x86-64", "aarch64", "x86-64-v2"] | None,
        typer.Option(help="By default this processor. x86-64 needs AVX2, and x86-64-v2 does not."),
    ] = None,
    rate: Annotated[int | None, typer.Option(metavar="HZ", help="By default 48000, or a named array's.")] = None,
    talker: Annotated[int | None, typer.Option(metavar="K", help="One output: this talker, from 1.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Talkers that the library knows at its start.")
    ] = None,
    force: Force = False,
) -> None:
    """Write a C library and LADSPA plug-in that needs no Python."""
    if target:
        os.environ["NULLSTEER_TARGET"] = target  # kernels specialize for it when they are imported
    with optimize_imports():
        from nullsteer.config.parsing import expand_path
        from nullsteer.export.library import export_library
        from nullsteer.live.options import LiveOptions

    settings = flags.load_settings("live", state=state)
    typer.echo(export_library(LiveOptions(settings, rate=rate, talker=talker, force=force), expand_path(output)))
