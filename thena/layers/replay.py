"""Recorded replies in place of a provider's, and results in place of a tool's, by path."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any

from thena.errors import ReplayError
from thena.graph.as_tool import Delegation
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.pricing import Pricing
from thena.runner.model import Send
from thena.runner.place import Effect, Handler, Place
from thena.values.messages import Message, ToolResult
from thena.values.results import RunResult


class Playback(ABC):
    """One run's way through a recording."""

    @abstractmethod
    def sent(self) -> dict[tuple[str, int], list[Message]]:
        """What the user sent as the run went, as `Controls.replayed` takes it."""

    @abstractmethod
    async def reply(self, request: ChatRequest) -> tuple[Reply, tuple[Message, ...]]:
        """The reply, and the question that was put to the model about it."""

    @abstractmethod
    async def result(self, at: Place) -> ToolResult:
        """What the model read after the tool call at this place."""

    @abstractmethod
    def check_all_used(self) -> None:
        """Raise `ReplayError` if the recorded run went on where this one has ended."""


class Recording(Provider):
    """What `provider=` takes to replay a run.

    Its replies are final: no tool mode applies, nothing is rescued, and each has its own cost.
    """

    pricing = Pricing(0, 0)  # So that a cost budget judges each reply by its record.
    origin = ""
    answers_tools = False

    @abstractmethod
    def start(self) -> Playback:
        """A playback from the beginning."""

    def playback(self, notes: dict[Any, Any]) -> Playback:
        """That of the run which has these notes."""
        playback: Playback = notes.get(self) or notes.setdefault(self, self.start())
        return playback

    async def chat(self, request: ChatRequest) -> Reply:
        return (await self.playback(request.memo).reply(request))[0]


def send(proceed: Handler, effect: Effect) -> Awaitable[Reply]:
    provider = effect.input.provider
    is_recording = Recording in type(provider).__mro__  # An ABC's `isinstance` is slow.
    return _replayed(provider, effect) if is_recording else proceed(effect)


async def _replayed(recording: Recording, effect: Effect) -> Reply:
    send: Send = effect.input
    playback = recording.playback(effect.at.run.shared.notes)
    send.raw, send.question = await playback.reply(send.request)
    send.is_priced = bool(send.raw.usage and not send.raw.usage.unpriced_calls)
    return send.raw


def execute(proceed: Handler, effect: Effect) -> Awaitable[ToolResult]:
    """The graph behind an `as_tool` is no function of the user's, so it is replayed in turn."""
    provider: Any = effect.at.run.shared.provider or effect.input.agent.provider
    is_answered = getattr(provider, "answers_tools", False)
    if is_answered and not isinstance(effect.input.tool.fn, Delegation):
        return _answered(provider, effect.at)
    return proceed(effect)


async def _answered(recording: Recording, at: Place) -> ToolResult:
    shared = at.run.shared
    shared.begun.add(at.path)
    result = shared.notes["recorded", at.path] = await recording.playback(shared.notes).result(at)
    return result


def hook(proceed: Handler, effect: Effect) -> Awaitable[Any]:
    """A recorded result is what `after_tool` and the plugins made, so they can't edit it again."""
    is_round_a_call = effect.at.kind == "tool" and effect.name != "approval"
    return _unedited(proceed, effect) if is_round_a_call else proceed(effect)


async def _unedited(proceed: Handler, effect: Effect) -> Any:
    given = await proceed(effect)
    return effect.at.run.shared.notes.get(("recorded", effect.at.path), given)


def run(proceed: Handler, effect: Effect) -> Awaitable[RunResult[Any]]:
    provider = effect.at.run.shared.provider
    if provider and not effect.at.parent and isinstance(provider, Recording):
        return _replayed_run(provider, proceed, effect)
    return proceed(effect)


async def _replayed_run(recording: Recording, proceed: Handler, effect: Effect) -> RunResult[Any]:
    """Send the user's messages again. A run that is replayed whole must use every reply."""
    shared = effect.at.run.shared
    playback = recording.playback(shared.notes)
    shared.controls.replayed = playback.sent()
    result: RunResult[Any] = await proceed(effect)
    if not (shared.finished or result.status == "paused"):
        try:
            playback.check_all_used()
        except ReplayError:
            effect.at.record["status"] = "failed"
            raise
    return result
