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
"""The built-in formats. Below, `f` is a tool.

Any wrapper may hold any body, a marker's letter case is free, and a missing closing marker is
forgiven if the arguments are complete.

**JSON**, as in `{"name": "f", "arguments": {"a": 1}}` or a list of such objects. It may have single
quotes, trailing commas, `True`, `None` and raw newlines. The name may be under `tool`, `function`
and the like, the arguments under `parameters`, `args`, `input` or `params`, and the whole inside
an API's envelope such as `tool_calls`. NaN, an infinity, a lone surrogate or a repeated key makes
the call malformed.

- Hermes, Qwen 2.5 and 3, Granite 4: in `<tool_call>`.
- Granite, Phi-4, Nemotron, InternLM, Command R: after `<function_call>`, `<tool_use>`,
  `<tool_calls>`, `<TOOLCALL>`, `<tools>`, `[TOOL_CALL]`, `[TOOL_REQUEST]`, `functools`,
  `<|tool_call|>`, `<|action_start|>` or `<|START_ACTION|>`.
- LongCat, GigaChat: after `<longcat_tool_call>`, `<|function_call|>` or a `function call` header.
- Llama 3 and 4: after `<|python_tag|>`. Mistral: after `[TOOL_CALLS]`.
- Any model whose marker was stripped: bare, or in a fence.

**A name, and then JSON arguments.**

- Llama 3 and 4: `<function=f>{"a": 1}</function>`.
- Mistral: `[TOOL_CALLS]f[ARGS]{"a": 1}`.
- Apertus: `<|tools_prefix|>[{"f": {"a": 1}}]`.
- DeepSeek V3 and R1: `<|tool▁call▁begin|>f<|tool▁sep|>{"a": 1}`, with full-width bars.
- Kimi K2: `<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": 1}`.
- gpt-oss: `commentary to=functions.f json{"a": 1}`, with or without its special tokens.
- FunctionGemma, Gemma 4: `<start_function_call>call:f{s:<escape>x<escape>}`, in either's spelling.
- ReAct: `Action: f` and `Action Input: {"a": 1}`. An invented `Observation:` is dropped, with all
  that follows it.
- GLM-4-0414, Functionary: `f`, and `{"a": 1}` on the next line.

**Python**, with keyword arguments and literal values. A tuple is a list, and nothing is evaluated.

- Llama 3.2, LFM2, Gemma 3, Olmo 3: `[f(a=1), g()]`, or `f(a=1)` in a `tool_code` fence or in
  `<function_calls>`.
- Llama 3: `<|python_tag|>f.call(a=1)`.

**XML**, typed by the tool's schema: `007` stays text for a string, and is 7 for an integer. After
`<parameter=a>`, a value that starts with a line break loses that one and the last. A value that is
not closed before the next parameter fails the call. So does a missing end tag, unless every
parameter is given, since more might have followed.

- Qwen3-Coder, Seed-OSS: `<function=f><parameter=a>1</parameter></function>`.
- GLM 4.5: `<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>`. Hunyuan Hy3 has
  `<tool_sep>` after the name.
- MiniMax M2, DeepSeek V3.2 and V4.1, Step 3, Muse Glimmer:
  `<invoke name="f"><parameter name="a">1</parameter></invoke>`, plain or with `DSML`, `steptml:` or
  `atem:` in each tag. Muse starts the message with `to=f<|message|>`.
- MiniCPM5: `<function name="f"><param name="a">1</param></function>`. A value may be CDATA.
- MiniMax M3: `<invoke name="f"><a>1</a><b><item>x</item></b></invoke>`, with `]<]minimax[>[` before
  each tag.
- Kimi K3: `<|open|>call tool="f"<|sep|>`, and then an `argument` section for each value.

**Unknown markup** is a failed call in three cases, and the rest of the reply is dropped with it.

- The tag can only mean a call, and a tool's name or a body follows: `<acme:tool_call>f a=1`. A body
  in a known format is read, and may run.
- The tag is a special token or has a word such as `tool`, `function` or `action`, and a declared
  tool and one of its parameters follow, with no description: `<tool name="f"><a>1</a></tool>`.
- The tag is a tool's name, and holds only that tool's parameters: `<f><a>1</a></f>`.
"""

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
