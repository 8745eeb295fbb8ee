"""An item of `each` may be a part of the state. JSON would part the two, so a resume joins them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from thena.runner.place import Place

# The attributes and keys that lead to an object. An item that only holds such objects, as the
# pairs of `enumerate` do, has the location of each by its key.
Location: TypeAlias = list[str | int] | dict[Any, "Location"]


def is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | None)


def locations_in(at: Place, items: Sequence[Any]) -> dict[int, Location]:
    """By its index, where the state or the enclosing item holds each of `items`."""
    found: dict[int, list[str | int]] = {}
    is_wanted = not all(map(is_scalar, items))
    pending: list[tuple[Any, list[str | int]]] = [(_roots(at), [])] if is_wanted else []
    while pending:
        value, location = pending.pop()
        if not is_scalar(value) and id(value) not in found:
            found[id(value)] = location
            pending += [(part, [*location, key]) for key, part in reversed(_parts(value))]

    def of_parts(value: Any) -> dict[Any, Location]:
        parts = _parts(value) if type(value) in (list, tuple, dict) else ()
        return {key: at for key, part in parts if (at := found.get(id(part)) or of_parts(part))}

    return of_parts(list(items))


def rejoined(item: Any, at: Place, location: Location, form: Callable[[Any], object]) -> Any:
    """The state's own object at `location` if that has the item's `form`, and else the item."""
    with suppress(LookupError, AttributeError, TypeError):
        if isinstance(location, dict):
            parts = list(item) if type(item) is tuple else item
            for key, inner in location.items():
                parts[key] = rejoined(parts[key], at, inner, form)
            return tuple(parts) if type(item) is tuple else parts
        part: Any = _roots(at)
        for key in location:
            part = part[key] if hasattr(part, "__getitem__") else getattr(part, str(key))
        if part == item or form(part) == form(item):
            return part
    return item


def _roots(at: Place) -> list[Any]:
    return [at.state.value, at.item.value]


def _parts(value: Any) -> Sequence[tuple[str | int, Any]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, dict):
        return [(key, part) for key, part in value.items() if isinstance(key, str | int)]
    kind = type(value)
    fields = ("__dataclass_fields__", "__struct_fields__", "model_fields")
    return [(name, getattr(value, name)) for key in fields for name in getattr(kind, key, ())]
