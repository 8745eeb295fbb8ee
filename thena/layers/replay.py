"""Recorded replies in place of a provider's, by the path of each model call."""

from abc import abstractmethod
from collections.abc import Awaitable
from typing import Any

from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.settings import Pricing
from thena.runner.model import Send
from thena.runner.place import Effect, Handler
from thena.values.messages import Message
from thena.values.results import RunResult


class Recording(Provider):
    """What `provider=` takes to replay a run.

    Its replies are final: no tool mode applies, nothing is rescued, and each has its own cost.
    """

    pricing = Pricing(0, 0)  # So that a cost budget takes it for a model with prices.
    origin = ""

    @abstractmethod
    async def replay(
        self, request: ChatRequest, used: dict[Any, Any]
    ) -> tuple[Reply, tuple[Message, ...]]:
        """The reply, and the question that was put to the model about it. `used` is the run's."""

    @abstractmethod
    def check_all_used(self, used: dict[Any, Any]) -> None:
        """Raise `ReplayError` if the recorded run went on where this one has ended."""

    async def chat(self, request: ChatRequest) -> Reply:
        return (await self.replay(request, request.memo))[0]


def send(proceed: Handler, effect: Effect) -> Awaitable[Reply]:
    provider = effect.input.provider
    return _replayed(provider, effect) if isinstance(provider, Recording) else proceed(effect)


async def _replayed(recording: Recording, effect: Effect) -> Reply:
    send: Send = effect.input
    used = effect.at.run.shared.notes.setdefault(recording, {})
    send.raw, send.question = await recording.replay(send.request, used)
    return send.raw


async def check_end(proceed: Handler, effect: Effect) -> RunResult[Any]:
    """Only a run that is replayed whole, from its start to its end, must use every reply."""
    shared = effect.at.run.shared
    result: RunResult[Any] = await proceed(effect)
    is_whole = not (effect.at.parent or shared.finished or result.status == "paused")
    if is_whole and isinstance(shared.provider, Recording):
        shared.provider.check_all_used(shared.notes.get(shared.provider, {}))
    return result
