"""The checks that make a wrong declaration fail where it is written."""

import inspect

from thena.errors import DefinitionError


def check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError(f"{kind}: the first argument is its name, not {name!r:.60}.")


def check_callback(place: str, callback: object, *parameters: str) -> None:
    """`callback` must take exactly these positional parameters."""
    expected = f"{place} must be a function ({', '.join(parameters)})"
    if not callable(callback):
        raise DefinitionError(f"{expected}, not {callback!r:.60}.")
    try:
        signature = inspect.signature(callback)
    except (TypeError, ValueError):  # Some built-ins have none.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        raise DefinitionError(f"{expected}, but it takes {signature}.") from None


def check_count(place: str, count: object, *, least: int = 1) -> None:
    if type(count) is not int or count < least:
        raise DefinitionError(f"{place} must be a whole number, {least} or more, not {count!r}.")


def check_choice(place: str, choice: object, *choices: str) -> None:
    if choice not in choices:
        raise DefinitionError(f"{place} is {' or '.join(map(repr, choices))}, not {choice!r}.")


def check_list(place: str, items: object, kind: type, fix: str = "") -> None:
    """`items` must be a list or a tuple of `kind`."""
    if not isinstance(items, list | tuple):
        raise DefinitionError(f"{place} must be a list, not {type(items).__name__}. Put it in [].")
    for item in items:
        if not isinstance(item, kind):
            raise DefinitionError(f"{place} holds {item!r:.160}, which is no {kind.__name__}.{fix}")
