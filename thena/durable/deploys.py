"""Whether a graph, which a deploy may have changed, can go on with a stored run.

It can if it has each step that the run has reached, in the same place, and no new one behind it.
"""

from collections.abc import Iterator
from typing import Any

from thena.durable.format import Progress
from thena.durable.salvage import is_step, last_reply, reached
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.outline import has_digest
from thena.graph.steps import Ask, Branch, Each, Loop, Step, Workflow, children, identify
from thena.runner.invocation import AS_TOOL

_SAVED_BY = {"reply1": Agent, "route": Branch, "items": Each, "verdict1": Loop, "question": Ask}


def misfit(graph: Workflow[Any], progress: Progress) -> str | None:
    """The first change that would make a resume wrong, if there is one."""
    if graph.name != progress.root:
        return f"that was called {progress.root!r}, and this is {graph.name!r}"
    if has_digest(graph, progress.shape):
        return None
    return next(_Comparison(progress).of_step(graph, progress.root), None)


class _Comparison:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._inside = progress, reached(progress)

    def of_step(self, step: Step[Any], path: str) -> Iterator[str]:
        names, steps, results = self._inside[path], children(step), self._progress.results
        if any(not isinstance(step, _SAVED_BY.get(name, object)) for name in names):
            yield f"{path} is another kind of step"
        if isinstance(step, Branch) and (key := self._progress.routes.get(path)) is not None:
            taken = [name.partition(":")[0] for name in filter(is_step, names)]
            keys = dict(enumerate(map(str, [*step.routes, "default"])))
            if any(keys.get(int(index)) != key for index in taken):
                yield f"the route {key!r} of {path} is gone or has moved"
        if isinstance(step, Agent) and path not in results:
            yield from self._of_calls(step, path)
        seen: dict[str, set[int]] = {}  # The steps that have begun, by iteration.
        for name in filter(is_step, names):
            position, _, its_name = name.partition(":")
            iteration, _, number = position.rpartition(".")
            index = 0 if isinstance(step, Each) else int(number)
            is_alike = index < len(steps) and identify(steps[index])[1] == its_name
            if not is_alike or bool(iteration) != isinstance(step, Loop):
                yield f"the step at {path}/{name} is gone or has moved"
                return
            seen.setdefault(iteration, set()).add(index)
            yield from self.of_step(steps[index], f"{path}/{name}")
        if not isinstance(step, Branch | Each) and not self._is_stopped(path):
            for iteration, indexes in seen.items():
                is_over = (f"{path}/verdict{iteration}" if iteration else path) in results
                if is_over and len(indexes) < len(steps):
                    yield f"{path} has a new step, in a place that the run has passed"

    def _is_stopped(self, path: str) -> bool:
        """After `ctx.stop`, a run passes steps by without beginning them."""
        while path and not self._progress.values.get(path, {}).get("stopped"):
            path = path.rpartition("/")[0]
        return bool(path)

    def _of_calls(self, agent: Agent[Any], path: str) -> Iterator[str]:
        reply, progress = last_reply(self._progress, path), self._progress
        for index, call in enumerate(
            reply.tool_calls if reply and not callable(agent.tools) else ()
        ):
            at, tool = f"{path}/tool{index}", agent._tools.get(call.name)
            if at in progress.results or f"{at}/outcome" in progress.results:
                continue
            if tool is None:
                if self._inside[at] or progress.begun.get(at):
                    yield f"the tool {call.name!r}, whose call at {at} is unfinished, is gone"
                continue
            graph = tool.fn.workflow if isinstance(tool.fn, Delegation) else None
            for name in (name for name in self._inside[at] if name.startswith(f"{AS_TOOL}.")):
                if graph and graph.name == name.partition(":")[2]:
                    yield from self.of_step(graph, f"{at}/{name}")
                else:
                    yield f"the tool {call.name!r} no longer runs the step at {at}/{name}"
