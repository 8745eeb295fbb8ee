"""A converted value as JSON again, under the keys that a model writes.

A type's own way of writing itself won't do: it may omit defaults, and hide or reword fields.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

from msgspec import Struct

from thena import wording
from thena.schema.convert import as_json, located
from thena.schema.fields import class_hints
from thena.schema.shape import Mismatch, shape_of
from thena.text import as_text

_KNOWN_BY_THEIR_TEXT = ("ipaddress", "pydantic.networks", "pydantic_core")


def shown(value: Any, written: Any, path: tuple[str | int, ...] = ()) -> Any:
    """All that `value` holds, given the JSON that it was made from, or `None` for a default.

    A field that has no JSON form is shown as it was written, and so not at all if it is a default.
    """
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        # Leniently, "nan" is a number, and it would slip past a guard's `amount > 100`.
        raise (TypeError if written is None else Mismatch)(located(wording.NOT_FINITE, path))
    if value is None or type(value) in (str, int, float, bool):
        return value
    given = written if isinstance(written, dict) else {}
    parts = _parts(value, given)
    if isinstance(parts, Mapping):
        fields = {}
        for name, part in parts.items():
            key = as_text(shown(name, None))
            try:
                fields[key] = shown(part, given.get(key), (*path, key))
            except TypeError:
                fields |= {key: given[key]} if key in given else {}
        return fields
    if isinstance(parts, list | tuple | deque | Set):
        sources = chain(written if isinstance(written, list) else (), repeat(None))
        items = [shown(part, next(sources), (*path, n)) for n, part in enumerate(parts)]
        if isinstance(parts, Set):  # Its order differs between processes.
            items.sort(key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item)))
        return items
    if parts is not value:
        return shown(parts, written, path)
    if type(value).__module__.startswith(_KNOWN_BY_THEIR_TEXT):
        return str(value)
    with suppress(ValueError):
        return as_json(value)
    raise TypeError


def _parts(value: Any, given: dict[str, Any]) -> Any:
    """A record's fields as a dict or a list, and any other value as it is."""
    cls = type(value)
    if getattr(cls, "__pydantic_root_model__", False):
        return value.root
    if hasattr(cls, "__pydantic_validator__"):
        fields = getattr(cls, "model_fields", None) or getattr(cls, "__pydantic_fields__", {})
        parts = {_key(name, field): getattr(value, name, ...) for name, field in fields.items()}
        return parts | (getattr(value, "model_extra", None) or {})
    if isinstance(value, Struct):
        config = value.__struct_config__
        parts = {config.tag_field: config.tag} if config.tag_field else {}
        for name, key in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
            parts[key] = getattr(value, name)
        return list(parts.values()) if config.array_like else parts
    if dataclasses.is_dataclass(cls):
        parts = {f.name: getattr(value, f.name, ...) for f in dataclasses.fields(cls) if f.init}
        for name in given.keys() & cls.__dataclass_fields__.keys() - parts.keys():
            parts[name] = given[name]
            with suppress(Exception):  # An InitVar is not kept, so it is converted once more.
                parts[name] = shape_of(class_hints(cls)[name].type, place=name).convert(given[name])
        return parts
    return value


def _key(name: str, field: Any) -> str:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
