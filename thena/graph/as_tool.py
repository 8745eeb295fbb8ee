"""A step offered to a model as a tool, and the walk of a graph that has such tools."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from thena import wording
from thena.graph.agents import Agent
from thena.graph.context import RunContext
from thena.graph.outline import Outlined, outline_of
from thena.graph.steps import Step, as_workflow, children
from thena.graph.tools import Tool, tool
from thena.text import readable
from thena.values.attachments import as_message
from thena.values.messages import ToolResult
from thena.values.results import RunResult


class Delegation(Outlined):
    """The function of an `as_tool`. Unlike a tool's own code, the runner can resume it."""

    def __init__(self, step: Step[Any]) -> None:
        self.step = step
        self.workflow = as_workflow("as_tool", step)
        self._outline = outline_of(step)

    async def __call__(self, prompt: str, ctx: RunContext) -> ToolResult:
        result = await ctx.run(self.workflow, prompt)
        if _ended_well(result):
            answer = _answer(result)
            if answer.content.strip() or answer.images or answer.files:
                return answer
        words = wording.NO_ANSWER.format(name=self.workflow.name, status=result.status)
        return ToolResult(words, is_error=True)


def _answer(result: RunResult[Any]) -> ToolResult:
    """The run's output with its media, or with those of the results that stand for it."""
    said = [as_message(result.output, readable)]
    if result._last_status == "unanswered":
        said += reversed([*takewhile(lambda last: last.role == "tool", reversed(result.history))])
    images, files = (i for m in said for i in m.images), (f for m in said for f in m.files)
    return ToolResult(said[0].content, images=[*images], files=[*files])


def _ended_well(result: RunResult[Any]) -> bool:
    """A run may also be stopped on its answer, or on a tool's result that stands for one."""
    if result.status != "stopped":
        return result.status == "done"
    if result._last_status == "unanswered":
        return not any(last.is_error or last.role == "assistant" for last in result.history[-1:])
    return result._last_status == "done"


def as_tool(step: Step[Any], name: str, description: str) -> Tool[..., Any]:
    """A tool that takes `prompt`, runs `step` on a history of its own, and returns its answer.

    A run that ends without an answer is an error result.

    If a tool stops the nested run, that tool's result is the answer. Media in the output are passed
    on.
    """
    return tool(Delegation(step), name=name, description=description)


def walk(root: Step[Any]) -> Iterator[Step[Any]]:
    """Each distinct step of a graph, parents first, those behind `as_tool` included."""
    pending, seen = [root], set()
    while pending:
        if id(step := pending.pop()) not in seen:
            seen.add(id(step))
            yield step
            tools = step._tools.values() if isinstance(step, Agent) else ()
            delegates = [tool.fn.step for tool in tools if isinstance(tool.fn, Delegation)]
            pending += reversed((*children(step), *delegates))
