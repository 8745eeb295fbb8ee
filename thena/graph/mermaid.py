"""A graph as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise
from typing import Any, NamedTuple

from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.steps import (
    Branch,
    Each,
    Loop,
    Parallel,
    Seq,
    Step,
    Workflow,
    check_step,
    identify,
)

_SHAPES = {
    "agent": '(["{}"])',
    "function": '["{}"]',
    "tool": '[["{}"]]',
    "choice": '{{{{"{}"}}}}',
    "fork": '[/"{}"\\]',
}
# Mermaid reads a label as Markdown and HTML, so only words, and what joins them, go unescaped.
_NOT_PLAIN = re.compile(r"[^\w ,.-]|(?<![^\W_])[_.-]|[_.-](?![^\W_])|(?<=direction) ")


def to_mermaid(step: Step[Any]) -> str:
    """The source of a Mermaid flowchart of `step`, with its agents' tools."""
    check_step("to_mermaid", step)
    chart = _Chart()
    chart.draw(step)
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

    def draw(self, step: Step[Any]) -> _Ends:
        match step:
            case Agent():
                return self._agent(step)
            case Seq():
                return self._in_order(step.steps)
            case Parallel():
                return self._fan(self._node("fork", "parallel"), [("", s) for s in step.steps])
            case Branch():
                routes = [(str(key), route) for key, route in step.routes.items()]
                default = [] if step.default is None else [("otherwise", step.default)]
                return self._fan(
                    self._node("choice", _name(step.select, "branch")), routes + default
                )
            case Loop():
                return self._loop(step)
            case Each():
                with self._box(f"each, {step.concurrency} at a time"):
                    return self.draw(step.step)
            case Workflow():
                with self._box(step.name):
                    return self.draw(step.step)
        node = self._node("function", _name(step, "function"))
        return _Ends(node, [node])

    def _agent(self, agent: Agent[Any]) -> _Ends:
        node = self._node("agent", agent.name)
        for tool in agent.tools:
            used = self._node("tool", tool.name)
            self._link([node], used, arrow="-.-")
            if isinstance(tool.fn, Delegation):
                self._link([used], self.draw(tool.fn.step).entry, arrow="-.->")
        return _Ends(node, [node])

    def _in_order(self, steps: Sequence[Step[Any]]) -> _Ends:
        drawn = [self.draw(step) for step in steps]
        for earlier, later in pairwise(drawn):
            self._link(earlier.exits, later.entry)
        return _Ends(drawn[0].entry, drawn[-1].exits)

    def _fan(self, start: str, routes: list[tuple[str, Step[Any]]]) -> _Ends:
        exits = []
        for label, step in routes:
            drawn = self.draw(step)
            self._link([start], drawn.entry, label)
            exits += drawn.exits
        return _Ends(start, exits)

    def _loop(self, loop: Loop[Any]) -> _Ends:
        limit = "" if loop.max_iterations is None else f", at most {loop.max_iterations}"
        with self._box(f"loop{limit}"):
            body = self._in_order(loop.steps)
            check = self._node("choice", _name(loop.until, "until"))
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


def _name(function: Any, if_anonymous: str) -> str:
    name = identify(function)[1]
    return if_anonymous if name == "<lambda>" else name


def _escape(label: str) -> str:
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", label)
