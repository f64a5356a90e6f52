"""nullsteer monitor"""

from typing import Annotated
lazy import asyncio

import typer

from nullsteer.cli.flags import Socket
from nullsteer.errors import require_extra

DEFAULT_PORT = 8470

Port = Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")]


def monitor(port: Port = DEFAULT_PORT, socket: Socket = None) -> None:
    """See, hear and control a running `nullsteer live` in a browser. Open the address that it prints."""
    with require_extra("monitor", "monitor"):
        from nullsteer.monitor.server import serve_monitor

    asyncio.run(serve_monitor(port, socket, on_ready=lambda url: print(url, flush=True)))
