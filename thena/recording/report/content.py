"""What `Report(content=False)` keeps: structure and numbers, and nobody's text."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from thena.recording.entries import REPLIES, Entry, Json
from thena.recording.masking.nodes import error_type, is_label
from thena.recording.report.dedupe import TABLES
from thena.recording.report.tree import nodes
from thena.wording import UNNAMED_TOOL

_STRUCTURE = {("chat", "provider"), ("workflow", "usage"), ("workflow", "failed_at")}


class WithoutContent:
    """Takes the text out of one run's entries, and out of the report that they continue."""

    def __init__(self, earlier: Json | None) -> None:
        self._offered: set[str] = set()  # Any other name of a tool is the model's own text.
        if earlier and earlier["content"]:
            self._note(earlier["tools"])
            earlier.update({name: [] for name in TABLES}, content=False)
            for node in nodes(earlier["root"]):
                for one in (*node.get("earlier_tries", ()), node):
                    one.update(self._bare(node["kind"], one))

    def entry(self, entry: Entry) -> Entry:
        if entry.added:
            self._note(entry.added.tools)
        started, finished = (
            event and replace(event, **self._bare(event.kind, asdict(event)))
            for event in (entry.started, entry.finished)
        )
        return Entry(entry.at_ms, None, started, finished)  # type: ignore[arg-type]

    def _note(self, tool_lists: Iterable[list[Json]]) -> None:
        self._offered.update(tool["name"] for tools in tool_lists for tool in tools)

    def _bare(self, kind: str, fields: Json) -> Json:
        """The fields of a node, a try or an event that must change."""
        data = {key: one for key, one in fields["data"].items() if _is_structure(kind, key, one)}
        bare: Json = {"data": data}
        if error := fields.get("error"):
            bare["error"] = None if kind == "tool" else error_type(error)
        if kind == "tool" and "name" in fields and fields["name"] not in self._offered:
            bare["name"] = UNNAMED_TOOL
        return bare


def _is_structure(kind: str, key: str, value: object) -> bool:
    if (kind, key) in _STRUCTURE or is_label(key, value):
        return True
    return isinstance(value, int | float) and key != "output" and key not in REPLIES
