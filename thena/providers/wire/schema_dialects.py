"""JSON Schema as each server takes it."""

import re
from collections import Counter
from typing import Any

from msgspec import Struct

from thena.providers.http.encoding import encode
from thena.schema.refs import Schema, inline_references, map_subschemas

_SHAPE = {"type", "enum", "const", "required", "title", "description"}
_UNSAID = {"$schema", "$id", "$comment", "discriminator"}
_NOTES = {"default", "examples", "deprecated", "readOnly", "writeOnly"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPED_BY = {"type", "enum", "const", "anyOf", "oneOf", "$ref"}
_DEFINITION = re.compile(r"#(/\$defs/[^/]+)?")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class Dialect(Struct, frozen=True, kw_only=True):
    """The part of JSON Schema that a hosted service can enforce.

    Attributes:
        keywords: Those that it takes, beyond the ones that give a value its shape.
        described: Those that may move into a description, for the model to read.
        all_required: Whether every property has to be required.
        takes_references: Whether it takes those that inlining leaves, which are recursive.
        limits: The most that it takes of each thing that `_Narrowing` counts.
    """

    keywords: set[str]
    described: set[str]
    all_required: bool
    takes_references: bool
    limits: dict[str, int]


_LENGTHS = {"pattern", "minItems", "maxItems"}
OPENAI = Dialect(
    keywords=_BOUNDS | _LENGTHS,
    described=_NOTES,
    all_required=True,
    takes_references=True,
    limits={"properties": 5000, "depth": 10, "enum": 1000},
)
ANTHROPIC = Dialect(
    keywords=set(),
    described=_NOTES | _BOUNDS | _LENGTHS | {"format", "minLength", "maxLength", "uniqueItems"},
    all_required=False,
    takes_references=False,
    limits={"optional": 24, "unions": 16},
)


class _Unenforceable(Exception):
    """The dialect has no way to say this schema."""


def strict(schema: Schema, dialect: Dialect) -> Schema | None:
    """`schema` in a hosted service's dialect, with closed objects, or `None` if it has no form."""
    narrowing = _Narrowing(dialect)
    try:
        narrowed = narrowing.node(schema, 0)
    except _Unenforceable:
        return None
    within = all(narrowing.counts[name] <= most for name, most in dialect.limits.items())
    return narrowed if within else None


def with_items(schema: Schema) -> Schema:
    """`schema` with an object as the `items` of every array, without which OpenAI refuses it."""
    schema = map_subschemas(schema, with_items)
    kind, items = schema.get("type"), schema.get("items")
    if "array" in (kind if isinstance(kind, list) else [kind]) and not isinstance(items, dict):
        schema |= {"items": {}} | ({"prefixItems": items} if isinstance(items, list) else {})
    return schema


def with_plain_root(schema: Schema) -> Schema:
    """A tool's schema as one object, since servers refuse or drop a choice at the root.

    It has the properties of every option, and its description says which of them go together.
    """
    if not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return schema
    return {**_flattened(inline_references(schema)), "type": "object"}


def _flattened(schema: Any) -> Schema:
    node = dict(_as_dict(schema))
    for part in node.pop("allOf", ()):
        node = _intersected(node, _flattened(part))
    for keyword in ("anyOf", "oneOf"):
        if options := list(map(_flattened, node.pop(keyword, ()))):
            node = _intersected(node, _united(options))
            said = encode({keyword: options}).decode()
            node["description"] = f"{node.get('description', '')} {said}".lstrip()
    return node


def _united(options: list[Schema]) -> Schema:
    """An object that whatever fits one of `options` fits too."""
    forms: dict[str, dict[bytes, Any]] = {}
    for option in options:
        for name, form in option.get("properties", {}).items():
            forms.setdefault(name, {})[encode(form)] = form
    properties = {
        name: {"anyOf": [*each.values()]} if len(each) > 1 else next(iter(each.values()))
        for name, each in forms.items()
    }
    first, *others = (option.get("required", ()) for option in options)
    required = [name for name in first if all(name in other for other in others)]
    return {"properties": properties, "required": required}


def for_ollama(schema: Schema) -> Schema:
    """A tool's schema without what Ollama drops unread: `$ref`, `const`, `oneOf` and `allOf`."""
    root = inline_references(with_plain_root(schema))
    definitions = {f"#/$defs/{name}": body for name, body in root.get("$defs", {}).items()}

    def plain(node: Schema) -> Schema:
        node = map_subschemas(node, plain)
        if "$ref" in node:  # It is recursive, so only its type can be told.
            node.setdefault("type", definitions.get(node.pop("$ref"), root).get("type", "object"))
        for part in node.pop("allOf", ()):
            node = _intersected(node, part) if isinstance(part, dict) else node
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if options := node.pop("oneOf", node.get("anyOf")):
            node["anyOf"] = [_as_dict(option) for option in options]
        if "properties" in node:
            node["properties"] = {name: _as_dict(p) for name, p in node["properties"].items()}
        return node

    return plain({key: value for key, value in root.items() if key != "$defs"})


class _Narrowing:
    """One pass over a schema, which counts what the dialect limits."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.counts: Counter[str] = Counter()

    def node(self, schema: Any, depth: int) -> Schema:
        if not isinstance(schema, dict) or not _TYPED_BY & schema.keys():
            raise _Unenforceable
        rest = {key: value for key, value in schema.items() if key not in _UNSAID}
        node = {key: rest.pop(key) for key in schema if self._takes(key, schema[key])}
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "$defs" in rest:
            node["$defs"] = {name: self.node(d, 0) for name, d in rest.pop("$defs").items()}
        if options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            node["anyOf"] = [self.node(option, depth) for option in options]
        if "object" in kinds:
            node |= self._object(schema, depth + 1)
            rest.pop("properties", None)
            rest.pop("additionalProperties", None)
        if "array" in kinds:
            node["items"] = self.node(rest.pop("items", None), depth)
        ref = rest.pop("$ref", None)
        if rest.keys() - self.dialect.described:
            raise _Unenforceable
        if rest:
            said = encode(rest).decode()
            node["description"] = f"{node.get('description', '')} {said}".lstrip()
        self.counts["enum"] += len(node.get("enum", ()))
        self.counts["unions"] += "anyOf" in node or len(kinds) > 1
        if ref is None:
            return node
        if not (self.dialect.takes_references and _DEFINITION.fullmatch(ref)):
            raise _Unenforceable
        return {**node, "anyOf": [{"$ref": ref}]} if node else {"$ref": ref}

    def _takes(self, key: str, value: Any) -> bool:
        if key == "format":
            return value in _FORMATS
        if key == "pattern" and _LOOKAROUND.search(value):
            return False
        return key in _SHAPE or key in self.dialect.keywords

    def _object(self, schema: Schema, depth: int) -> Schema:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        # Closing a free-form object would leave the model nothing to write.
        is_open = schema.get("additionalProperties", not properties) is not False
        if is_open or set(required) - properties.keys():
            raise _Unenforceable
        optional = [properties[name] for name in properties.keys() - set(required)]
        if self.dialect.all_required:
            if any("$ref" in _as_dict(value) for value in optional):
                raise _Unenforceable  # Required, it could never stop nesting.
            required = list(properties)
        self.counts.update(properties=len(properties), optional=len(optional))
        self.counts["depth"] = max(self.counts["depth"], depth)
        narrowed = {name: self.node(value, depth) for name, value in properties.items()}
        return {"properties": narrowed, "required": required, "additionalProperties": False}


def _intersected(node: Schema, part: Schema) -> Schema:
    merged = part | node
    if "properties" in merged:
        merged["properties"] = part.get("properties", {}) | node.get("properties", {})
    if "required" in merged:
        merged["required"] = list(dict.fromkeys([*part.get("required", ()), *merged["required"]]))
    return merged


def _as_dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
