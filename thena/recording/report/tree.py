"""From a run's entries to its report, whether the run has ended or not."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Literal, TypeAlias, TypeVar

from msgspec import Raw, Struct, convert
from msgspec.json import encode
from msgspec.structs import asdict, replace

from thena.events import NodeFinished, NodeKind, NodeStarted, NodeStatus
from thena.recording.entries import TRIES, Added, Entry, Json, SharedMedia, unpriced_calls
from thena.recording.masking.values import encode_settled, settled
from thena.recording.report.dedupe import Layout
from thena.usage import Usage

VERSION = 1

# These belong to one try of a node, as does all of a chat's data.
_OUTCOME = {"limit", "result", "is_error", "status", "usage", "output", "iterations", "stopped_by"}
_OUTCOME |= {"traceback", "failed_at"}
_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost_usd")

_Status: TypeAlias = NodeStatus | Literal["unfinished"]
Branch = TypeVar("Branch")


class Try(Struct):
    """How a node had ended when a resume started it again."""

    status: _Status
    end_ms: float
    error: str | None
    data: Json


# The garbage collector passes these by, or a long run would lengthen each of its pauses.
class Node(Struct, kw_only=True, omit_defaults=True, gc=False):
    kind: NodeKind
    name: str
    path: str
    status: _Status
    start_ms: float
    duration_ms: float
    error: str | None
    data: Json
    earlier_tries: tuple[Try, ...] = ()
    children: list["Node"]

    def start_again(self, data: Json) -> None:
        """Set aside how the last try ended. The start, the annotations and the children stay."""
        outcome = {k: v for k, v in self.data.items() if k in _OUTCOME or self.kind == "chat"}
        end_ms = _rounded(self.start_ms + self.duration_ms)
        self.earlier_tries += (Try(self.status, end_ms, self.error, outcome),)
        self.data = {key: value for key, value in self.data.items() if key not in outcome} | data
        self.status, self.error = "unfinished", None


class Opening(Struct, omit_defaults=True):
    """What comes before a run's entries.

    `earlier` is the report that a resumed run continues. If there was none, it is `partial`.
    """

    version: int
    run_id: str
    started_at: str
    content: bool
    earlier: Json | None
    partial: bool = False


class Tree:
    """A run's nodes, which grow at a fixed cost for each entry."""

    def __init__(self, opening: Opening) -> None:
        self._opening, earlier = opening, opening.earlier
        self._nodes: dict[str, Node] = {}
        if earlier:
            self._root = convert(earlier["root"], Node)
            self._nodes = {node.path: node for node in self._walk()}
        # A root's own timer starts once its prompt is masked, so a child can end after it.
        ends = (node.start_ms + node.duration_ms for node in self._nodes.values())
        self._delay = self._now = max(earlier["duration_ms"], *ends) if earlier else 0.0
        self._added, self._media = Added(), SharedMedia()
        self._begun: set[str] = set()

    def grow(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._now = self._delay + entry.at_ms
            if added := entry.added:
                self._added.messages += self._media.read(added.messages)
                self._added.tools += added.tools
                self._added.histories += added.histories
            if entry.started:
                self._start(entry.started)
            if entry.finished and entry.finished.path in self._begun:
                self._finish(entry.finished)

    def heading(self) -> Json:
        """The report's own fields, and of its root what a list of runs shows."""
        root, opening = self._root, self._opening
        data = {"prompt": settled(root.data.get("prompt", "")), "limit": root.data.get("limit")}
        is_partial = opening.partial or (opening.earlier or {}).get("partial")
        return {
            "version": VERSION,
            "run_id": opening.run_id,
            "name": root.name,
            "started_at": opening.started_at,
            "duration_ms": root.duration_ms,
            "status": root.data.get("status", root.status),
            "usage": root.data.get("usage") or self._spent(),
            "content": opening.content,
            **({"partial": True} if is_partial else {}),
            "root": {"name": root.name, "error": root.error, "data": data},
        }

    def report(self) -> bytes:
        """The report as JSON. What a run leaves unfinished when it ends was cancelled."""
        chats = []
        for node in self._walk():
            if node.kind == "chat" and node.path in self._begun:
                chats.append(node.data)
            if node.status == "unfinished":
                if node.path in self._begun:
                    node.duration_ms = _rounded(self._now - node.start_ms)
                if self._root.status != "unfinished":
                    node.status = "cancelled"
        layout = Layout(chats, self._added, self._opening.earlier)
        parts = [encode(self.heading() | {"root": Raw(b"")})[:-1]]
        self._encode(self._root, layout, parts)
        for name, table in layout.tables.items():
            if table.rows or name != "files":  # A report without any reads as it always has.
                parts += f',"{name}":['.encode(), b",".join(table.rows), b"]"
        return b"".join([*parts, b"}"])

    def _encode(self, node: Node, layout: Layout, parts: list[bytes]) -> None:
        """A node at a time, so that the event loop's thread can take the interpreter's lock."""
        is_numbered = node.kind == "chat" and node.path in self._begun
        data = layout.packed(node.data) if is_numbered else node.data
        parts.append(encode_settled(replace(node, data=data, children=())).removesuffix(b"]}"))
        for index, child in enumerate(node.children):
            if index:
                parts.append(b",")
            self._encode(child, layout, parts)
        parts.append(b"]}")

    def _walk(self) -> Iterator[Node]:
        return _depth_first(self._root, attrgetter("children"))

    def _start(self, event: NodeStarted) -> None:
        self._begun.add(event.path)
        # A path names one node of a run, and the same one after a resume.
        if event.path in self._nodes:
            self._nodes[event.path].start_again(event.data)
            return
        node = self._nodes[event.path] = Node(
            kind=event.kind,
            name=event.name,
            path=event.path,
            status="unfinished",
            start_ms=_rounded(self._now),
            duration_ms=0.0,
            error=None,
            data=event.data,
            children=[],
        )
        if event.parent is None:
            self._root = node
        else:
            self._nodes.get(event.parent, self._root).children.append(node)

    def _finish(self, event: NodeFinished) -> None:
        node, data = self._nodes[event.path], event.data
        took = self._now - node.start_ms if node.earlier_tries else event.duration_ms
        node.status, node.error = event.status, event.error
        node.duration_ms, node.data = _rounded(took), node.data | data

    def _spent(self) -> Json:
        """What the calls that have ended used, until the run ends and gives its own account."""
        spent = asdict(Usage())
        for node in self._nodes.values():
            if node.status in ("unfinished", "paused"):
                continue
            spent["tool_calls"] += node.kind == "tool"
            if node.kind == "chat" and not node.data.get("from_plugin"):
                spent["chat_calls"] += len(node.data.get(TRIES, [node]))
                spent["unpriced_calls"] += unpriced_calls(node.data)
                for key in _AMOUNTS:
                    spent[key] += node.data.get(key) or 0
        return spent


def nodes(root: Json) -> Iterator[Json]:
    """A report's `root` and every node under it, depth first."""
    return _depth_first(root, itemgetter("children"))


def _depth_first(root: Branch, children: Callable[[Branch], list[Branch]]) -> Iterator[Branch]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def _rounded(milliseconds: float) -> float:
    """To the microsecond, in far less time than `round(milliseconds, 3)` takes."""
    return (milliseconds * 1000 + 0.5) // 1 / 1000
