"""A stored run, read from entries of any version."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from thena.durable.format import Changes, Ending, Progress, damaged, decode_entry
from thena.durable.store import Checkpoints
from thena.durable.upgrade_v1 import upgrade
from thena.text import readable
from thena.usage import Usage
from thena.values.messages import ToolCall

_FOLDED_ON_THE_LOOP = 65_536  # Bytes. So few are quicker to fold than to wait for a free thread.


async def read_progress(run_id: str, entries: Sequence[bytes]) -> Progress:
    is_long = sum(map(len, entries)) > _FOLDED_ON_THE_LOOP
    return await asyncio.to_thread(_fold, run_id, entries) if is_long else _fold(run_id, entries)


def _fold(run_id: str, entries: Sequence[bytes]) -> Progress:
    progress, number, of_version_1 = Progress(), 0, False
    try:
        for number, entry in enumerate(entries):
            version, changes = decode_entry(run_id, number, entry)
            if version == 1:
                progress.results |= dict.fromkeys(changes.get("finished", ()))
            elif of_version_1:
                upgrade(progress)
            of_version_1 = version == 1
            progress.add(msgspec.convert(changes, Changes))
        if not progress.root:
            raise damaged(run_id, "its first entry is missing")
        if of_version_1:
            upgrade(progress)
        progress.take_back_drafts()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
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
    """

    run_id: str
    status: str
    pending: list[ToolCall]
    output: Any
    usage: Usage
    error: str | None

    @property
    def text(self) -> str:
        """The output as text."""
        return readable(self.output)


async def saved_run(store: Checkpoints, run_id: str) -> SavedRun:
    """Read a run without claiming it, and without needing its graph."""
    progress = await read_progress(run_id, await store.read(run_id))
    ending = progress.ending or Ending("running")
    pending = [] if ending.is_final else list(progress.pending.values())
    return SavedRun(
        run_id=run_id,
        status=ending.status,
        pending=msgspec.convert(pending, list[ToolCall]),
        output=ending.output,
        error=ending.error,
        usage=msgspec.convert(progress.values.get(progress.root, {}), Usage),
    )
