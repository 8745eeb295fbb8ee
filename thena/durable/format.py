"""The checkpoint format: a run is a list of entries, each holding what changed since the last."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from thena.durable.splices import Splice, spliced, taken_back
from thena.errors import CheckpointError

VERSION = 2


class Ending(Struct, frozen=True):
    status: str
    output: Any = None  # As plain JSON, for a reader who does not have the graph.
    error: str | None = None  # The class of the failure, and none of its words.

    @property
    def is_final(self) -> bool:
        return self.status not in ("running", "paused", "over_budget", "failed", "cancelled")


class Edit(Struct, array_like=True, omit_defaults=True):
    """The JSON text of a state or an item: whole, or as splices into its last form."""

    key: str
    text: str | list[Splice]
    draft: int = 0  # If it has this number, it counts only once an entry has `kept` it.


class Changes(Struct, omit_defaults=True):
    root: str | None = None  # In the first entry: the run's own path,
    shape: str | None = None  # and a digest of its graph.
    begun: dict[str, bool] = {}
    results: dict[str, Any] = {}
    values: dict[str, dict[str, Any]] = {}  # By path and field: the new value.
    lists: dict[str, dict[str, tuple[int, Any]]] = {}  # How many items stay, and those that follow.
    edits: list[Edit] = []
    kept: list[int] = []
    call_ids: list[str] = []
    pending: Any = None  # By the path of its decision, each call that waits for one.
    ending: Ending | None = None


def encode_entry(number: int, changes: Changes) -> bytes:
    body = msgspec.json.encode(changes)
    head = {"version": VERSION, "number": number, "crc32": zlib.crc32(body)}
    return msgspec.json.encode(head | {"changes": Raw(body)})


def decode_entry(run_id: str, number: int, data: bytes) -> tuple[int, Any]:
    """An entry's version and its changes."""
    match json.loads(data):  # Unlike msgspec, it reads a lone surrogate, as in a file's name.
        case {"version": int(version)} if version > VERSION:
            raise CheckpointError(
                f"The checkpoint of run {run_id!r} has format version {version}, and this thena "
                f"reads up to {VERSION}. Resume it with a newer thena."
            )
        case {"version": int(version), "number": found, "crc32": crc, "changes": changes}:
            if (found, crc) == (number, zlib.crc32(data.partition(b'"changes":')[2][:-1])):
                return version, changes
    raise damaged(run_id, f"entry {number} is missing or was altered")


def damaged(run_id: str, cause: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint of run {run_id!r} is damaged ({cause}). "
        "Restore the store from a backup, or delete the run."
    )


class Progress(Struct):
    """Every entry of a run, folded."""

    root: str = ""
    shape: str = ""
    begun: dict[str, bool] = {}
    results: dict[str, Any] = {}
    values: dict[str, dict[str, Any]] = {}
    lists: dict[str, dict[str, list[tuple[int, Any]]]] = {}
    texts: dict[str, str] = {}
    drafts: dict[int, tuple[str, str, str]] = {}  # Those not kept: a key, before and after.
    call_ids: list[str] = []
    pending: dict[str, Any] = {}
    ending: Ending | None = None

    def add(self, changes: Changes) -> None:
        self.root, self.shape = changes.root or self.root, changes.shape or self.shape
        self.begun |= changes.begun
        self.results |= changes.results
        self.call_ids += changes.call_ids
        self.pending = self.pending if changes.pending is None else changes.pending
        self.ending = changes.ending
        for path, values in changes.values.items():
            self.values.setdefault(path, {}).update(values)
        for path, lists in changes.lists.items():
            for field, change in lists.items():
                self.lists.setdefault(path, {}).setdefault(field, []).append(change)
        for edit in changes.edits:
            self._apply(edit)
        for draft in changes.kept:
            self.drafts.pop(draft, None)

    def _apply(self, edit: Edit) -> None:
        if isinstance(edit.text, str):  # Its writer began from the text without the drafts.
            self.texts[edit.key] = edit.text
            self.drafts = {n: one for n, one in self.drafts.items() if one[0] != edit.key}
            return
        before = self.texts[edit.key]
        after = self.texts[edit.key] = spliced(before, edit.text)
        if edit.draft:
            self.drafts[edit.draft] = edit.key, before, after

    def take_back_drafts(self) -> None:
        for key, before, after in reversed(self.drafts.values()):
            self.texts[key] = taken_back(before, after, self.texts[key])

    def edited(self, path: str, field: str, start: Sequence[Any] = ()) -> tuple[int, list[Any]]:
        """How many items of `start` remain in a list, and the saved items that follow them."""
        inherited = len(start)
        added: list[Any] = []
        for kept, items in self.lists.get(path, {}).get(field, ()):
            inherited = min(inherited, kept)
            del added[kept - inherited :]
            added += items
        return inherited, added
