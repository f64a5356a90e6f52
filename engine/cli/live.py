"""nullsteer live"""

import signal
from typing import Annotated

from typer import Option

from nullsteer.cli.flags import DeviceFlags, Force, OutputSettingsFlags, RawOutput, Socket, expand_flag_groups
from nullsteer.cli.startup import optimize_imports


@expand_flag_groups
def live(
    device_flags: DeviceFlags,
    flags: OutputSettingsFlags,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Stop after this long.")] = None,
    raw: RawOutput = False,
    status_json: Annotated[bool, Option("--status-json", help="Print the status as lines of JSON.")] = False,
    socket: Socket = None,
    force: Force = False,
) -> None:
    """Separate the input of an audio device. Only a device that you name plays: use headphones."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the process outlives its terminal
    with optimize_imports():
        from nullsteer.config.parsing import expand_path
        from nullsteer.live.options import LiveOptions
        from nullsteer.live.supervisor import run_live

    settings = flags.load_settings("live")
    device_flags.record, socket = (path and expand_path(path) for path in (device_flags.record, socket))
    options = LiveOptions(settings, **vars(device_flags), duration=duration, raw=raw, force=force, socket=socket)
    run_live(options, status_json)
