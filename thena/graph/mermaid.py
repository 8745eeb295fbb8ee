"""An outline as a Mermaid flowchart."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise, repeat
from typing import NamedTuple

from thena.graph.outline import Outline

_SHAPES = {
    "agent": '(["{}"])',
    "function": '["{}"]',
    "tool": '[["{}"]]',
    "choice": '{{{{"{}"}}}}',
    "fork": '[/"{}"\\]',
}
# Mermaid reads a label as Markdown and HTML, so only words, and what joins them, go unescaped.
_NOT_PLAIN = r"[^\w ,.-]|(?<![^\W_])[_.-]|[_.-](?![^\W_])|(?<=direction) "
_MOST_LINES_REDRAWN = 20


def flowchart(outline: Outline) -> str:
    chart = _Chart()
    chart.draw(outline)
    return "\n".join(("flowchart TD", *chart.nodes, *chart.arrows))


class _Ends(NamedTuple):
    """The node where a step is entered, and those where it is left."""

    entry: str
    exits: list[str]


class _Chart:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        # Arrows come last, since naming a node inside a subgraph would move it there.
        self.arrows: list[str] = []
        self._ids = (f"n{number}" for number in count(1))
        self._indent = "  "
        self._large: dict[Outline, str] = {}  # The entry of each step that is drawn only once.

    def draw(self, step: Outline) -> _Ends:
        if step in self._large:
            node = self._node("function", f"the same {step.name}")
            self._link([node], self._large[step], arrow="-.->")
            return _Ends(node, [node])
        before = len(self.nodes)
        ends = self._in_full(step)
        if len(self.nodes) - before > _MOST_LINES_REDRAWN:
            self._large[step] = ends.entry
        return ends

    def _in_full(self, step: Outline) -> _Ends:
        match step.kind:
            case "agent":
                return self._agent(step)
            case "function":
                node = self._node("function", _unless_anonymous(step.name, "function"))
                return _Ends(node, [node])
            case "parallel":
                return self._fan(self._node("fork", "parallel"), step.steps, repeat(""))
            case "branch":
                choice = self._node("choice", _unless_anonymous(step.decider, "branch"))
                return self._fan(choice, step.steps, (*step.routes, "otherwise"))
            case "loop":
                return self._loop(step)
            case "each" | "workflow":
                with self._box(f"each, {step.limit} at a time" if step.limit else step.name):
                    return self._in_order(step.steps)
        return self._in_order(step.steps)

    def _agent(self, agent: Outline) -> _Ends:
        node = self._node("agent", agent.name)
        for name, delegate in agent.tools.items():
            used = self._node("tool", name)
            self._link([node], used, arrow="-.-")
            if delegate:
                self._link([used], self.draw(delegate).entry, arrow="-.->")
        return _Ends(node, [node])

    def _in_order(self, steps: Sequence[Outline]) -> _Ends:
        drawn = [self.draw(step) for step in steps]
        for earlier, later in pairwise(drawn):
            self._link(earlier.exits, later.entry)
        return _Ends(drawn[0].entry, drawn[-1].exits)

    def _fan(self, start: str, steps: Sequence[Outline], labels: Iterable[str]) -> _Ends:
        exits = []
        for step, label in zip(steps, labels, strict=False):
            drawn = self.draw(step)
            self._link([start], drawn.entry, label)
            exits += drawn.exits
        return _Ends(start, exits)

    def _loop(self, loop: Outline) -> _Ends:
        with self._box(f"loop, at most {loop.limit}" if loop.limit else "loop"):
            body = self._in_order(loop.steps)
            check = self._node("choice", _unless_anonymous(loop.decider, "until"))
        self._link(body.exits, check)
        self._link([check], body.entry, "again")
        return _Ends(body.entry, [check])

    def _node(self, shape: str, label: str) -> str:
        node = next(self._ids)
        self.nodes.append(f"{self._indent}{node}{_SHAPES[shape].format(_escape(label))}")
        return node

    def _link(self, sources: list[str], target: str, label: str = "", arrow: str = "-->") -> None:
        caption = f'|"{_escape(label)}"|' if label else ""
        self.arrows += (f"  {source} {arrow}{caption} {target}" for source in sources)

    @contextmanager
    def _box(self, title: str) -> Iterator[None]:
        outer, self._indent = self._indent, self._indent + "  "
        self.nodes.append(f'{outer}subgraph {next(self._ids)} ["{_escape(title)}"]')
        yield
        self.nodes.append(f"{outer}end")
        self._indent = outer


def _unless_anonymous(name: str, otherwise: str) -> str:
    return otherwise if name == "<lambda>" else name


def _escape(label: str) -> str:
    return re.sub(_NOT_PLAIN, lambda found: f"#{ord(found[0])};", label)
