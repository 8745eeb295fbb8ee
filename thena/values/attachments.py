"""Any value as text and the media that go with it, since base64 in a text means nothing."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from thena import wording
from thena.text import as_text
from thena.values.media import File, Media
from thena.values.messages import Message, ToolResult, user_message

# The JSON or the repr of an Image or a File has one of these. Most values need no closer look.
_TRACES = ('"media_type":', '"url":', "Image(", "File(")


def _may_hold_media(text: str) -> bool:
    return (":" in text or "(" in text) and any(map(text.__contains__, _TRACES))


def as_result(value: Any) -> ToolResult:
    """What a model reads of a value. Raises if the value has no such form."""
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, str):
        return ToolResult(value)
    if isinstance(value, bytes):
        return ToolResult(value.decode())
    try:
        if not _may_hold_media(text := as_text(value)):
            return ToolResult(text)
    except Exception:  # Its media may be why it can't be written.
        pass
    said = as_message(value, as_text)
    return ToolResult(said.content, images=said.images, files=said.files)


def as_message(value: Any, write: Callable[[Any], str]) -> Message:
    """A user message of media and text, or of what `write` makes of any other value.

    Media inside such a value are attached, and its text tells where each stood.
    """
    if isinstance(value, str):
        return user_message(value)
    parts = value if isinstance(value, list | tuple) else [value]
    is_prompt = all(isinstance(part, str | Media) for part in parts)
    if is_prompt and not all(isinstance(part, str) for part in parts):
        return user_message(parts)
    with suppress(Exception):  # Its media may be why it can't be written.
        if not _may_hold_media(text := write(value)):
            return user_message(text)
    found = _Found()
    with suppress(RecursionError):  # That is for `write` to tell.
        value = found.without_media(value)
    return user_message([write(value), *found.images, *found.files])


class _Found:
    """The distinct media in a value, each with its number."""

    def __init__(self) -> None:
        self.images: dict[Media, int] = {}
        self.files: dict[Media, int] = {}
        self._count = 0

    def without_media(self, value: Any) -> Any:
        """A copy with a mention in place of each of its media, or `value` if it has none."""
        before = self._count
        if isinstance(value, Media):
            return self._mention(value)
        if isinstance(value, dict):
            changed: Any = {key: self.without_media(part) for key, part in value.items()}
        elif isinstance(value, list | tuple | set | frozenset):
            changed = [*map(self.without_media, value)]
        else:
            fields = {name: self.without_media(getattr(value, name)) for name in _fields(value)}
            changed = _with_fields(value, fields) if self._count > before else value
        return changed if self._count > before else value

    def _mention(self, media: Media) -> str:
        self._count += 1
        if isinstance(media, File):
            number = self.files.setdefault(media, len(self.files) + 1)
            return wording.ATTACHED_FILE.format(number=number, name=media.name)
        number = self.images.setdefault(media, len(self.images) + 1)
        return wording.ATTACHED_IMAGE.format(number=number)


def _fields(value: Any) -> list[str]:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "model_fields"):
        return [name for name, field in kind.model_fields.items() if not field.exclude]
    attributes = [attribute.name for attribute in getattr(kind, "__attrs_attrs__", ())]
    return attributes or list(getattr(kind, "__struct_fields__", ()))


def _with_fields(record: Any, fields: dict[str, Any]) -> Any:
    """A copy of the same class, so that its aliases and its hidden fields still apply."""
    record = copy(record)
    for name, value in fields.items():
        (force_setattr if isinstance(record, Struct) else object.__setattr__)(record, name, value)
    return record
