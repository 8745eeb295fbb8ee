"""One run as the viewer holds it: the records that page/run.js applies, and its calls in flight."""

from datetime import UTC, datetime
from operator import itemgetter
from time import perf_counter
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode
from msgspec.structs import asdict, replace

from thena.events import NodeFinished, NodeStarted, ReasoningDelta, TextDelta
from thena.recording.entries import Entry, Json, Numbers, SharedMedia, Tables, with_parts
from thena.recording.masking.secrets import Redact
from thena.recording.previews import Outset, safe_start
from thena.recording.writing.index import summarize
from thena.text import encodable

_TOO_LARGE = "This run outgrew the viewer's max_bytes, so its later steps are not shown."


class Flight(Struct, eq=False):
    """A request that awaits its reply. The pieces of that are not masked yet."""

    request: Json
    redact: Redact | None
    content: list[str] = []
    reasoning: list[str] = []

    def draft(self) -> Json:
        """The reply so far, as it may be shown, and how long it really is."""
        texts = {"content": "".join(self.content), "reasoning": "".join(self.reasoning)}
        shown = {key: encodable(safe_start(text, self.redact)) for key, text in texts.items()}
        return shown | {"characters": sum(map(len, texts.values()))}


class Run:
    def __init__(self, root: NodeStarted, *, is_partial: bool) -> None:
        self.path = root.path
        self.records: list[Raw] = []
        self.size = 0
        self.status = "running"
        self.flights: dict[str, Flight] = {}
        self.outset: Outset | None = None  # Only while it runs.
        self._root = root
        self._is_cut = False
        self._tables, self._media = _tables(), SharedMedia()
        self._began, self._duration_ms = perf_counter(), 0.0
        self._started_at = datetime.now(UTC).isoformat()
        self._append({"run_id": root.run_id, "started_at": self._started_at, "partial": is_partial})

    def clock(self) -> float:
        """Milliseconds since the start, without the time between an end and a resume."""
        running = self.status == "running"
        return (perf_counter() - self._began) * 1000 if running else self._duration_ms

    def usage(self) -> Json | None:
        """What it has spent so far, if it is running."""
        return asdict(self.outset.usage()) if self.outset else None

    def entry(self) -> Json:
        """Its line in the list of runs. That of a running one changes once a second, or more."""
        if self.status != "running":
            return self._entry
        seconds = self.clock() // 1000
        return self._summary({"usage": self.usage(), "duration_ms": seconds * 1000 or None})

    def begin(self, outset: Outset | None) -> None:
        self.status, self.outset = "running", outset
        self._began = perf_counter() - self._duration_ms / 1000
        self._append({"report": {"status": "running", "usage": None, "error": None}})

    def end(self, root: NodeFinished) -> None:
        self._duration_ms, self.outset = self.clock(), None
        self.status = root.data.get("status", root.status)
        ending = {"usage": root.data.get("usage"), "duration_ms": self._duration_ms}
        self._entry = self._summary(ending, root)
        self._append(
            {"report": ending | {"status": self.status, "error": self._entry.get("error")}}
        )
        self._tables, self._media = _tables(), SharedMedia()  # A resumed run's numbers start again.
        self.flights.clear()

    def encoded(self, event: NodeStarted | NodeFinished) -> bytes:
        """The event's record, for `keep`, or nothing once the run has been cut."""
        self.flights.pop(event.path, None)
        if self._is_cut:
            return b""
        if isinstance(event, NodeStarted):
            return encode(Entry(self.clock(), started=event))
        tables, added = self._tables, None
        if event.kind == "chat":
            data = with_parts(event.data, tables.history, tables.tools.of, tables.messages.of)
            event, added = replace(event, data=data), tables.added()
        return encode(self._media.written(Entry(self.clock(), added, finished=event)))

    def keep(self, record: bytes) -> None:
        self.records.append(Raw(record))
        self.size += len(record)

    def cut(self) -> None:
        self._is_cut = True
        self._append({"report": {"notice": _TOO_LARGE, "cut": True}})

    def send(self, path: str, request: Json) -> None:
        if self.outset and not self._is_cut:
            self.flights[path] = Flight(request, self.outset.redact)

    def hear(self, delta: TextDelta | ReasoningDelta) -> None:
        if flight := self.flights.get(delta.path):
            (flight.content if type(delta) is TextDelta else flight.reasoning).append(delta.text)

    def _summary(self, numbers: Json, end: NodeFinished | None = None) -> Json:
        root = asdict(self._root)
        if end:
            root |= {"error": end.error, "data": self._root.data | end.data}
        report = {"run_id": root["run_id"], "status": self.status, "started_at": self._started_at}
        return summarize(report | numbers | {"root": root}) | {"href": f"runs/{root['run_id']}/"}

    def _append(self, record: dict[str, Any]) -> None:
        self.keep(encode(record))


def _tables() -> Tables:
    """The events that one listener gets share their messages and tools, so they go by identity."""
    return Tables(Numbers(id), Numbers(id), itemgetter("role"))
