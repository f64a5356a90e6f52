"""nullsteer control"""

from contextlib import suppress
from typing import Annotated, get_args

from typer import Argument, echo

from nullsteer.cli.flags import RawOutput, Socket
from nullsteer.errors import DeviceError, SettingsError
lazy from nullsteer.files.pcm import PcmFormat, decode_pcm
lazy from nullsteer.files.pipe import open_pipe
lazy from nullsteer.live.client import AUDIO_COMMANDS, Command, ControlRequest, encode_json_line, send_request

CHUNK_SECONDS = 0.01
MAX_VALUE = 1e9  # also excludes infinity and NaN, which JSON cannot carry


def control(
    command: Annotated[str, Argument(metavar="COMMAND")],
    value: Annotated[str | None, Argument(metavar="[VALUE]")] = None,
    socket: Socket = None,
    raw: RawOutput = False,
) -> None:
    """Query or control a running `nullsteer live`, or its service. It responds with its status as JSON.

    \b
    status            change nothing
    talker K|all      put one talker on the output, or each on their own
    toward DEGREES    put the talker nearest that direction on the output
    freeze, thaw      pause adaptation, and resume it
    bypass, resume    pass the microphones through, and separate again
    reset             discard what was learned about the talkers
    events            keep printing the status, and who starts and stops
    audio             pipe the output, as 16-bit WAV
    channels          pipe every microphone and every talker, likewise
    """
    if command not in get_args(Command):
        raise SettingsError(f"command={command!r} is unknown: expected one of {', '.join(get_args(Command))}")
    request = ControlRequest(command, value if value in (None, "all") else _parse_number(value))  # type: ignore[arg-type]
    with send_request(request, socket) as (response, stream):
        if command in AUDIO_COMMANDS:
            pcm = PcmFormat(response["rate"], response["channels"], response["encoding"])
            chunk_size = pcm.frame_bytes * round(CHUNK_SECONDS * pcm.rate)
            with open_pipe(pcm, raw) as pipe:
                while len(data := stream.read(chunk_size)) == chunk_size:
                    pipe.write_block(decode_pcm(data, pcm.encoding, pcm.channel_count))
        else:
            echo(encode_json_line(response), nl=False)
            if command != "events":
                return
            for line in stream:
                echo(line, nl=False)
    raise DeviceError("the server has stopped")


def _parse_number(text: str) -> float:
    with suppress(ValueError):
        if abs(number := float(text.removesuffix("°").replace(",", "."))) < MAX_VALUE:
            return int(number) if number.is_integer() else number
    raise SettingsError(f"value={text!r:.40} is invalid: expected a talker's number, all, or a number of degrees")
