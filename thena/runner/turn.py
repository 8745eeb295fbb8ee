"""An agent's turn, in phases: ask the model, then either run its calls or take its answer."""

import asyncio
from functools import partial
from typing import Any

from thena import wording
from thena.errors import BudgetError, DefinitionError, OutputError
from thena.graph.agents import Agent
from thena.graph.conversation import Scope
from thena.runner.frames import TurnFrame
from thena.runner.halts import Halt, raise_if_fatal, together
from thena.runner.model import chat, say_at_once
from thena.runner.place import Node
from thena.runner.tools import Call
from thena.runner.transcript import result_message
from thena.schema.shape import Mismatch
from thena.text import readable
from thena.values.messages import Message, ToolResult
from thena.values.results import Status, Turn

_STATUS: dict[str, Status] = {"stop": "done", "length": "truncated", "refusal": "unanswered"}


async def take_turn(agent: Agent[Any], node: Node) -> None:
    frame = node.keep(TurnFrame())
    if agent.run:
        last = node.scope.history[-1].content if node.scope.history else ""
        if (answer := await node.call("run", agent.run, last)) is not None:
            _answer_for(agent, node, frame, answer)
        return
    try:
        reply = frame.reply or await _ask(agent, node, frame)
        if reply.tool_calls:
            await _act(agent, node, frame, reply)
        else:
            await _answer(agent, node, frame, reply)
    except Exception as error:
        raise_if_fatal(error)
        if agent.on_error is None or isinstance(error, BudgetError):
            raise
        if (answer := await node.call("on_error", agent.on_error, error)) is None:
            raise
        node.record["recovered_from"] = f"{type(error).__name__}: {error}"
        _answer_for(agent, node, frame, answer)


async def _ask(agent: Agent[Any], node: Node, frame: TurnFrame) -> Message:
    """Call the model until it gives a reply that can be used: once, unless it needs repair."""
    while frame.reply is None:
        attempt = len(frame.repairs) // 2 + 1
        if agent.before_prompt and frame.prompt is None:
            prompt = await node.call(f"before_prompt{attempt}", agent.before_prompt, agent.prompt)
            if not isinstance(prompt, str | None):
                raise DefinitionError(f"agent {agent.name!r}: before_prompt must return a string.")
            frame.prompt = agent.prompt if prompt is None else prompt
        reply, frame.finish = await chat(agent, node, _messages(agent, node.scope, frame), attempt)
        frame.prompt = None
        if problem := agent._shape and _why_invalid(agent, frame, reply):
            if attempt > agent.output_retries:
                raise OutputError(
                    f"agent {agent.name!r} gave no valid answer in {attempt} tries: {problem}. "
                    "Raise output_retries, simplify the type, or use a stronger model.",
                    text=reply.content,
                )
            frame.repairs += reply, Message("user", wording.INVALID_OUTPUT.format(problem=problem))
        else:
            frame.reply = reply
    return frame.reply


def _messages(agent: Agent[Any], scope: Scope, frame: TurnFrame) -> tuple[Message, ...]:
    """One system message, the history, and what is said for this call alone."""
    system = agent.prompt if frame.prompt is None else frame.prompt
    if scope.memory:
        memory = wording.MEMORY.format(entries="\n".join(map(str, scope.memory)))
        system = f"{system}\n\n{memory}" if system else memory
    head = (Message("system", system),) if system else ()
    tail = frame.repairs
    if scope.last_turns and not tail:
        last = scope.last_turns[-1]
        if not last.calls and last.failed and last.agent == agent.name:
            tail = (Message("user", wording.BLANK_REPLY),)  # Or it would be asked the same again.
    return (*head, *scope.history, *tail)


def _is_answer(frame: TurnFrame, reply: Message) -> bool:
    return not reply.tool_calls and frame.finish != "refusal" and bool(reply.content.strip())


def _value(agent: Agent[Any], reply: Message) -> Any:
    return agent._shape.read(reply.content) if agent._shape else reply.content


def _why_invalid(agent: Agent[Any], frame: TurnFrame, reply: Message) -> str | None:
    try:
        if _is_answer(frame, reply):
            _value(agent, reply)
    except Mismatch as problem:
        return str(problem)
    return None


async def _act(agent: Agent[Any], node: Node, frame: TurnFrame, reply: Message) -> None:
    """Run the reply's calls at once, and store it with their results in the order asked."""
    calls = [Call(agent, node, index, call) for index, call in enumerate(reply.tool_calls)]
    try:
        if len(calls) == 1:
            await calls[0].run()
        else:
            nodes = [call.node for call in calls]
            await together(lambda index: calls[index].run(), len(calls), abandons=nodes)
    except (Halt, asyncio.CancelledError):
        node.run.salvage.append(partial(_store, node, frame, reply, calls))
        raise
    _store(node, frame, reply, calls)


def _store(node: Node, frame: TurnFrame, reply: Message, calls: list[Call]) -> None:
    history, results, texts = node.scope.history, [], []
    history.append(reply)
    for call in calls:
        result = call.result
        history.append(result_message(call.asked, result, node.name))
        results.append(result)
        if call.frame.final:
            texts.append(result.content)
    status: Status = "truncated" if frame.finish == "length" else "unanswered"
    output = "\n".join(texts) if texts else node.scope.output
    _conclude(node, reply, output, status, tuple(results))


async def _answer(agent: Agent[Any], node: Node, frame: TurnFrame, reply: Message) -> None:
    """Store a reply that has no calls. `after_response` sees it only if it is an answer."""
    status = _STATUS[frame.finish]
    if not _is_answer(frame, reply):
        if reply.content.strip():
            node.scope.history.append(reply)
        _conclude(node, reply, reply.content, "unanswered" if status == "done" else status)
        return
    if frame.said is None:
        _say(agent, node, frame, reply, _value(agent, reply), status)
    if agent.after_response:
        answer = await node.call("after_response", agent.after_response, node.scope.output)
        if answer is not None:
            _say(agent, node, frame, _spoken(agent, answer), answer, status)


def _answer_for(agent: Agent[Any], node: Node, frame: TurnFrame, answer: Any) -> None:
    """Take an answer that came from a hook, and not from the model."""
    message = _spoken(agent, answer)
    say_at_once(node, agent.name, message.content)
    _say(agent, node, frame, message, answer, "done" if message.content.strip() else "unanswered")


def _spoken(agent: Agent[Any], answer: Any) -> Message:
    return Message("assistant", readable(answer), agent=agent.name)


def _say(
    agent: Agent[Any], node: Node, frame: TurnFrame, message: Message, output: Any, status: Status
) -> None:
    """Put an answer in the memory or the history, in place of this turn's earlier one."""
    history = node.scope.history
    if agent.output_to == "memory":
        entry = wording.MEMORY_ENTRY.format(agent=agent.name, answer=message.content)
        node.scope.file(agent.name, entry)
    elif frame.said is not None and frame.said in reversed(history):
        history[-1 - history[::-1].index(frame.said)] = message
    else:
        history.append(message)
    frame.said = message
    _conclude(node, message, output, status)


def _conclude(
    node: Node, reply: Message, output: Any, status: Status, results: tuple[ToolResult, ...] = ()
) -> None:
    turn = Turn(
        agent=node.name,
        path=node.path,
        text=reply.content,
        calls=tuple(reply.tool_calls),
        results=results,
        truncated=status == "truncated",
    )
    node.scope.output, node.scope.status, node.scope.last_turns = output, status, (turn,)
    node.record["output"] = output
