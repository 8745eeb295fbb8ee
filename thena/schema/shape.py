"""A JSON Schema, and the check of a value against it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from thena import wording
from thena.errors import DefinitionError, ThenaError
from thena.schema.convert import JSON_TYPES, Conversion, Converter, as_json, located, problem_of
from thena.schema.fields import Field
from thena.schema.refs import Schema, inline_references, map_subschemas
from thena.schema.translate import Translator, type_name
from thena.text import masked, shortened

MAX_DEPTH = 64
MAX_TOLD_LENGTH = 600

_SCALARS = {*JSON_TYPES, type(None)}
_FENCE_LABEL = r"\A[A-Za-z]\w*(?=[\s{\[\"])"


class Mismatch(ValueError):
    """A value does not fit its shape. The message says where and why, for a model to read."""

    def __str__(self) -> str:
        return self.told(None)

    def told(self, redact: Callable[[str], str] | None) -> str:
        """The message, masked before it is shortened, since half a secret is not recognised."""
        return shortened(masked(super().__str__(), redact), MAX_TOLD_LENGTH)


class Shape(Struct, frozen=True):
    """`schema` describes the values; `convert` gives a JSON value as its type, or `Mismatch`.

    What `convert` returns shares no list or dict with what it was given.
    """

    schema: dict[str, Any]
    convert: Callable[[Any], Any]

    def read(self, text: str) -> Any:
        """The value that an answer holds, as JSON alone or in a fence, or `Mismatch`."""
        try:
            value = _decoded(text)
        except Mismatch:
            # First mark to last: a string may hold a fence, and two fences make no JSON.
            fenced = text.partition("```")[2].rpartition("```")[0].strip("`")
            if not fenced:
                raise
            value = _decoded(re.sub(_FENCE_LABEL, "", fenced))
        return self.convert(value)


def shape_of(declared: Any, *, place: str) -> Shape:
    """The shape of a type or of a JSON Schema dict, or a `DefinitionError` that names `place`."""
    if isinstance(declared, dict):
        return _schema_shape(declared, place)
    translator = Translator(closed=False)
    try:
        return _typed_shape(translator, *translator.whole(declared))
    except Exception as error:  # Annotations are any expression, and pydantic has its own.
        raise DefinitionError(
            f"{place}: a model can't supply {type_name(declared)} ({error}). "
            "Use a dataclass, another type made of JSON values, or a JSON Schema dict."
        ) from error


def shape_of_parameters(parameters: Sequence[Field]) -> Shape:
    """The shape of a function's keyword arguments, or an `UnusableField`."""
    translator = Translator(closed=True)
    shape = _typed_shape(translator, *translator.record(parameters))
    exact = {field.name: field.hint for field in parameters if field.hint in (str, int, bool)}

    def convert(arguments: Any) -> Any:
        """Most calls give each plain parameter as its very type, and need only be copied."""
        if type(arguments) is dict and len(arguments) == len(exact):
            for name, value in arguments.items():
                if type(value) is not exact.get(name):
                    break
            else:
                return arguments.copy()
        return shape.convert(arguments)

    return Shape(shape.schema, convert) if len(exact) == len(parameters) else shape


def _typed_shape(translator: Translator, schema: Schema, converter: Converter) -> Shape:
    def convert(value: Any) -> Any:
        try:
            return converter(copied(value), Conversion(translator.stand_ins))
        except (ThenaError, Mismatch):
            raise
        except Exception as error:  # A type's own checks may raise anything.
            raise Mismatch(problem_of(error)) from error

    whole = inline_references({**schema, "$defs": translator.definitions})
    return Shape(as_json(_portable(whole)), convert)


def _portable(schema: Schema) -> Schema:
    """A generated schema without its titles, and with choices in the form that all servers keep."""
    schema = map_subschemas(schema, _portable)
    schema.pop("title", None)
    schema.pop("discriminator", None)  # It points at definitions that are now inline.
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    match schema.get("anyOf"):
        case [{"description": _} as value, {"type": "null"}] if "description" not in schema:
            schema["description"] = value.pop("description")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    kinds = {JSON_TYPES.get(type(choice)) for choice in schema.get("enum", ())}
    return {"type": kinds.pop(), **schema} if len(kinds) == 1 and None not in kinds else schema


def _schema_shape(declared: Schema, place: str) -> Shape:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    from thena.schema.patterns import with_python_patterns

    try:
        schema = as_json(declared)
        dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        dialect.check_schema(checkable := with_python_patterns(schema))
        _look_up_references(schema, dialect.META_SCHEMA["$schema"])
        inlined = inline_references(schema)
    except jsonschema.SchemaError as error:
        problem = located(error.message, error.absolute_path)
        raise DefinitionError(f"{place}: the JSON Schema is not valid: {problem}.") from error
    except Unresolvable as error:
        raise DefinitionError(
            f"{place}: the reference {error.ref!r} is not in the schema, and nothing is fetched. "
            "Put its target under $defs."
        ) from error
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DefinitionError(f"{place}: the JSON Schema is not valid: {error}.") from error
    # The default registry would fetch a reference that it lacks.
    validator = dialect(checkable, registry=Registry())

    def convert(value: Any) -> Any:
        value = copied(value)
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        except Exception as failure:  # Such as an overflow, for a huge number and `multipleOf`.
            raise Mismatch(problem_of(failure)) from failure
        if error:
            raise Mismatch(located(error.message, error.absolute_path))
        return value

    return Shape(inlined, convert)


def _look_up_references(schema: Schema, dialect: str) -> None:
    from referencing import Registry
    from referencing.jsonschema import specification_with

    resource_of = specification_with(dialect).create_resource
    pending = [(schema, Registry().resolver_with_root(resource_of(schema)))]
    seen = set()
    while pending:
        part, resolver = pending.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for keyword in part.keys() & {"$ref", "$dynamicRef"}:
            target = resolver.lookup(part[keyword])
            pending.append((target.contents, target.resolver))
        for inner in resource_of(part).subresources():
            pending.append((inner.contents, resolver.in_subresource(inner)))


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text.strip())
    except RecursionError:
        raise Mismatch(wording.TOO_DEEP.format(limit=MAX_DEPTH)) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Mismatch(wording.NOT_JSON_ANSWER.format(problem=error)) from error


def copied(value: Any, levels: int = MAX_DEPTH) -> Any:
    """A copy of `value` made of JSON's own types, or `Mismatch`."""
    if type(value) in _SCALARS:
        return value
    if not levels:
        raise Mismatch(wording.TOO_DEEP.format(limit=MAX_DEPTH))
    if isinstance(value, dict):
        return {key: copied(item, levels - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item, levels - 1) for item in value]
    try:
        return as_json(value)  # A hook or a test may pass a date or a dataclass.
    except Exception as error:
        raise Mismatch(problem_of(error)) from error
