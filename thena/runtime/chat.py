"""One model call: plugins, then for each provider the budget, the tool mode and the wire."""

import asyncio
from hashlib import blake2s
from typing import Any

from msgspec.structs import replace

from thena.errors import DefinitionError, ProviderError
from thena.events import ReasoningDelta, TextDelta
from thena.graph.agents import Agent
from thena.providers.base import NO_SAMPLING, ChatRequest, Finish, Provider, Reply
from thena.providers.exchange import Exchange
from thena.providers.fallback import members_of
from thena.runtime.middleware import through
from thena.runtime.node import Node
from thena.runtime.transcript import Transcript
from thena.values import wording
from thena.values.messages import Message, ToolCall
from thena.values.schemas import Mismatch


async def chat(
    agent: Agent[Any], turn: Node, messages: tuple[Message, ...], attempt: int
) -> tuple[Message, Finish]:
    """The model's reply to `messages`. An attempt after the first repairs an invalid answer."""
    shared = turn.shared
    if journal := shared.journal:
        await journal.save()
    provider = shared.provider or agent.provider
    if not isinstance(provider, Provider):
        provider = await _made_provider(agent, turn)
    node = turn.child(f"chat{attempt}", "chat", provider.model or type(provider).__name__)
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
            reply = await through(shared.chat_plugins, node, request, call.send, Reply)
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


class _ModelCall:
    """What happens inside the plugins, which may ask for it once, several times or never."""

    __slots__ = ("agent", "node", "origin", "provider", "streamed")

    def __init__(self, agent: Agent[Any], node: Node, provider: Provider) -> None:
        self.agent, self.node, self.provider = agent, node, provider
        self.origin: str | None = None  # Of the provider that answered.
        self.streamed = False

    async def send(self, request: ChatRequest) -> Reply:
        *earlier, last = members_of(self.provider)
        for provider in earlier:
            try:
                return await self._send_to(provider, request)
            except ProviderError as error:
                if self.streamed:
                    raise
                failure = {"model": provider.model, "error": str(error)}
                self.node.record.pop("http_status", None)
                self.node.record.setdefault("fallbacks", []).append(failure)
        return await self._send_to(last, request)

    async def _send_to(self, provider: Provider, request: ChatRequest) -> Reply:
        node, origin = self.node, provider.origin
        node.run.meter.reserve_chat(provider)
        key = (Transcript, origin, self.agent.cue)
        transcript = node.memo.get(key) or node.memo.setdefault(key, Transcript(*key[1:]))
        request = replace(request, messages=transcript.prepare(tuple(request.messages)))
        is_answer = self._fits_output if self.agent._shape else None
        exchange = None if provider.verbatim else Exchange(provider, request, is_answer)
        sent = exchange.sent if exchange else request
        if node.shared.emit:
            self._record_request(request, sent)
        try:
            raw = await provider.chat(sent)
        except ProviderError as error:
            node.record["http_status"] = error.status
            raise
        if type(raw) is not Reply:
            raise DefinitionError(f"{type(provider).__name__}.chat must return a Reply.")
        spent = node.run.meter.charge(provider, raw)
        reply = exchange.read(raw) if exchange else raw
        self.origin = origin
        if node.shared.emit:
            for name in ("input_tokens", "output_tokens", "cached_tokens"):
                node.record[name] = getattr(spent, name) if raw.usage else None
            node.record["cost_usd"] = spent.cost_usd if provider.pricing or spent.cost_usd else None
            node.record["model"] = raw.model or provider.model
            if raw.content != reply.content:
                node.record["raw"] = raw.content
            if node.shared.chat_plugins:  # A replay needs the reply as it was before them.
                node.record["received"] = _as_said(reply)
        return reply

    def finish(self, request: ChatRequest, reply: Reply) -> Message:
        """The reply as a message of the history, its calls with ids that are unique in the run."""
        node = self.node
        has_ids = any(call.id for call in reply.tool_calls) and not self.provider.verbatim
        private = has_ids or reply.reasoning or reply.opaque is not None
        message = Message(
            "assistant",
            reply.content,
            agent=self.agent.name,
            tool_calls=tuple([_identified(call, node) for call in reply.tool_calls]),
            reasoning=reply.reasoning,
            opaque=reply.opaque,
            origin=(self.origin or self.provider.origin) if private else None,
        )
        if not self.streamed:
            say_at_once(node, self.agent.name, message.content)
        if node.shared.emit:
            if "request" not in node.record:
                node.record.update(request=_recorded(request), from_plugin=True)
            if node.record.get("received") == _as_said(reply):
                del node.record["received"]
            source = message.tool_calls[0].source if message.tool_calls else None
            node.record.update(
                reply=message, finish=reply.finish, attempts=reply.attempts, tool_call_source=source
            )
        return message

    def on_text(self, text: str) -> None:
        node = self.node
        if text and (emit := node.shared.emit_delta):
            self.streamed = True
            emit(TextDelta(node.shared.run_id, node.path, self.agent.name, text))

    def on_reasoning(self, text: str) -> None:
        node = self.node
        if text and (emit := node.shared.emit_delta):
            emit(ReasoningDelta(node.shared.run_id, node.path, self.agent.name, text))

    def _fits_output(self, text: str) -> bool:
        assert self.agent._shape
        try:
            self.agent._shape.read(text)
        except Mismatch:
            return False
        return True

    def _record_request(self, request: ChatRequest, sent: ChatRequest) -> None:
        record = self.node.record
        record["request"], record["sent"] = _recorded(request), _recorded(sent)
        if record["sent"] == record["request"]:
            del record["sent"]


def _as_said(reply: Reply) -> Message:
    return Message(
        "assistant", reply.content, tool_calls=reply.tool_calls, reasoning=reply.reasoning
    )


def _recorded(request: ChatRequest) -> dict[str, Any]:
    fields = ("messages", "tools", "sampling", "output_schema")
    return {name: getattr(request, name) for name in fields}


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
    made, key = node.shared.made_providers, id(agent.provider)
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
