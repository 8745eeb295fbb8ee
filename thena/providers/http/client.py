"""The one HTTP call that every provider makes, with its retries."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from io import BytesIO
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from aiohttp import ClientResponse, ClientSession, ClientTimeout, DummyCookieJar, StreamReader
from multidict import CIMultiDict
from yarl import URL

from thena.errors import DefinitionError
from thena.providers.http import faults
from thena.providers.http.encoding import UNREADABLE, decode_with_halves, encode, rejoined
from thena.providers.http.faults import BROKEN_CONNECTION, Fault
from thena.providers.http.retry import DEFAULT_RETRY, Retry, backoff
from thena.providers.http.watch import Watch

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
DEFAULT_TIMEOUT = 600.0

_MAX_ERROR_BYTES = 2**20
_LARGE_BODY_BYTES = 2**20  # aiohttp warns of a larger one, unless it can read it in pieces.
_NO_RETRY = Retry(retries=0)
_NO_TIMERS = ClientTimeout(total=None)
_NOT_SECRET = {"accept", "content-type", "anthropic-beta", "anthropic-version", "api-version"}


class Endpoint:
    """A URL to post JSON to. Everything that its requests share is checked and built once."""

    def __init__(
        self,
        owner: str,
        url: URL,
        headers: Mapping[str, str],
        retry: Retry | bool,
        timeout: float | None,
    ) -> None:
        if not isinstance(retry, Retry | bool):
            raise DefinitionError(f"{owner}: retry is a Retry(...), or False for none.")
        check_timeout(owner, timeout)
        self.place = f"{owner} at {without_keys(url)}"
        self.url = url.with_user(None)
        self.headers = _checked_headers(owner, url, headers)
        self.retry = retry if isinstance(retry, Retry) else DEFAULT_RETRY if retry else _NO_RETRY
        self.timeout = timeout
        self._url_with_keys = url

    async def post(
        self,
        body: bytes,
        read: Callable[[StreamReader], Awaitable[T]],
        session: ClientSession | None,
    ) -> tuple[T, int]:
        """What `read` makes of the first good response, and how many requests that took."""
        if session is None:
            async with own_session() as session:
                return await self.post(body, read, session)
        attempt = 0
        while True:
            attempt += 1
            response, watch = None, Watch(self.timeout)
            try:
                response = watch.response = await self._send(body, session, watch)
                if response.status >= 300:
                    said = await _start_of(response.content)
                    raise faults.refused(response.status, response.headers, said)
                return await read(response.content), attempt
            except Fault as fault:
                fault.status = fault.status or (response.status if response else None)
                error = fault.error(self.place, self._secrets(), attempt)
                transient, wait = fault.transient, fault.wait
            finally:
                watch.peers.discard(watch)
                if response is not None:
                    response.release()
            # Raised out here, the error has no context, which could hold the request's headers.
            if not transient or attempt > self.retry.retries:
                raise error
            delay = backoff(self.retry, attempt) if wait is None else wait
            on_retry = self.retry.on_retry
            if on_retry and isawaitable(outcome := on_retry(error, attempt, delay)):
                await outcome
            await asyncio.sleep(delay)

    async def _send(self, body: bytes, session: ClientSession, watch: Watch) -> ClientResponse:
        try:
            return await session.post(
                self.url,
                data=body if len(body) < _LARGE_BODY_BYTES else BytesIO(body),
                headers=self.headers,
                timeout=_NO_TIMERS,
                allow_redirects=False,
                raise_for_status=False,
            )
        except asyncio.CancelledError:
            if not watch.take_back_cancel():
                raise
            raise faults.disconnected(TimeoutError()) from None
        except BROKEN_CONNECTION as error:
            raise faults.disconnected(error) from None
        except ValueError as error:
            fix = "Check the session's own auth, and any .netrc that it trusts."
            raise Fault("could not be asked", str(error), fix=fix) from None

    def _secrets(self) -> set[str]:
        url = self._url_with_keys
        raw_query = (pair.partition("=")[::2] for pair in url.raw_query_string.split("&"))
        named = [*self.headers.items(), *url.query.items(), *raw_query]
        values = [value for name, value in named if name.lower() not in _NOT_SECRET]
        values += [value.rpartition(" ")[2] for value in values]  # The token after its scheme.
        values += [url.password or url.user or "", url.raw_password or ""]
        return {value for value in values if len(value) >= 4}


async def post_json(
    url: str,
    body: Any,
    *,
    into: type[T] = Any,  # type: ignore[assignment]
    session: ClientSession | None = None,
    headers: Mapping[str, str] | None = None,
    retry: Retry | bool = DEFAULT_RETRY,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> tuple[T, int]:
    """POST JSON with the retries, limits and errors of thena's own providers.

    Args:
        url: Where to post. A redirect is not followed.
        body: Anything that msgspec can write as JSON.
        into: The type that the answer must have, such as a dataclass or a Struct.
        session: Pass `request.session`. Without one, the call opens and closes its own.
        headers: Sent with the request. Their values never appear in an error.
        retry: How failures are retried, or `False`.
        timeout: The longest silence to bear, in seconds, or `None` for no limit.

    Returns:
        The answer, and the number of requests that it took, for `Reply(attempts=...)`.

    Raises:
        ProviderError: The call failed, or the answer holds an `error` or does not fit `into`.
    """
    endpoint = Endpoint("The server", checked_url("post_json", url), headers or {}, retry, timeout)
    return await endpoint.post(encode(body), partial(read_json, into=into), session)


def own_session() -> ClientSession:
    """A session for a call that was lent none."""
    return ClientSession(cookie_jar=DummyCookieJar())


def check_timeout(owner: str, timeout: float | None) -> None:
    """Refuse a timeout that is no length of time."""
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < inf):
        raise DefinitionError(f"{owner}: timeout is seconds, above 0, or None for no limit.")


def checked_url(owner: str, text: str) -> URL:
    """An http or https URL, or a `DefinitionError` that does not repeat it: it may be a key."""
    with suppress(ValueError, AttributeError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise DefinitionError(f"{owner}: the server's URL must look like http://host:port/path.")


def without_keys(url: URL) -> str:
    """The parts of a URL that are safe to show and to store."""
    return f"{url.origin()}{url.raw_path.rstrip('/')}"


async def read_piece(content: StreamReader) -> bytes:
    """What comes next of a body, up to the size limit. It is empty at the end."""
    try:
        piece = await content.readany()
    except BROKEN_CONNECTION as error:
        raise faults.disconnected(error) from None
    if content.total_bytes > MAX_REPLY_BYTES:
        fix = "Set Sampling(max_tokens=...) if the model never stops."
        raise Fault(f"sent a reply past the size limit of {MAX_REPLY_BYTES // 2**20} MiB", fix=fix)
    return piece


async def read_body(content: StreamReader) -> bytes:
    """A whole body."""
    if content.is_eof() and not content.exception():  # It came with the headers, as most do.
        return content.read_nowait()
    pieces = [await read_piece(content)]
    while not content.at_eof():
        pieces.append(await read_piece(content))
    return b"".join(pieces)


async def read_json(content: StreamReader, into: type[T]) -> T:
    """A whole body as `into`, unless it reports an error."""
    body = await read_body(content)
    try:
        try:
            value = msgspec.json.decode(body)
        except msgspec.DecodeError:
            value = rejoined(decode_with_halves(body))
        if isinstance(value, dict) and value.get("error"):
            raise faults.reported(value["error"])
        return cast(T, msgspec.convert(value, into))
    except UNREADABLE as problem:
        raise faults.unreadable(body, problem) from None


async def _start_of(content: StreamReader) -> bytes:
    """As much of an error's body as arrives. Its status matters more than its end."""
    body = bytearray()
    with suppress(Fault):
        while len(body) < _MAX_ERROR_BYTES and (piece := await read_piece(content)):
            body += piece
    return bytes(body)


def _checked_headers(owner: str, url: URL, headers: Mapping[str, str]) -> CIMultiDict[str]:
    checked = CIMultiDict({"Content-Type": "application/json"})
    for name, value in headers.items():
        if not all(isinstance(text, str) and text.isprintable() for text in (name, value)):
            raise DefinitionError(
                f"{owner}: the header {name!r:.40} must be a string on one line. Strip it."
            )
        checked[name] = value
    if url.user or url.password:
        if "Authorization" in checked:
            raise DefinitionError(f"{owner}: give a key or a user in the URL, but not both.")
        login = f"{url.user or ''}:{url.password or ''}"
        checked["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    return checked
