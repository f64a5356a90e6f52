"""nullsteer evaluate"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo
lazy import msgspec
lazy from rich.console import Console
lazy from rich.progress import track

from nullsteer.cli.flags import AsJson
from nullsteer.errors import require_extra
lazy from nullsteer.lab.evaluate import Evaluation, Measures

HEADINGS = {"sdr": "SDR", "sir": "SIR", "sar": "SAR", "leak": "leak"}
MIXTURE_HELP = "For the gains. By default mixture.* in the references' directory."


def evaluate(
    estimates: Annotated[list[Path], Argument(help="A file with a channel per talker, a file each, or a directory.")],
    reference: Annotated[list[Path], Option("--reference", "-r", help="The talkers alone, likewise. May repeat.")],
    mixture: Annotated[list[Path] | None, Option("--mixture", "-m", help=MIXTURE_HELP)] = None,
    window: Annotated[float, Option(metavar="SECONDS", help="The interval at which filters are refitted.")] = 2.0,
    over_time: Annotated[bool, Option("--over-time", help="Add a row for every window.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score separated talkers against references: SDR, SIR, SAR and leak, in dB."""
    with require_extra("lab", "evaluate"):
        from nullsteer.lab.evaluate import evaluate_files

    console = Console(stderr=True)
    progress = partial(track, description="Scoring", console=console, transient=True, disable=not console.is_terminal)
    result = evaluate_files(estimates, reference, mixture or (), window, progress)
    if as_json:
        echo(msgspec.json.encode(result))
    else:
        _print_tables(result, over_time)


def _print_tables(result: Evaluation, over_time: bool) -> None:
    rows = [[talker.reference, talker.estimate, *_format_cells(talker)] for talker in result.talkers]
    _print_table(["reference", "estimate", *HEADINGS.values()], rows)
    if over_time:
        for talker in result.talkers:
            rows = [[f"{window.start:g} to {window.end:g} s", *_format_cells(window)] for window in talker.over_time]
            print()
            _print_table([talker.reference, "SDR", "SIR", "SAR"], rows)
    gains = "In brackets: the gain over the best microphone." if result.talkers[0].sdr_gain is not None else ""
    print(f"\nIn dB, over {result.seconds:g} s. {gains}".rstrip(), *result.notes, sep="\n")


def _format_cells(measures: Measures) -> list[str]:
    pairs = [(getattr(measures, key), getattr(measures, f"{key}_gain")) for key in HEADINGS if hasattr(measures, key)]
    return ["-" if db is None else f"{db:.1f}" if gain is None else f"{db:.1f} ({gain:+.1f})" for db, gain in pairs]


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in [headings, *rows]:
        print(*map(str.rjust, row, widths, strict=True), sep="  ")
