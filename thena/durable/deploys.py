"""A stored run, fitted to a graph that a deploy has changed.

That takes each step that the run has reached, in the same place, and no new one behind it.
"""

from typing import Any

from thena.durable.format import Progress
from thena.durable.salvage import is_step, last_reply, reached
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.steps import Ask, Branch, Each, Loop, Step, Workflow, children, identify
from thena.runner.invocation import AS_TOOL
from thena.schema.shape import Mismatch

_SAVED_BY = {"reply1": Agent, "route": Branch, "items": Each, "verdict1": Loop, "question": Ask}


def refit(graph: Workflow[Any], progress: Progress) -> None:
    """Put `progress` in the graph's terms. A change that makes a resume wrong is a `Mismatch`."""
    if graph.name != progress.root:
        raise Mismatch(f"that was called {progress.root!r}, and this is {graph.name!r}")
    _Fitting(progress).step(graph, progress.root, may_lack=False)


class _Fitting:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._inside = progress, reached(progress)

    def step(self, step: Step[Any], path: str, *, may_lack: bool) -> None:
        """With `may_lack`, the run may have passed this place without a step that is here now."""
        names, steps, results = self._inside[path], children(step), self._progress.results
        if any(not isinstance(step, _SAVED_BY.get(name, object)) for name in names):
            raise Mismatch(f"{path} is another kind of step")
        if isinstance(step, Agent) and path not in results:
            self._calls(step, path)
        may_lack |= self._progress.values.get(path, {}).get("stopped", False)
        begun: dict[str, set[int]] = {}  # By iteration, which outside a loop is blank.
        for name in filter(is_step, names):
            position, _, its_name = name.partition(":")
            iteration, _, number = position.rpartition(".")
            index = 0 if isinstance(step, Each) else int(number)
            if isinstance(step, Branch):
                index = self._route(step, path, index, its_name)
            is_alike = index < len(steps) and identify(steps[index])[1] == its_name
            if asked := results.get(f"{path}/{name}/question"):  # Every `ask` has the same name.
                askers = [n for n, one in enumerate(steps) if getattr(one, "question", 0) == asked]
                is_alike &= index in askers or not askers
            if not is_alike or bool(iteration) != isinstance(step, Loop):
                raise Mismatch(f"the step at {path}/{name} is gone or has moved")
            begun.setdefault(iteration, set()).add(index)
            # While a loop goes on, a new step in its body counts from the present iteration.
            is_earlier = f"{path}/verdict{iteration}" in results and path not in results
            self.step(steps[index], f"{path}/{name}", may_lack=may_lack or is_earlier)
        for iteration, indexes in () if isinstance(step, Branch) else begun.items():
            for index in set(range(len(steps))) - indexes:
                new = identify(steps[index])[1]
                if path in results and not may_lack:
                    raise Mismatch(f"the run has passed {path}, where the step {new!r} is new")
                if f"{path}/verdict{iteration}" in results:
                    results[f"{path}/{iteration}.{index}:{new}"] = None

    def _route(self, branch: Branch[Any], path: str, index: int, name: str) -> int:
        """Where the route that was taken is now. Its step keeps the path that it had."""
        keys, key = [*map(str, branch.routes), "default"], self._progress.routes.get(path)
        if key is not None and keys[index : index + 1] != [key]:  # Version 1 saved no key.
            if key not in keys:
                raise Mismatch(f"the route {key!r} of {path} is gone")
            self._progress.moved[f"{path}/{keys.index(key)}:{name}"] = f"{path}/{index}:{name}"
            index = self._progress.results[f"{path}/route"] = keys.index(key)
        return index

    def _calls(self, agent: Agent[Any], path: str) -> None:
        reply, progress = last_reply(self._progress, path), self._progress
        if reply is None or callable(agent.tools):
            return
        for index, call in enumerate(reply.tool_calls):
            at, tool = f"{path}/tool{index}", agent._tools.get(call.name)
            if at in progress.results or f"{at}/outcome" in progress.results:
                continue
            if tool is None and (self._inside[at] or progress.begun.get(at)):
                raise Mismatch(f"the tool {call.name!r}, whose call at {at} is unfinished, is gone")
            graph = tool.fn.workflow if tool and isinstance(tool.fn, Delegation) else None
            for name in (name for name in self._inside[at] if name.startswith(f"{AS_TOOL}.")):
                if graph is None or graph.name != name.partition(":")[2]:
                    raise Mismatch(f"the tool {call.name!r} runs another step than {at}/{name}")
                self.step(graph, f"{at}/{name}", may_lack=False)
