"""Many runs of one app: read lazily, a few at a time, and taken up again after a crash."""

import asyncio
import re
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, closing
from hashlib import sha256
from typing import Any, TypeAlias, TypeVar

from thena.errors import (
    BudgetError,
    BudgetExceededError,
    DefinitionError,
    MissingExtraError,
    ProviderError,
    StoreUnavailableError,
)
from thena.runner.halts import outlast, together
from thena.values.messages import Prompt

Outcome = TypeVar("Outcome")
Jobs: TypeAlias = (
    Mapping[str, Prompt] | Iterable[tuple[str, Prompt]] | AsyncIterable[tuple[str, Prompt]]
)

_ENOUGH_REFUSALS = 10


def run_id_for(key: str) -> str:
    """The key if it can be a run's id, and else its start and a digest of it all."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", key):
        return key
    digest = sha256(key.encode(errors="surrogatepass")).hexdigest()[:24]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', key[:39])}-{digest}"


def awaits_every_run(error: Exception) -> bool:
    """Whether the other runs of a batch would fail in the same way."""
    if isinstance(error, ProviderError):
        # Anthropic tells of spent credit in a 400, which only the advice in our message marks.
        is_spent = error.status == 429 or "Check the account's credit" in str(error)
        return error.status in (401, 402, 404) or (is_spent and not error.transient)
    is_unmeasured = isinstance(error, BudgetError) and not isinstance(error, BudgetExceededError)
    return is_unmeasured or isinstance(error, MissingExtraError | StoreUnavailableError)


def _may_await_every_run(outcome: object) -> bool:
    """A 403 may be a filter's word on one prompt, and a lost connection one prompt's bad luck."""
    if not isinstance(outcome, ProviderError):
        return False
    return outcome.status == 403 or (outcome.status is None and outcome.transient)


async def as_completed(
    jobs: Jobs, run: Callable[[str, Prompt], Awaitable[Outcome]], concurrency: int
) -> AsyncGenerator[tuple[str, Outcome], None]:
    """Each job's key and what `run` gave for it. An error of `run` ends the batch at once.

    An error of `jobs` is raised after the runs that are under way have been yielded.
    """
    ended: asyncio.Queue[tuple[str, Outcome] | None] = asyncio.Queue()
    room, reading = asyncio.Semaphore(2 * concurrency), asyncio.Lock()
    source, unreadable = _checked(jobs), list[Exception]()
    refusals = [0] * concurrency  # In a row, for each worker, since they end sooner than answers.

    async def next_job() -> tuple[str, Prompt] | None:
        await room.acquire()  # So a slow reader holds the batch up, and outcomes don't pile up.
        try:
            async with reading:
                return await anext(source, None)
        except Exception as error:
            unreadable.append(error)
            return None

    async def work(worker: int) -> None:
        while job := await next_job():
            outcome: Any = await run(*job)
            refusals[worker] = refusals[worker] + 1 if _may_await_every_run(outcome) else 0
            if refusals[worker] and all(refusals) and sum(refusals) >= _ENOUGH_REFUSALS:
                raise outcome
            ended.put_nowait((job[0], outcome))

    async def work_off() -> None:
        try:
            async with aclosing(source):
                await together(work, range(concurrency))
        finally:
            ended.put_nowait(None)

    workers = asyncio.create_task(work_off())
    try:
        while pair := await ended.get():
            yield pair
            room.release()
    finally:
        workers.cancel()
        await outlast([workers])
        failure = None if workers.cancelled() else workers.exception()
    for error in filter(None, (failure, *unreadable)):
        raise error


async def _checked(jobs: Any) -> AsyncGenerator[tuple[str, Prompt], None]:
    async def pairs() -> AsyncGenerator[Any, None]:
        for pair in jobs.items() if isinstance(jobs, Mapping) else jobs:
            yield pair

    # With no name, SQLite keeps the keys in a temporary file, so memory stays flat.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID")
        async for pair in jobs if isinstance(jobs, AsyncIterable) else pairs():
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
                raise DefinitionError(
                    f"as_completed takes pairs of a key, which is text, and a prompt: {pair!r:.60}"
                )
            try:
                seen.execute("INSERT INTO ids VALUES (?)", [run_id_for(pair[0])])
            except sqlite3.IntegrityError:
                raise DefinitionError(
                    f"as_completed: the key {pair[0]!r:.80} is repeated. Each run needs its own."
                ) from None
            yield pair[0], pair[1]
