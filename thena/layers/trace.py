"""Effects as events. These layers are in the seam only when someone observes."""

import asyncio
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena.errors import ProviderError
from thena.events import NodeStatus
from thena.providers.base import Reply
from thena.recording.entries import TRIES, Json
from thena.recording.masking.nodes import NOTES, as_message
from thena.recording.recorder import Recorder
from thena.runner.halts import FellShort, OverBudget, Pause
from thena.runner.model import Said
from thena.runner.place import Effect, Handler, Place
from thena.runner.tracebacks import traceback_of
from thena.text import described
from thena.values.messages import Message, ToolResult

_AMOUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")
_ASKED = attrgetter("messages", "tools", "sampling", "output_schema")


class Trace(Struct):
    recorder: Recorder
    tries: dict[str, list[Json]] = {}  # The records of each chat whose plugins are at work.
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
                previews.begin(partial(getattr, at, "usage"), is_resumed=is_resumed)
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
        said: Said = await proceed(effect)
        record, message, reply = effect.at.record, said.message, said.reply
        if "request" not in record:
            record.update(request=effect.input, from_plugin=True)
        elif "confirmation" in record and NOTES not in record:
            _note_settled(record, reply)
        received = record.get("received")
        if received is reply or (received and as_message(received) == as_message(reply)):
            del record["received"]
        record["reply"], record["finish"] = message, reply.finish
        record["attempts"] = reply.attempts
        record["tool_call_source"] = message.tool_calls[0].source if message.tool_calls else None
        return said

    async def all_tries(self, proceed: Handler, effect: Effect) -> Any:
        """Sum up the plugins' requests, and set their annotations apart from thena's own fields."""
        at = effect.at
        self.tries[at.path] = []
        try:
            return await proceed(effect)
        finally:
            at.record = _summary(self.tries.pop(at.path)) | {NOTES: at.record}

    async def one_try(self, proceed: Handler, effect: Effect) -> Reply:
        """Give each request that the plugins make a record of its own, since they may overlap."""
        at = replace(effect.at, record={})
        self.tries.get(at.path, []).append(at.record)
        try:
            reply: Reply = await proceed(replace(effect, at=at))
        except Exception as error:
            at.record["error"] = described(error)
            raise
        _note_settled(at.record, as_message(reply))  # A plugin may edit the reply's list of calls.
        return reply

    async def send(self, proceed: Handler, effect: Effect) -> Reply:
        """Record what one provider was asked, and what it said."""
        record, send = effect.at.record, effect.input
        if "request" in record:  # It is a fallback's turn.
            for stale in ("sent", "http_status", "confirmation", "received", "raw"):
                record.pop(stale, None)
        request = record["request"] = send.request
        if previews := self.recorder.previews:
            previews.request(effect.at.path, request)
        if request.on_text:
            record["stream"] = True
        try:
            reply: Reply = await proceed(effect)
        except ProviderError as error:
            record["http_status"] = error.status
            raise
        finally:
            if send.sent is not request and send.sent and _ASKED(send.sent) != _ASKED(request):
                record["sent"] = send.sent
        if usage := reply.usage:
            record["input_tokens"] = usage.input_tokens
            record["output_tokens"] = usage.output_tokens
            record["cached_tokens"] = usage.cached_tokens
            record["cost_usd"] = usage.cost_usd if usage.cost_usd or send.is_priced else None
            if usage.cache_write_tokens:
                record["cache_write_tokens"] = usage.cache_write_tokens
        else:
            record |= dict.fromkeys(_AMOUNTS)
        record["model"], record["finish"] = send.raw.model or send.provider.model, reply.finish
        record["received"] = reply
        if send.raw.content != reply.content:
            record["raw"] = send.raw.content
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
    if len(tries) == 1 and "error" not in tries[0]:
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


def _note_settled(record: Json, reply: Reply | Message) -> None:
    """The reply after a confirmation and before the plugins, which is what a replay needs."""
    raw = record.pop("raw", record["received"].content)
    record["received"] = reply
    if raw != reply.content:
        record["raw"] = raw
