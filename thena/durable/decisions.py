"""A resume's decisions, checked against the pending calls before anything changes."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from thena.durable.values.codec import encoded
from thena.errors import CheckpointError, DecisionError, DefinitionError
from thena.graph.agents import Agent
from thena.graph.as_tool import walk
from thena.graph.steps import Ask, Workflow
from thena.schema.shape import Mismatch, shape_of
from thena.values.attachments import as_result
from thena.values.messages import ToolCall, ToolResult
from thena.values.questions import Answer, Approve, Decision, Decisions, Question


def stored(questions: Mapping[str, Question]) -> dict[str, Any]:
    """The `pending` of an entry: each call's own fields, and what a decision on it must fit."""
    return {
        path: json.loads(encoded(one.call)) | {"kind": one.kind, "schema": one.schema}
        for path, one in questions.items()
    }


def fitted(
    run_id: str, decisions: Decisions, pending: Mapping[str, Any], graph: Workflow[Any] | None
) -> dict[str, Decision | ToolResult]:
    """By its path, each decision as the result of the effect that paused for it.

    With the `graph`, values are checked by its own types, and else by their stored schemas.
    """
    paths, results = {call["id"]: path for path, call in pending.items()}, {}
    for call_id, decision in decisions.items():
        if call_id not in paths:
            known = [f"{call['id']} ({call['name']})" for call in pending.values()]
            raise CheckpointError(
                f"Run {run_id!r} has no pending call {call_id!r}. "
                f"Its pending calls are: {', '.join(known) or 'none'}."
            )
        saved = pending[paths[call_id]]
        call = msgspec.convert(saved, ToolCall)
        question = Question(call, saved.get("kind", "approval"), saved.get("schema"))
        try:
            results[paths[call_id]] = _fitted(decision, question, graph)
        except (Mismatch, TypeError, ValueError, RecursionError) as problem:
            raise DecisionError(
                f"The decision on {call.name!r} (call {call_id!r} of run {run_id!r}) does not "
                f"fit: {problem}. The run is still paused."
            ) from None
    return results


def _fitted(
    decision: Decision, question: Question, graph: Workflow[Any] | None
) -> Decision | ToolResult:
    match decision, question.kind:
        case Answer(value), "ask":
            _check(answer := json.loads(encoded(value)), question, graph)
            return Answer(answer)
        case _, "ask":
            raise Mismatch("a question takes Answer(value)")
        case Answer(value), _:
            return as_result(value)
        case True | Approve(), "external":
            raise Mismatch("the tool is external, so give its result as Answer(value), or deny it")
        case Approve(arguments), _ if arguments:
            edit = json.loads(encoded(dict(arguments)))
            _check(question.call.arguments | edit, question, graph)
            return Approve(edit)
    return True if isinstance(decision, Approve) else decision


def _check(value: Any, question: Question, graph: Workflow[Any] | None) -> None:
    """Raise unless the value fits the question, as some part of the graph may have put it."""
    declared = list(_declared(question, graph)) if graph else []
    checks = [check for schema, check in declared if schema == question.schema]
    if not checks and question.kind != "ask":  # A deploy may have changed the tool.
        checks = [check for _, check in declared]
    if not checks and question.schema is not None:
        checks = [_by_schema(question)]
    for check in checks:
        try:
            check(value)
            return
        except Mismatch:
            if check is checks[-1]:
                raise


def _declared(
    question: Question, graph: Workflow[Any]
) -> Iterator[tuple[dict[str, Any], Callable[[Any], object]]]:
    name = question.call.name
    for step in walk(graph):
        if isinstance(step, Ask) and question.kind == "ask":
            yield step._shape.schema, step._shape.convert
        elif isinstance(step, Agent) and question.kind != "ask" and name in step._tools:
            yield step._tools[name].spec.schema, step._tools[name].vet


def _by_schema(question: Question) -> Callable[[Any], object]:
    schema = dict(question.schema or {})
    if question.kind != "ask" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    try:
        return shape_of(schema, place="decision").convert
    except DefinitionError:  # The tool itself checks the arguments again.
        return lambda value: value
