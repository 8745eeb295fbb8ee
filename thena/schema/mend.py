"""A model's arguments, brought in line with their JSON Schema where it leaves no doubt."""

from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import msgspec

from thena.schema.convert import JSON_TYPES, distance
from thena.schema.refs import Schema, target_of

# Each union inside an `allOf` multiplies the options.
MAX_OPTIONS = 256

_KINDS = {**JSON_TYPES, type(None): "null", list: "array", dict: "object"}


def mended(value: Any, schema: Any, root: Schema, *, fill: bool = False) -> Any:
    """`value` without two slips: an array or object sent as its text, and null for "left out".

    Neither is touched where the schema takes a string or null. With `fill`, what is left out gets
    the schema's `default`.
    """
    options = _options(schema, root)
    if isinstance(value, str) and not _fitting(value, options):
        with suppress(msgspec.DecodeError, ValueError):
            if isinstance(decoded := msgspec.json.decode(value), list | dict):
                value = decoded if _fitting(decoded, options) else value
    if not isinstance(value, list | dict) or not (fitting := _fitting(value, options)):
        return value
    option = min(fitting, key=partial(distance, value))
    if isinstance(value, list):
        return [mended(item, item_of(option, n), root, fill=fill) for n, item in enumerate(value)]
    listed, parts = option.get("properties", {}), {}
    for key, item in value.items():
        part = listed.get(key, option.get("additionalProperties"))
        is_optional = key in listed and key not in option.get("required", ())
        if item is not None or not is_optional or _fitting(None, _options(part, root)):
            parts[key] = mended(item, part, root, fill=fill)
    if min(fitting, key=partial(distance, parts)) is not option:
        return value  # Its nulls are all that tells it from another option.
    for key in (key for key in listed if fill and key not in parts):
        for each in _options(listed[key], root):
            if "default" in each and _fitting(each["default"], [each]):
                parts[key] = mended(deepcopy(each["default"]), each, root, fill=True)
    return parts


def _options(schema: Any, root: Schema) -> list[Schema]:
    """The plain schemas, free of unions and references, of which a value must fit one."""
    if not isinstance(schema, dict):
        return [{}]
    unions = [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
    unions += [[part] for part in schema.get("allOf", ())]
    with suppress(LookupError):
        unions.append([target_of(schema["$ref"], root)])
    options = [{key: schema[key] for key in schema.keys() - {"anyOf", "oneOf", "allOf", "$ref"}}]
    for union in unions:
        parts = [option for part in union for option in _options(part, root)]
        options = [_joined(option, part) for option in options for part in parts][:MAX_OPTIONS]
    return options


def _joined(first: Schema, second: Schema) -> Schema:
    joined = second | first
    if "properties" in first and "properties" in second:
        joined["properties"] = second["properties"] | first["properties"]
    return joined | {"required": [*first.get("required", ()), *second.get("required", ())]}


def _fitting(value: Any, options: list[Schema]) -> list[Schema]:
    """The options that take a value of this one's kind."""

    def fits(option: Schema) -> bool:
        kinds = option.get("type") or [_KINDS[type(each)] for each in option.get("enum", [value])]
        return _KINDS[type(value)] in kinds or (type(value) is int and "number" in kinds)

    return [option for option in options if fits(option)]


def item_of(schema: Schema, index: int) -> Any:
    """The schema of an array's item at `index`, or `None`."""
    leading = schema.get("prefixItems", schema.get("items"))
    if isinstance(leading, list) and index < len(leading):
        return leading[index]
    return schema.get("items")
