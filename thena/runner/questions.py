"""Waiting for the outside: a pause, and the step that asks a question."""

from hashlib import blake2s
from typing import Any

from thena.errors import DefinitionError, OutputError
from thena.graph.steps import Ask
from thena.runner.halts import Pause
from thena.runner.place import Place
from thena.schema.shape import Mismatch
from thena.values.messages import ToolCall
from thena.values.questions import Question


async def decision_on(question: Question, at: Place) -> Any:
    """The effect has no result of its own: it pauses the run, and a resume gives it one."""
    return await at.recall("decision", _pause, question)


async def _pause(question: Question, at: Place) -> None:
    name = question.call.name
    what = f"tool {name!r} needs approval" if question.kind == "approval" else f"{name!r} waits"
    if not at.run.shared.seam["recall"]:
        raise DefinitionError(
            f"{what}, so its run must be able to wait. "
            "Pass checkpoints=SqliteCheckpoints(path), from thena.checkpoints."
        )
    if not at.run.can_pause:
        raise DefinitionError(
            f"{what} inside ctx.run, where your own coroutine can't be resumed. "
            "Reach it through as_tool or as a step instead."
        )
    raise Pause({f"{at.path}/decision": question})


async def ask(step: Ask[Any], at: Place) -> None:
    text = await at.recall("question", _question, step)
    at.record["question"] = text
    call = ToolCall(blake2s(at.path.encode()).hexdigest()[:9], "ask", {"question": text})
    answer = await decision_on(Question(call, "ask", step._shape.schema), at)
    try:
        at.record["output"] = output = step._shape.convert(answer.value)
    except Mismatch as problem:
        raise OutputError(f"The answer at {at.path} no longer fits its type: {problem}.") from None
    at.scope.conclude(output, "done")


async def _question(step: Ask[Any], at: Place) -> str:
    text = await at.hook("question", step.question) if callable(step.question) else step.question
    if not isinstance(text, str):
        raise DefinitionError(f"ask at {at.path}: the question is text, not {text!r:.60}.")
    return text
