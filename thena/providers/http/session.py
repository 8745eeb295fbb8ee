"""thena's own session, which writes a small request to its connection at once.

aiohttp gives each body a payload and a task to write it in, which together cost a sixth of a turn.
A small body needs neither, since it never has to wait for room in the socket.
"""

from typing import Any, cast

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
_USUAL_HEADERS = CIMultiDict({hdrs.HOST: "", **ClientRequest.DEFAULT_HEADERS})
_USUAL_HEADERS[hdrs.USER_AGENT] = SERVER_SOFTWARE


def own_session(connector: TCPConnector | None = None) -> ClientSession:
    """A session for the calls that were lent none."""
    kind = cast(type[ClientRequest], _request) if _IS_KNOWN_RELEASE else ClientRequest
    return ClientSession(connector=connector, cookie_jar=DummyCookieJar(), request_class=kind)


class _Small(bytes):
    """Marks a request as thena's, since a provider of the user's may share the session."""

    __slots__ = ()


def marked(body: bytes) -> bytes:
    """The body of a request that has no header of `FRAMING`, to be written at once if it can be."""
    return _Small(body) if len(body) < _SMALL_BYTES else body


def _request(method: str, url: URL, **given: Any) -> ClientRequest:
    # Instrumentation may have given the session traces or a proxy.
    if type(given["data"]) is not _Small or given["traces"] or given["proxy"] or given["auth"]:
        return ClientRequest(method, url, **given)
    return _SmallPost(url, given)


class _SmallPost(ClientRequest):
    method = "POST"
    proxy = proxy_auth = proxy_headers = server_hostname = None

    def __init__(self, url: URL, given: dict[str, Any]) -> None:
        self.url = self.original_url = url
        self._data, self._ssl, self._timer = given["data"], given["ssl"], given["timer"]
        self._session, self.loop = given["session"], given["loop"]
        self.headers = headers = _USUAL_HEADERS.copy()
        headers[hdrs.HOST] = url.host_port_subcomponent or ""
        headers.update(given["headers"])
        headers[hdrs.CONTENT_LENGTH] = str(len(self._data))

    async def send(self, conn: Connection) -> ClientResponse:
        writer = StreamWriter(conn.protocol, self.loop)  # type: ignore[arg-type]
        await writer.write_headers(f"POST {self.url.raw_path_qs} HTTP/1.1", self.headers)
        await writer.write(self._data, drain=False)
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
