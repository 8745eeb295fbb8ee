"""A node's raw data as it is recorded. Each message is masked once, however often it is sent."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, get_args

from msgspec import Struct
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

# Readers act on thena's own keys and words, so `redact` never sees them.
_KEYS = {
    *("output", "iterations", "route", "items", "arguments", "result", "is_error", "approved"),
    *("model", "raw", "attempts", "from_plugin", "fallbacks", "confirmation", "http_status"),
    *("stream", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost_usd"),
    *("traceback", "failed_at"),
}
_OF_A_CHAT = {*REQUESTS, *REPLIES, TRIES, "masked", "provider"}
_LABELS = {
    "finish": {"stop", "length", "refusal"},
    "limit": {"max_chat_calls", "max_tool_calls", "max_tokens", "max_cost_usd", "max_seconds"},
    "source": {"native", "rescued"},
    "status": set(get_args(Status)),
    "stopped_by": set(get_args(StoppedBy)),
    "tool_call_source": {"native", "rescued"},
}


class Asked(Struct, gc=False):
    """What is recorded of a request."""

    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...]
    sampling: Any
    output_schema: Json | None


class Masker(Snapshots):
    """Masks the data of one run's nodes. Messages and tools come out as numbers in `tables`."""

    def __init__(self, redact: Redact | None) -> None:
        super().__init__(redact)
        messages, tools = Numbers(_likeness, self.message), Numbers(_names, self.tools)
        self.tables = Tables(messages, tools, attrgetter("role"))
        self._arguments: dict[str, Json] = {}  # Of the calls that are yet to start, by their ids.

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

    def finished(self, kind: NodeKind, raw: Json) -> Json:
        """The masked copy of what is known as a node ends. An annotation may have any name."""
        data: Json = {}
        for key, value in raw.items():
            if key in _KEYS:
                is_small = value is None or (type(value) is int and 0 <= value < 2**29)
                data[key] = value if is_small else self.value(value)
            elif key in _LABELS and is_label(key, value):
                data[key] = value
            elif key == "usage" and isinstance(value, Usage):
                data[key] = asdict(value)
            elif kind != "chat" or key not in _OF_A_CHAT:
                data |= self.fields({key: value})
            elif key in REQUESTS and type(value) is Asked:
                history = self.tables.history(value.messages, key)
                data[key] = self.request(value, history, self.tables.tools.of(value.tools))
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
        """A request with these for its messages and tools, and its settings masked."""
        given = vars(raw.sampling).items()
        sampling = {key: self.value(value) for key, value in given if value is not None}
        schema = self.value(raw.output_schema, by_name=False)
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
