"""An agent's turn: ask the model, then either run its calls or take its answer."""

from functools import partial
from itertools import count
from typing import Any, TypeAlias

from thena import wording
from thena.errors import BudgetError, DefinitionError, OutputError
from thena.graph.agents import Agent
from thena.graph.conversation import Scope
from thena.providers.base import Finish
from thena.runner.halts import raise_if_fatal, together
from thena.runner.model import chat
from thena.runner.place import Place
from thena.runner.tools import OUTCOME_UNKNOWN, call_tool
from thena.runner.transcript import NOT_RUN, result_message
from thena.schema.shape import Mismatch
from thena.text import described, readable
from thena.values.messages import Message, ToolResult
from thena.values.results import Status, Turn

# A model's reply, how it finished, the tools offered if not the agent's, and what to repair in it.
_Reply: TypeAlias = tuple[Message, Finish, list[str] | None, str | None]


async def take_turn(agent: Agent[Any], at: Place) -> None:
    if agent.run:
        last = at.scope.history[-1].content if at.scope.history else ""
        if (answer := await at.hook("run", agent.run, last)) is not None:
            _answer_with(agent, at, answer)
        return
    try:
        repairs: tuple[Message, ...] = ()
        for attempt in count(1):
            reply, finish, offered, repair = await at.recall(
                f"reply{attempt}", _ask, agent, repairs
            )
            if repair is None:
                break
            repairs += reply, Message("user", repair)
        if reply.tool_calls:
            await _act(agent, at, reply, finish, offered)
        else:
            await _answer(agent, at, reply, finish)
        at.record["output"] = at.scope.output
    except Exception as error:
        raise_if_fatal(error)
        if agent.on_error is None or isinstance(error, BudgetError):
            raise
        if (answer := await at.hook("on_error", agent.on_error, error)) is None:
            raise
        at.record["recovered_from"] = described(error)
        _answer_with(agent, at, answer)


async def _ask(agent: Agent[Any], repairs: tuple[Message, ...], at: Place) -> _Reply:
    """One model call. `repairs` are the invalid answers before it, each with what was wrong."""
    attempt, prompt = len(repairs) // 2 + 1, agent.prompt
    if agent.before_prompt:
        prompt = await at.recall(f"before_prompt{attempt}", _prompt, agent, attempt)
    said = await chat(agent, at, _messages(agent, prompt, at.scope, repairs), attempt)
    reply, finish = said.message, said.reply.finish
    try:
        if agent._shape and _is_answer(reply, finish):
            agent._shape.read(reply.content)
    except Mismatch as problem:
        if attempt <= agent.output_retries:
            return (
                reply,
                finish,
                None,
                wording.INVALID_OUTPUT.format(problem=problem.told(at.run.shared.redact)),
            )
        raise OutputError(
            f"agent {agent.name!r} gave no valid answer in {attempt} tries: {problem}. "
            "Raise output_retries, simplify the type, or use a stronger model.",
            text=reply.content,
        ) from None
    return reply, finish, said.offered, None


async def _prompt(agent: Agent[Any], attempt: int, at: Place) -> str:
    prompt = await at.hook(f"before_prompt{attempt}", agent.before_prompt, agent.prompt)
    if not isinstance(prompt, str | None):
        raise DefinitionError(f"agent {agent.name!r}: before_prompt must return a string.")
    return agent.prompt if prompt is None else str(prompt)


def _messages(
    agent: Agent[Any], system: str, scope: Scope, tail: tuple[Message, ...]
) -> tuple[Message, ...]:
    """One system message, the history, and what is said for this call alone."""
    if scope.memory:
        memory = wording.MEMORY.format(entries="\n".join(map(str, scope.memory)))
        system = f"{system}\n\n{memory}" if system else memory
    head = (Message("system", system),) if system else ()
    if scope.last_turns and not tail:
        last = scope.last_turns[-1]
        if not last.calls and last.failed and last.agent == agent.name:
            tail = (Message("user", wording.BLANK_REPLY),)  # Or it would be asked the same again.
    return (*head, *scope.history, *tail)


def _is_answer(reply: Message, finish: Finish) -> bool:
    return not reply.tool_calls and finish != "refusal" and bool(reply.content.strip())


async def _act(
    agent: Agent[Any], at: Place, reply: Message, finish: Finish, offered: list[str] | None
) -> None:
    """Run the reply's calls at once, and store it with their results in the order asked."""
    calls, begun = reply.tool_calls, at.run.shared.begun
    places = [at.child(f"tool{index}", "tool", call.name) for index, call in enumerate(calls)]
    finished: dict[int, ToolResult] = {}

    async def run_call(index: int) -> None:
        finished[index] = await places[index].do("tool", work, calls[index])
        begun.discard(places[index].path)

    def store() -> None:
        at.scope.history.append(reply)
        results, texts = [], []
        for index, call in enumerate(calls):
            if result := finished.get(index):
                texts.append(result.content)
            results.append(result or (OUTCOME_UNKNOWN if places[index].path in begun else NOT_RUN))
            at.scope.history.append(result_message(call, results[-1], agent.name))
        output = "\n".join(texts) if texts else at.scope.output
        status: Status = "truncated" if finish == "length" else "unanswered"
        _conclude(at, reply, output, status, tuple(results))

    work = partial(call_tool, agent, offered)
    try:
        await together(run_call, range(len(calls)), then=store, abandons=places)
    except Exception:
        if finished or any(place.path in begun for place in places):
            store()  # If `on_error` answers, the model must still learn what was done.
        raise


async def _answer(agent: Agent[Any], at: Place, reply: Message, finish: Finish) -> None:
    """Store a reply that has no calls. `after_response` sees it only if it is a whole answer."""
    status: Status = "truncated" if finish == "length" else "done"
    if not _is_answer(reply, finish):
        if reply.content.strip():
            at.scope.history.append(reply)
        _conclude(at, reply, reply.content, "unanswered" if status == "done" else status)
        at.scope.fell_short = True
        return
    value = agent._shape.read(reply.content) if agent._shape else reply.content
    _say(agent, at, reply, value, status)
    if agent.after_response and status == "done":
        answer = await at.hook("after_response", agent.after_response, value)
        if answer is not None:
            _say(agent, at, _spoken(agent, answer), answer, status)


def _answer_with(agent: Agent[Any], at: Place, answer: Any) -> None:
    """Take an answer that came from a hook, and not from the model."""
    message, at.record["output"] = _spoken(agent, answer), answer
    _say(agent, at, message, answer, "done" if message.content.strip() else "unanswered")


def _spoken(agent: Agent[Any], answer: Any) -> Message:
    return Message("assistant", readable(answer), agent=agent.name)


def _say(agent: Agent[Any], at: Place, message: Message, output: Any, status: Status) -> None:
    """Put an answer in the memory or the history, in place of this turn's earlier one."""
    history, last = at.scope.history, at.scope.last_turns[-1:]
    is_second = last and last[0].path == at.path and not last[0].calls
    said = (n for n in reversed(range(len(history))) if _is_text_of(last[0], history[n]))
    if agent.output_to == "memory":
        entry = wording.MEMORY_ENTRY.format(agent=agent.name, answer=message.content)
        at.scope.file(agent.name, entry)
    elif is_second and (earlier := next(said, None)) is not None:
        history[earlier] = message
    else:
        history.append(message)
    _conclude(at, message, output, status)


def _is_text_of(turn: Turn, message: Message) -> bool:
    return (message.role, message.agent, message.content) == ("assistant", turn.agent, turn.text)


def _conclude(
    at: Place, reply: Message, output: Any, status: Status, results: tuple[ToolResult, ...] = ()
) -> None:
    turn = Turn(
        agent=at.name,
        path=at.path,
        text=reply.content,
        calls=tuple(reply.tool_calls),
        results=results,
        truncated=status == "truncated",
    )
    at.scope.conclude(output, status)
    at.scope.last_turns = (turn,)
