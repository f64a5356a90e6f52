"""The `nullsteer` command. Each command imports the engine only when it runs, so that --help is instant."""

import importlib
import os
import sys
lazy import logging
lazy from typing import Annotated

lazy import typer

import nullsteer
from nullsteer.errors import NullsteerError
from nullsteer.files.interrupts import SIGNAL_EXIT_BASE, install_signal_handlers

COMMANDS = [
    "demo", "separate", "batch", "live", "control", "monitor", "devices", "doctor", "service", "profile", "config",
    "export", "simulate", "evaluate",
]  # fmt: skip
BROKEN_PIPE_EXIT_CODE = SIGNAL_EXIT_BASE + 13


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_handle_global_options)
    for name in COMMANDS:
        context = {"ignore_unknown_options": name == "control"}  # or the -30 of `toward -30` would be an option
        app.command(name, context_settings=context)(getattr(importlib.import_module(f"nullsteer.cli.{name}"), name))
    return app


def main() -> None:
    install_signal_handlers()  # first: the slower imports above are lazy for this reason
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, so its threads would only spin
    logging.basicConfig(format="nullsteer: %(message)s")
    logging.getLogger("nullsteer").setLevel(logging.INFO)
    try:
        build_app()()
    except (NullsteerError, OSError, SystemExit) as error:
        if isinstance(error.__context__, BrokenPipeError):  # typer turns it into a plain exit
            sys.exit(BROKEN_PIPE_EXIT_CODE)
        if isinstance(error, SystemExit):
            raise
        print(f"nullsteer: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", NullsteerError.exit_code))


def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Microphones in, each talker out on their own."""
    if version:
        typer.echo(f"nullsteer {nullsteer.__version__}")
        raise typer.Exit
