"""A user's values as JSON, such that the types which a graph declares come back as themselves."""

from contextlib import suppress
from copy import copy
from typing import Any

import msgspec

from thena.durable.declared import classes_in, declared_by, losses, unsaved_fields
from thena.errors import DefinitionError
from thena.graph.as_tool import walk
from thena.graph.steps import Workflow
from thena.schema.shape import Mismatch, Shape, shape_of
from thena.text import plain
from thena.values.messages import Message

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
        self._states: set[type] = set()
        self._learn(Message)
        self._learn_graph(workflow)

    def extended(self, workflow: Workflow[Any]) -> "Packer":
        """A packer for a nested run, which knows the classes of its graph too."""
        packer = copy(self)
        vars(packer).update({name: table.copy() for name, table in vars(self).items()})
        packer._learn_graph(workflow)
        return packer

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
            back = self._shapes[name].convert(msgspec.json.decode(encoded))
            for loss in losses(value, back):
                raise Mismatch(loss)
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

    def _learn_graph(self, workflow: Workflow[Any]) -> None:
        for step in walk(workflow):
            for annotation in declared_by(step):
                self._learn(annotation)
            if isinstance(step, Workflow) and step.state and step.state not in self._states:
                self._check_state(step.name, step.state)
                self._states.add(step.state)

    def _learn(self, annotation: Any) -> None:
        for kind in classes_in(annotation, skip=self._names):
            with suppress(DefinitionError):
                shape = shape_of(kind, place="checkpoint")
                name = kind.__name__  # Not its module, which differs between a script and a worker.
                while name in self._shapes:
                    name += "'"
                self._names[kind], self._shapes[name] = name, shape

    def _check_state(self, workflow: str, kind: type) -> None:
        for part in classes_in(kind):
            for field in () if hasattr(part, "__post_init__") else unsaved_fields(part):
                raise DefinitionError(
                    f"workflow {workflow!r}: {part.__name__}.{field} of its state would not "
                    "survive a checkpoint. Make it an ordinary field, or pass it as run(data=...)."
                )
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
