"""An item of `each` may be a part of the state. JSON would part the two, so a resume joins them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

Place: TypeAlias = tuple[str | int, ...]  # The attributes and keys that lead to an object.


def places_in(state: Any, items: Sequence[Any]) -> dict[int, Place]:
    """By its index, where the state holds each item that could be changed in place."""
    wanted = {id(item) for item in items if _parts(item)}
    found: dict[int, Place] = {}
    seen: set[int] = set()
    pending: list[tuple[Any, Place]] = [(state, ())] if wanted else []
    while pending:
        value, place = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            if id(value) in wanted:
                found[id(value)] = place
            pending += [(part, (*place, key)) for key, part in _parts(value)]
    return {index: found[id(item)] for index, item in enumerate(items) if id(item) in found}


def rejoined(item: Any, state: Any, place: Place) -> Any:
    """The state's own object at `place` if that equals `item`, and else the item."""
    with suppress(LookupError, AttributeError, TypeError):
        for key in place:
            state = state[key] if hasattr(state, "__getitem__") else getattr(state, str(key))
        if state == item:
            return state
    return item


def _parts(value: Any) -> Iterable[tuple[str | int, Any]]:
    if type(value) in (str, int, float):  # Most are, and failing to find their fields is slow.
        return ()
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, dict):
        return [(key, part) for key, part in value.items() if isinstance(key, str | int)]
    kind = type(value)
    fields = ("__dataclass_fields__", "__struct_fields__", "model_fields")
    return [(name, getattr(value, name)) for key in fields for name in getattr(kind, key, ())]
