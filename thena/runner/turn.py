"""An agent's turn: ask the model, then either run its calls or take its answer."""

from typing import Any, TypeAlias

from thena import wording
from thena.errors import BudgetError, DefinitionError, OutputError
from thena.graph.agents import Agent, equipped
from thena.graph.conversation import Scope
from thena.providers.base import Finish, Provider
from thena.runner.answers import answer, answer_with, is_answer
from thena.runner.calls import act, only_offered
from thena.runner.halts import FellShort, raise_if_fatal
from thena.runner.model import chat, made_provider
from thena.runner.place import Place
from thena.schema.shape import Mismatch
from thena.text import described
from thena.values.messages import Message

# A model's reply, how it finished, the tools offered if not the agent's, and what to repair in it.
_Reply: TypeAlias = tuple[Message, Finish, list[str] | None, str | None]


async def take_turn(agent: Agent[Any], at: Place) -> None:
    if agent.run:
        last = at.scope.history[-1].content if at.scope.history else ""
        if (given := await at.hook("run", agent.run, last)) is not None:
            answer_with(agent, at, given)
        end_if_short(at)
        return
    n = 0
    try:
        if callable(agent.tools):  # Tools can't be stored, so a resume asks for them again.
            agent = equipped(agent, await at.hook("tools", agent.tools))
        repairs: tuple[Message, ...] = ()
        while True:
            n += 1
            reply, finish, offered, repair = await at.recall(f"reply{n}", _ask, agent, repairs)
            if reply.tool_calls:
                await act(agent, at, reply, finish, offered)
            elif repair is None:
                repair = await answer(agent, at, reply, finish, n)
            if repair is None:
                break
            repairs += reply, Message("user", repair)
        at.record["output"] = at.scope.output
    except Exception as error:
        raise_if_fatal(error)
        if agent.on_error is None or isinstance(error, BudgetError):
            raise
        if not n and f"{at.path}/reply1" in at.run.shared.finished:
            raise  # An answer would take the place of the calls from before the resume.
        if (given := await at.hook("on_error", agent.on_error, error)) is None:
            raise
        at.record["recovered_from"] = described(error)
        answer_with(agent, at, given)
    end_if_short(at)


def end_if_short(at: Place) -> None:
    """Work that fell short feeds no later step. In a loop's body, the loop may yet mend it."""
    if at.scope.fell_short and not (at.parent and at.parent.iteration.number):
        raise FellShort(at.scope.status)


async def _ask(agent: Agent[Any], repairs: tuple[Message, ...], at: Place) -> _Reply:
    """One model call. `repairs` are the invalid answers before it, each with what was wrong."""
    attempt, prompt = len(repairs) // 2 + 1, agent.prompt
    if at.inbox:
        await at.recall(f"inbox{len(at.scope.history)}", hear)
    if agent.before_prompt:
        prompt = await at.recall(f"before_prompt{attempt}", _prompt, agent, attempt)
    messages = _messages(agent, prompt, at.scope, repairs)
    provider: Any = at.run.shared.provider or agent.provider
    if callable(provider) and not isinstance(provider, Provider):  # The first test is cheaper.
        provider = await made_provider(agent, at)
    said = await chat(agent, provider, at, messages, attempt)
    reply, finish = said.message, said.reply.finish
    if repairs or callable(agent.tools):  # After a resume, a function may give other tools.
        reply = only_offered(reply, agent._tools if attempt == 1 else ())
    try:
        if agent._shape and is_answer(reply, finish):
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


async def hear(at: Place) -> None:
    """Take the messages that the user has sent into this conversation."""
    inbox = at.inbox
    at.record[f"heard_{len(at.scope.history)}"] = [message.content for message in inbox]
    at.scope.history += inbox
    inbox.clear()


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
