"""Effects as events. These layers are in the seam only when someone observes."""

import asyncio
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena.errors import ProviderError
from thena.events import NodeStatus
from thena.providers.base import ChatRequest, Reply
from thena.recording.entries import TRIES, Json
from thena.recording.masking.nodes import Asked
from thena.recording.recorder import Recorder
from thena.runner.halts import FellShort, OverBudget, Pause
from thena.runner.model import Said
from thena.runner.place import Effect, Handler, Place
from thena.runner.tracebacks import traceback_of
from thena.text import described
from thena.values.messages import Message, ToolResult

_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")


class Trace(Struct):
    recorder: Recorder
    tries: dict[str, list[Json]] = {}  # The records of each chat in flight, if it has any.
    # For each node in flight, what its children raised, by id, and the path where that began.
    raised: dict[str | None, dict[int, tuple[BaseException, str]]] = {}

    async def node(self, proceed: Handler, effect: Effect) -> Any:
        """Tell of a place's start with what is known of it, and of its end with its record."""
        at = effect.at
        kind, outer = at.kind, at.parent
        if kind is None:
            return await proceed(effect)
        if kind == "tool":
            call = effect.input
            known = {"call_id": call.id, "arguments": call.arguments, "source": call.source}
        elif kind == "chat":
            known = at.record
        elif outer and at.run is outer.run:
            known = {"iteration": at.iteration.number} if outer.kind == "loop" else {}
        else:
            known = {"prompt": at.scope.task.content if at.scope.task else ""}
            if not outer and (previews := self.recorder.previews):
                is_resumed = bool(at.run.shared.begun or at.run.shared.finished)
                previews.begin(lambda: effect.at.usage, is_resumed=is_resumed)
        while outer and not outer.kind:
            outer = outer.parent
        parent = outer.path if outer else None
        start = self.recorder.start(at.path, parent, kind, at.name, known)
        at.record, problem = {}, None
        status: NodeStatus = "ok"
        try:
            result = await proceed(effect)
            if kind == "tool":
                status = _note_result(at.record, result)
            elif kind == "workflow" and getattr(result, "status", None) == "paused":
                status = "paused"
            return result
        except BaseException as error:
            status = _status_after(error)
            if status == "error":
                problem = described(error)
                self._note_origin(at, parent, error)
            raise
        finally:
            if self.raised:
                self.raised.pop(at.path, None)
            if start:
                self.recorder.finish(start, status, at.record, problem)

    def _note_origin(self, at: Place, parent: str | None, error: BaseException) -> None:
        """Two errors may read the same, so each is followed from its node by its identity."""
        origin = self.raised.get(at.path, {}).get(id(error))
        if origin is None:
            origin = error, at.path
            at.record |= traceback_of(error)
        if parent:
            self.raised.setdefault(parent, {})[id(error)] = origin
        else:
            at.record["failed_at"] = origin[1]

    async def chat(self, proceed: Handler, effect: Effect) -> Said:
        """Record a model call's reply as the turn gets it."""
        record = effect.at.record
        try:
            said: Said = await proceed(effect)
        finally:
            if tries := self.tries.pop(effect.at.path, None):
                record |= _summary(tries)
        message, reply = said.message, said.reply
        if type(record.get("request")) is not Asked:
            record.update(request=_asked(effect.input), from_plugin=True)
        elif not tries:  # Nobody can have changed the reply.
            if "confirmation" in record:
                _note_settled(record, reply)
            del record["received"]
        elif record.get("received") == _as_message(reply):
            del record["received"]
        record["reply"], record["finish"] = message, reply.finish
        record["attempts"] = reply.attempts
        record["tool_call_source"] = message.tool_calls[0].source if message.tool_calls else None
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
        if "confirmation" in at.record:
            _note_settled(at.record, reply)
        return reply

    async def send(self, proceed: Handler, effect: Effect) -> Reply:
        """Record what one provider was asked, and what it said."""
        record, send = effect.at.record, effect.input
        if "request" in record:  # It is a fallback's turn.
            for stale in ("sent", "http_status", "confirmation", "received", "raw"):
                record.pop(stale, None)
        asked = record["request"] = _asked(send.request)
        if previews := self.recorder.previews:
            previews.request(effect.at.path, asked)
        if send.request.on_text:
            record["stream"] = True
        try:
            reply: Reply = await proceed(effect)
        except ProviderError as error:
            record["http_status"] = error.status
            raise
        finally:
            if send.sent not in (send.request, None) and (sent := _asked(send.sent)) != asked:
                record["sent"] = sent
        for name in _AMOUNTS:
            record[name] = getattr(reply.usage, name, None)
        if reply.usage and reply.usage.cache_write_tokens:
            record["cache_write_tokens"] = reply.usage.cache_write_tokens
        if not (record["cost_usd"] or send.is_priced):
            record["cost_usd"] = None
        record["model"], record["finish"] = send.raw.model or send.provider.model, reply.finish
        _note_received(record, send.raw.content, reply)
        return reply


def _note_result(record: Json, result: ToolResult) -> NodeStatus:
    record["result"], record["is_error"] = result.content, result.is_error
    if result.images or result.files:
        record["attached"] = [*result.images, *result.files]
    if result.is_error:
        return "error"
    record.pop("traceback", None)  # A plugin or a hook may have made good what it raised.
    return "ok"


def _status_after(error: BaseException) -> NodeStatus:
    if isinstance(error, asyncio.CancelledError | OverBudget):
        return "cancelled"
    return "paused" if isinstance(error, Pause) else "ok" if type(error) is FellShort else "error"


def _summary(tries: list[Json]) -> Json:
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


def _note_settled(record: Json, reply: Reply) -> None:
    _note_received(record, record.pop("raw", record["received"].content), reply)


def _note_received(record: Json, raw: str, reply: Reply) -> None:
    """The reply before the plugins, which a replay needs, and the text that it was read from."""
    record["received"] = _as_message(reply)
    if raw != reply.content:
        record["raw"] = raw


def _as_message(reply: Reply) -> Message:
    calls = reply.tool_calls
    return Message("assistant", reply.content, tool_calls=calls, reasoning=reply.reasoning)


def _asked(request: ChatRequest) -> Asked:
    return Asked(request.messages, tuple(request.tools), request.sampling, request.output_schema)
