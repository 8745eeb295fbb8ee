"""Two reports lined up: a row for each place that either run came to."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from thena.prefixes import down_to
from thena.recording.entries import Json
from thena.recording.report.dedupe import whole_message
from thena.testing.fingerprints import canonical
from thena.testing.recorded import NESTED_RUN

# Ids, amounts, and how a call was carried or a run began: none of it is what the run did.
_UNCOUNTED = {"call_id", "source", "usage", "forked_from", "forked_at", "inherited"}
_UNCOUNTED |= {"traceback", "failed_at"}
_OF_A_MESSAGE = ("role", "content", "is_error", "images", "files")


class Run:
    """One report. `texts` has each of its messages as it is compared."""

    def __init__(self, report: Json) -> None:
        self.report = report
        self.messages = [_said(whole_message(report, n)) for n in range(len(report["messages"]))]
        self.texts = [*map(canonical, self.messages)]
        self._inherited = set[str]()

    def inherit_from(self, other: "Run") -> None:
        """A fork that could not copy the other's report lists the paths that it took over."""
        data = self.report["root"]["data"]
        if data.get("forked_from") == other.report["run_id"]:
            self._inherited = set(data.get("inherited", ()))

    def has_inherited(self, node: Json | None) -> bool:
        if not (node and self._inherited):
            return False
        return not self._inherited.isdisjoint(down_to(node["path"]))

    def fields(self, node: Json | None) -> Json:
        """What counts of a node. A chat's `messages` are left as ranges of the report's table."""
        if node is None:
            return {}
        data = node["data"]
        ending = {"status": data.get("status", node["status"]), "error": node["error"]}
        if node["kind"] != "chat":
            counted = {key: value for key, value in data.items() if key not in _UNCOUNTED}
            return {"name": node["name"], "kind": node["kind"]} | counted | ending
        fields: Json = {"model": data.get("model")} | data.get("request", {})
        if "tools" in fields:
            fields["tools"] = self.report["tools"][fields["tools"]]
        if data.get("reply") is not None:
            fields["reply"] = self.messages[data["reply"]]
        if not self.report["content"]:  # They are all that is left of the text.
            fields |= {key: data.get(key) for key in ("input_tokens", "output_tokens")}
        return fields | {"finish": data.get("finish")} | ending

    def sent(self, ranges: list[list[int]] | None) -> list[bytes]:
        return [*chain.from_iterable(self.texts[start:end] for start, end in ranges or ())]


class Row(Struct, eq=False):
    """A node of each run, or of only one. `changed` names its own fields that differ."""

    a: Json | None
    b: Json | None
    changed: list[str]
    children: list["Row"]
    differs: bool

    @property
    def node(self) -> Json:
        return self.a or self.b or {}

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Row"]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)

    def parting(self) -> "Row":
        """The deepest row under this differing one at which the runs first part."""
        differing = [child for child in self.children if child.differs]
        if not (self.a and self.b and differing) or {"route", "kind"} & set(self.changed):
            return self
        if "cancelled" in differing[0]._statuses():  # A later sibling's failure may be the cause.
            differing.sort(key=lambda child: "error" not in child._statuses())
        return differing[0] if self._has_moved(differing[0]) else differing[0].parting()

    def _has_moved(self, child: "Row") -> bool:
        """Whether a step was put in or taken out there, so that the row pairs unrelated steps."""
        if not (child.a and child.b and "name" in child.changed):
            return False
        ours, theirs = (
            [one["name"] for one in side["children"]] for side in (self.a, self.b) if side
        )
        return child.a["name"] in theirs or child.b["name"] in ours

    def _statuses(self) -> list[str]:
        return [node["status"] for node in (self.a, self.b) if node]


def lined_up(one: Run, other: Run, a: Json | None, b: Json | None) -> Row:
    pairs = (
        (x, y)
        for x, y in _pairs(a, b)
        if (x and y) or not (other.has_inherited(x) or one.has_inherited(y))
    )
    children = [lined_up(one, other, *pair) for pair in pairs]
    if not (a and b):
        return Row(a, b, [], children, differs=True)
    old, new = one.fields(a), other.fields(b)

    def is_same(key: str) -> bool:
        if key == "messages" and a["kind"] == b["kind"] == "chat":
            return one.sent(old.get(key)) == other.sent(new.get(key))
        return canonical(old.get(key)) == canonical(new.get(key))

    changed = [key for key in old | new if not is_same(key)]
    return Row(a, b, changed, children, bool(changed) or any(row.differs for row in children))


def _said(message: Json) -> Json:
    said = {key: message[key] for key in _OF_A_MESSAGE if message.get(key)}
    if calls := message.get("tool_calls"):
        said["tool_calls"] = [
            {key: call.get(key) for key in ("name", "arguments")} for call in calls
        ]
    return said


def _pairs(a: Json | None, b: Json | None) -> list[tuple[Json | None, Json | None]]:
    """The children of two nodes, matched by position.

    Nested runs are numbered as they happen to start, so those with one prompt are matched first.
    """
    ours, theirs = _positioned(a), _positioned(b)
    partners: dict[int, Json] = {}
    for by_prompt in (True, False):
        waiting = defaultdict[object, deque[int]](deque)
        for index, (position, node) in enumerate(ours):
            if index not in partners:
                waiting[position, by_prompt and _task(node)].append(index)
        unmatched = []
        for position, node in theirs:
            if queue := waiting[position, by_prompt and _task(node)]:
                partners[queue.popleft()] = node
            else:
                unmatched.append((position, node))
        theirs = unmatched
    rows: list[tuple[str, Json | None, Json | None]]
    rows = [(position, node, partners.get(n)) for n, (position, node) in enumerate(ours)]
    rows += [(position, None, node) for position, node in theirs]
    # Steps, and a turn's calls, take the order of the graph. A hook's runs stay where they began.
    placed = iter(sorted((row for row in rows if row[0][-1] != "."), key=lambda r: _order(r[0])))
    return [(row if row[0][-1] == "." else next(placed))[1:] for row in rows]


def _positioned(node: Json | None) -> list[tuple[str, Json]]:
    """Each child with its path from `node`, less the names and a nested run's number."""

    def position(path: str) -> str:
        if nested := NESTED_RUN.match(f"/{path}"):
            return f"{nested[1]}."
        return "/".join(re.findall(r"(?:^|/)(\d+(?:\.\d+)?):", path)) or path

    start = len(node["path"]) + 1 if node else 0
    return [(position(one["path"][start:]), one) for one in (node["children"] if node else ())]


def _task(node: Json) -> bytes:
    return canonical([node["name"], node["data"].get("prompt")])


def _order(position: str) -> tuple[bool, list[int]]:
    return position.startswith("tool"), [*map(int, re.findall(r"\d+", position))]
