"""A reply with no calls, or a hook's value in its place: stored, and shown to `after_response`."""

from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import OutputError
from thena.graph.agents import Agent
from thena.providers.base import Finish
from thena.runner.place import Place
from thena.text import masked, readable
from thena.values.messages import Message
from thena.values.results import Status, Turn


def is_answer(reply: Message, finish: Finish) -> bool:
    return not reply.tool_calls and finish == "stop" and bool(reply.content.strip())


async def answer(
    agent: Agent[Any], at: Place, reply: Message, finish: Finish, attempt: int
) -> str | None:
    """Store the reply. If `after_response` rejects it, take it back and say what to repair."""
    if not is_answer(reply, finish):
        if reply.content.strip() and (finish == "refusal" or agent.output_to == "history"):
            at.scope.history.append(reply)
        _conclude(at, reply, reply.content, "truncated" if finish == "length" else "unanswered")
        at.scope.fell_short = True
        return None
    value = agent._shape.read(reply.content) if agent._shape else reply.content
    if agent.after_response:
        return await at.recall(f"answer{attempt}", _vetted, agent, reply, value, attempt)
    _say(agent, at, reply, value, "done")
    return None


async def _vetted(
    agent: Agent[Any], reply: Message, value: Any, attempt: int, at: Place
) -> str | None:
    """The answer is stored for the hook to see, and stays only if the hook ends well."""
    scope, unvetted = at.scope, at.run.shared.controls.unvetted
    before = scope.output, scope.status, scope.last_turns
    filed = scope.filed.get(agent.name)
    unvetted[id(scope)] = reply, scope.output
    _say(agent, at, reply, value, "done")
    try:
        given = await at.hook("after_response", agent.after_response, value)
    except BaseException as rejection:
        if agent.output_to == "memory":
            scope.file(agent.name, filed)
        elif (index := _index_of_answer(at)) is not None:
            del scope.history[index]
        scope.output, scope.status, scope.last_turns = before
        if not isinstance(rejection, OutputError):
            raise
        if attempt > agent.output_retries:
            rejection.text = rejection.text or reply.content
            raise
        return wording.REJECTED.format(problem=masked(rejection, at.run.shared.redact))
    finally:
        del unvetted[id(scope)]
    if given is not None:
        _say(agent, at, replace(_spoken(agent, given), window=reply.window), given, "done")
    return None


def answer_with(agent: Agent[Any], at: Place, given: Any) -> None:
    """Take an answer that came from a hook, and not from the model."""
    message, at.record["output"] = _spoken(agent, given), given
    _say(agent, at, message, given, "done" if message.content.strip() else "unanswered")


def _spoken(agent: Agent[Any], given: Any) -> Message:
    return Message("assistant", readable(given), agent=agent.name)


def _say(agent: Agent[Any], at: Place, message: Message, output: Any, status: Status) -> None:
    """Put an answer in the memory or the history, in place of this turn's earlier one."""
    if agent.output_to == "memory":
        entry = wording.MEMORY_ENTRY.format(agent=agent.name, answer=message.content)
        at.scope.file(agent.name, entry)
    elif (earlier := _index_of_answer(at)) is not None:
        at.scope.history[earlier] = message
    else:
        at.scope.history.append(message)
    _conclude(at, message, output, status)


def _index_of_answer(at: Place) -> int | None:
    """Where the history holds this turn's answer, if it has given one."""
    for turn in at.scope.last_turns[-1:]:
        if turn.path == at.path and not turn.calls:
            for index in reversed(range(len(at.scope.history))):
                found = at.scope.history[index]
                if (found.role, found.agent, found.content) == ("assistant", turn.agent, turn.text):
                    return index
    return None


def _conclude(at: Place, reply: Message, output: Any, status: Status) -> None:
    turn = Turn(agent=at.name, path=at.path, text=reply.content, truncated=status == "truncated")
    at.scope.conclude(output, status, turn)
