"""What a run keeps, beside its last saved form, so that only what changed is written."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import compress, count
from operator import is_not
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from thena.durable.format import Changes, Edit, Progress
from thena.durable.values.codec import Packer, encoded
from thena.durable.values.splices import splices
from thena.graph.context import Held
from thena.prefixes import shared_prefix

# Reading a value back is slow, so a long one is read back only once this much of it has changed.
_SHARE = 1 / 32
_SHORT = 4096


class Watched:
    """A state or an item, which its user may change in place at any time.

    Attributes:
        editors: The callbacks in flight that can reach it.
    """

    def __init__(self, key: str, held: Held, packer: Packer, progress: Progress) -> None:
        self.editors: list[Any] = []
        self.is_written = self.is_stale = False
        self._key, self._held, self._packer = key, held, packer
        self._text, self._unverified = progress.inherited.get(key, ""), 0
        if saved := progress.texts.get(key):
            held.value = packer.unpack(json.loads(saved))
            # With a draft taken back, the entries no longer add up to this text.
            is_whole = all(draft[0] != key for draft in progress.drafts.values())
            self._text = saved if is_whole and progress.thread else ""

    def edits(self, draft: int) -> Iterator[Edit]:
        """What has changed since the last look, if anything has."""
        self.is_stale, is_first = True, not self.is_written
        old, new = self._text, encoded(self._packer.pack(self._held.value)).decode()
        self._text, self.is_written, self.is_stale = new, True, False
        if not old:
            self._unverified += len(new)
            yield Edit(self._key, new)
        elif new != old or is_first:
            found = list(splices(old, new))
            self._unverified += sum(len(text) + 1 for _, _, text in found)
            yield Edit(self._key, found, 0 if is_first else draft)

    def verify(self, *, now: bool) -> None:
        """Raise if the value would not come back as it is."""
        size = len(self._text)
        if self._unverified and (now or size < _SHORT or self._unverified > size * _SHARE):
            self._packer.verify(self._held.value, self._text)
            self._unverified = 0


class _Field(Struct, frozen=True):
    name: str
    type: Any
    is_list: bool
    is_users: bool  # It holds values of the user's, which the packer writes.


@cache
def _fields(kind: type[Struct]) -> tuple[_Field, ...]:
    return tuple(
        _Field(f.name, f.type, get_origin(f.type) is list, Any in (f.type, *get_args(f.type)))
        for f in msgspec.structs.fields(kind)
    )


def _check_items(field: _Field, items: list[Any]) -> None:
    """A user may put anything in a history or a memory, and its thread could then not be read."""
    [kind] = field.type.__args__
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(
                f"ctx.{field.name} holds only {kind.__name__} values, not {type(item).__name__}"
            )


class Tracked:
    """A conversation or a run's standing, field by field.

    Unless it `inherits` its first values, which a resume makes again, those are saved too.
    """

    def __init__(
        self, path: str, live: Struct, packer: Packer, progress: Progress, *, inherits: bool
    ) -> None:
        self.packer, self._path, self._live, self._fields = packer, path, live, _fields(type(live))
        if is_saved := path in progress.values or path in progress.lists:
            for field in self._fields:
                self._restore(field, progress)
        start = live if inherits or is_saved else type(live)()
        self._saved = list(map(self._copy, msgspec.structs.astuple(start), self._fields))

    def add_changes(self, changes: Changes) -> None:
        values = msgspec.structs.astuple(self._live)
        # Most fields are the very object that they were, and are passed over in C.
        for index in compress(count(), map(is_not, values, self._saved)):
            value, old, field = values[index], self._saved[index], self._fields[index]
            if field.is_users:  # It may have been changed in place, or for an equal of other type.
                now = self._saved[index] = self._copy(value, field)
                if old[0] is not value or old[1] != now[1]:
                    self._write(changes, field, self.packer.written(value))
            elif old == value:
                continue
            elif field.is_list:
                kept = shared_prefix(old, value)
                old[kept:] = added = value[kept:]
                _check_items(field, added)
                self._write(changes, field, [Raw(encoded(one)) for one in added], kept)
            else:
                self._saved[index] = self._copy(value, field)
                self._write(changes, field, Raw(encoded(value)))

    def _write(self, changes: Changes, field: _Field, written: Any, kept: int = 0) -> None:
        if not field.is_list:
            changes.values.setdefault(self._path, {})[field.name] = written
            return
        lists = changes.lists.setdefault(self._path, {})
        first, unsaved = lists.get(field.name, (kept, []))
        is_longer = kept > first
        lists[field.name] = (
            (first, unsaved[: kept - first] + written) if is_longer else (kept, written)
        )

    def _copy(self, value: Any, field: _Field) -> Any:
        """What to compare a field with next time."""
        if field.is_users:
            return value, self.packer.fingerprint(value)
        return value.copy() if type(value) in (list, dict) else value

    def _restore(self, field: _Field, progress: Progress) -> None:
        def read(saved: Any) -> Any:
            if field.is_users:
                return self.packer.unpack(saved)
            return msgspec.convert(saved, field.type, str_keys=True)

        if field.is_list:
            start = getattr(self._live, field.name)
            inherited, added = progress.edited(self._path, field.name, start)
            setattr(self._live, field.name, start[:inherited] + read(added))
        elif field.name in (values := progress.values.get(self._path, {})):
            setattr(self._live, field.name, read(values[field.name]))
