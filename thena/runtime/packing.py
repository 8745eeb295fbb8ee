"""A user's values as JSON, such that the types which a graph declares come back as themselves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.delegation import walk
from thena.graph.steps import Step, Workflow, identify
from thena.values.messages import Message
from thena.values.schemas import Mismatch, Shape, shape_of
from thena.values.text import plain

_SCALARS = (str, int, float, bool, type(None))
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Packer:
    """Knows the classes in a graph's states, agent outputs and function steps' return types.

    A checkpoint names a class only by its key in this table, so reading one imports nothing.
    """

    def __init__(self, workflow: Workflow[Any]) -> None:
        self._names: dict[type, str] = {}
        self._shapes: dict[str, Shape] = {}
        self._readable: dict[str, bytes] = {}  # The last of each class that was read back.
        self._learn(Message)
        for _, step in walk(workflow):
            for annotation in _declared(step):
                self._learn(annotation)
            if isinstance(step, Workflow) and step.state:
                self._check_state(step.name, step.state)

    def pack(self, value: Any) -> Any:
        """Raises `TypeError` or `Mismatch` for a value that could not be read back."""
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is list:
            return [self.pack(item) for item in value]
        if kind is dict:
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if kind in _COLLECTIONS.values():
            return {kind.__name__: [self.pack(item) for item in value]}
        encoded = msgspec.json.encode(value, enc_hook=plain)
        if (name := self._names.get(kind)) and encoded != self._readable.get(name):
            self._shapes[name].convert(msgspec.json.decode(encoded))
            self._readable[name] = encoded
        return {f"class {name}" if name else "json": msgspec.Raw(encoded)}

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        [(tag, value)] = packed.items()
        if tag == "dict":
            return {self.unpack(key): self.unpack(item) for key, item in value}
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.unpack(value))
        if tag == "json":
            return value
        if shape := self._shapes.get(tag.removeprefix("class ")):
            return shape.convert(value)
        raise Mismatch(f"the graph no longer declares {tag}")

    def check_seed(self, state: object) -> None:
        if type(state) not in (*self._names, *_SCALARS, list, dict):
            raise DefinitionError(
                f"state= is a {type(state).__name__}, which a checkpoint can't bring back. "
                "Declare that very class with Workflow(state=...)."
            )

    def _learn(self, annotation: Any) -> None:
        for argument in get_args(annotation):
            self._learn(argument)
        kind = get_origin(annotation) or annotation
        if not isinstance(kind, type) or kind in self._names:
            return
        if kind.__module__ in ("builtins", "collections.abc", "types", "typing"):
            return
        try:
            shape = shape_of(kind, place="checkpoint")
        except DefinitionError:
            return
        name = kind.__name__  # Not its module, which differs between a script and a worker.
        while name in self._shapes:
            name += "'"
        self._names[kind], self._shapes[name] = name, shape
        for hint in _field_types(kind):
            self._learn(hint)

    def _check_state(self, workflow: str, kind: type) -> None:
        try:
            state = kind()
        except (TypeError, ValueError):  # It has required fields, so each run is given one.
            survives = kind in self._names
        else:
            try:
                encoded = msgspec.json.encode(self.pack(state))
                back = self.unpack(msgspec.json.decode(encoded))
                survives = back == state or (
                    type(back) is kind and kind.__eq__ is object.__eq__  # type: ignore[comparison-overlap]
                )
            except (TypeError, Mismatch):
                survives = False
        if not survives:
            raise DefinitionError(
                f"workflow {workflow!r}: its state, {kind.__name__}, would not survive a "
                "checkpoint, which is JSON. Use a dataclass, Struct or pydantic model of JSON "
                "values, and pass connections and the like as run(data=...)."
            )


def _declared(step: Step[Any]) -> Iterator[Any]:
    if isinstance(step, Workflow):
        yield step.state
    elif isinstance(step, Agent):
        yield step.output
        for hook in (step.after_response, step.on_error, step.run):
            yield _return_type(hook)
    elif identify(step)[0] == "function":
        yield _return_type(step)
    else:
        yield _return_type(getattr(step, "items", None))


def _return_type(function: Any) -> Any:
    with suppress(NameError, TypeError):
        return get_type_hints(function).get("return")


def _field_types(kind: type) -> list[Any]:
    if fields := getattr(kind, "model_fields", None):
        return [field.annotation for field in fields.values()]
    with suppress(NameError):
        if is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, msgspec.Struct):
            return list(get_type_hints(kind).values())
    return []
