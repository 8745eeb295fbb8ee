"""Which JSON values are calls, and which are only records, results or definitions."""

import re
from collections.abc import Mapping
from typing import Any

from thena.parsing.literals import Broken, decode_text
from thena.parsing.parser import Call

_NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "action_input")
_WRAPPER_KEYS = ("function", "function_call", "tool_call", "toolCall", "tool_use", "tool_calls")

_LABEL_KEYS = {"id", "type", "index", "call_id", "tool_call_id", "toolCallId"}
_REMARK_KEYS = {"thought", "thoughts", "reason", "reasoning"}
_RESULT_KEYS = ("result", "output", "response", "error")
_CALL_TYPES = ("function", "function_call", "tool", "tool_call", "tool_use")

_NAMED = rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*+:\s*+["']\s*+([\w./:-]++)\s*+["']"""
_HAS_ARGUMENTS = rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*+:"""

Tools = Mapping[str, dict[str, Any]]


def calls_in(value: Any, tools: Tools, *, marked: bool) -> list[Call]:
    """The calls that a value spells, or none if any part of it is something else.

    Where no marker vouches for the value, each of its keys must belong to a call.
    """
    if not isinstance(value, list):
        return _unwrapped(value, tools, marked=marked)
    if not marked and any(_is_only_listed(item, tools) for item in value):
        return []
    each = [calls_in(item, tools, marked=marked) for item in value]
    return [call for calls in each for call in calls] if all(each) else []


def keyed_calls(value: Any, tools: Tools) -> list[Call]:
    """The calls of `[{"f": {"a": 1}}]`, where each object's one key is a tool's name."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) and [*map(type, item.values())] == [dict] for item in items):
        return []
    return [(declared_name(name, tools), item[name]) for item in items for name in item]


def declared_name(name: str, tools: Tools) -> str:
    """`name` without the namespace or the method that some formats add to it."""
    name = name.strip()
    if name in tools:
        return name
    return name.removeprefix("functions.").removeprefix("default_api.").removesuffix(".call")


def tool_named_in(source: str, tools: Tools) -> str:
    """The tool that JSON which can't be decoded set out to call, or `""`."""
    names = [declared_name(name, tools) for name in re.findall(_NAMED, source)[:8]]
    return next((name for name in names if name in tools), names[0] if names else "")


def looks_like_a_call(source: str) -> bool:
    """Whether JSON has an arguments key, or ends before the key that follows its name."""
    ends_early = rf"""{_NAMED}[\s,]*+(?:["']\w*+["']?\s*+)?\Z"""
    return re.search(f"{_HAS_ARGUMENTS}|{ends_early}", source) is not None


def _unwrapped(value: Any, tools: Tools, *, marked: bool) -> list[Call]:
    if not isinstance(value, dict) or _is_result(value):
        return []
    keys = value.keys() - _LABEL_KEYS - _REMARK_KEYS - {"role"}
    for wrapper in _WRAPPER_KEYS:
        if isinstance(value.get(wrapper), dict | list):
            alone = marked or keys <= {wrapper, "content"}
            return calls_in(value[wrapper], tools, marked=marked) if alone else []

    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    if name_key is None:
        return []
    name = declared_name(value[name_key], tools)
    given = [key for key in _ARGUMENT_KEYS if key in keys]
    others = keys - {name_key, *given}
    if not given:
        is_call = not others if marked else _is_only_a_name(value, name_key)
        return [(name, {})] if is_call else []
    if len(given) > 1 or (others and not marked):
        return []
    if _is_definition(given[0], value[given[0]], tools.get(name, {})):
        return []
    return [(name, _as_arguments(value[given[0]]))]


def _is_result(value: dict[str, Any]) -> bool:
    return (
        value.get("role", "assistant") != "assistant"
        or str(value.get("type")).endswith(_RESULT_KEYS)
        or not value.keys().isdisjoint(_RESULT_KEYS)
    )


def _as_arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        value = decode_text(value) if value.strip() else None
    if not isinstance(value, dict | None):
        raise Broken
    return value or {}


def _is_only_a_name(value: dict[str, Any], name_key: str) -> bool:
    """Whether an object with no arguments is a call, and not a record such as a table's row."""
    if name_key == "action" or not value.keys() <= {name_key, *_LABEL_KEYS}:
        return False
    if name_key != "name":
        return True
    if "type" in value:
        return value["type"] in _CALL_TYPES
    return all(isinstance(label, str) for label in value.values())


def _is_only_listed(item: Any, tools: Tools) -> bool:
    """Whether a list's item is a bare name that could not be a call, as in a list of tools."""
    if not isinstance(item, dict) or item.keys() != {"name"}:
        return False
    schema = tools.get(str(item["name"]))
    return schema is None or bool(schema.get("required"))


def _is_definition(key: str, given: Any, schema: dict[str, Any]) -> bool:
    """Whether what is `given` under `key` describes the parameters instead of filling them."""
    if not isinstance(given, dict):
        return key == "parameters" and isinstance(given, list)
    declared = schema.get("properties", {})
    keywords = {
        word: given[word] for word in ("type", "properties") if word in given.keys() - declared
    }
    signs = (keywords.get("type") == "object", isinstance(keywords.get("properties"), dict))
    if key != "parameters":
        return all(signs) and "properties" in schema
    return any(signs) or any(
        isinstance(value, dict)
        and not value.keys().isdisjoint({"type", "description"})
        and isinstance(declared.get(name), dict)
        and declared[name].get("type", "object")
        in ("string", "integer", "number", "boolean", "array")
        for name, value in given.items()
    )
