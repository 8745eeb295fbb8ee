"""One model call: plugins, then for each provider the budget, the tool mode and the wire."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from hashlib import blake2s
from types import MethodType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError, ProviderError
from thena.events import ReasoningDelta, TextDelta
from thena.graph.agents import Agent
from thena.layers.plugins import through
from thena.layers.trace import (
    as_message,
    confirming,
    keeping_tries,
    record_outcome,
    record_reply,
    record_request,
    record_said,
)
from thena.providers.base import NO_SAMPLING, ChatRequest, Finish, Provider, Reply
from thena.providers.fallback import Fallback
from thena.providers.text_tools.doubt import Question
from thena.providers.text_tools.exchange import Exchange
from thena.runner.place import Node
from thena.runner.transcript import Transcript
from thena.schema.shape import Mismatch, Shape
from thena.values.messages import Message, ToolCall


async def chat(
    agent: Agent[Any], turn: Node, messages: tuple[Message, ...], attempt: int
) -> tuple[Message, Finish]:
    """The model's reply to `messages`. An attempt after the first repairs an invalid answer."""
    shared = turn.shared
    if journal := shared.journal:
        await journal.save()
    provider = shared.provider or agent.provider
    if callable(provider) and not isinstance(provider, Provider):  # The first test is cheaper.
        provider = await _made_provider(agent, turn)
    node = turn.child(f"chat{attempt}", "chat", provider.model or type(provider).__name__)
    if shared.emit:
        node.record["provider"] = type(provider).__name__
    call = _ModelCall(agent, node, provider)
    request = ChatRequest(
        messages=messages,
        tools=agent._specs if attempt == 1 else (),
        sampling=agent.sampling or NO_SAMPLING,
        output_schema=agent._shape.schema if agent._shape else None,
        path=node.path,
        session=shared.session,
        on_text=call.on_text if shared.emit_delta else None,
        on_reasoning=call.on_reasoning if shared.emit_delta else None,
        memo=node.memo,
    )
    with node:
        if shared.chat_plugins:
            send = keeping_tries(node, call.send)
            reply = await through(shared.chat_plugins, node, request, send, Reply)
        else:
            reply = await call.send(request)
        message = call.finish(request, reply)
    if journal:
        journal.note_effect()
    return message, reply.finish


def say_at_once(node: Node, agent: str, text: str) -> None:
    """Give listeners, as one piece, an answer that no model streamed."""
    if (emit := node.shared.emit_delta) and text:
        emit(TextDelta(node.run_id, node.path, agent, text))


class _ModelCall(Struct):
    """What happens inside the plugins, which may ask for it once, several times or never."""

    agent: Agent[Any]
    node: Node
    provider: Provider
    origin: str | None = None  # Of the provider that answered.
    streamed: bool = False
    confirmations: int = 0

    def send(self, request: ChatRequest) -> Awaitable[Reply]:
        if type(self.provider) is Fallback:
            return self._send_to_each(self.provider.members, request)
        return self._send_to(self.provider, request)

    async def _send_to_each(self, providers: Sequence[Provider], request: ChatRequest) -> Reply:
        for provider in providers[:-1]:
            try:
                return await self._send_to(provider, request)
            except ProviderError as error:
                if self.streamed:
                    raise
                failure = {"model": provider.model, "error": str(error)}
                self.node.record.setdefault("fallbacks", []).append(failure)
                self.node.record.pop("http_status", None)
        return await self._send_to(providers[-1], request)

    async def _send_to(self, provider: Provider, request: ChatRequest) -> Reply:
        agent, node, origin = self.agent, self.node, provider.origin
        if (transcript := node.memo.get((origin, agent.cue))) is None:
            transcript = node.memo[origin, agent.cue] = Transcript(origin, agent.cue)
        request = replace(request, messages=transcript.prepare(tuple(request.messages)))
        reply, exchange = await self._exchange(provider, request, node)
        self.origin = origin
        if exchange and exchange.question:
            self.confirmations += 1
            question = Question(self.confirmations, exchange.question)
            answer = await self._confirm(provider, request, question, reply)
            reply = exchange.settle(reply, answer)
            record_said(node, exchange.raw, reply)
        elif type(reply.opaque) is Question:  # A replayed reply is settled, but its cost recurs.
            question, reply = reply.opaque, replace(reply, opaque=None)
            await self._confirm(provider, request, question, reply)
        return reply

    async def _confirm(
        self, provider: Provider, request: ChatRequest, question: Question, doubted: Reply
    ) -> Reply:
        """Put a doubtful call back to the model that wrote it, in a chat of its own."""
        node = self.node.child(f"confirm{question.number}", "chat", self.node.name)
        node.record["provider"] = type(provider).__name__
        messages = request.messages + question.messages
        request = replace(
            request, messages=messages, path=node.path, on_text=None, on_reasoning=None
        )
        with confirming(self.node, question.number, doubted), node:
            answer, _ = await self._exchange(provider, request, node)
            record_outcome(node, request, answer, as_message(answer))
        return answer

    async def _exchange(
        self, provider: Provider, request: ChatRequest, node: Node
    ) -> tuple[Reply, Exchange | None]:
        node.run.meter.reserve_chat(provider)
        is_answer = partial(_fits, self.agent._shape) if self.agent._shape else None
        exchange = None
        if not provider.verbatim:
            exchange = Exchange(provider, request, is_answer, confirming=node is not self.node)
        sent = exchange.sent if exchange else request
        if node.shared.emit:
            record_request(node, request, sent)
        try:
            raw = await provider.chat(sent)
        except ProviderError as error:
            node.record["http_status"] = error.status
            raise
        if type(raw) is not Reply:
            raise DefinitionError(f"{type(provider).__name__}.chat must return a Reply.")
        cost = node.run.meter.charge(provider, raw.usage)
        reply = exchange.read(raw) if exchange else raw
        if node.shared.emit:
            record_reply(node, raw, reply, raw.model or provider.model, cost)
        return reply, exchange

    def finish(self, request: ChatRequest, reply: Reply) -> Message:
        """The reply as a message of the history, its calls with ids that are unique in the run."""
        node, calls = self.node, []
        is_private = reply.reasoning or reply.opaque is not None
        for call in reply.tool_calls:
            is_private = is_private or (call.id and not self.provider.verbatim)
            calls.append(_identified(call, node))
        message = Message(
            "assistant",
            reply.content,
            agent=self.agent.name,
            tool_calls=tuple(calls),
            reasoning=reply.reasoning,
            opaque=reply.opaque,
            origin=(self.origin or self.provider.origin) if is_private else None,
        )
        if node.shared.emit:
            if not (self.streamed or calls):  # The text beside a call may be its markup.
                say_at_once(node, self.agent.name, message.content)
            record_outcome(node, request, reply, message)
        return message

    def on_text(self, text: str) -> None:
        node = self.node
        if text and (emit := node.shared.emit_delta):
            self.streamed = True
            emit(TextDelta(node.shared.handle.id, node.path, self.agent.name, text))

    def on_reasoning(self, text: str) -> None:
        node = self.node
        if text and (emit := node.shared.emit_delta):
            emit(ReasoningDelta(node.shared.handle.id, node.path, self.agent.name, text))


def _fits(shape: Shape, text: str) -> bool:
    try:
        shape.read(text)
    except Mismatch:
        return False
    return True


def _identified(call: ToolCall, node: Node) -> ToolCall:
    """The call with a name, and with an id that no other in the run has."""
    taken, call_id, salt = node.shared.call_ids, call.id, 0
    while not call_id or call_id in taken:
        # Nine alphanumerics is the one form that every server accepts.
        call_id, salt = blake2s(f"{node.path}#{salt}".encode()).hexdigest()[:9], salt + 1
    taken.add(call_id)
    node.shared.ledger.call_ids.append(call_id)
    if call_id is call.id and call.name:
        return call
    return replace(call, id=call_id, name=call.name or wording.UNNAMED_TOOL)


async def _made_provider(agent: Agent[Any], node: Node) -> Provider:
    """What the agent's provider function returns. It is called once a run."""
    made = node.shared.made_providers
    # A function may have no hash, and a method is a new object each time that it is looked up.
    key = agent.provider if isinstance(agent.provider, MethodType) else id(agent.provider)
    if key not in made:
        made[key] = (agent.provider, asyncio.Lock(), [])
    function, lock, providers = made[key]
    async with lock:  # Parallel branches may ask at once.
        if not providers:
            provider = await node.call("provider", function)
            if not isinstance(provider, Provider):
                raise DefinitionError(
                    f"agent {agent.name!r}: its provider function returned "
                    f"{type(provider).__name__}, which is no Provider."
                )
            providers.append(provider)
    return providers[0]
