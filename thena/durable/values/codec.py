"""A user's values as JSON, such that the types which a graph declares come back as themselves."""

import json
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Raw

from thena.durable.values.declared import classes_in, declared_by, losses, unsaved_fields
from thena.errors import DefinitionError
from thena.graph.as_tool import walk
from thena.graph.steps import Workflow
from thena.graph.tools import EditedResult, RelayedError
from thena.schema.shape import Mismatch, Shape, shape_of
from thena.text import plain, readable
from thena.values.media import File
from thena.values.messages import Message, ToolCall, ToolResult
from thena.values.questions import Answer, Approve

_SCALARS = {str, int, bool, type(None)}
_ALWAYS_DECLARED = bytes | date | datetime | time | timedelta | Decimal | Path | UUID
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_OWN: dict[type, str] = {
    Message: "message",
    ToolCall: "call",
    ToolResult: "result",
    RelayedError: "result",
    EditedResult: "edited",
    Approve: "approve",
    Answer: "answer",
}
_OWN_BY_TAG = {tag: kind for kind, tag in reversed(_OWN.items())}

_encode = msgspec.json.Encoder(enc_hook=plain).encode


def encoded(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # A lone surrogate, as in a file's name, must come back as it was.
        builtins = msgspec.to_builtins(value, str_keys=True, enc_hook=plain)
        return json.dumps(builtins, separators=(",", ":")).encode()


def as_json(value: Any) -> Raw:
    """A value as plain JSON, or else as text."""
    try:
        return Raw(encoded(value))
    except (TypeError, ValueError, RecursionError):
        return Raw(encoded(readable(value)))


def _are_scalars(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= _SCALARS


class Packer:
    """Knows the classes in a graph's states, agent outputs and function steps' return types.

    A checkpoint names a class only by its key in this table, so reading one imports nothing.
    """

    def __init__(self, workflow: Workflow[Any]) -> None:
        self._names: dict[type, str] = {}
        self._shapes: dict[str, Shape] = {}
        self._states: set[type] = set()
        self._learn(Message)
        self._learn_graph(workflow)
        self._learn(_ALWAYS_DECLARED)

    def extended(self, workflow: Workflow[Any]) -> "Packer":
        """A packer for a nested run, which knows the classes of its graph too."""
        packer = copy(self)
        vars(packer).update({name: table.copy() for name, table in vars(self).items()})
        packer._learn_graph(workflow)
        return packer

    def pack(self, value: Any) -> Any:
        """The value in a form whose JSON tells its type. What is in a class is left as it is."""
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is float:
            return value if isfinite(value) else {"float": str(value)}
        if kind is list:
            parts = value.copy()  # In one step, since a sync tool's thread may be editing it.
            return parts if _are_scalars(parts) else [self.pack(part) for part in parts]
        if kind is dict:
            parts = value.copy()
            if not set(map(type, parts)) <= {str}:
                return {"dict": self.pack([list(pair) for pair in parts.items()])}
            if not _are_scalars(parts.values()):
                parts = {key: self.pack(part) for key, part in parts.items()}
            return {"object": parts}
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self.pack(list(value))}
        name = self._names.get(kind)
        return {_OWN.get(kind) or (f"class {name}" if name else "json"): value}

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        [(tag, value)] = packed.items()
        if tag == "object":
            return {key: self.unpack(item) for key, item in value.items()}
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.unpack(value))
        if tag in ("json", "float"):
            return value if tag == "json" else float(value)
        if tag in _OWN_BY_TAG:
            return msgspec.convert(value, _OWN_BY_TAG[tag])
        if shape := self._shapes.get(tag.removeprefix("class ")):
            return shape.convert(value)
        raise Mismatch(f"the graph no longer declares {tag}")

    def written(self, value: Any) -> Raw:
        """Raises `TypeError` or `Mismatch` for a value that could not be read back."""
        text = encoded(self.pack(value))
        if b'{"class ' in text:
            self.verify(value, text)
        return Raw(text)

    def verify(self, value: Any, text: str | bytes) -> None:
        for loss in losses(value, self.unpack(json.loads(text))):
            raise Mismatch(loss)

    def fingerprint(self, value: Any) -> bytes | None:
        """What tells, more quickly than packing it would, that a value was changed in place."""
        try:
            return (
                None if type(value) in _SCALARS else msgspec.msgpack.encode(value, enc_hook=plain)
            )
        except (TypeError, ValueError, OverflowError):
            return encoded(self.pack(value))

    def as_state(self, kind: type, text: str) -> Any:
        """A saved state as the class that a graph declares now, whatever it was called then."""
        packed, name = json.loads(text), self._names.get(kind)
        if name and isinstance(packed, dict):
            return self._shapes[name].convert(*packed.values())
        if not isinstance(state := self.unpack(packed), kind):
            raise Mismatch(f"it is a {type(state).__name__}")
        return state

    def check_seed(self, state: object) -> None:
        if type(state) not in (*self._names, *_SCALARS, float, list, dict):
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
                if kind is File:  # In an older checkpoint, the bare name is a class of the user's.
                    name = "thena.File"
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
                back = self.unpack(json.loads(bytes(self.written(state))))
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
