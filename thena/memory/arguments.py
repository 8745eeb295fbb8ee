"""What may be stored or searched for. The rules are the same whatever the store."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from thena.errors import DefinitionError
from thena.memory.store import Scalar, Selector

# An id and a dataset must fit together in one entry of a PostgreSQL index.
MAX_NAME_BYTES = 1000


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise DefinitionError(f"{what} must be a string that is not blank, not {text!r:.60}.")
    _as_json(text, what)
    return text


def checked_name(name: object, what: str) -> str:
    text = checked_text(name, what)
    if len(text.encode()) > MAX_NAME_BYTES:
        raise DefinitionError(f"{what} is longer than {MAX_NAME_BYTES} bytes. Use a shorter one.")
    return text


def checked_payload(payload: object, what: str) -> dict[str, Any]:
    """A copy of `payload`, made of JSON values."""
    if payload is None:
        return {}
    if not isinstance(payload, Mapping) or not all(isinstance(key, str) for key in payload):
        raise DefinitionError(f"{what} must be a dict with string keys, not {payload!r:.60}.")
    return dict(json.loads(_as_json(dict(payload), what)))


def checked_list(items: object, what: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise DefinitionError(f"{what} must be a list, not {items!r:.60}. Put it in brackets.")
    return list(items)


def checked_selector(ids: object, dataset: object, where: object) -> Selector:
    conditions = checked_payload(where, "where")
    for key, value in conditions.items():
        if not isinstance(value, Scalar):
            raise DefinitionError(
                f"where[{key!r}] must be a string, a number, a bool or None, not {value!r:.60}. "
                "A filter only tests top-level keys of the payload for equality."
            )
    return Selector(
        ids=None if ids is None else [checked_name(id, "An id") for id in checked_list(ids, "ids")],
        dataset=None if dataset is None else checked_name(dataset, "dataset"),
        where=conditions,
    )


def _as_json(value: object, what: str) -> bytes:
    # Not msgspec, which would store a NaN as null.
    try:
        encoded = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise DefinitionError(f"{what} is not JSON in UTF-8: {error}. Convert it first.") from None
    if rb"\u0000" in encoded.replace(rb"\\", b""):
        raise DefinitionError(f"{what} holds a NUL character, which can't be stored. Remove it.")
    return encoded
