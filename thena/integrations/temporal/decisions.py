"""Decisions as the JSON that Temporal stores. A `bool` or a `str` is itself, as in version 1."""

from collections.abc import Mapping
from typing import Any

import msgspec

from thena.checkpoints import Checkpoints
from thena.durable.decisions import fitted
from thena.durable.reading import read_run
from thena.errors import UnknownRunError
from thena.values.messages import ToolResult
from thena.values.questions import Answer, Approve, Decision, Decisions

_KINDS: dict[str, type] = {"approve": Approve, "answer": Answer, "result": ToolResult}


async def pending_in(store: Checkpoints, run_id: str) -> Mapping[str, Any]:
    """The run's pending calls, with what a decision on each must fit. A queued run has none."""
    try:
        progress = await read_run(store, run_id, await store.read(run_id))
    except UnknownRunError:
        return {}
    return {} if progress.ending.is_final else progress.pending


def packed(run_id: str, decisions: Decisions, pending: Mapping[str, Any]) -> dict[str, Any]:
    """Raises unless each decision fits the schema that was stored with its call."""
    by_path = fitted(run_id, decisions, pending, graph=None)
    return {pending[path]["id"]: _packed(decision) for path, decision in by_path.items()}


def unpacked(decisions: Mapping[str, Any]) -> dict[str, Decision]:
    return {call_id: _unpacked(decision) for call_id, decision in decisions.items()}


def _packed(decision: Decision | ToolResult) -> Any:
    for name, kind in _KINDS.items():
        if isinstance(decision, kind):
            return {name: msgspec.to_builtins(decision)}
    return decision


def _unpacked(decision: Any) -> Decision:
    if isinstance(decision, bool | str):
        return decision
    [(name, fields)] = decision.items()
    value: Approve | Answer | ToolResult = msgspec.convert(fields, _KINDS[name])
    return Answer(value) if isinstance(value, ToolResult) else value
