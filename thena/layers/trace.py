"""Effects as events. These layers are in the seam only when someone observes."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena.errors import ProviderError
from thena.events import Event, NodeFinished, NodeStarted, NodeStatus
from thena.providers.base import ChatRequest, Reply
from thena.recording.entries import TRIES
from thena.recording.previews import Previews
from thena.runner.halts import FellShort, OverBudget, Pause
from thena.runner.model import Said
from thena.runner.place import Effect, Handler, Place
from thena.runner.tracebacks import traceback_of
from thena.text import described
from thena.values.messages import Message, ToolResult

_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")


class Trace(Struct):
    emit: Callable[[Event], None]
    previews: Previews | None = None
    tries: dict[str, list[dict[str, Any]]] = {}  # The records of each chat in flight.
    # For each node in flight, what its children raised, by id, and the path where that began.
    raised: dict[str | None, dict[int, tuple[BaseException, str]]] = {}

    async def node(self, proceed: Handler, effect: Effect) -> Any:
        """Tell of a place's start with what is in its record, and of its end with what is added."""
        at = effect.at
        if at.kind is None:
            return await proceed(effect)
        if self.previews and at.parent is None:
            shared = at.run.shared
            self.previews.begin(lambda: at.usage, is_resumed=bool(shared.begun or shared.finished))
        run_id = at.run.shared.run_id
        self.emit(NodeStarted(run_id, at.path, _parent(at), at.kind, at.name, _known(effect)))
        at.record, began, problem = {}, perf_counter(), None
        status: NodeStatus = "ok"
        try:
            result = await proceed(effect)
            if isinstance(result, ToolResult):
                at.record.update(result=result.content, is_error=result.is_error)
                if result.images or result.files:
                    at.record["attached"] = [*result.images, *result.files]
                status = "error" if result.is_error else "ok"
                if not result.is_error:  # A plugin or a hook may have made good what it raised.
                    at.record.pop("traceback", None)
            elif at.kind == "workflow" and getattr(result, "status", None) == "paused":
                status = "paused"
            return result
        except BaseException as error:
            status = _status_after(error)
            if status == "error":
                problem = described(error)
                self._note_origin(at, error)
            raise
        finally:
            if self.raised:
                self.raised.pop(at.path, None)
            ms, record = (perf_counter() - began) * 1000, at.record
            self.emit(NodeFinished(run_id, at.path, at.kind, at.name, status, ms, record, problem))

    def _note_origin(self, at: Place, error: BaseException) -> None:
        """Two errors may read the same, so each is followed from its node by its identity."""
        origin = self.raised.get(at.path, {}).get(id(error))
        if origin is None:
            origin = error, at.path
            at.record |= traceback_of(error)
        if at.parent:
            self.raised.setdefault(_parent(at), {})[id(error)] = origin
        else:
            at.record["failed_at"] = origin[1]

    async def chat(self, proceed: Handler, effect: Effect) -> Said:
        """Record a model call's reply as the turn gets it."""
        at, request = effect.at, effect.input
        try:
            said: Said = await proceed(effect)
        finally:
            at.record |= _summary(self.tries.pop(at.path, []))
        message, reply = said.message, said.reply
        if "request" not in at.record:
            at.record.update(request=_parts(request), from_plugin=True)
        if at.record.get("received") == _as_message(reply):
            del at.record["received"]
        source = message.tool_calls[0].source if message.tool_calls else None
        at.record.update(
            reply=message, finish=reply.finish, attempts=reply.attempts, tool_call_source=source
        )
        return said

    async def one_try(self, proceed: Handler, effect: Effect) -> Reply:
        """Give each request that the plugins make a record of its own, since they may overlap."""
        at = replace(effect.at, record={})
        self.tries.setdefault(at.path, []).append(at.record)
        try:
            reply: Reply = await proceed(replace(effect, at=at))
        except Exception as error:
            at.record["error"] = described(error)
            raise
        if "confirmation" in at.record:  # The reply has been settled since it was sent.
            _note_received(at.record, at.record.get("raw", at.record["received"].content), reply)
        return reply

    async def send(self, proceed: Handler, effect: Effect) -> Reply:
        """Record what one provider was asked, and what it said."""
        record, send = effect.at.record, effect.input
        for stale in ("sent", "http_status", "confirmation", "received", "raw"):  # Of a fallback.
            record.pop(stale, None)
        record["request"] = _parts(send.request)
        if self.previews:
            self.previews.request(effect.at.path, record["request"])
        if send.request.on_text:
            record["stream"] = True
        try:
            reply: Reply = await proceed(effect)
        except ProviderError as error:
            record["http_status"] = error.status
            raise
        finally:
            if send.sent and (sent := _parts(send.sent)) != record["request"]:
                record["sent"] = sent
        for name in _AMOUNTS:
            record[name] = getattr(reply.usage, name, None)
        if reply.usage and reply.usage.cache_write_tokens:
            record["cache_write_tokens"] = reply.usage.cache_write_tokens
        if not (record["cost_usd"] or send.is_priced):
            record["cost_usd"] = None
        record.update(model=send.raw.model or send.provider.model, finish=reply.finish)
        _note_received(record, send.raw.content, reply)
        return reply


def _parent(at: Place) -> str | None:
    parent = at.parent
    while parent and not parent.kind:
        parent = parent.parent
    return parent.path if parent else None


def _known(effect: Effect) -> dict[str, Any]:
    """What is known of a node as it starts."""
    at, given = effect.at, effect.input
    if at.kind == "tool":
        return {"call_id": given.id, "arguments": given.arguments, "source": given.source}
    if at.parent is None or at.run is not at.parent.run:
        return {"prompt": at.scope.task.content if at.scope.task else ""}
    return {"iteration": at.iteration.number} if at.parent.kind == "loop" else at.record


def _status_after(error: BaseException) -> NodeStatus:
    if isinstance(error, asyncio.CancelledError | OverBudget):
        return "cancelled"
    return "paused" if isinstance(error, Pause) else "ok" if type(error) is FellShort else "error"


def _summary(tries: list[dict[str, Any]]) -> dict[str, Any]:
    """A chat's fields: those of its last try, and their sums. Several tries are also listed."""
    if len(tries) == 1 and "error" not in tries[0] and "request" in tries[0]:
        return tries[0]
    made = [one for one in tries if "request" in one]
    summary = {key: value for one in made[-1:] for key, value in one.items() if key != "error"}
    for name in (*_AMOUNTS, "cache_write_tokens", "fallbacks"):
        if amounts := [one[name] for one in made if one.get(name) is not None]:
            summary[name] = sum(amounts[1:], amounts[0])
    if len(tries) > 1:
        unlisted = ("sent", "raw", "fallbacks")
        summary[TRIES] = [
            {"reply" if key == "received" else key: one[key] for key in one if key not in unlisted}
            for one in tries
        ]
    return summary


def _note_received(record: dict[str, Any], raw: str, reply: Reply) -> None:
    """The reply before the plugins, which a replay needs, and the text that it was read from."""
    record["received"] = _as_message(reply)
    record.pop("raw", None)
    if raw != reply.content:
        record["raw"] = raw


def _as_message(reply: Reply) -> Message:
    calls = reply.tool_calls
    return Message("assistant", reply.content, tool_calls=calls, reasoning=reply.reasoning)


def _parts(request: ChatRequest) -> dict[str, Any]:
    return {
        "messages": request.messages,
        "tools": request.tools,
        "sampling": request.sampling,
        "output_schema": request.output_schema,
    }
