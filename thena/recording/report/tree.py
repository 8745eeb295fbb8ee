"""From a run's entries to its report, whether the run has ended or not."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Raw, Struct
from msgspec.json import encode
from msgspec.structs import asdict

from thena.events import NodeFinished, NodeStarted
from thena.recording.entries import TRIES, Added, Entry, Json
from thena.recording.masking.values import encode_settled, settled
from thena.recording.report.dedupe import Layout
from thena.values.budget import Usage

VERSION = 1
UNFINISHED = "unfinished"
EARLIER_TRIES = "earlier_tries"

# These belong to one try of a node, as does all of a chat's data.
_OUTCOME = {"limit", "result", "is_error", "status", "usage", "output", "iterations", "stopped_by"}
_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")


class Opening(Struct):
    """What comes before a run's entries. `earlier` is the report that a resumed run continues."""

    version: int
    run_id: str
    started_at: str
    content: bool
    earlier: Json | None


class Tree:
    """A run's nodes, which grow at a fixed cost for each entry."""

    def __init__(self, opening: Opening) -> None:
        self._opening, earlier = opening, opening.earlier
        self._root: Json = earlier["root"] if earlier else {}
        self._nodes = {node["path"]: node for node in nodes(self._root)} if earlier else {}
        self._delay = self._now = earlier["duration_ms"] if earlier else 0.0
        self._spent = Counter(earlier["usage"] if earlier else asdict(Usage()))
        self._added = Added()
        self._begun: set[str] = set()

    def grow(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._now = self._delay + entry.at_ms
            if added := entry.added:
                self._added.messages += added.messages
                self._added.tools += added.tools
                self._added.histories += added.histories
            if entry.started:
                self._start(entry.started)
            if entry.finished and entry.finished.path in self._begun:
                self._finish(entry.finished)

    def heading(self) -> Json:
        """The report's own fields, and of its root what a list of runs shows."""
        root, opening = self._root, self._opening
        prompt = settled(root["data"].get("prompt", ""))
        return {
            "version": VERSION,
            "run_id": opening.run_id,
            "name": root["name"],
            "started_at": opening.started_at,
            "duration_ms": root["duration_ms"],
            "status": UNFINISHED if root["status"] == UNFINISHED else root["data"]["status"],
            "usage": root["data"].get("usage") or dict(self._spent),
            "content": opening.content,
            "root": {"name": root["name"], "data": {"prompt": prompt}},
        }

    def report(self) -> tuple[Json, bytes]:
        """The heading, and the whole report as JSON. This uses the tree up."""
        root, chats = self._root, []
        for node in nodes(root):
            is_new = node["path"] in self._begun
            if is_new and node["kind"] == "chat":
                chats.append(node)
            if node["status"] == UNFINISHED:
                if is_new:
                    node["duration_ms"] = _rounded(self._now - node["start_ms"])
                if root["status"] != UNFINISHED:
                    node["status"] = "cancelled"
        layout = Layout([chat["data"] for chat in chats], self._added, self._opening.earlier)
        for chat in chats:
            chat["data"] = layout.packed(chat["data"])
        heading = self.heading()
        parts = [encode(heading | {"root": Raw(b"")})[:-1]]
        _encode_tree(root, parts)
        for name, table in layout.tables.items():
            parts += f',"{name}":['.encode(), b",".join(table.rows), b"]"
        return heading, b"".join([*parts, b"}"])

    def _start(self, event: NodeStarted) -> None:
        # A path names one node of a run, and the same one after a resume.
        if node := self._nodes.get(event.path):
            _start_again(node, event.data)
        else:
            node = self._nodes[event.path] = {
                "kind": event.kind,
                "name": event.name,
                "path": event.path,
                "status": UNFINISHED,
                "start_ms": _rounded(self._now),
                "duration_ms": 0.0,
                "error": None,
                "data": event.data,
                "children": [],
            }
            if event.parent is None:
                self._root = node
            else:
                self._nodes.get(event.parent, self._root)["children"].append(node)
        self._begun.add(event.path)

    def _finish(self, event: NodeFinished) -> None:
        node, data = self._nodes[event.path], event.data
        took = self._now - node["start_ms"] if EARLIER_TRIES in node else event.duration_ms
        node["status"], node["error"] = event.status, event.error
        node["duration_ms"], node["data"] = _rounded(took), node["data"] | data
        # Until the run ends and gives its own account.
        if event.kind == "tool" and event.status != "paused":
            self._spent["tool_calls"] += 1
        elif event.kind == "chat" and not data.get("from_plugin"):
            self._spent["chat_calls"] += len(data.get(TRIES, [data]))
            for key in _AMOUNTS:
                self._spent[key] += data[key] if isinstance(data.get(key), int | float) else 0


def nodes(root: Json) -> Iterator[Json]:
    """`root` and every node under it, depth first."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node["children"])


def _start_again(node: Json, data: Json) -> None:
    """Set aside how the node's last try ended. It keeps its start, annotations and children."""
    had = node["data"]
    outcome = {key: had[key] for key in had if key in _OUTCOME or node["kind"] == "chat"}
    end_ms = _rounded(node["start_ms"] + node["duration_ms"])
    tried = {"status": node["status"], "end_ms": end_ms, "error": node["error"], "data": outcome}
    node.setdefault(EARLIER_TRIES, []).append(tried)
    kept = {key: had[key] for key in had if key not in outcome}
    node.update(status=UNFINISHED, error=None, data=kept | data)


def _encode_tree(node: Json, parts: list[bytes]) -> None:
    """A node at a time, so that the event loop's thread can take the interpreter's lock."""
    children = node.pop("children")
    parts.append(b'%b,"children":[' % encode_settled(node)[:-1])
    for index, child in enumerate(children):
        if index:
            parts.append(b",")
        _encode_tree(child, parts)
    parts.append(b"]}")


def _rounded(milliseconds: float) -> float:
    """To the microsecond, in a third of the time that `round(milliseconds, 3)` takes."""
    return round(milliseconds * 1000) / 1000
