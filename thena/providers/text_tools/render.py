"""A request for a model that is sent no tools: they, the calls and the results become text."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from thena import wording
from thena.prefixes import shared_prefix
from thena.providers.base import WITH_EXAMPLES, ChatRequest, Teaching
from thena.providers.choice import with_choice
from thena.providers.text_tools.constrained import answer_key, answer_schema, envelope_schema
from thena.providers.text_tools.examples import (
    Asking,
    as_json,
    by_description,
    by_name,
    by_need,
    example_of,
    listed,
    signature,
)
from thena.providers.text_tools.grammar import tagged_grammar
from thena.schema.refs import Schema
from thena.values.messages import Message, ToolSpec

TextMode: TypeAlias = Literal["prompt", "constrained"]

_CALL = '{{"name": "{name}", "arguments": {arguments}}}'
_TAGGED = f"<tool_call>\n{_CALL}\n</tool_call>"
_TAGGED_EXAMPLE = f"<tool_call>{_CALL}</tool_call>"  # A tiny model copies one line better.
_ASKED_THRICE = 3  # How many of the tools get three examples. The others get one.


class _Style(Struct, frozen=True):
    """How a model is asked to write, which is also how it is shown what it wrote.

    An agent without tools would copy any call that it saw as its own, so the user narrates them.
    """

    mode: TextMode | Literal["narrated"]
    answer_key: str | None  # Only typed output has one.
    teaching: Teaching

    @property
    def has_examples(self) -> bool:
        return self.teaching in WITH_EXAMPLES

    def calls(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> str:
        if self.mode == "constrained":
            return as_json([{name: given} for name, given in calls]) if calls else ""
        tagged = _TAGGED_EXAMPLE if self.has_examples else _TAGGED
        form = tagged if self.mode == "prompt" else wording.PAST_CALL
        return "\n".join(form.format(name=name, arguments=as_json(given)) for name, given in calls)

    def answer(self, text: str) -> str:
        if self.mode != "constrained":
            return text
        return as_json({self.answer_key: text} if self.answer_key else text)

    def rules(self, tools: Sequence[ToolSpec]) -> str:
        if self.teaching == "examples":
            return wording.YOU_HAVE + self._in_short(tools)
        form = wording.PROMPT_FORMAT if self.mode == "prompt" else wording.CONSTRAINED_FORMAT
        rules = wording.TOOL_LIST.format(tools=listed(tools), format=form)
        if self.teaching == "both":
            return f"{rules}\n\n{wording.IN_SHORT}{self._in_short(tools)}"
        if self.mode == "prompt":
            return rules
        key = self.answer_key
        return rules + (wording.KEYED_ANSWER.format(key=key) if key else wording.QUOTED_ANSWER)

    def _in_short(self, tools: Sequence[ToolSpec]) -> str:
        key, use = self.answer_key, wording.PROMPT_USE
        if self.mode == "constrained":
            answer = wording.UNDER_KEY.format(key=key) if key else wording.IN_QUOTES
            use = wording.CONSTRAINED_USE.format(answer=answer)
        return wording.SIGNATURES.format(tools="\n".join(map(signature, tools)), use=use)

    def is_heard(self, message: Message) -> bool:
        """Whether the message reaches the model in the user's voice."""
        return message.role in ("user", "tool") or (
            self.mode == "narrated" and bool(message.tool_calls)
        )


def with_output_schema(request: ChatRequest) -> ChatRequest:
    """A native request whose system message asks for typed output.

    Beside tools the schema is not enforced, since that would stop local servers from calling them.
    """
    prompt, history = _split(request.messages)
    system = _system(prompt, _output_instructions(request.output_schema))
    enforced = None if request.tools else request.output_schema
    return replace(request, messages=system + history, output_schema=enforced)


def with_tools_as_text(request: ChatRequest, mode: TextMode, teaching: Teaching) -> ChatRequest:
    """The request in a text mode. Only what is new in its history is rendered."""
    tools, output, choice = request.tools, request.output_schema, request.sampling.tool_choice
    forced: list[ToolSpec] = []
    if choice:
        request, tools = with_choice(request, None), () if choice == "none" else tools
        forced = [tool for tool in tools if choice != "auto" and choice in ("required", tool.name)]
    written = "prompt" if teaching == "grammar" else mode
    key = None if output is None else answer_key(tools)
    style = _Style(written if tools else "narrated", key, teaching)
    prompt, history = _split(request.messages)
    if style not in request.memo:
        request.memo[style] = _Rendering(style)
    messages = request.memo[style].render(prompt, tools, output, history)
    if forced:
        messages = _demanding(messages, forced)
    if tools and mode == "constrained":
        allowed = forced or (() if _is_stuck(history) else tools)
        if teaching == "grammar":
            output = tagged_grammar(allowed, output, forced=bool(forced))
        else:
            output = envelope_schema(allowed, None if forced else answer_schema(tools, output))
    elif tools:
        output = None
    return replace(request, messages=messages, tools=(), output_schema=output)


def _demanding(messages: tuple[Message, ...], tools: Sequence[ToolSpec]) -> tuple[Message, ...]:
    """The messages, of which the last asks for a call of one of `tools`."""
    demand = wording.FORCED_CALL.format(tools=" or ".join(tool.name for tool in tools))
    last = messages[-1]
    return (*messages[:-1], replace(last, content=f"{last.content}\n\n{demand}".lstrip()))


def _is_stuck(history: tuple[Message, ...]) -> bool:
    """Whether the model just made the same calls twice and got the same results."""
    size = 1 + sum(1 for _ in takewhile(lambda said: said.role == "tool", reversed(history)))
    last = [
        (m.content, m.images, m.files, [(c.name, c.arguments) for c in m.tool_calls])
        for m in history[-2 * size :]
    ]
    return size > 1 and last[:size] == last[size:]


def _split(messages: tuple[Message, ...]) -> tuple[str, tuple[Message, ...]]:
    if messages and messages[0].role == "system":
        return messages[0].content, messages[1:]
    return "", messages


def _system(*parts: str) -> tuple[Message, ...]:
    text = "\n\n".join(filter(None, parts))
    return (Message("system", text),) if text else ()


def _output_instructions(schema: Schema | None) -> str:
    return "" if schema is None else wording.OUTPUT_SCHEMA.format(schema=as_json(schema))


def _preamble(
    style: _Style, prompt: str, tools: Sequence[ToolSpec], output: Schema | None
) -> tuple[Message, ...]:
    """The system message, and the example turns that show a small model what it says."""
    typed = _output_instructions(output)
    if not tools:
        return _system(prompt, typed)
    turns = [
        message
        for asked, said in (_examples(style, tools) if style.has_examples else ())
        for message in (Message("user", asked), Message("assistant", said))
    ]
    return (*_system(prompt, style.rules(tools), typed), *turns)


def _examples(style: _Style, tools: Sequence[ToolSpec]) -> list[tuple[str, str]]:
    """What a user asks and the model says.

    A tiny model misses fewer calls if it has seen tools asked for in three ways, and it ends a list
    after one call unless it has seen a list of two. The order is measured for each mode. Under a
    schema, it tells questions apart best if trivia come just before calls that are asked alike,
    and it misses calls of a lone tool unless a call is the last that it saw.
    """

    def calling(tool: ToolSpec, ask: Asking, *positions: int) -> tuple[str, str]:
        question, calls = example_of(tool, ask, *positions)
        return question, style.calls([(tool.name, call) for call in calls])

    def answering(question: str, answer: str) -> tuple[str, str]:
        return question, style.answer(answer)

    def each(some: Sequence[ToolSpec], ask: Asking, first: int) -> list[tuple[str, str]]:
        return [calling(tool, ask, position) for position, tool in enumerate(some, first)]

    few, (returned, told) = tools[:_ASKED_THRICE], wording.EXAMPLE_RESULT
    named, needed = each(few, by_name, 1), each(few, by_need, 2)
    described = each(tools, by_description, 0)
    with_parameters = [tool for tool in tools if tool.schema.get("required")]
    pair = [calling(tool, by_description, 1, 2) for tool in with_parameters[:1]]
    result = answering(_heard(style, [Message("tool", returned)]).content, told)
    trivia = [answering(*fact) for fact in wording.EXAMPLE_TRIVIA[style.mode]]
    greeting = answering(wording.EXAMPLE_GREETING, wording.EXAMPLE_GREETED[style.mode])
    if style.mode == "prompt":
        return [trivia[0], *named, result, *pair, *needed, trivia[1], *described, greeting]
    last = [*named, greeting] if len(tools) > 1 else [greeting, *named]
    return [described[0], result, *described[1:], *pair, *trivia, *needed, *last]


class _Rendering:
    """One conversation as text, kept from turn to turn.

    Results speak as the user. They join a user's message beside them, since some chat templates
    refuse two in a row.
    """

    def __init__(self, style: _Style) -> None:
        self._style = style
        self._declared: object = None
        self._preamble: tuple[Message, ...] = ()
        self._history: tuple[Message, ...] = ()
        self._rendered: list[Message] = []
        self._ends = [0]  # After this 0, where in the history each rendered message ends.

    def render(
        self,
        prompt: str,
        tools: tuple[ToolSpec, ...],
        output: Schema | None,
        history: tuple[Message, ...],
    ) -> tuple[Message, ...]:
        if self._declared != (prompt, tools, output):
            self._declared = (prompt, tools, output)
            self._preamble = _preamble(self._style, prompt, tools, output)
        self._drop_what_changed(history)
        for heard, run in groupby(history[self._ends[-1] :], self._style.is_heard):
            for group in [list(run)] if heard else [[message] for message in run]:
                message = _heard(self._style, group) if heard else _said(self._style, *group)
                self._rendered.append(message)
                self._ends.append(self._ends[-1] + len(group))
        self._history = history
        return (*self._preamble, *self._rendered)

    def _drop_what_changed(self, history: tuple[Message, ...]) -> None:
        kept = bisect_right(self._ends, shared_prefix(self._history, history)) - 1
        end = self._ends[kept]
        if 0 < end < len(history) and all(map(self._style.is_heard, history[end - 1 : end + 1])):
            kept -= 1
        del self._rendered[kept:], self._ends[kept + 1 :]


def _said(style: _Style, message: Message) -> Message:
    text = _text(style, message) if message.tool_calls else style.answer(message.content)
    # A provider may send `opaque` in place of the text, so a rewritten message has none.
    return message if text == message.content else Message(message.role, text)


def _heard(style: _Style, messages: Sequence[Message]) -> Message:
    several = sum(message.role == "tool" for message in messages) > 1
    text = "\n\n".join(
        _result(m, several) if m.role == "tool" else _text(style, m) for m in messages
    )
    if style.mode != "narrated" and messages[-1].role == "tool":
        after = wording.AFTER_RESULTS if several else wording.AFTER_RESULT
        text += "\n" + (wording.AFTER_ERROR if messages[-1].is_error else after)
    images = [image for message in messages for image in message.images]
    return Message("user", text, images=images, files=[f for m in messages for f in m.files])


def _text(style: _Style, message: Message) -> str:
    calls = style.calls([(call.name, call.arguments) for call in message.tool_calls])
    return "\n".join(filter(None, [message.content, calls]))


def _result(message: Message, one_of_several: bool) -> str:
    content = message.content
    if media := [wording.AN_IMAGE] * len(message.images) + [file.name for file in message.files]:
        content = f"{content}\n{wording.ATTACHED_TO_RESULT.format(media=', '.join(media))}".lstrip()
    if message.is_error:
        content = wording.PAST_ERROR.format(content=content)
    sentence = wording.PAST_RESULT_OF if one_of_several else wording.PAST_RESULT
    return sentence.format(name=message.name, content=content)
