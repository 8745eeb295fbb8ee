"""What the scanner looks for: the built-in formats of calls, and the passages that have none."""

from collections.abc import Callable, Iterable
from typing import cast

from thena.parsing import harmony, marked, passages, tags, unmarked
from thena.parsing.cursor import Cursor, Place
from thena.parsing.parser import Call, Parser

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
    _format("harmony", (*harmony.OPENERS, *harmony.STRIPPED_OPENERS), harmony.read_call),
    _format("bare_json", unmarked.JSON_OPENERS, unmarked.read_bare_json),
    _format("tools_tag", ("<tools>",), unmarked.read_introduced_json),
    _format("functools", ("functools [ {",), marked.read_functools),
    _format("inline_code", ("`{", "`[ {"), unmarked.read_inline_code),
    _format("tool_code", ("```tool_code", "```tool_call"), unmarked.read_fence),
    _format("fenced", ("```",), unmarked.read_fence),
    _format("pythonic", ("[ {tool}(",), unmarked.read_bare_python),
    _format("name_json", _NAME_AND_JSON, unmarked.read_name_and_json),
    _format("react", ("Action:",), unmarked.read_action),
)

# No reply makes a call in these ways, but a tool's result may hold one so for a model to quote.
QUOTED_PARSERS = (
    _format("mention", ("{tool}(",), unmarked.read_mention),
    _format("among_other_keys", ('{ "', "{ '"), unmarked.read_call_among_other_keys),
    _format("name_as_key", ('{ "{tool}" : {',), unmarked.read_name_as_key),
)

# These are tried after the parsers, and even where there are none.
PASSAGES = (
    ((*(f"<{tag}" for tag in tags.THINKING_TAGS), *tags.REASONING), passages.open_reasoning),
    (tags.REASONING_CLOSERS, passages.end_reasoning),
    (harmony.OPENERS, harmony.open_message),
    ((harmony.STRIPPED_ANALYSIS,), harmony.open_stripped_analysis),
    (("<|START_RESPONSE|>",), passages.open_response),
    (tuple(tags.RESULTS), passages.open_result),
    (("`", "~~~"), passages.open_code),
)

# Where no parser steps over JSON, this keeps a reasoning tag in one of its strings as data.
JSON_ANSWER = (('{ "', '[ { "'), passages.open_json_answer)
