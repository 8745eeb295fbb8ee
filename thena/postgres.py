"""Connections to PostgreSQL, for any event loop, across a fork and a restart of the server."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakSet

from thena.dsn import connect_arguments
from thena.errors import ThenaError, missing_extra

if TYPE_CHECKING:
    from asyncpg import Connection

_MAX_CONNECTIONS = 8
_PING_SECONDS = 2
_TIMEOUT_SECONDS = 30
_RECONNECT_DELAYS = (0.1, 0.5, 1, 2, 4)

# A connection works only on the event loop that opened it, so each loop has a share of the pool.
_Share: TypeAlias = tuple[list["Connection"], asyncio.Semaphore]

_opened: WeakSet["Connection"] = WeakSet()


class Pool:
    """Unlike asyncpg's pool, it can be closed while in use, and need not be closed at all.

    Behind a pooler, each transaction may get another session, so leave nothing in one: no named
    statement, setting or lock, and no type that asyncpg must look up, for which it sets `jit`.

    Args:
        dsn: Never shown, since it may hold a password.
        name: The class that errors name.
        error: What a failure of the database is raised as.
        on_open: Prepares each new connection.
    """

    def __init__(
        self,
        dsn: str,
        *,
        name: str,
        error: type[ThenaError],
        on_open: Callable[["Connection"], Awaitable[object]] | None = None,
    ) -> None:
        try:
            import asyncpg
        except ImportError as cause:
            raise missing_extra(name, "postgres") from cause
        arguments = {"timeout": _TIMEOUT_SECONDS} | connect_arguments(dsn, name)
        self._name, self._error, self._on_open = name, error, on_open
        self._connect: Callable[[], Awaitable[Connection]] = partial(
            asyncpg.connect, command_timeout=_TIMEOUT_SECONDS, statement_cache_size=0, **arguments
        )
        self._failures = (
            OSError,
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            asyncpg.InternalClientError,
        )
        self._shares: dict[asyncio.AbstractEventLoop, tuple[_Share, object]] = {}
        self._has_connected = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator["Connection"]:
        """A connection that has just answered, for the length of the block."""
        idle, slots = await self._share()
        try:
            async with slots:
                connection = await self._live_one_of(idle) or await self._open()
                async with _dropped_on_failure(connection):
                    yield connection
                idle.append(connection)
        except self._failures as cause:
            raise self._error(
                f"{self._name} failed: {type(cause).__name__}: {cause}. "
                "Check the DSN, and that the server is up and lets this user write."
            ) from cause

    async def aclose(self) -> None:
        """Close the idle connections of this event loop. The pool stays usable."""
        idle, _ = await self._share()
        while idle:
            with suppress(*self._failures):
                await idle.pop().close()

    async def _share(self) -> _Share:
        loop = asyncio.get_running_loop()
        if loop not in self._shares:
            lifetime = self._lifetime(loop)
            self._shares[loop] = await anext(lifetime), lifetime
        return self._shares[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[_Share, None]:
        """`asyncio.run` closes a loop's generators as it ends, and with this one, its share."""
        try:
            yield [], asyncio.Semaphore(_MAX_CONNECTIONS)
        finally:
            await self.aclose()
            del self._shares[loop]

    async def _live_one_of(self, idle: list["Connection"]) -> "Connection | None":
        """Test before use: a write that fails may have been stored, so it can't be tried again."""
        while idle:
            with suppress(*self._failures):
                async with _dropped_on_failure(idle.pop()) as connection:
                    await connection.execute("SELECT 1", timeout=_PING_SECONDS)
                    return connection
        return None

    async def _open(self) -> "Connection":
        """A wrong DSN fails at once, but a server that has answered gets time to restart."""
        for delay in _RECONNECT_DELAYS if self._has_connected else ():
            with suppress(*self._failures):
                return await self._open_once()
            await asyncio.sleep(delay)
        return await self._open_once()

    async def _open_once(self) -> "Connection":
        try:
            connection = await self._connect()
        except (ValueError, OverflowError) as cause:
            if isinstance(cause, OSError):  # A certificate that is not trusted is both.
                raise
            # The parser's message quotes the part that it trips on, often the password.
            raise self._error(
                f"{self._name} can't read its DSN. Check its port, options and certificate files, "
                "and percent-encode any of @ : / ? # [ ] in the password."
            ) from None
        _opened.add(connection)
        if self._on_open:
            async with _dropped_on_failure(connection):
                await self._on_open(connection)
        self._has_connected = True
        return connection


@asynccontextmanager
async def _dropped_on_failure(connection: "Connection") -> AsyncIterator["Connection"]:
    try:
        yield connection
    except BaseException:
        connection.terminate()
        raise


def _disown_sockets() -> None:
    """Whatever a child does with its parent's connections, even closing them, must go nowhere."""
    for connection in _opened:
        if not connection.is_closed():
            with socket.socket() as unconnected, suppress(OSError):
                inherited = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
                os.dup2(unconnected.fileno(), inherited.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_sockets)
