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

    `Ollama` takes every key. `OpenAIChat` takes no `num_ctx`, no `seed` on Gemini, and `top_k` and
    `repeat_penalty` only on Mistral and OpenRouter. `OpenAIResponses` takes `max_tokens`,
    `temperature`, `top_p`, `reasoning` and `tool_choice`. `Anthropic` takes `max_tokens`, `stop`,
    `reasoning` and `tool_choice`. Send any other field in the provider's `extra_body`.

    Not every model has every level of `reasoning`. Claude up to 4.5 gets a budget of 2,048, 8,192
    or 16,384 tokens for it, cut to half of `max_tokens` but not below 1,024.

    Under `"none"`, a call that the model makes anyway does not run. `tool_mode="constrained"` can
    always force a call, `"prompt"` only asks for one, and native `Ollama` can't. Some hosted models
    refuse a forced call, and Ollama's `/v1` endpoints ignore it.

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
