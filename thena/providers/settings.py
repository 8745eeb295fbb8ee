"""The settings that every provider shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from thena.errors import DefinitionError

ToolMode: TypeAlias = Literal["native", "prompt", "constrained"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a model picks its words. A key that is unset, or that a protocol lacks, is not sent."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    num_ctx: int | None = None
    repeat_penalty: float | None = None

    def __post_init__(self) -> None:
        if self.stop is not None:
            stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
            object.__setattr__(self, "stop", stop)
        if self.max_tokens is not None and self.max_tokens < 1:
            raise DefinitionError("Sampling: max_tokens must be 1 or more. Leave it out for none.")


def overlay(base: Sampling | None, override: Sampling) -> Sampling:
    """`base`, with every key that `override` sets."""
    if base is None:
        return override
    return replace(base, **{key: v for key, v in vars(override).items() if v is not None})
