"""The checkpoint format: a run is a list of entries, each holding what changed since the last."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace

from thena.durable.repeats import with_repeats, without_repeats
from thena.durable.values.splices import Splice, spliced, taken_back
from thena.errors import CheckpointError

VERSION = 2
THREAD = "thread"  # The root of a thread's own entries, and the status that a store lists it under.


class Ending(Struct, frozen=True):
    status: str
    output: Any = None  # As plain JSON, for a reader who does not have the graph.
    error: str | None = None  # The class of the failure, and none of its words.
    refused: str | UnsetType = UNSET  # What a model's server would not take: `request` or `media`.

    @property
    def is_final(self) -> bool:
        return self.status not in ("running", "paused", "over_budget", "failed", "cancelled")


RUNNING = Ending("running")  # Or crashed.


class Edit(Struct, array_like=True, omit_defaults=True):
    """The JSON text of a state or an item: whole, or as splices into its last form."""

    key: str
    text: str | list[Splice]
    draft: int = 0  # If it has this number, it counts only once an entry has `kept` it.
    by: list[str] = []  # The paths of the code that may have made it.


class Changes(Struct, omit_defaults=True):
    # What came first: each step or call that started, after the changes that were made before it.
    before: "list[tuple[str, Changes]]" = []
    root: str | None = None  # In the first entry: the run's own path,
    shape: str | None = None  # a digest of its graph,
    thread: Any = None  # and the id of its thread.
    report: Any = None  # In an owner's first entry: the folder that it writes reports to.
    run: str | None = None  # In a thread's own entries: the run that has it from here on.
    routes: dict[str, Any] = {}  # By the path of a branch, the key of the route that it took.
    begun: dict[str, bool] = {}
    results: dict[str, Any] = {}
    values: dict[str, dict[str, Any]] = {}  # By path and field: the new value.
    lists: dict[str, dict[str, tuple[int, Any]]] = {}  # How many items stay, and those that follow.
    edits: list[Edit] = []
    kept: list[int] = []
    call_ids: list[str] = []
    pending: Any = None  # By the path of its decision, each call that waits for one.
    ending: Ending | None = None
    finished: list[str] = []  # In version 1, in place of results.


def encode_entry(number: int, changes: Changes, *, padded: bool = False) -> bytes:
    """If `padded`, counts have one width, so that an entry's size is the same in a long thread."""
    body = msgspec.json.encode(_with_padded_counts(changes) if padded else changes)
    count: Any = _padded if padded else int
    head = {"version": VERSION, "number": count(number), "crc32": count(zlib.crc32(body))}
    body, repeats = without_repeats(body)
    if repeats:
        head["repeats"] = [[*map(count, repeat)] for repeat in repeats]
    return msgspec.json.encode(head | {"changes": Raw(body)})


def _padded(value: Any) -> Any:
    is_count = type(value) is int or (type(value) is Raw and len(value) < 10)
    return Raw(msgspec.json.encode(value).ljust(10)) if is_count else value


def _with_padded_counts(changes: Changes) -> Changes:
    def spaced(text: str | list[Splice]) -> str | list[Splice]:
        return text if isinstance(text, str) else [(_padded(a), _padded(b), c) for a, b, c in text]

    return replace(
        changes,
        before=[(path, _with_padded_counts(part)) for path, part in changes.before],
        values={
            path: {field: _padded(value) for field, value in values.items()}
            for path, values in changes.values.items()
        },
        lists={
            path: {field: (_padded(kept), items) for field, (kept, items) in lists.items()}
            for path, lists in changes.lists.items()
        },
        edits=[replace(edit, text=spaced(edit.text)) for edit in changes.edits],
    )


def decode_entry(run_id: str, number: int, data: bytes) -> tuple[int, Changes]:
    """An entry's version and its changes."""
    match decoded(data):
        case {"version": int(version)} if version > VERSION:
            raise CheckpointError(
                f"The checkpoint of run {run_id!r} has format version {version}, and this thena "
                f"reads up to {VERSION}. Resume it with a newer thena."
            )
        case {"version": int(version), "number": found, "crc32": crc, "changes": changes, **rest}:
            repeats: Any = rest.get("repeats", ())
            text = data.partition(b'"changes":')[2][:-1]
            body = with_repeats(text, repeats) if repeats else text
            if (found, crc) == (number, zlib.crc32(body)):
                return version, msgspec.convert(decoded(body) if repeats else changes, Changes)
    raise damaged(run_id, f"entry {number} is missing or was altered")


def decoded(text: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):  # It reads no lone surrogate, as in a file's name.
        return json.loads(text)


def damaged(run_id: str, cause: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint of run {run_id!r} is damaged ({cause}). "
        "Restore the store from a backup, or delete the run."
    )


class Progress(Struct):
    """Every entry of a run, or of a thread, folded."""

    count: int = 0
    root: str = ""
    shape: str = ""
    thread: str | None = None
    report: str = ""
    run: str = ""
    starts: dict[str, int] = {}  # For each run of a thread, how many of its entries it starts from.
    run_ids: dict[str, None] = {}  # Those of them whose work the thread holds.
    settled: int = 0  # How long a thread's history was when a run on it was last `done`.
    routes: dict[str, str] = {}
    moved: dict[str, str] = {}  # By the path that a deploy has given a route, its saved one.
    begun: dict[str, bool] = {}
    results: dict[str, Any] = {}
    values: dict[str, dict[str, Any]] = {}
    lists: dict[str, dict[str, list[tuple[int, Any]]]] = {}
    texts: dict[str, str] = {}
    inherited: dict[str, str] = {}  # A thread's text, into which its run's first edit splices.
    drafts: dict[int, tuple[str, str, str]] = {}  # Those not kept: a key, before and after.
    call_ids: list[str] = []
    pending: dict[str, Any] = {}
    ending: Ending = RUNNING

    @property
    def begun_paths(self) -> set[str]:
        return {path for path, is_begun in self.begun.items() if is_begun}

    def add(self, changes: Changes) -> None:
        self.count, self.thread = self.count + 1, changes.thread or self.thread
        if changes.run:
            self.run, self.starts[changes.run] = changes.run, self.count
        elif self.run:
            self.run_ids[self.run] = None
        for _, part in changes.before:
            self._take(part)
        self._take(changes)
        if self.run and self.ending.status == "done":
            kept, added = self.lists.get(THREAD, {}).get("history", [(0, [])])[-1]
            self.settled = kept + len(added)

    def _take(self, changes: Changes) -> None:
        self.root, self.shape = changes.root or self.root, changes.shape or self.shape
        self.report = changes.report or self.report
        self.routes |= changes.routes
        self.begun |= changes.begun
        self.results |= changes.results
        self.call_ids += changes.call_ids
        self.pending = self.pending if changes.pending is None else changes.pending
        self.ending = changes.ending or RUNNING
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
        before = self.texts.get(edit.key) or self.inherited[edit.key]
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
