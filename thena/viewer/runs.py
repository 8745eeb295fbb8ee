"""What the viewer remembers: each run as a list of JSON records, within fixed limits.

Runs write from their own threads and browsers read from the server's. A reader keeps only a
position in the list, so nothing queues up for a slow one.
"""

import threading
from collections.abc import Iterator

from msgspec import Raw
from msgspec.json import encode

from thena.events import Event, NodeFinished, NodeStarted
from thena.recording.entries import Json
from thena.recording.previews import Outset, Watcher
from thena.viewer.run import Flight, Run

_NOTICE = "The viewer does not hold this run. It has yet to start, or made room for newer ones."
_MISSING = Raw(encode({"report": {"notice": _NOTICE}}))


class Runs(Watcher):
    """The newest runs, and those that still run or wait. Any thread may call any method."""

    def __init__(self, *, max_runs: int, max_bytes: int) -> None:
        self._max_runs = max_runs
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._runs: dict[str, Run] = {}
        self._expected: dict[str, Outset] = {}
        # The sizes of those that are not running, in the order that they stopped.
        self._ended: dict[str, int] = {}
        self._paused: dict[str, int] = {}
        self._size = 0

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, NodeStarted) and event.parent is None:
                self._admit(event)
            if not (run := self._runs.get(event.run_id)):
                return
            if isinstance(event, NodeStarted | NodeFinished):
                self._record(run, event)
            else:
                run.hear(event)

    def expect(self, outset: Outset) -> None:
        self._expected[outset.run_id] = outset

    def see_request(self, run_id: str, path: str, request: Json) -> None:
        with self._lock:
            if run := self._runs.get(run_id):
                run.send(path, request)

    def follow_list(self) -> Iterator[bytes]:
        """At each look, the entries that have changed since the last, or nothing."""
        seen: dict[str, Json] = {}
        while True:
            with self._lock:
                entries = {run_id: run.entry() for run_id, run in self._runs.items()}
            news = [entry for run_id, entry in entries.items() if seen.get(run_id) != entry]
            news += [{"run_id": run_id, "dropped": True} for run_id in seen.keys() - entries.keys()]
            seen = entries
            yield encode(news) if news else b""

    def follow(self, run_id: str) -> Iterator[bytes]:
        """At each look, a run's clock and totals and what is new since the last, or nothing."""
        followed: object = object()
        position = 0
        heard: dict[Flight, int] = {}
        while True:
            with self._lock:
                run = self._runs.get(run_id)
                if run is not followed:
                    followed, position = run, 0
                records = (run.records if run else [_MISSING])[position:]
                now = {"now_ms": run.clock(), "usage": run.usage()} if run else {}
                flights = run.flights.copy() if run else {}
            position += len(records)
            news = {"records": records, "flights": [*_news_of(flights, heard)]}
            yield encode(now | news) if records or (run and run.status == "running") else b""

    def _admit(self, root: NodeStarted) -> None:
        """A resumed run continues what is held of it. Another run of that id replaces it."""
        run_id, outset = root.run_id, self._expected.pop(root.run_id, None)
        # Behind a user's own listener, only the events arrive.
        is_resumed = outset.is_resumed if outset else run_id in self._paused
        if not is_resumed and run_id in self._runs:
            self._drop(run_id)
        self._ended.pop(run_id, None)
        self._paused.pop(run_id, None)
        if run := self._runs.get(run_id):
            self._size -= run.size
        else:
            run = self._runs[run_id] = Run(root, is_partial=is_resumed)
        run.begin(outset)
        self._size += run.size

    def _record(self, run: Run, event: NodeStarted | NodeFinished) -> None:
        size, record = run.size, run.encoded(event)
        if not self._make_room(len(record)) and record:
            run.cut()
        elif record:
            run.keep(record)
        if isinstance(event, NodeFinished) and event.path == run.path:
            run.end(event)
            (self._paused if run.status == "paused" else self._ended)[event.run_id] = run.size
        self._size += run.size - size

    def _make_room(self, needed: int) -> bool:
        """Drop the runs that ended first. Paused ones go only while they hold half of the bytes."""

        def is_full() -> bool:
            return self._size + needed > self._max_bytes

        while self._ended and (is_full() or len(self._runs) > self._max_runs):
            self._drop(next(iter(self._ended)))
        while is_full() and 2 * sum(self._paused.values()) > self._max_bytes:
            self._drop(next(iter(self._paused)))
        return not is_full()

    def _drop(self, run_id: str) -> None:
        run = self._runs.pop(run_id)
        self._ended.pop(run_id, None)
        self._paused.pop(run_id, None)
        self._size -= run.size
        run.records.clear()  # A stalled browser may still hold the run.


def _news_of(flights: dict[str, Flight], heard: dict[Flight, int]) -> Iterator[Json]:
    """Each new request, and each reply that has grown past the pieces that `heard` counts."""
    before = heard.copy()
    heard.clear()
    for path, flight in flights.items():
        heard[flight] = len(flight.content) + len(flight.reasoning)
        if heard[flight] != before.get(flight):
            request = {} if flight in before else {"request": flight.request}
            yield {"path": path, "draft": flight.draft()} | request
