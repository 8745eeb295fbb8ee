"""The classes that a graph declares for its states and outputs, and what JSON loses of them."""

import dataclasses
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from msgspec import Struct

from thena.graph.agents import Agent
from thena.graph.introspect import Signature
from thena.graph.steps import Ask, Each, Step, Workflow

_OF_CONTAINERS = ("builtins", "collections.abc", "types", "typing")


def declared_by(step: Step[Any]) -> list[Any]:
    """The annotations of what one step makes."""
    match step:
        case Workflow():
            return [step.state]
        case Agent():
            hooks = filter(None, (step.after_response, step.on_error, step.run))
            return [step.output, *(Signature(hook).returns for hook in hooks)]
        case Each():
            return [Signature(hook).returns for hook in (step.items, step.on_error) if hook]
        case Ask():
            return [step.output]
    return [Signature(step).returns] if callable(step) else []


def classes_in(annotation: Any, *, skip: Container[type] = ()) -> list[type]:
    """The classes in an annotation, and in their fields. Python's own containers are none."""
    found: list[type] = []

    def visit(hint: Any) -> None:
        for argument in get_args(hint):
            visit(type(argument) if isinstance(argument, Enum) else argument)
        kind = type(Path()) if hint is Path else get_origin(hint) or hint
        if not isinstance(kind, type) or kind in found or kind in skip:
            return
        if kind.__module__ not in _OF_CONTAINERS or kind is bytes or dataclasses.is_dataclass(kind):
            found.append(kind)
            for inner in _field_types(kind):
                visit(inner)

    visit(annotation)
    return found


def losses(value: Any, back: Any) -> Iterator[str]:
    """What `value` lost on its way through JSON to `back`. What is untyped may lose its type."""
    kind = type(value)
    if isinstance(value, dict) and isinstance(back, dict):
        value, back = list(value.values()), list(back.values())
    if isinstance(value, list | tuple) and isinstance(back, list | tuple):
        for pair in zip(value, back, strict=False):
            yield from losses(*pair)
    elif kind is not type(back):
        if _is_record(kind) and _is_record(type(back)):
            yield f"a {kind.__name__} would come back as a {type(back).__name__}"
    elif _is_record(kind):
        for name, is_saved in _is_saved_by_field(value.__class__).items():
            if is_saved:
                yield from losses(getattr(value, name), getattr(back, name))
            elif getattr(value, name, None) != getattr(back, name, None):
                yield f"{kind.__name__}.{name} is not saved, and would come back changed"


def unsaved_fields(kind: type) -> list[str]:
    """The fields of a class that its JSON can't bring back."""
    return [name for name, is_saved in _is_saved_by_field(kind).items() if not is_saved]


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, Struct) or _is_model(kind)


def _is_model(kind: type) -> bool:
    return hasattr(kind, "model_fields")


@lru_cache(maxsize=256)
def _is_saved_by_field(kind: Any) -> dict[str, bool]:
    """The name of each field, and whether its value is saved."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.init for field in dataclasses.fields(kind)}
    if _is_model(kind):
        private = dict.fromkeys(kind.__private_attributes__, False)
        return private | {name: _is_read_back(kind, name) for name in kind.model_fields}
    return dict.fromkeys(getattr(kind, "__struct_fields__", ()), True)


def _is_read_back(model: Any, name: str) -> bool:
    """Whether pydantic writes a field's value, under a key that it also reads."""
    field, config = model.model_fields[name], model.model_config
    keys = getattr(field.validation_alias, "choices", [field.validation_alias or name])
    if config.get("populate_by_name") or config.get("validate_by_name"):
        keys = [*keys, name]
    is_secret = "pydantic.types.Secret" in repr(field.annotation)
    return (field.serialization_alias or name) in keys and not (field.exclude or is_secret)


def _field_types(kind: type) -> list[Any]:
    if fields := getattr(kind, "model_fields", None):
        return [field.annotation for field in fields.values()]
    with suppress(NameError):
        if dataclasses.is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, Struct):
            return list(get_type_hints(kind).values())
    return []
