"""nullsteer simulate"""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from nullsteer.cli.flags import Force
from nullsteer.errors import SettingsError, require_extra


def simulate(
    scene: Annotated[Path | None, Argument(metavar="SCENE.yaml", help="The room, array and talkers.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIRECTORY", help="By default SCENE.")] = None,
    example: Annotated[bool, Option("--example", help="Print a commented scene to start from.")] = False,
    force: Force = False,
) -> None:
    """Record a scene in a simulated room: the mixture, and each talker alone."""
    if example:
        echo(files("nullsteer.lab").joinpath("example_scene.yaml").read_bytes(), nl=False)
        return
    if scene is None:
        raise SettingsError(
            "SCENE is missing: expected a YAML file. Create one with nullsteer simulate --example > scene.yaml"
        )
    with require_extra("lab", "simulate"):
        from nullsteer.lab.simulate import simulate_file

    for path in simulate_file(scene, output or scene.parent / scene.stem, force):
        print(path)
