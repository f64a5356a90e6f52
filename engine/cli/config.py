"""nullsteer config"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from nullsteer.cli.flags import SettingsFlags, expand_flag_groups
from nullsteer.errors import SettingsError
lazy from nullsteer.config.loading import format_settings, get_preset_summaries


@expand_flag_groups
def config(
    flags: SettingsFlags,
    check: Annotated[Path | None, Option(metavar="FILE", help="Only report whether this file is valid.")] = None,
) -> None:
    """List the presets, print the effective settings, or check a file.

    Given any of separate's flags for settings, it prints what separate would use, as a config file.
    """
    if check and flags.config:
        raise SettingsError(f"--check={check} conflicts with --config={flags.config}: expected only one of them")
    flags.config = check or flags.config
    if flags == SettingsFlags():
        summaries = get_preset_summaries()
        for name, summary in summaries.items():
            echo(f"{name:{max(map(len, summaries))}}  {summary}")
        echo("\nTo start a config file: nullsteer config --preset NAME > FILE.yaml")
    else:
        settings = flags.load_settings("offline")
        echo(f"{check} is valid." if check else format_settings(settings))
