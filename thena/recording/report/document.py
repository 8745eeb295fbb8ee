"""The `report.json` that a draft becomes.

It is encoded a node at a time. One call for a long run would hold the interpreter's lock
throughout, and so stall the event loop even from another thread.
"""

from io import BytesIO

from msgspec.json import encode
from msgspec.structs import asdict

from thena.recording.report.tree import Draft, rounded
from thena.recording.masking.nodes import REPLIES, Json, error_type, is_label
from thena.recording.reading import VERSION
from thena.recording.masking.values import encode_settled, settled
from thena.recording.report.dedupe import Tables
from thena.values.budget import Usage
from thena.wording import UNNAMED_TOOL

_OUTCOME = ("limit", "result", "is_error")  # These no longer hold once a node has run again.


class Document:
    """A run's report, which continues an `earlier` one if the run was resumed.

    Making it uses the draft up.

    Attributes:
        head: The fields that describe the whole run.
        root: The root node as it was encoded, without its children. So if the report keeps no
            content, it has none.
        encoded: The whole, as JSON.
    """

    def __init__(self, draft: Draft, earlier: Json | None, *, content: bool) -> None:
        content = content and (earlier is None or earlier["content"])
        self._draft, self._output = draft, BytesIO()
        self._delay = earlier["duration_ms"] if earlier else 0
        self._tables = Tables(draft.chats(), draft.held, earlier)
        self._declared = None if content else self._tables.tool_names()
        self.root = root = settled(self._node(0))
        started_at = draft.started_at.isoformat(timespec="milliseconds")
        status, usage = root["data"]["status"], root["data"].get("usage") or asdict(Usage())
        if earlier:
            self._continue(earlier["root"], root)
        self.head = {
            "version": VERSION,
            "run_id": draft.run_id,
            "name": root["name"],
            "started_at": earlier["started_at"] if earlier else started_at,
            "duration_ms": root["duration_ms"],
            "status": status,
            "usage": usage,
            "content": content,
        }
        self.encoded = self._encode()

    def _node(self, number: int) -> Json:
        node = self._draft.node(number)
        if self._delay:
            node["start_ms"] = rounded(node["start_ms"] + self._delay)
        if node["kind"] == "chat":
            self._tables.pack_chat(node["data"])
        return node

    def _continue(self, earlier: Json, node: Json) -> None:
        """Give `node` the start, data and children that it had before the run was resumed."""
        end = node["start_ms"] + node["duration_ms"]
        node["start_ms"] = earlier["start_ms"]
        node["duration_ms"] = rounded(end - earlier["start_ms"])
        if node["kind"] != "chat":
            kept = {key: value for key, value in earlier["data"].items() if key not in _OUTCOME}
            node["data"] = kept | node["data"]
        # A path names one node of a run, and the same one after a resume.
        children = {child["path"]: child for child in earlier["children"]}
        for child in map(self._node, node["children"]):
            if child["path"] in children:
                self._continue(children[child["path"]], child)
            children[child["path"]] = child
        node["children"] = list(children.values())

    def _encode(self) -> bytes:
        self._output.write(b'%b,"root":' % encode(self.head)[:-1])
        self._write_tree(self.root)
        for name in ("messages", "tools", "images"):
            rows = getattr(self._tables, name).rows if self.head["content"] else ()
            self._output.writelines((f',"{name}":['.encode(), b",".join(rows), b"]"))
        self._output.write(b"}")
        return self._output.getvalue()

    def _write_tree(self, node: Json) -> None:
        """Encode `node`, and leave in it only what was written."""
        write, children = self._output.write, node.pop("children")
        if self._declared is not None:
            _remove_content(node, self._declared)
        write(b'%b,"children":[' % encode_settled(node)[:-1])
        for index, child in enumerate(children):
            write(b"," if index else b"")
            self._write_tree(self._node(child) if isinstance(child, int) else child)
        write(b"]}")


def _remove_content(node: Json, declared_tools: set[str]) -> None:
    data = node["data"].items()
    node["data"] = {key: value for key, value in data if _is_structure(node["kind"], key, value)}
    if node["kind"] == "tool":
        node["error"] = None
        if node["name"] not in declared_tools:
            node["name"] = UNNAMED_TOOL
    elif node["error"]:
        node["error"] = error_type(node["error"])


def _is_structure(kind: str, key: str, value: object) -> bool:
    if (kind, key) in (("chat", "provider"), ("workflow", "usage")) or is_label(key, value):
        return True
    return isinstance(value, int | float) and key != "output" and key not in REPLIES
