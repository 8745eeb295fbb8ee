"""A frame beside its last saved form, so that only what changed is written."""

from collections.abc import Callable
from functools import cache
from itertools import compress, count
from operator import call, is_not, ne
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from thena.durable.codec import Packer
from thena.durable.format import Changes, Progress
from thena.prefixes import shared_prefix
from thena.text import plain


class _Field(Struct, frozen=True):
    name: str
    type: Any
    is_list: bool
    is_edited: bool  # A list or a dict that is changed in place. Other fields are replaced.
    is_users: bool  # It holds values of the user's, which the packer writes.


@cache
def _fields(frame: type[Struct]) -> tuple[_Field, ...]:
    return tuple(
        _Field(f.name, f.type, origin is list, origin in (list, dict), _holds_any(f.type))
        for f in msgspec.structs.fields(frame)
        for origin in [get_origin(f.type)]
    )


@cache
def _comparisons(frame: type[Struct]) -> tuple[Callable[[Any, Any], bool], ...]:
    """For each field, a quick test of whether it may have changed since it was remembered."""
    return tuple(ne if field.is_edited else is_not for field in _fields(frame))


def _holds_any(annotation: Any) -> bool:
    return annotation is Any or any(map(_holds_any, get_args(annotation)))


class Tracked:
    """Restores a frame from `progress`, and from then on tells what has changed in it."""

    __slots__ = ("_fields", "_frame", "_may_differ", "_packer", "_path", "_saved")

    def __init__(self, path: str, frame: Struct, packer: Packer, progress: Progress) -> None:
        self._path, self._frame, self._packer = path, frame, packer
        self._fields, self._may_differ = _fields(type(frame)), _comparisons(type(frame))
        if path in progress.values or path in progress.lists:
            for field in self._fields:
                self._restore(field, progress)
        self._saved = list(map(self._remembered, msgspec.structs.astuple(frame), self._fields))

    def add_changes(self, changes: Changes) -> None:
        saved, values = self._saved, msgspec.structs.astuple(self._frame)
        for index in compress(count(), map(call, self._may_differ, values, saved)):
            field, value = self._fields[index], values[index]
            if field.is_list:
                kept = shared_prefix(saved[index], value)
                saved[index][kept:] = added = value[kept:]
                edit = kept, self._written(added, field)
                changes.lists.setdefault(self._path, {})[field.name] = edit
            elif (now := self._remembered(value, field)) != saved[index]:
                saved[index] = now
                written = now if type(now) is Raw else self._written(value, field)
                changes.values.setdefault(self._path, {})[field.name] = written

    def _remembered(self, value: Any, field: _Field) -> Any:
        """What to compare with next time. A user's object may change in place, so it is encoded."""
        if field.type is Any and value is not None and type(value) is not str:
            return self._written(value, field)
        return value.copy() if field.is_edited else value

    def _written(self, value: Any, field: _Field) -> Raw:
        packed = self._packer.pack(value) if field.is_users else value
        return Raw(msgspec.json.encode(packed, enc_hook=plain))

    def _restore(self, field: _Field, progress: Progress) -> None:
        def read(saved: Any) -> Any:
            return (
                self._packer.unpack(saved)
                if field.is_users
                else msgspec.convert(saved, field.type, str_keys=True)
            )

        if field.is_list:
            start = getattr(self._frame, field.name)
            inherited, added = progress.edited(self._path, field.name, start)
            setattr(self._frame, field.name, start[:inherited] + read(added))
        elif field.name in (values := progress.values.get(self._path, {})):
            setattr(self._frame, field.name, read(values[field.name]))
