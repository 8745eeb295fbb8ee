"""Several providers, tried in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Never

from thena.errors import DefinitionError
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.vendors import as_provider


@dataclass(frozen=True, init=False)
class Fallback(Provider):
    """Tries the next provider after a `ProviderError`, unless text has streamed.

    Each keeps its own sampling, tool mode, parsers and pricing, and each try is a chat call.

    Each first uses up its own retries, so give the first `retry=False` to switch at once.
    """

    members: tuple[Provider, ...]

    # The keyword is how `dataclasses.replace` passes them.
    def __init__(
        self, *providers: Provider | str, members: Sequence[Provider] = (), **settings: Never
    ) -> None:
        if settings:
            raise DefinitionError(
                f"Fallback: set {next(iter(settings))}= on each of its providers."
            )
        given = [as_provider(one) for one in (*providers, *members)]
        if not given or not all(isinstance(provider, Provider) for provider in given):
            raise DefinitionError("Fallback takes providers, as in Fallback(first, second).")
        flat = tuple(member for provider in given for member in _members(provider))
        object.__setattr__(self, "members", flat)
        object.__setattr__(self, "model", flat[0].model)

    async def chat(self, request: ChatRequest) -> Reply:
        raise DefinitionError("The runner resolves a Fallback. Give it to an Agent or an App.")


def _members(provider: Provider) -> tuple[Provider, ...]:
    return provider.members if type(provider) is Fallback else (provider,)
