"""The classes that a graph declares for its states and outputs."""

import dataclasses
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from msgspec import Struct

from thena.graph.agents import Agent
from thena.graph.signatures import Signature
from thena.graph.steps import Each, Step, Workflow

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
            return [Signature(step.items).returns]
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


def unsaved_fields(kind: type) -> Iterator[str]:
    """The fields of a class that its JSON can't bring back."""
    yield from getattr(kind, "__private_attributes__", ())
    for name, field in getattr(kind, "model_fields", {}).items():
        if field.exclude or "pydantic.types.Secret" in repr(field.annotation):
            yield name
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "__post_init__"):
        yield from (field.name for field in dataclasses.fields(kind) if not field.init)


def _field_types(kind: type) -> list[Any]:
    if fields := getattr(kind, "model_fields", None):
        return [field.annotation for field in fields.values()]
    with suppress(NameError):
        if dataclasses.is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, Struct):
            return list(get_type_hints(kind).values())
    return []
