"""A model as a scorer."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from thena import wording
from thena.app.app import App
from thena.errors import DefinitionError
from thena.evals.cases import Case
from thena.graph.agents import Agent
from thena.providers.base import Provider
from thena.text import as_text, readable
from thena.usage import Usage
from thena.values.messages import user_message
from thena.values.results import RunResult


class Judgement(Struct):
    reason: str
    passed: bool


class Hearing(Struct):
    """What the judges of one scorer said and spent, even if a user's function wraps them."""

    reasons: list[str] = []
    usage: Usage = Usage()


hearing: ContextVar[Hearing] = ContextVar("thena hearing")


def judge(
    model: Provider | str, question: str
) -> Callable[[RunResult[Any], Case], Awaitable[bool]]:
    """A scorer that asks a model a question about each answer. A yes is a pass.

    The model reads the case's prompt, its `expected` if it has one, and the answer. A reply that
    is no verdict is sent back for repair, and after that the scorer raises `OutputError`.
    """
    if not isinstance(question, str) or not question.strip():
        raise DefinitionError('judge takes a model and a question, as in "Is it polite?".')
    agent = Agent("judge", model, wording.JUDGE, output=Judgement)

    async def score(result: RunResult[Any], case: Case) -> bool:
        task, heard = user_message(case.prompt), hearing.get(Hearing())
        expected = {} if case.expected is None else {"expected": readable(case.expected)}
        exhibit = as_text({"task": task.content, **expected, "answer": result.text})
        async with App(agent) as app:
            try:
                ruling = await app.run([exhibit, question, *task.images, *task.files])
            finally:
                heard.usage += app.usage
        judgement = ruling.output_as(Judgement)
        heard.reasons.append(judgement.reason)
        return judgement.passed

    return score
