"""The checkpoint format: a run is a list of entries, each holding what changed since the last."""

import asyncio
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from thena.durable.store import Checkpoints
from thena.errors import CheckpointError
from thena.text import plain, readable
from thena.values.budget import Usage
from thena.values.messages import ToolCall

VERSION = 1
_FOLDED_ON_THE_LOOP = 65_536  # Bytes. So few are quicker to fold than to wait for a free thread.


class Ending(Struct, frozen=True):
    status: str
    output: Any = None
    error: str | None = None  # The class of the failure, and none of its words.

    @property
    def is_final(self) -> bool:
        return self.status not in ("running", "paused", "over_budget", "failed", "cancelled")


def ending_of(status: str, output: Any, error: str | None) -> Ending:
    """The output is kept as plain JSON too, for a reader who does not have the graph."""
    try:
        return Ending(status, Raw(msgspec.json.encode(output, enc_hook=plain)), error)
    except (TypeError, ValueError, RecursionError):
        return Ending(status, readable(output), error)


class Changes(Struct, omit_defaults=True):
    root: str | None = None  # In the first entry: the run's own path,
    shape: str | None = None  # and a digest of its graph.
    values: dict[str, dict[str, Any]] = {}  # By path and field: the new value.
    lists: dict[str, dict[str, tuple[int, Any]]] = {}  # How many items stay, and those that follow.
    finished: list[str] = []
    ending: Ending | None = None


class _Versioned(Struct):
    version: int


class _Entry(_Versioned):
    number: int
    crc32: int
    changes: Raw


def encode_entry(number: int, changes: Changes) -> bytes:
    body = msgspec.json.encode(changes)
    return msgspec.json.encode(_Entry(VERSION, number, zlib.crc32(body), Raw(body)))


class Progress(Struct):
    """Every entry of a run, folded. A list's edits apply to what its frame starts with."""

    root: str = ""
    shape: str = ""
    values: dict[str, dict[str, Any]] = {}
    lists: dict[str, dict[str, list[tuple[int, Any]]]] = {}
    finished: set[str] = set()
    ending: Ending | None = None

    def edited(self, path: str, field: str, start: Sequence[Any] = ()) -> tuple[int, list[Any]]:
        """How many items of `start` remain, and the saved items that follow them."""
        inherited = len(start)
        added: list[Any] = []
        for kept, items in self.lists.get(path, {}).get(field, ()):
            inherited = min(inherited, kept)
            del added[kept - inherited :]
            added += items
        return inherited, added


def fold(run_id: str, entries: Sequence[bytes]) -> Progress:
    progress = Progress()
    for number, entry in enumerate(entries):
        changes = _decode_entry(run_id, number, entry)
        progress.root = changes.root or progress.root
        progress.shape = changes.shape or progress.shape
        for path, values in changes.values.items():
            progress.values.setdefault(path, {}).update(values)
        for path, edits in changes.lists.items():
            for field, edit in edits.items():
                progress.lists.setdefault(path, {}).setdefault(field, []).append(edit)
        progress.finished.update(changes.finished)
        progress.ending = changes.ending
    if not progress.root:
        raise _damaged(run_id, "its first entry is missing")
    return progress


def _decode_entry(run_id: str, number: int, data: bytes) -> Changes:
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > VERSION:
            raise CheckpointError(
                f"The checkpoint of run {run_id!r} has format version {version}, and this thena "
                f"reads up to {VERSION}. Resume it with a newer thena."
            )
        entry = msgspec.json.decode(data, type=_Entry)
        if entry.number != number or entry.crc32 != zlib.crc32(entry.changes):
            raise _damaged(run_id, f"entry {number} is missing or was altered")
        return msgspec.json.decode(entry.changes, type=Changes)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _damaged(run_id, f"entry {number} can't be read: {error}") from None


def _damaged(run_id: str, cause: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint of run {run_id!r} is damaged ({cause}). "
        "Restore the store from a backup, or delete the run."
    )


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
    entries = await store.read(run_id)
    is_long = sum(map(len, entries)) > _FOLDED_ON_THE_LOOP
    progress = await asyncio.to_thread(fold, run_id, entries) if is_long else fold(run_id, entries)
    ending = progress.ending or Ending("running")
    pending = [] if ending.is_final else progress.edited(progress.root, "pending")[1]
    return SavedRun(
        run_id=run_id,
        status=ending.status,
        pending=msgspec.convert(pending, list[ToolCall]),
        output=ending.output,
        error=ending.error,
        usage=msgspec.convert(progress.values.get(progress.root, {}), Usage),
    )
