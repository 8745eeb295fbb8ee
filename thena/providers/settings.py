"""The settings that every provider shares."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from thena.errors import DefinitionError

ToolMode: TypeAlias = Literal["native", "prompt", "constrained"]
Reasoning: TypeAlias = Literal["none", "low", "medium", "high"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a model picks its words. A key that is set, and that a provider can't send, is an error.

    Attributes:
        reasoning: How hard the model thinks before it answers.
        tool_choice: `"auto"`, `"none"`, `"required"` or a tool's name. The last two force a call,
            until the agent has made one since the last user message.
    """

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    num_ctx: int | None = None
    repeat_penalty: float | None = None
    reasoning: Reasoning | None = None
    tool_choice: str | None = None

    def __post_init__(self) -> None:
        if self.stop is not None:
            stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
            object.__setattr__(self, "stop", stop)
        if self.max_tokens is not None and self.max_tokens < 1:
            raise DefinitionError("Sampling: max_tokens must be 1 or more. Leave it out for none.")
        if self.reasoning not in (None, *get_args(Reasoning)):
            raise DefinitionError(
                f'Sampling: reasoning is "none", "low", "medium" or "high", '
                f"not {self.reasoning!r:.40}. Send any other level with the provider's extra_body."
            )
        if self.tool_choice == "" or not isinstance(self.tool_choice, str | None):
            raise DefinitionError(
                'Sampling: tool_choice is "auto", "none", "required" or the name of a tool, '
                f"not {self.tool_choice!r:.40}."
            )


def overlay(base: Sampling | None, override: Sampling) -> Sampling:
    """`base`, with every key that `override` sets."""
    if base is None:
        return override
    return replace(base, **{key: v for key, v in vars(override).items() if v is not None})


def refuse_unsendable(
    sampling: Sampling, sendable: Container[str], owner: object, fix: str = ""
) -> None:
    """Raise if `sampling` sets a key that its provider, the `owner`, would have to drop."""
    given = (key for key, value in vars(sampling).items() if value not in (None, ()))
    if keys := ", ".join(key for key in given if key not in sendable):
        raise DefinitionError(
            f"{owner} can't send Sampling's {keys}. Leave that out, or set it only on the "
            f"providers that take it. {fix}".strip()
        )
