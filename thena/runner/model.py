"""One model call: the plugins' request, each provider of a fallback, and the reply as a message."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from hashlib import blake2s
from types import MethodType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError, ProviderError
from thena.graph.agents import Agent
from thena.providers.base import NO_SAMPLING, ChatRequest, Provider, Reply
from thena.providers.choice import note_cue
from thena.providers.fallback import Fallback
from thena.providers.text_tools.exchange import Exchange
from thena.providers.vendors import as_provider
from thena.runner.place import Place
from thena.runner.transcript import Transcript
from thena.schema.shape import Mismatch, Shape
from thena.text import text_of
from thena.usage import Usage
from thena.values.messages import Message, ToolCall


class Said(Struct):
    """The result of a `chat` effect. `offered` names the tools, if plugins changed them."""

    message: Message
    reply: Reply
    offered: list[str] | None = None


class Send(Struct):
    """The input of a `send` effect, and what sending it has shown.

    Attributes:
        sent: The request in the provider's tool mode.
        raw: The reply as the provider gave it.
        is_priced: Whether that has a known cost, even if it is 0.
        question: The messages that put a doubtful call in the reply back to the model.
        settle: Makes the final reply of the first one and the answer to that question.
    """

    provider: Provider
    request: ChatRequest
    shape: Shape | None
    is_confirmation: bool = False
    sent: ChatRequest | None = None
    raw: Reply | None = None
    is_priced: bool = False
    question: tuple[Message, ...] = ()
    settle: Callable[[Reply, Reply], Reply] | None = None


def chat(
    agent: Agent[Any], provider: Provider, turn: Place, messages: tuple[Message, ...], attempt: int
) -> Awaitable[Said]:
    """The model's reply to `messages`. An attempt after the first repairs an invalid answer."""
    at = _place(turn, f"chat{attempt}", provider)
    request = ChatRequest(
        messages=messages,
        tools=agent._specs if attempt == 1 else (),
        sampling=agent.sampling or NO_SAMPLING,
        output_schema=agent._shape.schema if agent._shape else None,
        path=at.path,
        session=at.run.shared.session,
        memo=at.memo,
    )
    return at.do("chat", _Chat(agent, provider).said, request)


def _place(outer: Place, position: str, provider: Provider) -> Place:
    at = outer.child(position, "chat", provider.model or type(provider).__name__)
    at.record["provider"] = type(provider).__name__
    return at


class _Chat(Struct):
    """One chat, whose plugins may ask for a reply once, several times or never."""

    agent: Agent[Any]
    provider: Provider
    origin: str | None = None  # Of the provider that answered.
    offered: list[str] | None = None

    async def said(self, request: ChatRequest, at: Place) -> Said:
        reply = await at.do("request", self._reply, request)
        calls = reply.tool_calls
        is_private = reply.reasoning or reply.opaque is not None
        for call in calls:
            is_private = is_private or call.id
        message = Message(
            "assistant",
            reply.content,
            agent=self.agent.name,
            tool_calls=_identified(calls, at) if calls else (),
            reasoning=reply.reasoning,
            opaque=reply.opaque,
            window=reply.window,
            origin=(self.origin or self.provider.origin or None) if is_private else None,
        )
        return Said(message, reply, self.offered)

    def _reply(self, request: ChatRequest, at: Place) -> Awaitable[Reply]:
        if request.tools is not self.agent._specs:
            self.offered = [tool.name for tool in request.tools]
        if type(self.provider) is Fallback:
            return self._reply_of_any(self.provider, request, at)
        return self._reply_of(self.provider, request, at)

    async def _reply_of_any(self, fallback: Fallback, request: ChatRequest, at: Place) -> Reply:
        """Try each provider in turn, until one answers or has streamed text."""
        streamed: list[str] = []
        if on_text := request.on_text:
            request = replace(request, on_text=partial(_noting, streamed, on_text))
        *others, last = fallback.members
        for provider in others:
            try:
                return await self._reply_of(provider, request, at)
            except ProviderError as error:
                if streamed:
                    raise
                failure = {"model": provider.model, "error": text_of(error)}
                at.record.setdefault("fallbacks", []).append(failure)
        return await self._reply_of(last, request, at)

    async def _reply_of(self, provider: Provider, request: ChatRequest, at: Place) -> Reply:
        key = provider.origin, self.agent.cue
        if (transcript := at.memo.get(key)) is None:
            transcript = at.memo[key] = Transcript(*key)
            note_cue(at.memo, self.agent.cue)
        if (messages := transcript.prepare(tuple(request.messages))) is not request.messages:
            request = replace(request, messages=messages)
        send = Send(provider, request, self.agent._shape)
        reply = await at.do("send", _send, send)
        if send.question:
            reply = await _confirmed(send, reply, at)
        self.origin = key[0]
        return reply


def _noting(streamed: list[str], on_text: Callable[[str], None], text: str) -> None:
    streamed[:1] = streamed or text[:1]
    on_text(text)


async def _send(send: Send, at: Place) -> Reply:
    provider, is_answer = send.provider, partial(_fits, send.shape) if send.shape else None
    teaching = "rules" if provider.tool_mode == "native" else await provider._teaching()
    exchange = Exchange(provider, send.request, is_answer, teaching, send.is_confirmation)
    send.sent = exchange.sent
    raw = await provider.chat(exchange.sent)
    if type(raw) is not Reply:
        raise DefinitionError(f"{type(provider).__name__}.chat must return a Reply.")
    if raw.usage and (prices := provider._prices):
        cost = prices._of_reply(raw.usage, raw.model)
        send.is_priced = cost is not None
        raw = replace(raw, usage=replace(raw.usage, cost_usd=cost or 0.0))
    send.raw, reply = raw, exchange.read(raw)
    if exchange.question:
        send.question, send.settle = exchange.question, exchange.settle
    return reply


async def _confirmed(first: Send, reply: Reply, outer: Place) -> Reply:
    """Put a doubtful call back to the model that wrote it, in a chat of its own."""
    number = outer.record["confirmation"] = outer.run.count(f"{outer.path}/confirm")
    at = _place(outer, f"confirm{number}", first.provider)

    async def said(request: ChatRequest, at: Place) -> Said:
        send = Send(first.provider, request, first.shape, is_confirmation=True)
        answer = await at.do("send", _send, send)
        calls, reasoning = answer.tool_calls, answer.reasoning
        return Said(
            Message("assistant", answer.content, tool_calls=calls, reasoning=reasoning), answer
        )

    messages = first.request.messages + first.question
    asked = replace(first.request, messages=messages, path=at.path, on_text=None, on_reasoning=None)
    answer = (await at.do("chat", said, asked)).reply
    reply = first.settle(reply, answer) if first.settle else reply
    return replace(reply, usage=reply.usage and reply.usage + (answer.usage or Usage()))


def _fits(shape: Shape, text: str) -> bool:
    try:
        shape.read(text)
    except Mismatch:
        return False
    return True


def _identified(asked: Sequence[ToolCall], at: Place) -> tuple[ToolCall, ...]:
    """The calls, each with a name, and with an id that no other in the run has."""
    taken, salt, calls = at.run.shared.call_ids, 0, []
    for call in asked:
        while not call.id or call.id in taken:
            # Nine alphanumerics is the one form that every server accepts.
            call = replace(call, id=blake2s(f"{at.path}#{salt}".encode()).hexdigest()[:9])
            salt += 1
        taken.add(call.id)
        calls.append(call if call.name else replace(call, name=wording.UNNAMED_TOOL))
    return tuple(calls)


async def made_provider(agent: Agent[Any], at: Place) -> Provider:
    """What the agent's provider function returns. It is called once a run."""
    made: dict[object, tuple[object, asyncio.Lock, list[Provider]]] = at.run.shared.notes
    # A function may have no hash, and a method is a new object each time that it is looked up.
    key = agent.provider if isinstance(agent.provider, MethodType) else id(agent.provider)
    if key not in made:
        made[key] = (agent.provider, asyncio.Lock(), [])
    function, lock, providers = made[key]
    async with lock:  # Parallel branches may ask at once.
        if not providers:
            provider = as_provider(await at.hook("provider", function))
            if not isinstance(provider, Provider):
                raise DefinitionError(
                    f"agent {agent.name!r}: its provider function returned "
                    f"{type(provider).__name__}, which is no Provider."
                )
            providers.append(provider)
    return providers[0]
