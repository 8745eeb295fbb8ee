"""The one HTTP call that every provider makes, with its retries."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from inspect import isawaitable
from io import BytesIO
from math import inf
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec
from aiohttp import ClientResponse, ClientSession, ClientTimeout, StreamReader
from multidict import CIMultiDict
from yarl import URL

from thena.errors import DefinitionError, ProviderError
from thena.providers.http import faults
from thena.providers.http.encoding import UNREADABLE, decode_with_halves, rejoined
from thena.providers.http.faults import BROKEN_CONNECTION, Fault
from thena.providers.http.keys import Fetched, checked_headers, secrets_in, with_keys
from thena.providers.http.line import now
from thena.providers.http.pace import pace_of
from thena.providers.http.retry import DEFAULT_RETRY, Retry, backoff
from thena.providers.http.session import FRAMING, PLAIN, own_session
from thena.providers.http.watch import Watch

if TYPE_CHECKING:
    from thena.providers.http.rate import Rate, Slot

T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
DEFAULT_TIMEOUT = 600.0

_MAX_ERROR_BYTES = 2**20
_LARGE_BODY_BYTES = 2**20  # aiohttp warns of a larger one, unless it can read it in pieces.
_NO_RETRY = Retry(retries=0)
_NO_TIMERS = ClientTimeout(total=None)


class Load(msgspec.Struct, Generic[T]):
    """What a `Rate` counts of a request. `used` reads that from its reply.

    It `is_open_ended` if `tokens` leaves out a reply of unknown length.
    """

    tokens: int
    is_open_ended: bool = False
    used: Callable[[T], int] | None = None


class Endpoint:
    """A URL to post JSON to. Everything that its requests share is checked and built once."""

    def __init__(
        self,
        owner: str,
        url: URL,
        headers: Mapping[str, str | Fetched],
        retry: Retry | bool,
        timeout: float | None,
        limit: "Rate | None",
    ) -> None:
        if not isinstance(retry, Retry | bool):
            raise DefinitionError(f"{owner}: retry is a Retry(...), or False for none.")
        if limit is not None and not hasattr(limit, "_slot"):
            raise DefinitionError(f"{owner}: pass limit=Rate(requests=..., tokens=...).")
        check_timeout(owner, timeout)
        self.place = f"{owner} at {without_keys(url)}"
        self.url = url.with_user(None)
        self.headers, self._keys = checked_headers(owner, url, headers)
        self.retry = retry if isinstance(retry, Retry) else DEFAULT_RETRY if retry else _NO_RETRY
        self.timeout, self._limit = timeout, limit
        self._url_with_keys = url
        self._expects = False if any(name in self.headers for name in FRAMING) else PLAIN
        account = [self.headers.get(name) for name in ("Authorization", "api-key", "x-api-key")]
        account += [str(id(getattr(key, "__self__", key))) for key in self._keys.values()]
        self._pace = pace_of(hash((owner, url, *account, self.retry.retries)))

    async def post(
        self,
        body: bytes,
        read: Callable[[ClientResponse], Awaitable[T]],
        session: ClientSession | None,
        load: Load[T] | None = None,
    ) -> tuple[T, int]:
        """What `read` makes of the first good response, and how many requests that took."""
        if session is None:
            async with own_session() as session:
                return await self.post(body, read, session, load)
        pace, headers, slot = self._pace, self.headers, None
        attempt, failures, since, call = 0, 0, inf, object()
        try:
            while True:
                attempt += 1
                if self._limit or self._keys or pace.slowed:
                    since = min(since, now())
                    headers, slot = await self._cleared(load or Load(tokens_in(len(body))), since)
                response, watch = None, Watch(self.timeout)
                sent = pace.flying[call] = watch.loop.time()
                try:
                    try:
                        response = watch.response = await self._send(body, headers, session)
                    except (asyncio.CancelledError, ValueError, *BROKEN_CONNECTION) as problem:
                        raise _unanswered(problem, watch) from None
                    if slot:
                        slot.is_answered(response.status >= 300)
                    if response.status >= 300:
                        said = await _start_of(response.content)
                        raise faults.refused(response.status, response.headers, said)
                    value = await read(response)
                    if slot and load and load.used:
                        slot.used(load.used(value))
                    if pace.slowed or len(pace.flying) > 1:
                        pace.served(call)
                    return value, attempt
                except Fault as fault:
                    fault.status = fault.status or (response.status if response else None)
                    secrets = secrets_in(self._url_with_keys, headers)
                    error = fault.error(self.place, secrets, attempt)
                    transient, wait = fault.transient, fault.wait
                finally:
                    del pace.flying[call]
                    watch.peers.discard(watch)
                    if response is not None and not response.closed:  # A whole one is released.
                        response.release()
                since, is_limited = min(since, sent), transient and error.status == 429
                failures += not (is_limited and pace.refused(call, sent, attempt, wait, self.retry))
                # Raised out here, the error has no context, which could hold the request's headers.
                if not transient or failures > self.retry.retries:
                    raise error
                await self._back_off(error, attempt, wait)
        finally:
            pace.slowed.discard(call)

    async def _cleared(self, load: Load[T], since: float) -> "tuple[CIMultiDict[str], Slot | None]":
        """Wait until a request may go. Its key comes last, so that it can't expire meanwhile."""
        limit, headers = self._limit, self.headers
        slot = await limit._slot(self.place, load.tokens, load.is_open_ended) if limit else None
        try:
            if self._pace.slowed:
                await self._pace.wait(since)
            if self._keys:
                headers = await with_keys(self.place, headers, self._keys)
        except BaseException:
            if slot:
                slot.give_back()
            raise
        if slot:
            slot.leaves()
        return headers, slot

    async def _back_off(self, error: ProviderError, attempt: int, asked: float | None) -> None:
        retry = self.retry
        delay = backoff(retry, min(attempt, retry.retries)) if asked is None else asked
        if retry.on_retry and isawaitable(outcome := retry.on_retry(error, attempt, delay)):
            await outcome
        await asyncio.sleep(delay)

    def _send(
        self, body: bytes, headers: CIMultiDict[str], session: ClientSession
    ) -> Awaitable[ClientResponse]:
        return session.post(
            self.url,
            data=body if len(body) < _LARGE_BODY_BYTES else BytesIO(body),
            headers=headers,
            expect100=self._expects,
            timeout=_NO_TIMERS,
            allow_redirects=False,
            raise_for_status=False,
        )


def _unanswered(error: BaseException, watch: Watch) -> BaseException:
    """What to raise for a request that ended before its response began."""
    if isinstance(error, asyncio.CancelledError):
        return faults.disconnected(TimeoutError()) if watch.take_back_cancel() else error
    if isinstance(error, BROKEN_CONNECTION):
        return faults.disconnected(error)
    fix = "Check the session's own auth, and any .netrc that it trusts."
    return Fault("could not be asked", str(error), fix=fix)


def tokens_in(size: int) -> int:
    """About how many tokens a request of `size` bytes has."""
    return size // 4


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
    check_size(content)
    return piece


def check_size(content: StreamReader) -> None:
    if content.total_bytes > MAX_REPLY_BYTES:
        fix = "Set Sampling(max_tokens=...) if the model never stops."
        raise Fault(f"sent a reply past the size limit of {MAX_REPLY_BYTES // 2**20} MiB", fix=fix)


async def read_body(content: StreamReader) -> bytes:
    """A whole body."""
    if content.is_eof() and not content.exception():  # It came with the headers, as most do.
        return content.read_nowait()
    pieces = [await read_piece(content)]
    while not content.at_eof():
        pieces.append(await read_piece(content))
    return b"".join(pieces)


async def read_json(response: ClientResponse, into: type[T]) -> T:
    """A whole body as `into`, unless it reports an error."""
    body = await read_body(response.content)
    try:
        try:
            value = msgspec.json.decode(body)
        except msgspec.DecodeError:
            value = rejoined(decode_with_halves(body))
        if isinstance(value, dict) and value.get("error"):
            raise faults.reported(value["error"])
        return msgspec.convert(value, into)
    except UNREADABLE as problem:
        raise faults.unreadable(body, problem) from None


async def _start_of(content: StreamReader) -> bytes:
    """As much of an error's body as arrives. Its status matters more than its end."""
    body = bytearray()
    with suppress(Fault):
        while len(body) < _MAX_ERROR_BYTES and (piece := await read_piece(content)):
            body += piece
    return bytes(body)
