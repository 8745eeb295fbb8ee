"""The constrained mode for a model that was trained for tools, as a grammar for llama.cpp.

Such a model declines in prose and puts each call in tags. Held to JSON from its first character, it
does neither well, so the grammar lets it write as in the prompt mode, and holds only its calls.

llama.cpp converts a schema only for a whole reply. llguidance can embed one, but it turns an
escaped letter, such as `\\u00fc`, into a control character.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from thena.schema.refs import Schema, inline_references
from thena.values.messages import ToolSpec

GRAMMAR = "x-grammar"  # The key under which a request's `output_schema` has one.
_ADD_MEMBERS = ("patternProperties", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "$ref")

_COMMON = r"""
prose ::= ([^<] | "<" ([^t] | "t" ([^o] | "o" ([^o] | "o" ([^l] | "l" [^_])))))*
gap ::= (" " | "\n" [ \t]{0,20})?
comma ::= "," gap
value ::= object | array | string | number | boolean | null
member ::= string ":" gap value
object ::= "{" gap (member (comma member)* gap)? "}"
array ::= "[" gap (value (comma value)* gap)? "]"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
boolean ::= "true" | "false"
null ::= "null"
"""


def tagged_grammar(tools: Sequence[ToolSpec], output: Schema | None, *, forced: bool) -> Schema:
    """Admits calls of `tools`, or unless they are `forced` an answer, in words or as `output`."""
    rules = _Rules()
    calls = (
        rules.record({"name": {"const": tool.name}, "arguments": inline_references(tool.schema)})
        for tool in tools
    )
    call = rules.named(f'"<tool_call>" gap {_either(calls)} gap "</tool_call>"')
    choices = [f"{call} (gap {call})*"] if tools else []
    if output is not None and not forced:
        choices.append(rules.of(inline_references(output)))
    elif not forced:
        choices = [f"prose ({call} prose)*" if tools else "prose"]
    return {GRAMMAR: f"root ::= {_either(choices)}\n{rules}{_COMMON}"}


class _Rules:
    """Rules for names, types and choices. Finer keywords are left to the validation of a call."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __str__(self) -> str:
        return "".join(f"{name} ::= {body}\n" for body, name in self._names.items())

    def named(self, body: str) -> str:
        return self._names.setdefault(body, f"rule{len(self._names)}")

    def of(self, schema: Any) -> str:
        match schema:
            case {"const": value}:
                return _literal(value)
            case {"enum": [_, *_] as values}:
                return self.named(_either(map(_literal, values)))
            case {"type": [*kinds]}:
                return self.named(_either(self.of({**schema, "type": kind}) for kind in kinds))
            case {"type": "object", "properties": dict(properties)}:
                is_open = schema.get("additionalProperties", not properties) is not False
                is_open |= not schema.keys().isdisjoint(_ADD_MEMBERS)
                return self.record(properties, schema.get("required", ()), is_open=is_open)
            case {"anyOf": [*choices]} | {"oneOf": [*choices]}:
                return self.named(_either(map(self.of, choices)))
            case {"type": "array", "items": dict(items)} if "prefixItems" not in schema:
                item = self.of(items)
                return self.named(f'"[" gap ({item} (comma {item})* gap)? "]"')
            case {"type": str(kind)}:
                return kind
        return "value"

    def record(
        self, properties: Schema, required: Sequence[str] | None = None, *, is_open: bool = False
    ) -> str:
        """An object with its required members in order, and the others anywhere among them."""
        required = list(properties) if required is None else required
        members = {
            name: f'{_literal(name)} ":" gap {self.of(properties.get(name))}'
            for name in (*properties, *required)
        }
        others = [members[name] for name in members if name not in required] + ["member"] * is_open
        other = self.named(_either(others)) if others else ""
        before, after = (f"({other} comma)* ", f" (comma {other})*") if other else ("", "")
        needed = " comma ".join(before + members[name] for name in members if name in required)
        inside = needed + after if needed else other and f"({other}{after})?"
        return self.named(f'"{{" gap {inside} gap "}}"')


def _either(choices: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(choices))})"


def _literal(value: object) -> str:
    """The value as JSON, in which a model may escape the letters beyond ASCII or not."""
    spellings = (json.dumps(value, ensure_ascii=escaped) for escaped in (False, True))
    return _either(json.dumps(spelling, ensure_ascii=False) for spelling in spellings)
