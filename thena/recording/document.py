"""A run's tree as it grows, and the document that it becomes."""

from datetime import UTC, datetime
from time import perf_counter

from msgspec.structs import asdict

from thena.events import NodeFinished, NodeStarted
from thena.recording.masking import REPLIES, Json, error_type, is_label
from thena.recording.reading import VERSION, nodes
from thena.recording.tables import pack_chats
from thena.values.usage import Usage
from thena.values.wording import UNNAMED_TOOL

_OUTCOME = ("limit", "result", "is_error")  # These no longer hold once a node has run again.


class Draft:
    """Collects a run's masked events, at a fixed cost for each."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._nodes: dict[str, Json] = {}

    def start(self, event: NodeStarted) -> None:
        now = perf_counter()
        if event.parent is None:
            self._started_at, self._origin = datetime.now(UTC), now
        node = self._nodes[event.path] = {
            "kind": event.kind,
            "name": event.name,
            "path": event.path,
            "status": "cancelled",
            "start_ms": _rounded((now - self._origin) * 1000),
            "duration_ms": 0.0,
            "error": None,
            "data": event.data,
            "children": [],
        }
        if event.parent is None:
            self._root = node
        else:
            self._nodes[event.parent]["children"].append(node)

    def finish(self, event: NodeFinished) -> None:
        node = self._nodes[event.path]
        node["status"] = event.status
        node["duration_ms"] = _rounded(event.duration_ms)
        node["error"] = event.error
        node["data"] = node["data"] | event.data

    def document(self, earlier: Json | None, *, content: bool) -> Json:
        """The content of `report.json`, continuing an `earlier` one. It uses the draft up."""
        root = self._root
        document: Json = {
            "version": VERSION,
            "run_id": self.run_id,
            "name": root["name"],
            "started_at": self._started_at.isoformat(timespec="milliseconds"),
            "duration_ms": root["duration_ms"],
            "status": root["data"]["status"],
            "usage": root["data"].get("usage") or asdict(Usage()),
            "content": content and (earlier is None or earlier["content"]),
            "root": root,
            "messages": [],
            "tools": [],
            "images": [],
        }
        if earlier:
            document |= {key: earlier[key] for key in ("started_at", "messages", "tools", "images")}
        pack_chats([node for node in nodes(root) if node["kind"] == "chat"], document)
        if earlier:
            for node in nodes(root):
                node["start_ms"] = _rounded(node["start_ms"] + earlier["duration_ms"])
            _continue(earlier["root"], root)
            document["duration_ms"] = root["duration_ms"]
        if not document["content"]:
            _remove_content(document)
        return document


def _rounded(milliseconds: float) -> float:
    """To the microsecond, in a third of the time that `round(milliseconds, 3)` takes."""
    return round(milliseconds * 1000) / 1000


def _continue(earlier: Json, node: Json) -> None:
    """Give `node` the start, data and children that it had before the run was resumed."""
    end = node["start_ms"] + node["duration_ms"]
    node["start_ms"] = earlier["start_ms"]
    node["duration_ms"] = _rounded(end - earlier["start_ms"])
    if node["kind"] != "chat":
        kept = {key: value for key, value in earlier["data"].items() if key not in _OUTCOME}
        node["data"] = kept | node["data"]
    children = {child["path"]: child for child in earlier["children"]}
    for child in node["children"]:
        if child["path"] in children:
            _continue(children[child["path"]], child)
        children[child["path"]] = child
    node["children"] = list(children.values())


def _remove_content(document: Json) -> None:
    declared = {tool["name"] for tools in document["tools"] for tool in tools}
    for node in nodes(document["root"]):
        data = node["data"].items()
        node["data"] = {
            key: value for key, value in data if _is_structure(node["kind"], key, value)
        }
        if node["kind"] == "tool":
            node["error"] = None
            if node["name"] not in declared:
                node["name"] = UNNAMED_TOOL
        elif node["error"]:
            node["error"] = error_type(node["error"])
    document |= {"messages": [], "tools": [], "images": []}


def _is_structure(kind: str, key: str, value: object) -> bool:
    if (kind, key) in (("chat", "provider"), ("workflow", "usage")) or is_label(key, value):
        return True
    return isinstance(value, int | float) and key != "output" and key not in REPLIES
