"""From a run's entries to its report, whether the run has ended or not."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

from msgspec import Raw, Struct, convert
from msgspec.json import decode
from msgspec.structs import asdict

from thena.events import NodeKind, NodeStatus
from thena.recording.entries import TRIES, Entry, Json, unpriced_calls
from thena.recording.masking.values import encode_settled, settled
from thena.recording.report.dedupe import Layout
from thena.usage import Usage

VERSION = 1

# These belong to one try of a node, as does all of a chat's data.
_OUTCOME = {"limit", "result", "is_error", "status", "usage", "output", "iterations", "stopped_by"}
_OUTCOME |= {"traceback", "failed_at"}
_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost_usd")
# A node with more children has them encoded one by one, so that other threads get their turn.
_FEW = 16
_LEAF: list["Node"] = []  # The children of every node that has none.

_Status: TypeAlias = NodeStatus | Literal["unfinished"]


class Try(Struct):
    """How a node had ended when a resume started it again."""

    status: _Status
    end_ms: float
    error: str | None
    data: Json


# The garbage collector passes these by, or a long run would lengthen each of its pauses.
class Node(Struct, omit_defaults=True, gc=False):
    kind: NodeKind
    name: str
    path: str
    status: _Status
    start_ms: float
    duration_ms: float
    error: str | None
    data: Json
    children: list["Node"]
    earlier_tries: tuple[Try, ...] = ()

    def opened(self) -> Json:
        """Its data, even if that has been put away as JSON."""
        data: Any = self.data
        return data if type(data) is dict else decode(data, type=dict)

    def start_again(self, data: Json) -> None:
        """Set aside how the last try ended. The start, the annotations and the children stay."""
        old = self.opened()
        outcome = {k: v for k, v in old.items() if k in _OUTCOME or self.kind == "chat"}
        end_ms = _rounded(self.start_ms + self.duration_ms)
        self.earlier_tries += (Try(self.status, end_ms, self.error, outcome),)
        self.data = {key: value for key, value in old.items() if key not in outcome} | data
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
        self._delay = self._now = 0.0
        if earlier:
            self._root = convert(earlier["root"], Node)
            self._nodes = {node.path: node for node in self._walk()}
            # In an older report, a child can end after the root.
            ends = (node.start_ms + node.duration_ms for node in self._nodes.values())
            self._delay = self._now = max(earlier["duration_ms"], *ends)
        self._layout = Layout(earlier)
        self._open: dict[str, Node] = {}
        self._chats: set[str] = set()  # Those whose data has numbers for the layout.

    def grow(self, entries: Iterable[Entry], *, put_away: bool = False) -> None:
        """`put_away` encodes the data of finished nodes, so the garbage collector sees none."""
        nodes, delay, now = self._nodes, self._delay, self._now
        for entry in entries:
            now = _rounded(delay + entry.at_ms) if delay else entry.at_ms
            if start := entry.started:
                kind, path, data = start.kind, start.path, start.data
                if node := nodes.get(path):  # A path names the same node after a resume.
                    node.start_again(data)
                else:
                    node = Node(kind, start.name, path, "unfinished", now, 0.0, None, data, _LEAF)
                    if start.parent is None:
                        self._root = node
                    elif (parent := nodes.get(start.parent, self._root)).children:
                        parent.children.append(node)
                    else:
                        parent.children = [node]
                self._open[path] = nodes[path] = node
            elif end := entry.finished:
                if entry.added:
                    self._layout.add(entry.added)
                    self._chats.add(end.path)
                if node := self._open.pop(end.path, None):
                    took = now - node.start_ms if node.earlier_tries else end.duration_ms
                    node.status, node.error, data = end.status, end.error, node.data | end.data
                    node.duration_ms = _rounded(took)
                    node.data = _raw(data) if put_away and node is not self._root else data
        self._now = now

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
            "usage": root.data.get("usage"),
            "content": opening.content,
            **({"partial": True} if is_partial else {}),
            "root": {"name": root.name, "error": root.error, "data": data},
        }

    def report(self) -> bytes:
        """The report as JSON, which uses the tree up. What a run left unfinished was cancelled."""
        nodes = self._walk()
        chats = [node for node in nodes if node.path in self._chats]
        self._layout.arrange(map(Node.opened, chats))
        for node in chats:
            node.data = _raw(self._layout.packed(node.opened()))
        for node in self._open.values():
            node.duration_ms = _rounded(self._now - node.start_ms)
        for node in reversed(nodes):
            if node.status == "unfinished" != self._root.status:
                node.status = "cancelled"
            if len(node.children) > _FEW:
                node.children = [*map(_raw, node.children)]
        usage = self._root.data.get("usage") or self._spent()
        document = encode_settled(self.heading() | {"usage": usage, "root": self._root})
        return b"".join([memoryview(document)[:-1], *self._layout.encoded(), b"}"])

    def _walk(self) -> list[Node]:
        found, pending = [], [self._root]
        while pending:
            found.append(node := pending.pop())
            pending += node.children[::-1]
        return found

    def _spent(self) -> Json:
        """What the calls that have ended used, until the run ends and gives its own account."""
        spent = asdict(Usage())
        for node in self._nodes.values():
            if node.status in ("unfinished", "paused"):
                continue
            spent["tool_calls"] += node.kind == "tool"
            if node.kind == "chat" and not (data := node.opened()).get("from_plugin"):
                spent["chat_calls"] += len(data.get(TRIES, [node]))
                spent["unpriced_calls"] += unpriced_calls(data)
                for key in _AMOUNTS:
                    spent[key] += data.get(key) or 0
        return spent


def nodes(root: Json) -> Iterator[Json]:
    """A report's `root` and every node under it, depth first."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node["children"])


def _raw(value: object) -> Any:
    return Raw(encode_settled(value))


def _rounded(milliseconds: float) -> float:
    """To the microsecond, in far less time than `round(milliseconds, 3)` takes."""
    return (milliseconds * 1000 + 0.5) // 1 / 1000
