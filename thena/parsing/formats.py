"""What the scanner looks for: the built-in formats of calls, and the passages that have none."""

from collections.abc import Callable, Iterable
from typing import cast

from thena.parsing import harmony, marked, passages, tags, unknown, unmarked, xml_arguments
from thena.parsing.cursor import Cursor, Place
from thena.parsing.parser import Call, Parser

_NAME_AND_JSON = (
    *("{tool} {", ">>>{tool} {"),
    *("{tool}> {", "={tool}> {", "function={tool}> {", "function={tool} {", "<function>{tool} {"),
)


def built_in(
    name: str,
    openers: tuple[str, ...],
    read: Callable[[Place], Iterable[Call]],
    closers: tuple[str, ...] = tags.CLOSERS,
) -> Parser:
    """A parser that reads with a `Place`, whose further steps are not promised to others."""
    return Parser(name, openers, cast(Callable[[Cursor], Iterable[Call]], read), closers=closers)


DEFAULT_PARSERS: tuple[Parser, ...] = (
    *(built_in(family, openers, marked.read_block) for family, openers in tags.TAGS.items()),
    built_in("function_tag", tags.FUNCTION_OPENERS, marked.read_block),
    built_in("invoke", tuple(xml_arguments.INVOKES), marked.read_block),
    built_in("harmony", (*harmony.OPENERS, *harmony.STRIPPED_OPENERS), harmony.read_call),
    built_in("recipient", (harmony.RECIPIENT,), harmony.read_call),
    built_in("bare_json", unmarked.JSON_OPENERS, unmarked.read_bare_json),
    built_in("tools_tag", ("<tools>",), unmarked.read_introduced_json),
    built_in("functools", ("functools [ {",), marked.read_functools),
    built_in("inline_code", ("`{", "`[ {"), unmarked.read_inline_code),
    built_in("tool_code", ("```tool_code", "```tool_call"), unmarked.read_fence),
    built_in("fenced", ("```",), unmarked.read_fence),
    built_in("pythonic", ("[ {tool}(",), unmarked.read_bare_python),
    built_in("name_json", _NAME_AND_JSON, unmarked.read_name_and_json),
    built_in("react", ("Action:",), unmarked.read_action),
    built_in("unknown", unknown.OPENERS, unknown.read_unknown, closers=()),
)

# These are tried after the parsers, and even where there are none.
PASSAGES = (
    ((*(f"<{tag}" for tag in tags.THINKING_TAGS), *tags.REASONING), passages.open_reasoning),
    (tags.REASONING_CLOSERS, passages.end_reasoning),
    ((*harmony.OPENERS, "to=self", "to=user"), harmony.open_message),
    ((harmony.STRIPPED_ANALYSIS,), harmony.open_stripped_analysis),
    (tuple(tags.RESPONSES), passages.open_response),
    (tags.STRAYS, passages.drop_stray),
    (tuple(tags.RESULTS), passages.open_result),
    (("`", "~~~"), passages.open_code),
)

# Where no parser steps over JSON, this keeps a reasoning tag in one of its strings as data.
JSON_ANSWER = (('{ "', '[ { "'), passages.open_json_answer)
