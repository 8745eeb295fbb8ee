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
from aiohttp.http import SERVER_SOFTWARE, StreamWriter
from multidict import CIMultiDict
from yarl import URL

_SMALL_BYTES = 60_000  # With its headers, it stays under the size at which asyncio pauses a writer.
# The headers that would change how a body is sent.
FRAMING = hdrs.CONTENT_LENGTH, hdrs.TRANSFER_ENCODING, hdrs.EXPECT

# A response's constructor changes between releases. With any other, requests go the usual way.
_IS_KNOWN_RELEASE = aiohttp.__version__.startswith("3.14.")


def own_session(connector: TCPConnector | None = None) -> ClientSession:
    """A session for the calls that were lent none."""
    # Each session has its own cache, which holds keys, and so must not outlive it.
    kind: Any = partial(_request, lru_cache(64)(_head)) if _IS_KNOWN_RELEASE else ClientRequest
    return ClientSession(connector=connector, cookie_jar=DummyCookieJar(), request_class=kind)


class _Small(bytes):
    """Marks a request as thena's, since a provider of the user's may share the session."""

    __slots__ = ()


def marked(body: bytes) -> bytes:
    """The body of a request that has no header of `FRAMING`, to be written at once if it can be."""
    return _Small(body) if len(body) < _SMALL_BYTES else body


def _request(head_of: Callable[..., bytes], method: str, url: URL, **given: Any) -> ClientRequest:
    # Instrumentation may have given the session traces or a proxy.
    if type(given["data"]) is not _Small or given["traces"] or given["proxy"] or given["auth"]:
        return ClientRequest(method, url, **given)
    return _SmallPost(url, head_of(url, *given["headers"].items()), given)


def _head(url: URL, *given: tuple[str, str]) -> bytes:
    """A request up to the value of its last header, which is the length."""
    usual = {hdrs.HOST: url.host_port_subcomponent, **ClientRequest.DEFAULT_HEADERS}
    headers = CIMultiDict({**usual, hdrs.USER_AGENT: SERVER_SOFTWARE})
    headers.update(given)
    if not all(f"{name}{value}".isprintable() for name, value in headers.items()):
        raise ValueError("A header has a control character.")
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {url.raw_path_qs} HTTP/1.1\r\n{lines}Content-Length: ".encode()


class _SmallPost(ClientRequest):
    method = "POST"
    proxy = proxy_auth = proxy_headers = server_hostname = None

    def __init__(self, url: URL, head: bytes, given: dict[str, Any]) -> None:
        self.url = self.original_url = url
        self._head, self._data, self.headers = head, given["data"], given["headers"]
        self._ssl, self._timer = given["ssl"], given["timer"]
        self._session, self.loop = given["session"], given["loop"]

    async def send(self, conn: Connection) -> ClientResponse:
        writer = StreamWriter(conn.protocol, self.loop)  # type: ignore[arg-type]
        whole = b"%b%d\r\n\r\n%b" % (self._head, len(self._data), self._data)
        await writer.write(whole, drain=False)
        return ClientResponse(
            "POST",
            self.url,
            writer=None,
            continue100=None,
            timer=self._timer,
            request_info=self.request_info,
            traces=[],
            loop=self.loop,
            session=self._session,
            stream_writer=writer,
        )
