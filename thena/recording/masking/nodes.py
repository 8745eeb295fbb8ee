"""A node's raw data as it is recorded. Each message is masked once, however often it is sent."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from msgspec.json import encode
from msgspec.structs import asdict

from thena.events import NodeKind
from thena.recording.entries import REPLIES, REQUESTS, TRIES, Json, Numbers, Tables
from thena.recording.masking.names import MASK
from thena.recording.masking.secrets import Redact
from thena.recording.masking.values import Snapshots, encode_settled
from thena.text import encodable
from thena.usage import Usage
from thena.values.messages import Message, ToolSpec
from thena.values.results import Status, StoppedBy

# Readers act on thena's own keys and words, so `redact` never sees them.
_KEYS = {
    *("output", "iterations", "route", "items", "arguments", "result", "is_error", "approved"),
    *("model", "raw", "attempts", "from_plugin", "fallbacks", "confirmation", "http_status"),
    *("stream", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost_usd"),
    *("traceback", "failed_at"),
}
_PARTS = {"messages", "tools", "sampling", "output_schema"}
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
        self.tables = Tables(Numbers(_likeness, self.message), Numbers(_names, self.tools))

    def started(self, raw: Mapping[str, Any]) -> Json:
        """The masked copy of what is known as a node starts, which no annotation is among."""
        return {
            key: encodable(value) if key in ("call_id", "provider", "source") else self.value(value)
            for key, value in raw.items()
        }

    def finished(self, kind: NodeKind, raw: Mapping[str, Any]) -> Json:
        """The masked copy of what is known as a node ends. An annotation may have any name."""
        data: Json = {}
        for key, value in raw.items():
            if key in _KEYS:
                data[key] = self.value(value)
            elif is_label(key, value):
                data[key] = value
            elif key == "usage" and isinstance(value, Usage):
                data[key] = asdict(value)
            elif kind != "chat" or key not in (*REQUESTS, *REPLIES, TRIES, "masked", "provider"):
                data |= self.fields({key: value})
            elif key in REQUESTS and type(value) is dict and value.keys() == _PARTS:
                data[key] = self._request(value, key)
            elif key in REPLIES and isinstance(value, Message):
                data[key] = self.tables.messages.of(value)
            elif key == TRIES and type(value) is list and all(type(one) is dict for one in value):
                data[key] = [self.finished(kind, one) for one in value]
            else:
                data[f"{key}_"] = self.value(value)
        if kind == "chat":
            form = "received" if "received" in data else "reply"
            if form in data and (changed := self._changed_parts(raw[form], data[form])):
                data["masked"] = changed
                # The model's own markup may hold those arguments in a form that no pattern knows.
                if "arguments" in changed and "raw" in data:
                    data["raw"] = MASK
        return data

    def tools(self, tools: Sequence[ToolSpec]) -> list[Json]:
        """The masked copy of a request's tools."""
        return [
            {
                "name": self.text(tool.name),
                "description": self.text(tool.description),
                "schema": self.value(tool.schema, by_name=False),
            }
            for tool in tools
        ]

    def settings(self, raw: Mapping[str, Any]) -> Json:
        """The masked copy of a request's `sampling` and `output_schema`."""
        sampling = vars(raw["sampling"]).items()
        return {
            "sampling": {key: self.value(value) for key, value in sampling if value is not None},
            "output_schema": self.value(raw["output_schema"], by_name=False),
        }

    def _request(self, raw: Mapping[str, Any], form: str) -> Json:
        history = self.tables.history(raw["messages"], form)
        tools = self.tables.tools.of(raw["tools"])
        return {"messages": history, "tools": tools, **self.settings(raw)}

    def _changed_parts(self, reply: Message, number: int) -> list[str]:
        parts = ["content"] if self.text(reply.content) != reply.content else []
        masked = self.tables.messages.rows[number]
        for index, call in enumerate(reply.tool_calls):
            if not _is_same_json(call.arguments, masked["tool_calls"][index]["arguments"]):
                return [*parts, "arguments"]
        return parts


def is_label(key: str, value: object) -> bool:
    """Whether a field holds one of thena's own words, and so nobody's text."""
    return key in _LABELS and (value is None or (type(value) is str and value in _LABELS[key]))


def error_type(error: str) -> str:
    """The exception's name in a node's `error`, without its words."""
    name = error.partition(":")[0]
    return name if name.isidentifier() else "Exception"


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
