"""Any value as plain JSON with its secrets masked: a copy that is safe to keep, show and write."""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from thena.recording.masking.names import MASK, is_password_name, is_secret_name
from thena.recording.masking.secrets import Redact
from thena.recording.masking.warnings import warn
from thena.text import encodable
from thena.values.media import File, Media
from thena.values.messages import Message, ToolCall

MAX_DEPTH = 64
MAX_ITEMS = 100_000
MAX_INTEGER_BITS = 1024
CUT = "<cut>"

# These hold a run's `data` and a provider's key. They go by name, as their layers lie above ours.
_SEALED = frozenset({"RunContext", "Provider"})
_UNRECORDED = frozenset({"opaque", "origin", "window"})


class _Texts(dict[str, str]):
    """Each text masked, once. If `redact` fails on one, that gives the mask alone."""

    def __init__(self, redact: Redact | None) -> None:
        self._redact = redact
        self._warned = False

    def __missing__(self, text: str) -> str:
        if self._redact is None:
            return self.setdefault(text, encodable(text))
        try:
            masked = encodable(str.__str__(self._redact(text)))
        except Exception as error:
            if not self._warned:
                self._warned = True
                # The error's own words may quote the text.
                warn(f"redact= failed with {type(error).__name__}, so a whole text was masked.")
            masked = MASK
        self[text] = masked
        return masked


class Postponed:
    """A text that is yet to be masked. It has no JSON form and no `repr`, so it can't slip out."""

    __slots__ = ("_text", "_texts")

    def __init__(self, texts: _Texts, text: str) -> None:
        self._texts, self._text = texts, text

    def masked(self) -> str:
        return self._texts[self._text]


# A copy, or its JSON, with each postponed text masked.
settled = partial(msgspec.to_builtins, enc_hook=Postponed.masked)
encode_settled = msgspec.json.Encoder(enc_hook=Postponed.masked).encode


class Snapshots:
    """Copies values for one run. Nothing here raises.

    Attributes:
        allowance: How many more characters a copy may mask. Past that, its texts are `Postponed`.
    """

    def __init__(self, redact: Redact | None) -> None:
        self.allowance = math.inf
        self._redact = redact
        self._texts = _Texts(redact)
        self.text = self._texts.__getitem__
        self._known_media: dict[Media, dict[str, Any]] = {}
        self._enclosing: set[int] = set()
        self._items_left = 0

    def value(self, value: Any, *, by_name: bool = True) -> Any:
        """A masked copy of `value`. With `by_name`, what stands under a secret's name goes too."""
        kind = type(value)
        if kind is str:
            return self._texts.get(value) or self._soon(value)
        if value is None or kind is bool or (kind is int and -(2**29) < value < 2**29):
            return value
        self._items_left = MAX_ITEMS
        return self._copy(value, by_name and self._redact is not None)

    def fields(self, fields: Mapping[str, object]) -> dict[str, Any]:
        """A masked copy of named values."""
        copy = self.value(fields)
        return copy if isinstance(copy, dict) else {}

    def message(self, message: Message) -> dict[str, Any]:
        """What is recorded of a message, which leaves out its `opaque` and `origin`."""
        copy: dict[str, Any] = {"role": message.role, "content": self._soon(message.content)}
        if message.agent:
            copy["agent"] = encodable(message.agent)
        if message.images:
            copy["images"] = [*map(self._media, message.images)]
        if message.files:
            copy["files"] = [*map(self._media, message.files)]
        if message.tool_calls:
            copy["tool_calls"] = [self._call(call) for call in message.tool_calls]
        if message.tool_call_id:
            copy["tool_call_id"] = encodable(message.tool_call_id)
        if message.name:
            copy["name"] = self.text(message.name)
        if message.is_error:
            copy["is_error"] = True
        if message.reasoning:
            copy["reasoning"] = self._soon(message.reasoning)
        return copy

    def _call(self, call: ToolCall) -> dict[str, Any]:
        copy = {
            "id": encodable(call.id),
            "name": self.text(call.name),
            "arguments": self.fields(call.arguments),
            "source": call.source,
        }
        if call.error:
            copy["error"] = self.text(call.error)
        return copy

    def _media(self, media: Media) -> dict[str, Any]:
        """One copy for all the messages that hold it. Text stays text, so that it is masked."""
        if (copy := self._known_media.get(media)) is not None:
            return copy
        copy, text = {"media_type": media.media_type} if media.media_type else {}, None
        if isinstance(media, File):
            copy["name"], text = self.text(media.name), media.text
        if media.url:
            copy["url"] = self.text(media.url)
        elif text:
            copy["text"] = self._soon(text)
        else:
            copy["data"] = base64.b64encode(media.data or b"").decode()
        return self._known_media.setdefault(media, copy)

    def _soon(self, text: str) -> str | Postponed:
        if (masked := self._texts.get(text)) is not None:
            return masked
        if not isinstance(text, str):  # Nothing checks the types in a message that a user made.
            return self.text(text)
        if len(text) > self.allowance:
            return Postponed(self._texts, text)
        self.allowance -= len(text)
        return self.text(text)

    def _copy(self, value: Any, by_name: bool) -> Any:
        self._items_left -= 1
        kind = type(value)
        if kind is str:
            return self._soon(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= MAX_INTEGER_BITS else "<int>"
        if kind is float:
            return value if math.isfinite(value) else str(value)
        enclosing, identity = self._enclosing, id(value)
        if identity in enclosing:
            return "<cycle>"
        if len(enclosing) >= MAX_DEPTH:
            return CUT
        enclosing.add(identity)
        try:
            if kind is dict:
                return self._object(value, by_name)
            if kind is list:
                return self._array(value, by_name)
            if isinstance(value, bytes | bytearray | memoryview):
                return f"<{len(value)} bytes>"
            return self._copy(_simplified(value), by_name)
        except Exception:
            return f"<{kind.__name__}>"
        finally:
            enclosing.discard(identity)

    def _array(self, items: list[Any], by_name: bool) -> list[Any]:
        copy = []
        for item in items:
            if self._items_left <= 0:
                copy.append(CUT)
                break
            copy.append(self._copy(item, by_name))
        return copy

    def _object(self, items: dict[Any, Any], by_name: bool) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, item in items.items():
            if self._items_left <= 0:
                copy[CUT] = CUT
                break
            name = self.text(key) if type(key) is str else str(settled(self._copy(key, by_name)))
            if name in copy:
                name = f"{name} ({len(copy) + 1})"
            hidden = by_name and isinstance(key, str) and is_secret_name(key) and _hides(key, item)
            copy[name] = MASK if hidden else self._copy(item, by_name)
        return copy


def _hides(name: str, value: object) -> bool:
    """Whether a value under a secret's name may be that secret."""
    if value is None or isinstance(value, bool):
        return False
    return is_password_name(name) or not isinstance(value, int | float)


def _simplified(value: Any) -> Any:
    """`value` one step nearer to JSON. Raises `TypeError` if it has no JSON form."""
    kind = type(value)
    if any(base.__name__ in _SEALED and base.__module__[:6] == "thena." for base in kind.__mro__):
        raise TypeError
    match value:
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case Message():
            return _attributes(value, [n for n in value.__struct_fields__ if n not in _UNRECORDED])
        case msgspec.Struct():
            return msgspec.structs.asdict(value)
        case Mapping():
            return dict(value)
        case tuple() if hasattr(value, "_fields"):
            return _attributes(value, value._fields)
        case list() | tuple() | deque() | Set():
            return list(value)
        case date() | time() | timedelta() | Decimal() | UUID() | PurePath():
            return str(value)
    if dataclasses.is_dataclass(kind):
        return _attributes(value, [field.name for field in dataclasses.fields(kind) if field.repr])
    if hasattr(kind, "model_fields"):
        shown = [name for name, field in kind.model_fields.items() if field.repr]
        return _attributes(value, shown)
    raise TypeError


def _attributes(value: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}
