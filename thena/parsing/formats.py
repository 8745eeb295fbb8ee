"""The table of built-in formats."""

from collections.abc import Callable, Iterable
from typing import cast

from thena.parsing import marked, tags, unmarked
from thena.parsing.cursor import Cursor, Place
from thena.parsing.parser import Call, Parser
from thena.parsing.passages import HARMONY_OPENERS

# What is left of a gpt-oss header once a server has stripped its special tokens.
_STRIPPED_HARMONY = (
    "assistant commentary to=functions.",
    "assistantcommentary to=functions.",
    "assistant to=functions.",
    "commentary to=functions.",
    "to=functions.",
    "=functions.",
)
_NAME_AND_JSON = (
    *("{tool} {", ">>>{tool} {"),
    *("{tool}> {", "={tool}> {", "function={tool}> {", "function={tool} {", "<function>{tool} {"),
)


def _format(name: str, openers: tuple[str, ...], read: Callable[[Place], Iterable[Call]]) -> Parser:
    # The scanner's Cursor is a Place, whose further steps are not promised to other parsers.
    return Parser(
        name, openers, cast(Callable[[Cursor], Iterable[Call]], read), closers=tags.CLOSERS
    )


DEFAULT_PARSERS: tuple[Parser, ...] = (
    *(_format(family, openers, marked.read_block) for family, openers in tags.TAGS.items()),
    _format("function_tag", tags.FUNCTION_OPENERS, marked.read_block),
    _format("invoke", tags.INVOKE_OPENERS, marked.read_block),
    _format("harmony", (*HARMONY_OPENERS, *_STRIPPED_HARMONY), marked.read_harmony),
    _format("bare_json", unmarked.JSON_OPENERS, unmarked.read_bare_json),
    _format("tools_tag", ("<tools>",), unmarked.read_introduced_json),
    _format("functools", ("functools [ {",), marked.read_functools),
    _format("inline_code", ("`{", "`[ {"), unmarked.read_inline_code),
    _format("fenced", ("```",), unmarked.read_fence),
    _format("pythonic", ("[ {tool}(",), unmarked.read_bare_python),
    _format("name_json", _NAME_AND_JSON, unmarked.read_name_and_json),
    _format("react", ("Action:",), unmarked.read_action),
)
