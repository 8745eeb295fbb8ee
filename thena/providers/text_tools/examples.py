"""What a tool's schema says, as a line of text and as an example of its use."""

import json
from math import inf
from typing import Any

from thena import wording
from thena.values.messages import ToolSpec

# A schema with any other keyword says more than a signature can, and is shown as it is.
_SIGNATURE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties"),
    *("title", "description", "$schema"),
}


def as_json(value: object) -> str:
    """JSON with the spacing that models have read most of."""
    return json.dumps(value, ensure_ascii=False)


def signature(tool: ToolSpec) -> str:
    """The tool's name, parameters and description. An optional parameter ends in "?"."""
    schema = tool.schema
    if schema.keys() - _SIGNATURE_KEYWORDS or schema.get("additionalProperties"):
        parameters = as_json(schema)
    else:
        required = schema.get("required", ())
        parameters = ", ".join(
            f"{name}{'' if name in required else '?'}: {_kind(parameter)}"
            for name, parameter in schema.get("properties", {}).items()
        )
    return wording.TOOL_ENTRY.format(
        name=tool.name, parameters=parameters, description=tool.description
    )


def _kind(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    rules = {key: schema[key] for key in schema if key not in ("title", "description")}
    kind = rules["type"] if rules.keys() == {"type"} else as_json(rules)
    return f"{kind} ({schema['description']})" if "description" in schema else f"{kind}"


def example_of(tool: ToolSpec, position: int) -> tuple[str, dict[str, Any]]:
    """A request made of the tool's own description, and the arguments that it stands for.

    The values differ with `position`, which teaches a model to take them from the request.
    """
    arguments = _example_fields(tool.schema, position)
    summary = tool.description.strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    values = [value if isinstance(value, str) else as_json(value) for value in arguments.values()]
    parts = (summary or tool.name.replace("_", " "), wording.EXAMPLE_AND.join(values))
    return ": ".join(filter(None, parts)) + "?", arguments


def _example_fields(schema: dict[str, Any], position: int) -> dict[str, Any]:
    properties = schema.get("properties", {})
    names = enumerate(schema.get("required", ()), position)
    return {name: _example_value(properties.get(name), index) for index, name in names}


def _example_value(schema: Any, position: int) -> Any:
    """A placeholder of the right kind. It may break a finer rule, such as a pattern."""
    word, number = wording.EXAMPLE_VALUES[position % len(wording.EXAMPLE_VALUES)]
    match schema:
        case {"const": value} | {"enum": [value, *_]} | {"examples": [value, *_]}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _example_value(first, position)
        case {"type": [first, *_]}:
            return _example_value({**schema, "type": first}, position)
        case {"type": "integer" | "number"}:
            return min(max(number, schema.get("minimum", number)), schema.get("maximum", inf))
        case {"type": "boolean"}:
            return True
        case {"type": "array"}:
            return [_example_value(schema.get("items"), position)]
        case {"type": "object"}:
            return _example_fields(schema, position)
    return word
