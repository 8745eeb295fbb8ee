"""thena's own session, which writes a small request to its connection at once.

aiohttp gives each body a payload and a task to write it in, which together cost a sixth of a turn.
A small body needs neither, since it never has to wait for room in the socket.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import aiohttp
from aiohttp import ClientRequest, ClientResponse, ClientSession, DummyCookieJar, TCPConnector, hdrs
from aiohttp.connector import Connection
from yarl import URL

_SMALL_BYTES = 60_000  # With its headers, it stays under the size at which asyncio pauses a writer.
# The headers that would change how a body is sent.
FRAMING = hdrs.CONTENT_LENGTH, hdrs.TRANSFER_ENCODING, hdrs.EXPECT

# A response's constructor changes between releases. With any other, requests go the usual way.
_IS_KNOWN_RELEASE = aiohttp.__version__.startswith("3.14.")


def own_session(connector: TCPConnector | None = None) -> ClientSession:
    """A session for the calls that were lent none."""
    # Each session has its own cache, which holds keys, and so must not outlive it.
    kind: Any = partial(_request, lru_cache(64)(_route)) if _IS_KNOWN_RELEASE else ClientRequest
    return ClientSession(connector=connector, cookie_jar=DummyCookieJar(), request_class=kind)


class _No(int):
    """A false value that has an identity."""


# As `expect100`, it marks a request of thena's with no header of `FRAMING`. A provider of the
# user's may share the session, and may ask for anything.
PLAIN: Any = _No()


def _request(route_of: Callable[..., Any], method: str, url: URL, /, **given: Any) -> ClientRequest:
    data = given["data"]
    is_small = given["expect100"] is PLAIN and type(data) is bytes and len(data) < _SMALL_BYTES
    # Instrumentation may have given the session traces or a proxy.
    if not is_small or given["traces"] or given["proxy"] or given["auth"]:
        return ClientRequest(method, url, **given)
    return _SmallPost(route_of(url, given["loop"], given["ssl"], *given["headers"].items()), given)


def _route(url: URL, loop: Any, ssl: Any, *headers: tuple[str, str]) -> tuple[Any, ...]:
    """What aiohttp works out for a request, and its head up to the value of its length."""
    usual = ClientRequest("POST", url, headers=headers, loop=loop, ssl=ssl)
    usual.headers.pop(hdrs.CONTENT_LENGTH, None)
    lines = [f"{name}: {value}" for name, value in usual.headers.items()]
    if not all(map(str.isprintable, lines)):
        raise ValueError("A header has a control character.")
    head = "\r\n".join([f"POST {url.raw_path_qs} HTTP/1.1", *lines, "Content-Length: "])
    return url, ssl, usual.connection_key, usual.request_info, head


class _SmallPost(ClientRequest):
    """It is also the writer that its response asks for, which has nothing left to write."""

    method, output_size = "POST", 0
    proxy = proxy_auth = proxy_headers = server_hostname = None
    ssl: Any = None  # These three are properties of the base class, and here plain attributes.
    connection_key: Any = None
    request_info: Any = None

    def __init__(self, route: tuple[Any, ...], given: dict[str, Any]) -> None:
        self.url, self.ssl, self.connection_key, self.request_info, self.head = route
        self.data, self.headers = given["data"], given["headers"]
        self.timer, self.owner, self.loop = given["timer"], given["session"], given["loop"]

    async def send(self, conn: Connection) -> ClientResponse:
        if (transport := conn.transport) is None or transport.is_closing():
            raise aiohttp.ClientConnectionResetError("Cannot write to closing transport")
        transport.write(f"{self.head}{len(self.data)}\r\n\r\n".encode() + self.data)
        return ClientResponse(
            "POST",
            self.url,
            writer=None,
            continue100=None,
            timer=self.timer,
            request_info=self.request_info,
            traces=[],
            loop=self.loop,
            session=self.owner,
            stream_writer=self,  # type: ignore[arg-type]
        )
