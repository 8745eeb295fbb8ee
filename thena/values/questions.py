"""What a paused run asks of the outside, and the answers that it takes."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from thena.errors import DefinitionError
from thena.values.messages import ToolCall


class Approve(Struct, frozen=True):
    """Run a pending call, with these `arguments` laid over its own.

    They are validated and pass through `before_tool` again. The history and the report hold the
    arguments that ran, and the model reads that a person changed them.
    """

    arguments: Mapping[str, Any] = {}

    def __post_init__(self) -> None:
        given = self.arguments
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise DefinitionError('Approve takes arguments by name, as in Approve({"amount": 50}).')


class Answer(Struct, frozen=True):
    """Give `value` as a pending call's result, or as the answer to an `ask`. No tool runs."""

    value: Any


Decision: TypeAlias = bool | str | Approve | Answer
Decisions: TypeAlias = Mapping[str, Decision]


class Question(Struct, frozen=True):
    """A pending call, with the JSON Schema of its arguments, or for an `ask` of its answer."""

    call: ToolCall
    kind: Literal["approval", "external", "ask"] = "approval"
    schema: dict[str, Any] | None = None
