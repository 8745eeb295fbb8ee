"""A node's raw data as it is recorded. Each message is masked once, however often it is sent."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, get_args

from msgspec.json import encode
from msgspec.structs import asdict

from thena.events import NodeKind
from thena.recording.entries import REPLIES, REQUESTS, TRIES, Json, Numbers, Tables
from thena.recording.masking.names import MASK
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.masking.values import Snapshots, encode_settled
from thena.text import encodable
from thena.usage import Usage
from thena.values.messages import Message, ToolSpec
from thena.values.results import Status, StoppedBy

# The key of a chat's annotations, which only plugins can make.
NOTES = "notes"

# Readers act on thena's own keys and words, so `redact` never sees them.
_KEYS = {
    *("output", "iterations", "route", "items", "arguments", "result", "is_error", "approved"),
    *("traceback", "failed_at"),
}
_RESERVED = {*REQUESTS, *REPLIES, TRIES, "masked", "provider"}
_LABELS = {
    "finish": {"stop", "length", "refusal"},
    "limit": {"max_chat_calls", "max_tool_calls", "max_tokens", "max_cost_usd", "max_seconds"},
    "source": {"native", "rescued"},
    "status": set(get_args(Status)),
    "stopped_by": set(get_args(StoppedBy)),
    "tool_call_source": {"native", "rescued"},
}


class Masker(Snapshots):
    """Masks the data of one run's nodes. Messages and tools come out as numbers in `tables`."""

    def __init__(self, redact: Redact | None) -> None:
        super().__init__(redact)
        messages, tools = Numbers(_likeness, self.message), Numbers(_names, self.tools)
        self.tables = Tables(messages, tools, attrgetter("role"))
        self._arguments: dict[str, Json] = {}  # Of the calls that are yet to start, by their ids.
        self._sampling: tuple[object, Json] = None, {}  # The latest, and its copy.

    def started(self, kind: NodeKind, name: str, raw: Json) -> tuple[str, Json]:
        """The name of a run, a chat or a tool call, and what is known as it starts, masked."""
        if kind == "workflow":
            return name, {key: self.value(value) for key, value in raw.items()}
        if kind == "tool":
            arguments = self._arguments.pop(raw["call_id"], None)
            if arguments is None or not _is_same_json(raw["arguments"], arguments):
                arguments = self.value(raw["arguments"])
            raw = raw | {"call_id": encodable(raw["call_id"]), "arguments": arguments}
        return self.text(name), raw

    def finished(self, raw: Json) -> Json:
        """The masked copy of what is known as a node ends. An annotation may have any name."""
        data: Json = {}
        for key, value in raw.items():
            if key in _KEYS:
                data[key] = self.value(value)
            elif is_label(key, value):
                data[key] = value
            elif key == "usage" and isinstance(value, Usage):
                data[key] = asdict(value)
            else:
                data |= self.fields({key: value})
        return data

    def chat(self, raw: Json) -> Json:
        """The same for a chat or one of its tries, whose annotations stand apart."""
        data, tables = raw.copy(), self.tables
        for key, value in raw.items():
            if value is None or type(value) is int or key in {"finish", "tool_call_source"}:
                continue
            if key in REQUESTS:
                history = tables.history(value.messages, key)
                data[key] = self.request(value, history, tables.tools.of(tuple(value.tools)))
            elif key in REPLIES:
                reply = value if type(value) is Message else as_message(value)
                number = data[key] = tables.messages.of(reply)
                is_first = key == "received" or "received" not in raw
                if is_first and (changed := self._changed_parts(reply, number)):
                    data["masked"] = changed
            elif key == TRIES:
                data[key] = [*map(self.chat, value)]
            elif key != NOTES:
                data[key] = self.value(value)
        if notes := data.pop(NOTES, None):
            named = {f"{key}_" if key in _RESERVED else key: note for key, note in notes.items()}
            data = self.finished(named) | data
        # The model's own markup may hold those arguments in a form that no pattern knows.
        if "raw" in data and "arguments" in data.get("masked", ()):
            data["raw"] = MASK
        return data

    def tools(self, tools: Sequence[ToolSpec]) -> list[Json]:
        """The masked copy of a request's tools. With the default `redact`, all runs share it."""
        is_shared = self._redact is redact_secrets
        if not (copy := _shared_copy(repr(tools)) if is_shared else []):
            own = (
                Snapshots(self._redact) if is_shared else self
            )  # No run's postponed text is shared.
            copy[:] = [
                {
                    "name": own.text(tool.name),
                    "description": own.text(tool.description),
                    "schema": own.value(tool.schema, by_name=False),
                }
                for tool in tools
            ]
        return copy

    def request(self, raw: Any, messages: object, tools: object) -> Json:
        """A `ChatRequest` with these for its messages and tools, and its settings masked."""
        if raw.sampling is not self._sampling[0]:
            given = vars(raw.sampling).items()
            copy = {key: self.value(value) for key, value in given if value is not None}
            self._sampling = raw.sampling, copy
        sampling, schema = self._sampling[1], raw.output_schema
        if schema is not None:
            schema = self.value(schema, by_name=False)
        return {"messages": messages, "tools": tools, "sampling": sampling, "output_schema": schema}

    def _changed_parts(self, reply: Message, number: int) -> list[str]:
        parts = ["content"] if self.text(reply.content) != reply.content else []
        masked = self.tables.messages.row(number)
        for index, call in enumerate(reply.tool_calls):
            copy = masked["tool_calls"][index]["arguments"]
            if not _is_same_json(call.arguments, copy):
                return [*parts, "arguments"]
            self._arguments[call.id] = copy
        return parts


def as_message(reply: Any) -> Message:
    """What is recorded of a `Reply`."""
    calls = reply.tool_calls
    return Message("assistant", reply.content, tool_calls=calls, reasoning=reply.reasoning)


def is_label(key: str, value: object) -> bool:
    """Whether a field holds one of thena's own words, and so nobody's text."""
    return key in _LABELS and (value is None or (type(value) is str and value in _LABELS[key]))


def error_type(error: str) -> str:
    """The exception's name in a node's `error`, without its words."""
    name = error.partition(":")[0]
    return name if name.isidentifier() else "Exception"


@lru_cache(maxsize=64)
def _shared_copy(spelling: str) -> list[Json]:
    """It is empty until the first run that offers these tools fills it."""
    return []


def _names(tools: Sequence[ToolSpec]) -> object:
    return tuple([tool.name for tool in tools])


def _likeness(message: Message) -> object:
    """A cheap key that equal messages share, and others seldom do."""
    call_id = message.tool_calls[0].id if message.tool_calls else message.tool_call_id
    return message.role, message.content, message.agent, call_id, message.images, message.files


def _is_same_json(value: object, copy: object) -> bool:
    try:
        return value == copy or encode(value) == encode_settled(copy)
    except (TypeError, ValueError, RecursionError):
        return False
