"""A node's raw data as it is recorded. Each message is masked once, however often it is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import asdict

from thena.events import NodeKind
from thena.prefixes import shared_prefix
from thena.recording.masking.secrets import MASK, Redact
from thena.recording.masking.values import Snapshots, encode_settled
from thena.text import encodable
from thena.values.budget import Usage
from thena.values.messages import Message, ToolSpec
from thena.values.results import Status, StoppedBy

Json: TypeAlias = dict[str, Any]

# The keys of a chat's data that hold a request, and those that hold a reply.
REQUESTS = ("request", "sent")
REPLIES = ("received", "reply")
# The key of a list with each call that the plugins made, in the form of a chat's data.
TRIES = "plugin_tries"

# Readers act on thena's own keys and words, so `redact` never sees them.
_KEYS = {
    *("output", "iterations", "route", "items", "arguments", "result", "is_error", "approved"),
    *("model", "raw", "attempts", "from_plugin", "fallbacks", "http_status"),
    *("input_tokens", "output_tokens", "cached_tokens", "cost_usd"),
}
_PARTS = {"messages", "tools", "sampling", "output_schema"}
_LABELS = {
    "finish": {"stop", "length", "refusal"},
    "limit": {"max_chat_calls", "max_tool_calls", "max_tokens", "max_cost_usd", "max_seconds"},
    "source": {"native", "rescued"},
    "status": {*get_args(Status), "failed", "cancelled"},
    "stopped_by": set(get_args(StoppedBy)),
    "tool_call_source": {"native", "rescued"},
}


# The garbage collector passes these two by, so nothing in them may refer to the `Masker`.
class Thread(Struct, eq=False, gc=False):
    """A history that only grows, as it was sent and as it is recorded."""

    raw: tuple[Message, ...]
    masked: list[Json]


class _Known(Struct, gc=False):
    raw: Message
    masked: Json


@dataclass(slots=True)
class Excerpt:
    """The messages of one request: its system message, if any, and the start of a thread."""

    system: list[Json]
    thread: Thread
    length: int

    def messages(self) -> list[Json]:
        return self.system + self.thread.masked[: self.length]


class Masker(Snapshots):
    """Masks the data of one run's nodes. A request's messages come out as an `Excerpt`."""

    def __init__(self, redact: Redact | None) -> None:
        super().__init__(redact)
        self._messages: dict[object, _Known] = {}
        self._threads: dict[object, Thread] = {}
        self._tools: dict[object, tuple[Sequence[ToolSpec], list[Json]]] = {}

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
                data[key] = self.request(value, form=key)
            elif key in REPLIES and isinstance(value, Message):
                data[key] = self._shared(value)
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

    def request(self, raw: Mapping[str, Any], *, form: str = "request") -> Json:
        """The masked copy of a request's `messages`, `tools`, `sampling` and `output_schema`."""
        sampling = vars(raw["sampling"]).items()
        return {
            "messages": self._excerpt(tuple(raw["messages"]), form),
            "tools": self._tool_list(raw["tools"]),
            "sampling": {key: self.value(value) for key, value in sampling if value is not None},
            "output_schema": self.value(raw["output_schema"], by_name=False),
        }

    def _excerpt(self, messages: tuple[Message, ...], form: str) -> Excerpt:
        # The system message stays out of the thread, since it may change on every turn.
        start = 1 if messages and messages[0].role == "system" else 0
        history = messages[start:]
        thread = self._nearest_thread(history, form)
        shared = shared_prefix(thread.raw, history)
        if shared < len(history):
            if shared < len(thread.raw):
                thread = Thread((), thread.masked[:shared])
            thread.raw = history
            for message in history[shared:]:
                thread.masked.append(self._shared(message))
                # A user's message may be the cue, which every thread has.
                if message.role != "user":
                    self._threads[form, _likeness(message)] = thread
        return Excerpt([self._shared(messages[0])] if start else [], thread, len(history))

    def _nearest_thread(self, history: tuple[Message, ...], form: str) -> Thread:
        """The thread that `history` most likely continues. A wrong guess costs only time."""
        for message in reversed(history):
            if thread := self._threads.get((form, _likeness(message))):
                return thread
        return Thread((), [])

    def _shared(self, message: Message) -> Json:
        likeness = _likeness(message)
        known = self._messages.get(likeness)
        if known is None or known.raw != message:
            known = self._messages[likeness] = _Known(message, self.message(message))
        return known.masked

    def _changed_parts(self, reply: Message, masked: Json) -> list[str]:
        parts = ["content"] if self.text(reply.content) != reply.content else []
        calls = zip(reply.tool_calls, masked.get("tool_calls", ()), strict=True)
        if not all(_is_same_json(call.arguments, copy["arguments"]) for call, copy in calls):
            parts.append("arguments")
        return parts

    def _tool_list(self, tools: Sequence[ToolSpec]) -> list[Json]:
        names = tuple([tool.name for tool in tools])
        known = self._tools.get(names)
        if known is None or known[0] != tools:
            known = self._tools[names] = (tools, [self._tool(tool) for tool in tools])
        return known[1]

    def _tool(self, tool: ToolSpec) -> Json:
        return {
            "name": self.text(tool.name),
            "description": self.text(tool.description),
            "schema": self.value(tool.schema, by_name=False),
        }


def is_label(key: str, value: object) -> bool:
    """Whether a field holds one of thena's own words, and so nobody's text."""
    return key in _LABELS and (value is None or (type(value) is str and value in _LABELS[key]))


def error_type(error: str) -> str:
    """The exception's name in a node's `error`, without its words."""
    name = error.partition(":")[0]
    return name if name.isidentifier() else "Exception"


def standalone(chat: Json) -> Json:
    """A chat's masked data as plain JSON, with each request's messages in a list."""
    for form in REQUESTS:
        if request := chat.get(form):
            chat = chat | {form: request | {"messages": request["messages"].messages()}}
    if TRIES in chat:
        chat = chat | {TRIES: [standalone(one) for one in chat[TRIES]]}
    return chat


def with_tries(chat: Json) -> list[Json]:
    """A chat's data and that of each of its tries: all that may hold a request or a reply."""
    return [chat, *chat.get(TRIES, ())]


def _likeness(message: Message) -> object:
    """A cheap key that equal messages share, and others seldom do."""
    call_id = message.tool_calls[0].id if message.tool_calls else message.tool_call_id
    return message.role, message.content, message.agent, call_id, message.images


def _is_same_json(value: object, copy: object) -> bool:
    try:
        return value == copy or encode(value) == encode_settled(copy)
    except (TypeError, ValueError, RecursionError):
        return False
