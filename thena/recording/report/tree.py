"""A run's tree as it grows."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from time import perf_counter

import msgspec

from thena.events import NodeFinished, NodeStarted
from thena.recording.masking.nodes import Json
from thena.recording.report.dedupe import Held

_FEW_NODES = 256  # For a short run, encoding costs more than it spares the collector.


class Draft:
    """Collects a run's masked events, at a fixed cost for each.

    A node lists its children by number, and past the first few it is kept encoded once it has
    finished. As a tree of objects, a long run would lengthen every pause of the garbage collector.
    """

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.held = Held()
        self._nodes: list[Json | bytes] = []
        self._numbers: dict[str, int] = {}

    def start(self, event: NodeStarted) -> None:
        now = perf_counter()
        if event.parent is None:
            self.started_at, self._origin = datetime.now(UTC), now
        node = {
            "kind": event.kind,
            "name": event.name,
            "path": event.path,
            "status": "cancelled",
            "start_ms": rounded((now - self._origin) * 1000),
            "duration_ms": 0.0,
            "error": None,
            "data": event.data,
            "children": [],
        }
        number = self._numbers[event.path] = len(self._nodes)
        self._nodes.append(node)
        if event.parent is not None:
            self._opened(self._numbers[event.parent])["children"].append(number)

    def finish(self, event: NodeFinished) -> None:
        number = self._numbers[event.path]
        node = self._opened(number)
        data = self.held.set_aside(event.data) if event.kind == "chat" else event.data
        node["status"] = event.status
        node["duration_ms"] = rounded(event.duration_ms)
        node["error"] = event.error
        node["data"] = node["data"] | data
        if number >= _FEW_NODES:
            with suppress(TypeError, UnicodeEncodeError):  # Postponed text, or a name not Unicode.
                self._nodes[number] = msgspec.json.encode(node)

    def node(self, number: int) -> Json:
        """A node, whose long texts may still be postponed. The root is number 0."""
        node = self._nodes[number]
        return msgspec.json.decode(node, type=dict) if isinstance(node, bytes) else node

    def chats(self) -> Iterator[Json]:
        """The data of each chat, depth first."""
        pending = [0]
        while pending:
            node = self.node(pending.pop())
            pending += reversed(node["children"])
            if node["kind"] == "chat":
                yield node["data"]

    def _opened(self, number: int) -> Json:
        # A cleanup may nest a run under a step that has finished.
        node = self._nodes[number] = self.node(number)
        return node


def rounded(milliseconds: float) -> float:
    """To the microsecond, in a third of the time that `round(milliseconds, 3)` takes."""
    return round(milliseconds * 1000) / 1000
