"""The monitor's HTTP server: loopback only, with a token in every path and checks of Host and Origin."""

import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from nullsteer.errors import OutputError
from nullsteer.monitor.poller import StatusPoller
from nullsteer.monitor.relay import Relay

BIND_ADDRESS = "127.0.0.1"
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port: a tunnel's may differ
STATIC_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
TOKEN_BYTES = 16
MAX_PAGES = 8  # each uses one connection to the control socket
MAX_MESSAGE_BYTES = 512
HEARTBEAT_SECONDS = 20
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(poller: StatusPoller, token: str) -> web.Application:
    websockets: set[web.WebSocketResponse] = set()

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not LOOPBACK_HOST.fullmatch(host):
            raise web.HTTPForbidden(text="Host must be 127.0.0.1 or localhost: use an SSH tunnel from another machine")
        if request.headers.get("Origin") not in (None, f"http://{host}"):
            raise web.HTTPForbidden(text=f"Origin must be http://{host}")
        if not secrets.compare_digest(request.match_info.get("token", "").encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="The token is wrong: open the whole address that `nullsteer monitor` printed")
        return await handler(request)

    async def serve_websocket(request: web.Request) -> web.StreamResponse:
        websocket = web.WebSocketResponse(heartbeat=HEARTBEAT_SECONDS, compress=False, max_msg_size=MAX_MESSAGE_BYTES)
        await websocket.prepare(request)
        if len(websockets) >= MAX_PAGES:
            await websocket.close(message=f"{MAX_PAGES} pages are open already: close one".encode())
            return websocket
        websockets.add(websocket)
        try:
            await Relay(websocket, poller).relay_until_closed()
        finally:
            websockets.remove(websocket)
        return websocket

    async def serve_file(request: web.Request) -> web.StreamResponse:
        if not (path := STATIC_FILES.get(request.match_info["name"] or "index.html")):
            raise web.HTTPNotFound
        return web.FileResponse(path, headers=RESPONSE_HEADERS)

    async def append_slash(request: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    app = web.Application(middlewares=[check_access])
    app.router.add_get("/{token}", append_slash)
    app.router.add_get("/{token}/websocket", serve_websocket)
    app.router.add_get("/{token}/{name:.*}", serve_file)
    return app


async def serve_monitor(port: int, socket_path: Path | None, on_ready: Callable[[str], None]) -> None:
    """Serve until the process ends. `on_ready` receives the page's URL."""
    poller, token = StatusPoller(socket_path), secrets.token_hex(TOKEN_BYTES)
    runner = web.AppRunner(create_app(poller, token), access_log=None)
    await runner.setup()
    site = web.TCPSite(runner, BIND_ADDRESS, port)
    try:
        await site.start()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"cannot listen on {BIND_ADDRESS}:{port} ({reason}): choose another --port") from None
    on_ready(f"http://{BIND_ADDRESS}:{runner.addresses[0][1]}/{token}/")
    await poller.poll_status()
