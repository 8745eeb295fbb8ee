"""The tools as text: their list, and example turns that show a tiny model how a call is written.

A model that was not trained for tools learns from them to take its arguments from the request. With
blanks for values it writes the blanks, so the values are nonsense, and a call that has one fails.
"""

import json
import re
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeAlias

from msgspec.structs import replace

from thena import wording
from thena.providers.base import ChatRequest
from thena.values.messages import ToolCall, ToolSpec

Asking: TypeAlias = Callable[[ToolSpec, str], str]

# A schema with any other keyword says more than a signature can, and is shown as it is.
_SIGNATURE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties"),
    *("title", "description", "$schema"),
}


def as_json(value: object) -> str:
    """JSON with the spacing that models have read most of."""
    return json.dumps(value, ensure_ascii=False)


def listed(tools: Sequence[ToolSpec]) -> str:
    """One tool on each line, in the form that most models were trained on."""
    functions = (
        {"name": t.name, "description": t.description, "parameters": t.schema} for t in tools
    )
    return "\n".join(as_json({"type": "function", "function": each}) for each in functions)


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


def by_name(tool: ToolSpec, values: str) -> str:
    """A question that is made of the tool's name."""
    return wording.EXAMPLE_QUESTION.format(subject=_subject(tool, values))


def by_need(tool: ToolSpec, values: str) -> str:
    """A statement that is made of the tool's name."""
    return wording.EXAMPLE_NEED.format(subject=_subject(tool, values))


def _subject(tool: ToolSpec, values: str) -> str:
    name = tool.name.replace("_", " ")
    return wording.EXAMPLE_SUBJECT.format(name=name, values=values) if values else name


def by_description(tool: ToolSpec, values: str) -> str:
    """A request that is made of the first sentence of the tool's description."""
    summary = tool.description.strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return ": ".join(filter(None, (summary or tool.name.replace("_", " "), values))) + "?"


def example_of(tool: ToolSpec, ask: Asking, *positions: int) -> tuple[str, list[dict[str, Any]]]:
    """What a user asks, and the arguments of a call for each position.

    The values differ with the position, which teaches a model to take them from the request.
    """
    calls = [_example_fields(tool.schema, position) for position in positions]
    values = (wording.EXAMPLE_AND.join(map(_as_words, call.values())) for call in calls)
    return ask(tool, wording.EXAMPLE_ALSO.join(values)), calls


def _as_words(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def _example_fields(schema: dict[str, Any], position: int) -> dict[str, Any]:
    properties = schema.get("properties", {})
    names = enumerate(schema.get("required", ()), position)
    return {name: _example_value(properties.get(name), index) for index, name in names}


def _example_value(schema: Any, position: int) -> Any:
    """A placeholder of the right kind. It may break a finer rule, such as a pattern."""
    word, number = wording.EXAMPLE_VALUES[position % len(wording.EXAMPLE_VALUES)]
    match schema:
        case {"enum": [_, *_] as choices}:
            return choices[position % len(choices)]
        case {"const": value} | {"examples": [value, *_]}:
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


def unless_copied(call: ToolCall, request: ChatRequest) -> ToolCall:
    """The call, as a failed one if it has an example's value that is nowhere in the conversation.

    Such a number may also be the model's own, so it passes when the model writes it again.
    """
    for value in _placeholders_in(call.arguments):
        texts = [said.content for said in request.messages]
        texts += [f"{tool.description} {tool.schema}" for tool in request.tools]
        if not isinstance(value, str):
            texts += [str(made.arguments) for said in request.messages for made in said.tool_calls]
        word = rf"(?i)(?<![a-z]){value}(?![a-z])" if isinstance(value, str) else str(value)
        if not any(re.search(word, text) for text in texts):
            return replace(call, error=call.error or wording.COPIED_EXAMPLE)
    return call


def _placeholders_in(arguments: dict[str, Any]) -> set[str | int]:
    found: set[str | int] = set()
    left: list[Any] = [arguments]
    while left:
        value = left.pop()
        if isinstance(value, dict | list):
            left += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            lowered = value.lower()
            found.update(one for one, _ in wording.EXAMPLE_VALUES if one.lower() == lowered)
        else:
            found.update(one for _, one in wording.EXAMPLE_VALUES if one == value)
    return found
