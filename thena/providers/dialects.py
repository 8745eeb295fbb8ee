"""JSON Schema as each server takes it."""

import re
from collections import Counter
from typing import Any, TypeAlias
from urllib.parse import unquote

from msgspec import Struct, json

Schema: TypeAlias = dict[str, Any]

_SHAPE = {"type", "enum", "const", "required", "title", "description"}
_UNSAID = {"$schema", "$id", "$comment", "discriminator"}
_NOTES = {"default", "examples", "deprecated", "readOnly", "writeOnly"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPED_BY = {"type", "enum", "const", "anyOf", "$ref"}
_DEFINITION = re.compile(r"#(/\$defs/[^/]+)?")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_MAX_INLINED = 1000


class Dialect(Struct, frozen=True, kw_only=True):
    """The part of JSON Schema that a hosted service can enforce.

    Attributes:
        keywords: Those that it takes, beyond the ones that give a value its shape.
        described: Those that may move into a description, for the model to read.
        all_required: Whether every property has to be required.
        recursive: Whether a definition may refer to itself.
        limits: The most that it takes of each thing that `_Narrowing` counts.
    """

    keywords: set[str]
    described: set[str]
    all_required: bool
    recursive: bool
    limits: dict[str, int]


_LENGTHS = {"pattern", "minItems", "maxItems"}
OPENAI = Dialect(
    keywords=_BOUNDS | _LENGTHS,
    described=_NOTES,
    all_required=True,
    recursive=True,
    limits={"properties": 5000, "depth": 10, "enum": 1000},
)
ANTHROPIC = Dialect(
    keywords=set(),
    described=_NOTES | _BOUNDS | _LENGTHS | {"format", "minLength", "maxLength", "uniqueItems"},
    all_required=False,
    recursive=False,
    limits={"optional": 24, "unions": 16},
)


class _Unenforceable(Exception):
    """The dialect has no way to say this schema."""


def strict(schema: Schema, dialect: Dialect) -> Schema | None:
    """`schema` in a hosted service's dialect, with closed objects, or `None` if it has no form."""
    narrowing = _Narrowing(schema, dialect)
    try:
        narrowed = narrowing.node(schema, 0)
    except _Unenforceable:
        return None
    within = all(narrowing.counts[name] <= most for name, most in dialect.limits.items())
    return narrowed if within else None


def with_plain_root(schema: Schema) -> Schema:
    """`schema` with a `$ref` at its root replaced by what it names."""
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return {**_target(schema, schema["$ref"]), **rest} if "$ref" in schema else schema


def for_ollama(schema: Schema) -> Schema:
    """A tool's schema without what Ollama drops unread: `$ref`, `const`, `oneOf` and `allOf`."""
    inlined = 0

    def plain(node: Any, inside: tuple[str, ...]) -> Schema:
        nonlocal inlined
        node = dict(node) if isinstance(node, dict) else {}
        if ref := node.pop("$ref", None):
            inlined += 1
            if ref in inside or inlined > _MAX_INLINED:
                return {"type": _target(schema, ref).get("type", "object"), **node}
            return plain({**_target(schema, ref), **node}, (*inside, ref))
        for part in (plain(part, inside) for part in node.pop("allOf", ())):
            for key in ("properties", "required"):
                if key in part and key in node:
                    ours, theirs = node[key], part[key]
                    node[key] = theirs | ours if key == "properties" else [*theirs, *ours]
            node = part | node
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if options := node.pop("oneOf", node.get("anyOf")):
            node["anyOf"] = [plain(option, inside) for option in options]
        if "properties" in node:
            node["properties"] = {name: plain(p, inside) for name, p in node["properties"].items()}
        if isinstance(node.get("items"), dict):
            node["items"] = plain(node["items"], inside)
        return node

    return plain(schema, ())


class _Narrowing:
    """One pass over a schema, which counts what the dialect limits."""

    def __init__(self, root: Schema, dialect: Dialect) -> None:
        self.root, self.dialect = root, dialect
        self.counts: Counter[str] = Counter()

    def node(self, schema: Any, depth: int) -> Schema:
        if not isinstance(schema, dict) or not (_TYPED_BY | {"oneOf"}) & schema.keys():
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
            said = json.encode(rest).decode()
            node["description"] = f"{node.get('description', '')} {said}".lstrip()
        self.counts["enum"] += len(node.get("enum", ()))
        self.counts["unions"] += "anyOf" in node or len(kinds) > 1
        if ref is None:
            return node
        if not _DEFINITION.fullmatch(ref) or not (self.dialect.recursive or self._ends(ref)):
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
            if any(not self._ends(p["$ref"]) for p in optional if "$ref" in _as_dict(p)):
                raise _Unenforceable  # Required, it could never stop nesting.
            required = list(properties)
        self.counts.update(properties=len(properties), optional=len(optional))
        self.counts["depth"] = max(self.counts["depth"], depth)
        narrowed = {name: self.node(value, depth) for name, value in properties.items()}
        return {"properties": narrowed, "required": required, "additionalProperties": False}

    def _ends(self, ref: str) -> bool:
        """Whether following `ref` never leads back to it."""
        seen, waiting = set(), _refs(_target(self.root, ref))
        while waiting:
            if (found := waiting.pop()) not in seen:
                seen.add(found)
                waiting += _refs(_target(self.root, found))
        return ref not in seen


def _refs(value: Any) -> list[str]:
    if isinstance(value, list):
        return [ref for item in value for ref in _refs(item)]
    if not isinstance(value, dict):
        return []
    own = [value["$ref"]] if isinstance(value.get("$ref"), str) else []
    return own + _refs(list(value.values()))


def _target(root: Schema, ref: str) -> Schema:
    """What a local `$ref` names, or `{}`."""
    node: Any = root if ref.startswith("#") else {}
    for part in ref.split("/")[1:]:
        node = _as_dict(node).get(unquote(part).replace("~1", "/").replace("~0", "~"))
    return _as_dict(node)


def _as_dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
