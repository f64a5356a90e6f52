"""nullsteer service"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from nullsteer.cli.flags import DeviceFlags, Force, OutputSettingsFlags, expand_flag_groups
from nullsteer.errors import SettingsError
lazy from nullsteer.config.arrays import is_file_name
lazy from nullsteer.config.loading import parse_assignments
lazy from nullsteer.config.parsing import expand_path
lazy from nullsteer.live.options import PIPE, LiveOptions, is_directory_path
lazy from nullsteer.live.service import find_access_error, find_account, install_unit, render_unit

DEFAULT_UNIT_PATH = Path("/etc/systemd/system/nullsteer.service")
FLAG_NAMES = {"block_size": "block", "assignments": "set", "output_rate": "output-rate"}  # of fields named otherwise


@expand_flag_groups
def service(
    device_flags: DeviceFlags,
    flags: OutputSettingsFlags,
    user: Annotated[str | None, Option(metavar="NAME", help="Who runs it; by default you, never root.")] = None,
    install: Annotated[bool, Option("--install", help="Write the unit instead of printing it.")] = False,
    unit: Annotated[Path, Option(metavar="FILE", help="Where --install writes.")] = DEFAULT_UNIT_PATH,
    force: Force = False,
) -> None:
    """Print or install a systemd unit that runs `nullsteer live` with these options from boot on."""
    if account := find_account(user):
        os.environ["HOME"] = account.pw_dir  # under sudo, ~ would expand to root's home
    settings, record = flags.load_settings("live"), device_flags.record
    LiveOptions(settings, **vars(device_flags))  # validate now instead of at boot
    if device_flags.output == PIPE:
        raise SettingsError("--output=- is invalid, as a service has no pipe: expected a device. See `control audio`")

    # The service starts in /, so every path is made absolute and passed as a flag, which overrides --set.
    array = flags.array or parse_assignments(flags.assignments or []).get("array")
    given = {"record": record, "config": flags.config, "state": settings.state, "array": is_file_name(array) and array}
    paths = {name: expand_path(path).absolute() for name, path in given.items() if path}
    if record and not is_directory_path(paths["record"]):
        raise SettingsError(f"--record={record} is a file: expected a directory, as a service starts many times")
    if (record or settings.state) and not account:
        raise SettingsError("--user is missing: expected a user other than root who can write --record and --state")
    arguments = ["live"]
    for name, value in (vars(device_flags) | vars(flags) | paths).items():
        if isinstance(value, bool):
            arguments.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                arguments += f"--{FLAG_NAMES.get(name, name)}", str(item)
    program = Path(sys.argv[0]).absolute()
    text = render_unit(program, arguments, account, [program, *paths.values()])
    python_paths = map(Path, [sys.executable, os.__file__, __file__])  # `os` locates the standard library
    if access_error := find_access_error(account, [program, *python_paths, *paths.values()]):
        if install:
            raise SettingsError(access_error)
        print(f"nullsteer: {access_error}", file=sys.stderr)
    if install:
        install_unit(text, unit, force)
        text = f"Wrote {unit}. To start it now and at every boot:\n"
        text += f"  sudo systemctl daemon-reload && sudo systemctl enable --now {unit.name}\n"
    print(text, end="")
