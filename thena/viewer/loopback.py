"""A web server that only this machine can reach."""

import errno
import re
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from thena.errors import ThenaError

# Any port passes, so that the server can be reached through a tunnel.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_GRACE_SECONDS = 0.25


def listen(port: int, *, option: str) -> socket.socket:
    """A socket on 127.0.0.1. `option` is how the user chooses the port, for the error."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        raise ThenaError(
            f"The server can't listen on 127.0.0.1:{port}: "
            f"{'the port is in use' if taken else error}. "
            f"Choose another port, or take any free one with {option}0."
        ) from error


def url_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}/"


@asynccontextmanager
async def serving(listener: socket.socket, routes: Iterable[web.RouteDef]) -> AsyncIterator[None]:
    """Answer on `listener` until the block ends."""
    application = web.Application(middlewares=[_refuse_other_sites])
    application.add_routes(routes)
    runner = web.AppRunner(
        application, access_log=None, handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        transports = [each.transport for each in runner.server.connections] if runner.server else []
        await runner.cleanup()
        # One whose browser has stopped reading would wait for ever to send the rest.
        for transport in filter(None, transports):
            transport.abort()


def page(html: bytes) -> web.Response:
    headers = {"Cache-Control": "no-store"}
    return web.Response(body=html, content_type="text/html", charset="utf-8", headers=headers)


@web.middleware
async def _refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any web page can send to 127.0.0.1, or point its name at it, but a browser says so."""
    if not _OWN_HOST.fullmatch(host := request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="This server answers only to 127.0.0.1 and localhost.")
    if request.headers.get("Origin") not in (None, f"http://{host}"):
        raise web.HTTPForbidden(text="This server answers only to its own pages.")
    return await handler(request)
