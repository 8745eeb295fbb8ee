"""What the viewer remembers: each run as a list of JSON records, within fixed limits.

Runs write from their own threads and browsers read from the server's. A reader keeps only a
position in the list, so nothing queues up for a slow one.
"""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from msgspec import Raw
from msgspec.json import encode
from msgspec.structs import asdict, replace

from thena.events import Event, NodeFinished, NodeStarted
from thena.recording.entries import Numbers, Tables, with_parts
from thena.recording.writing.index import summarize

_MISSING = "The viewer does not hold this run. It has yet to start, or made room for newer ones."
_TOO_LARGE = "This run outgrew the viewer's max_bytes, so its later steps are not shown."


class _Run:
    """A run's records, which page/run.js applies in order, and its entry in the list of runs."""

    def __init__(self, root: NodeStarted, max_bytes: int) -> None:
        self.records: list[Raw] = []
        self.size = 0
        self.status = "running"
        self._root = root
        self._max_bytes = max_bytes
        self._full = False
        self._tables = _tables()
        self._began, self._duration_ms = perf_counter(), 0.0
        self._started_at = datetime.now(UTC).isoformat()
        self._append(encode({"run_id": root.run_id, "started_at": self._started_at}))

    def clock(self) -> float:
        """Milliseconds since the start, without the time spent paused."""
        running = self.status == "running"
        return (perf_counter() - self._began) * 1000 if running else self._duration_ms

    def start(self, event: NodeStarted) -> None:
        if event.parent is None:
            self._began = perf_counter() - self._duration_ms / 1000
            self._announce("running", usage=None)
        if not self._full:
            self._add_node(event)

    def finish(self, event: NodeFinished) -> None:
        if not self._full:
            self._add_node(self._numbered(event) if event.kind == "chat" else event)
        if event.path == self._root.path:
            self._duration_ms = self.clock()
            self._announce(event.data.get("status", event.status), event.data.get("usage"))
            self._tables = _tables()  # A resumed run's numbers start again.

    def _announce(self, status: str, usage: dict[str, Any] | None) -> None:
        self.status = status
        self._append(encode({"report": {"status": status, "usage": usage}}))
        report = {
            "run_id": self._root.run_id,
            "status": status,
            "usage": usage,
            "started_at": self._started_at,
            "duration_ms": None if status == "running" else self._duration_ms,
            "root": asdict(self._root),
        }
        self.entry = summarize(report) | {"href": f"runs/{self._root.run_id}/"}

    def _numbered(self, chat: NodeFinished) -> NodeFinished:
        tables = self._tables
        data = with_parts(chat.data, tables.history, tables.tools.of, tables.messages.of)
        return replace(chat, data=data)

    def _add_node(self, event: NodeStarted | NodeFinished) -> None:
        encoded = encode(self._tables.entry(event, self.clock()))
        self._full = self.size + len(encoded) > self._max_bytes
        self._append(_notice(_TOO_LARGE) if self._full else encoded)

    def _append(self, encoded: bytes) -> None:
        self.records.append(Raw(encoded))
        self.size += len(encoded)


class Runs:
    """The newest runs. Every method may be called from any thread."""

    def __init__(self, *, max_runs: int, max_bytes: int) -> None:
        self._max_runs = max_runs
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}
        self._size = 0

    def record(self, event: Event) -> None:
        """Take in an event. Deltas are left out, since their secrets are not masked."""
        if not isinstance(event, NodeStarted | NodeFinished):
            return
        with self._lock:
            if isinstance(event, NodeStarted) and event.parent is None:
                self._admit(event)
            if run := self._runs.get(event.run_id):
                self._size -= run.size
                if isinstance(event, NodeStarted):
                    run.start(event)
                else:
                    run.finish(event)
                self._size += run.size
                self._make_room(for_run=event.run_id)

    def follow_list(self) -> Iterator[bytes]:
        """At each look, the entries that have changed since the last, or nothing."""
        seen: dict[str, dict[str, Any]] = {}
        while True:
            with self._lock:
                entries = {run_id: run.entry for run_id, run in self._runs.items()}
            news = [entry for run_id, entry in entries.items() if seen.get(run_id) is not entry]
            news += [{"run_id": run_id, "dropped": True} for run_id in seen.keys() - entries.keys()]
            seen = entries
            yield encode(news) if news else b""

    def follow(self, run_id: str) -> Iterator[bytes]:
        """At each look, a run's clock and its records since the last, or nothing."""
        followed: object = object()
        position = 0
        while True:
            with self._lock:
                run = self._runs.get(run_id)
                if run is not followed:
                    followed, position = run, 0
                records = (run.records if run else [Raw(_notice(_MISSING))])[position:]
                now_ms = run.clock() if run else None
            position += len(records)
            changed = records or (run and run.status == "running")
            yield encode({"now_ms": now_ms, "records": records}) if changed else b""

    def _admit(self, root: NodeStarted) -> None:
        """Continue a paused run. Any other run of the same id is replaced."""
        earlier = self._runs.get(root.run_id)
        if earlier and earlier.status == "paused":
            return
        if earlier:
            self._drop(root.run_id)
        run = self._runs[root.run_id] = _Run(root, self._max_bytes)
        self._size += run.size

    def _make_room(self, *, for_run: str) -> None:
        runs = self._runs
        while len(runs) > 1 and (len(runs) > self._max_runs or self._size > self._max_bytes):
            others = (run_id for run_id in runs if run_id != for_run)
            self._drop(min(others, key=lambda run_id: runs[run_id].status == "running"))

    def _drop(self, run_id: str) -> None:
        run = self._runs.pop(run_id)
        self._size -= run.size
        run.records.clear()  # A stalled browser may still hold the run.


def _tables() -> Tables:
    """The events that one listener gets share their messages and tools, so they go by identity."""
    return Tables(Numbers(lambda message: (message["role"], id(message))), Numbers(id))


def _notice(text: str) -> bytes:
    return encode({"report": {"notice": text}})
