"""Writing out the `$ref`s of a JSON Schema, because Ollama drops them."""

import re
from collections.abc import Callable, Container
from typing import Any, TypeAlias
from urllib.parse import unquote

Schema: TypeAlias = dict[str, Any]

# A definition of more subschemas than this is written out once and then referred to. Without
# a limit, n definitions that each use the next one twice would become 2**n copies.
MAX_REPEATED = 200

_HOLD_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_HOLD_DIRECTLY = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_DEFINITIONS = {"$defs", "definitions"}


def map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `schema` with `change` applied to each schema directly inside it."""

    def visit(held: Any) -> Any:
        if isinstance(held, list):
            return [visit(item) for item in held]
        return change(held) if isinstance(held, dict) else held

    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_DIRECTLY:
            changed[keyword] = visit(held)
        elif keyword in _HOLD_BY_NAME | _HOLD_DEFINITIONS and isinstance(held, dict):
            changed[keyword] = {name: visit(item) for name, item in held.items()}
    return changed


def unused_name(name: str, taken: Container[str]) -> str:
    """A name for a definition, close to `name`, that needs no escaping in a reference."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    while name in taken:
        name += "_"
    return name


def target_of(reference: str, root: Schema) -> Schema:
    """What a path from the root leads to. Any other reference is a `LookupError`."""
    start, *parts = unquote(reference).split("/")
    found: Any = {"#": root}[start]
    for part in parts:
        key = part.replace("~1", "/").replace("~0", "~")
        found = found[int(key) if isinstance(found, list) else key]
    if isinstance(found, bool):
        return {} if found else {"not": {}}
    return dict(found)


def inline_references(root: Schema) -> Schema:
    """`root` with each reference replaced by its target, unless that is recursive or large.

    A schema that refers by `$id` or anchor, and not by a path from its root, stays as it is.
    """
    inliner = _Inliner(root)
    try:
        schema = inliner.expand({key: root[key] for key in root if key != "$id"})
    except LookupError:
        return root
    kept = {name: inliner.bodies[reference] for reference, name in inliner.kept.items()}
    return {**schema, "$defs": kept} if kept else schema


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self.root = root
        self.bodies: dict[str, Schema] = {}
        self.sizes: dict[str, int] = {}
        self.started: set[str] = set()
        self.kept: dict[str, str] = {}
        self.written = 0

    def expand(self, schema: Schema) -> Schema:
        if schema.keys() & {"$id", "$dynamicRef", "$recursiveRef"}:
            raise LookupError
        self.written += 1
        own = {key: schema[key] for key in schema if key != "$ref" and key not in _HOLD_DEFINITIONS}
        target = self.follow(schema["$ref"]) if "$ref" in schema else {}
        own = map_subschemas(own, self.expand)
        if "properties" in target and "properties" in own:
            return {**own, "allOf": [target, *own.get("allOf", ())]}
        return {**target, **own}

    def follow(self, reference: str) -> Schema:
        if reference == "#":
            return {"$ref": reference}
        if reference not in self.started:
            self.started.add(reference)
            before = self.written
            self.bodies[reference] = self.expand(target_of(reference, self.root))
            self.sizes[reference] = self.written - before
        elif reference in self.bodies and self.sizes[reference] <= MAX_REPEATED:
            self.written += self.sizes[reference]
        else:
            name = unused_name(reference.rpartition("/")[2], self.kept.values())
            return {"$ref": f"#/$defs/{self.kept.setdefault(reference, name)}"}
        return self.bodies[reference]
