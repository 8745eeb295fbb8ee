"""A stored run, read from entries of any version."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import MsgspecError, Struct

from thena.durable.format import Progress, damaged, decode_entry
from thena.durable.salvage import heritage, work_so_far
from thena.durable.store import Checkpoints, record_of
from thena.durable.upgrade_v1 import upgrade
from thena.errors import CheckpointError, RunClaimedError, UnknownRunError
from thena.text import readable
from thena.usage import Usage
from thena.values.messages import Message, ToolCall

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, MsgspecError)
_FOLDED_ON_THE_LOOP = 65_536  # Bytes. So few are quicker to fold than to wait for a free thread.


async def entries_of(store: Checkpoints, run_id: str, *, sure: bool = True) -> list[bytes] | None:
    """A run's entries, or `None` if the store has no such run.

    A user's store may raise a plain `CheckpointError` for that and for a failure alike. To be
    `sure` which it was takes its whole list.
    """
    try:
        return await store.read(run_id)
    except UnknownRunError:
        return None
    except CheckpointError as error:
        if type(error) is not CheckpointError:
            raise
        try:
            await store.renew(run_id, "nobody")
        except RunClaimedError:
            raise error from None
        except CheckpointError:
            if not sure or all(run.run_id != run_id for run in await store.runs()):
                return None
        raise


def thread_of(run_id: str, entries: Sequence[bytes]) -> str | None:
    if entries and b'"thread":' in entries[0]:
        with suppress(*_UNREADABLE):  # The fold tells of the damage.
            thread: str | None = decode_entry(run_id, 0, entries[0])[1].thread
            return thread
    return None


async def read_run(store: Checkpoints, run_id: str, entries: Sequence[bytes]) -> Progress:
    """A run's progress. On a thread, that builds on what the thread held as the run began."""
    return await read_progress(run_id, entries, await read_base(store, run_id, entries))


async def read_base(store: Checkpoints, run_id: str, entries: Sequence[bytes]) -> Progress | None:
    """What the run's thread, if it has one, held as the run began."""
    if (thread := thread_of(run_id, entries)) is None:
        return None
    record = record_of(thread)
    log = await entries_of(store, record) or []
    return await base_of(run_id, log, await read_progress(record, log) if log else Progress())


async def base_of(run_id: str, log: Sequence[bytes], folded: Progress) -> Progress:
    """The same, given the thread's entries and their fold."""
    if (count := folded.starts.get(run_id)) is None:
        raise CheckpointError(f"Run {run_id!r} has lost its thread, and can only be deleted.")
    return folded if count == folded.count else await read_progress(run_id, log[:count])


async def read_progress(
    run_id: str, entries: Sequence[bytes], thread: Progress | None = None
) -> Progress:
    if sum(map(len, entries)) > _FOLDED_ON_THE_LOOP:
        return await asyncio.to_thread(fold, run_id, entries, thread)
    return fold(run_id, entries, thread)


def fold(run_id: str, entries: Sequence[bytes], thread: Progress | None) -> Progress:
    progress, number, of_version_1 = Progress(), 0, False
    try:
        for number, entry in enumerate(entries):
            version, changes = decode_entry(run_id, number, entry)
            if thread and number == 0:
                progress = heritage(thread, changes.root or "")
            if version == 1:
                progress.results |= dict.fromkeys(changes.finished)
            elif of_version_1:
                upgrade(progress)
            of_version_1 = version == 1
            progress.add(changes)
        if not progress.root:
            raise damaged(run_id, "its first entry is missing")
        if of_version_1:
            upgrade(progress)
        if not progress.ending.is_final:  # Else its result holds them.
            progress.take_back_drafts()
    except _UNREADABLE as error:
        raise damaged(run_id, f"entry {number} can't be read: {error}") from None
    return progress


class SavedRun(Struct, frozen=True, kw_only=True):
    """A stored run, as it was last saved.

    Attributes:
        run_id: The id to resume it by.
        status: `running` (or crashed), `failed`, `cancelled`, or the status of its result.
        pending: The calls that wait for a decision.
        output: Its result's output as a JSON value, or `None` if it has no result.
        usage: What it has spent.
        error: The name of the exception's class, if one ended it.
        history: Its conversation, as far as its work has finished.
        thread: The id of its thread, if it is on one.
    """

    run_id: str
    status: str
    pending: list[ToolCall]
    output: Any
    usage: Usage
    error: str | None
    history: list[Message] = []
    thread: str | None = None

    @property
    def text(self) -> str:
        """The output as text."""
        return readable(self.output)


async def saved_run(store: Checkpoints, run_id: str) -> SavedRun:
    """Read a run without claiming it, and without needing its graph."""
    progress = await read_run(store, run_id, await store.read(run_id))
    ending = progress.ending
    pending = [] if ending.is_final else list(progress.pending.values())
    return SavedRun(
        run_id=run_id,
        status=ending.status,
        pending=msgspec.convert(pending, list[ToolCall]),
        output=ending.output,
        error=ending.error,
        history=msgspec.convert(work_so_far(progress).history, list[Message]),
        thread=progress.thread,
        usage=msgspec.convert(progress.values.get(progress.root, {}), Usage),
    )
