"""nullsteer demo"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

lazy from nullsteer.lab.demo import run_demo


def demo(output: Annotated[Path, Option("--output", "-o", metavar="DIRECTORY")] = Path("nullsteer-demo")) -> None:
    """Separate a bundled recording, and print the gain and the speed."""
    result = run_demo(output)
    echo(f"{result.seconds:g} s of conversation between two synthetic voices, in a simulated room with noise.\n")
    echo(f"  mixture   {result.mixture}")
    for number, (path, gain) in enumerate(zip(result.talkers, result.gains, strict=True), 1):
        echo(f"  talker {number}  {path}  {gain:+.1f} dB")
    echo("\nThe gains are in scale-invariant SDR, over the talker's own microphone.")
    echo(f"Separated {result.speed:.0f} times faster than real time, in CPU time.")
