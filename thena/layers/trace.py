"""What a model call's record holds. It is gathered only when someone observes."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from thena.errors import ProviderError
from thena.providers.base import ChatRequest, Reply
from thena.recording.masking.nodes import TRIES
from thena.runner.place import Node
from thena.values.messages import Message

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")

_Send: TypeAlias = Callable[[ChatRequest], Awaitable[Reply]]

# The record of the try under way. A plugin may make several at once, each in a task of its own.
_TRY: ContextVar[dict[str, Any]] = ContextVar("try")


def keeping_tries(node: Node, send: _Send) -> _Send:
    """`send` for the plugins. If they call it more than once, the record lists every try."""
    if not node.shared.emit:
        return send
    tries: list[dict[str, Any]] = []

    async def one_try(request: ChatRequest) -> Reply:
        record: dict[str, Any] = {}
        tries.append(record)
        if len(tries) > 1:
            node.record[TRIES] = tries
        token = _TRY.set(record)
        try:
            return await send(request)
        except Exception as error:
            record["error"] = f"{type(error).__name__}: {error}"
            if isinstance(error, ProviderError):
                record["http_status"] = error.status
            raise
        finally:
            _TRY.reset(token)

    return one_try


def record_request(node: Node, request: ChatRequest, sent: ChatRequest) -> None:
    """The request as the plugins left it, and as its provider got it if that differs."""
    node.record["request"] = _parts(request)
    node.record.pop("sent", None)
    if node.record.pop("confirmation", None):
        node.record.pop("received", None)
    if sent is not request and _parts(sent) != node.record["request"]:
        node.record["sent"] = _parts(sent)
    if node.shared.chat_plugins:
        _TRY.get({})["request"] = node.record["request"]


def record_reply(node: Node, raw: Reply, reply: Reply, model: str, cost: float | None) -> None:
    """What a provider said, and what was read from it."""
    node.record["model"] = model
    counts = {name: getattr(raw.usage, name, None) for name in _COUNTS}
    for name, amount in (*counts.items(), ("cost_usd", cost)):
        earlier = node.record.get(name)  # A plugin may call the model more than once.
        node.record[name] = earlier + (amount or 0) if earlier else amount
    _TRY.get({}).update(counts, cost_usd=cost, model=model, finish=reply.finish)
    record_said(node, raw, reply)


def record_said(node: Node, raw: Reply, reply: Reply) -> None:
    """The reply as it was read from `raw`, which a replay needs as it was before the plugins."""
    if raw.content != reply.content:
        node.record["raw"] = raw.content
    if node.shared.chat_plugins or "confirmation" in node.record:
        _TRY.get({})["reply"] = node.record["received"] = as_message(reply)


@contextmanager
def confirming(node: Node, number: int, doubted: Reply) -> Iterator[None]:
    """Note that the chat's reply is put back to the model, which is not one of the tries."""
    _TRY.get({})["confirmation"] = node.record["confirmation"] = number
    record_said(node, doubted, doubted)
    token = _TRY.set({})
    try:
        yield
    finally:
        _TRY.reset(token)


def record_outcome(node: Node, request: ChatRequest, reply: Reply, message: Message) -> None:
    """The reply as the turn gets it."""
    record = node.record
    if "request" not in record:
        record.update(request=_parts(request), from_plugin=True)
    if "received" in record and record["received"] == as_message(reply):
        del record["received"]
    source = message.tool_calls[0].source if message.tool_calls else None
    record.update(
        reply=message, finish=reply.finish, attempts=reply.attempts, tool_call_source=source
    )


def _parts(request: ChatRequest) -> dict[str, Any]:
    return {
        "messages": request.messages,
        "tools": request.tools,
        "sampling": request.sampling,
        "output_schema": request.output_schema,
    }


def as_message(reply: Reply) -> Message:
    return Message(
        "assistant", reply.content, tool_calls=reply.tool_calls, reasoning=reply.reasoning
    )
