"""A reply's tool calls: run at once, and stored with their results in the order asked."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.graph.agents import Agent
from thena.graph.tools import EditedResult
from thena.providers.base import Finish
from thena.runner.halts import together
from thena.runner.place import Place
from thena.runner.tools import OUTCOME_UNKNOWN, call_tool
from thena.runner.transcript import NOT_RUN, result_message
from thena.values.messages import Message, ToolCall, ToolResult
from thena.values.results import Status, Turn


async def act(
    agent: Agent[Any], at: Place, reply: Message, finish: Finish, offered: list[str] | None
) -> None:
    calls, work = reply.tool_calls, partial(call_tool, agent, offered)
    places: list[Place] = []
    for index, call in enumerate(calls):
        places.append(at.child(f"tool{index}", "tool", call.name))
    finished: dict[int, ToolResult] = {}

    async def run_call(index: int) -> None:
        finished[index] = await places[index].do("tool", work, calls[index])

    try:
        if len(calls) == 1:
            finished[0] = await places[0].do("tool", work, calls[0])
        else:
            for group in _groups(agent, calls):
                await together(run_call, group, abandons=places)
    except BaseException as error:
        has_begun = any(place.path in at.run.shared.begun for place in places)
        if finished or has_begun or not isinstance(error, Exception):
            _store(at, reply, finish, places, finished)  # If `on_error` answers, this still holds.
        raise
    _store(at, reply, finish, places, finished)


def _groups(agent: Agent[Any], calls: Sequence[ToolCall]) -> list[list[int]]:
    """The calls that may run at once, by index. A sequential one is a group of its own."""
    groups: list[list[int]] = [[]]
    for index, call in enumerate(calls):
        if (tool := agent._tools.get(call.name)) and tool.sequential:
            groups += [index], []
        else:
            groups[-1].append(index)
    return groups


def _store(
    at: Place, reply: Message, finish: Finish, places: list[Place], finished: dict[int, ToolResult]
) -> None:
    scope, begun, ran_tool = at.scope, at.run.shared.begun, False
    results, messages, texts = [], [], []
    for index, call in enumerate(reply.tool_calls):
        if has_begun := (path := places[index].path) in begun:
            begun.remove(path)
            ran_tool = True
        if result := finished.get(index):
            texts.append(result.content)
        elif has_begun and (edit := at.run.shared.notes.get(("edit", path))):
            result = EditedResult.of(OUTCOME_UNKNOWN, edit)
        if type(result) is EditedResult:
            calls = list(reply.tool_calls)
            calls[index] = replace(call, arguments=result.arguments)
            reply, result = replace(reply, tool_calls=tuple(calls)), result.told()
        results.append(result or (OUTCOME_UNKNOWN if has_begun else NOT_RUN))
        messages.append(result_message(call, results[-1], at.name))
    scope.history += reply, *messages
    turn = Turn(
        agent=at.name,
        path=at.path,
        text=reply.content,
        calls=tuple(reply.tool_calls),
        results=tuple(results),
        truncated=finish == "length",
        ran_tool=ran_tool,
    )
    status: Status = "truncated" if turn.truncated else "unanswered"
    scope.conclude("\n".join(texts) if texts else scope.output, status, turn)


def only_offered(reply: Message, offered: Collection[str]) -> Message:
    """The reply, with each call of another tool marked so that it never runs."""
    calls = [
        call if call.name in offered or call.error else replace(call, error=wording.NOT_OFFERED)
        for call in reply.tool_calls
    ]
    return replace(reply, tool_calls=tuple(calls))
