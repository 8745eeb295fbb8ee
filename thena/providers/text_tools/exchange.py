"""One call to one provider: the request in its tool mode, and the reply read back out of it."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from thena import wording
from thena.parsing import Rescued, rescue
from thena.parsing.parser import failed_call
from thena.parsing.scanner import Scanner, is_plain
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.choice import settled
from thena.providers.settings import overlay
from thena.providers.text_tools.constrained import (
    BROKEN,
    Opened,
    enveloped_in,
    open_envelope,
    starts_an_envelope,
)
from thena.providers.text_tools.doubt import Doubt, is_amid_prose, is_stray
from thena.providers.text_tools.echoes import Echo, echo_of, is_in_a_result
from thena.providers.text_tools.examples import unless_copied
from thena.providers.text_tools.names import names_in
from thena.providers.text_tools.preview import Preview
from thena.providers.text_tools.render import with_output_schema, with_tools_as_text
from thena.values.messages import Message, ToolCall

# A reply that is truly empty still counts its end-of-text tokens.
_MAX_EMPTY_TOKENS = 3
# The origin of Ollama's own provider, or of another one at Ollama's name or port.
_OLLAMA = r"(?i)^\w*ollama|@.*(ollama|:11434\b)"

_overlay = lru_cache(maxsize=256)(overlay)


class Exchange:
    """Pure: the runner awaits `provider.chat(exchange.sent)`, and passes that to `read`.

    `is_answer` says whether a text fits the agent's output type, and so is never a call.

    If `read` leaves a `question`, the runner sends the request again with those messages added,
    in an exchange that is `confirming` and is not streamed, and passes its reply to `settle`.
    """

    question: tuple[Message, ...] = ()
    _enveloped = _is_barred = False
    _preview: Preview | None = None
    _doubt: Doubt | None = None

    def __init__(
        self,
        provider: Provider,
        request: ChatRequest,
        is_answer: Callable[[str], bool] | None,
        *,
        confirming: bool = False,
    ) -> None:
        self._provider, self._request, self._is_answer = provider, request, is_answer
        self._confirming = confirming
        sent, mode = request, provider.tool_mode
        if provider.sampling is not None:
            sent = replace(sent, sampling=_overlay(provider.sampling, sent.sampling))
        if sent.sampling.tool_choice:
            # A forced answer to the question whether a call was meant would confirm any call.
            sent = settled(sent, may_force=not confirming)
            self._is_barred = sent.sampling.tool_choice == "none"
        self._names = names_in(request)
        if self._names:
            sent = self._names.respelled(sent)
            self._request = request = replace(request, tools=self._names.tools)
        if mode != "native":
            sent = with_tools_as_text(sent, mode)
            self._enveloped = mode == "constrained" and bool(request.tools) and not self._is_barred
        elif sent.output_schema is not None:
            sent = with_output_schema(sent)
        if request.on_text is not None:
            self._preview = Preview(request, provider.parsers, enveloped=self._enveloped)
            sent = replace(sent, on_text=self._preview.feed)
        self.sent = sent
        self._is_as_asked = mode == "native" and not (
            self._names or self._preview or self._is_barred
        )

    def read(self, reply: Reply) -> Reply:
        """The reply with its reasoning split off, and its calls found or marked as broken."""
        if self._is_as_asked and reply.tool_calls and not reply.content and reply.finish == "stop":
            return reply
        self.raw = reply
        if reply.tool_calls or reply.finish == "refusal":
            reply = self._read_native(reply)
        elif not reply.content:
            reply = self._read_empty(reply)
        elif self._enveloped:
            reply = self._read_envelope(reply)
        else:
            reply = self._read_text(reply)
        if self._names:
            reply = replace(reply, tool_calls=self._names.restored(reply.tool_calls))
        self.question = self._doubt.question() if self._doubt else ()
        return self._settled(reply, ()) if self.question else self.settle(reply, None)

    def settle(self, reply: Reply, answer: Reply | None) -> Reply:
        """What `read` gave, with the calls that the `answer` to its question confirms."""
        reply = self._settled(reply, answer.tool_calls if answer else None)
        if self._is_barred:  # Not every server heeds the choice.
            barred = (replace(call, error=wording.NOT_OFFERED) for call in reply.tool_calls)
            reply = replace(reply, tool_calls=tuple(barred))
        elif reply.tool_calls and self._provider.tool_mode != "native":
            checked = (unless_copied(call, self._request) for call in reply.tool_calls)
            reply = replace(reply, tool_calls=tuple(checked))
        if self._preview:
            self._preview.finish(None if self.raw.tool_calls else reply.content)
        return reply

    def _settled(self, reply: Reply, confirmed: Sequence[ToolCall] | None) -> Reply:
        if self._doubt is None:
            return reply
        text, calls = self._doubt.settle(confirmed)
        text = text.strip() if calls or reply.reasoning else text
        return replace(reply, content=text, tool_calls=tuple(calls))

    def _weigh(self, parts: Sequence[str]) -> None:
        """Doubt the calls among `parts`, if there is prose too."""
        if is_amid_prose(parts) and not self._confirming:
            if self._names:
                self._names.restore_markup(parts)
            self._doubt = Doubt(parts, {tool.name for tool in self._request.tools}, self._echo_of)

    def _echo_of(self, call: ToolCall) -> Echo:
        spellings = self._names.spellings_of(call) if self._names else {call.name}
        calls = (replace(call, name=name) for name in spellings)
        return max(echo_of(each, self._request, self._provider.parsers) for each in calls)

    def _read_native(self, reply: Reply) -> Reply:
        if reply.content:
            reply = _with_text(reply, rescue(reply.content, ()))
        if reply.finish == "refusal":
            return replace(reply, tool_calls=())
        if reply.finish == "length":
            *whole, last = reply.tool_calls
            return replace(reply, tool_calls=(*whole, replace(last, error=wording.CUT_OFF)))
        return reply

    def _read_empty(self, reply: Reply) -> Reply:
        """Ollama swallows a call to an unknown tool, and only the token count tells of it."""
        wrote = reply.usage is not None and reply.usage.output_tokens > _MAX_EMPTY_TOKENS
        wrote = wrote and bool(re.search(_OLLAMA, self._provider.origin))
        if wrote and self._request.tools and reply.finish == "stop" and not reply.reasoning:
            return replace(reply, tool_calls=(ToolCall("", "", {}, error=wording.SWALLOWED),))
        return reply

    def _read_text(self, reply: Reply) -> Reply:
        if self._is_answer is not None:
            if self._is_answer(reply.content):
                return reply
            thought = rescue(reply.content, ())
            if self._is_answer(thought.content):
                return _with_text(reply, thought)
        if is_plain(reply.content, self._provider.parsers):
            return reply
        scanner = Scanner(self._request.tools, self._provider.parsers)
        found = scanner.close(reply.content)
        if self._quotes_a_closer(scanner):
            return reply
        self._weigh(scanner.parts)
        return _with_text(reply, found)

    def _quotes_a_closer(self, scanner: Scanner) -> bool:
        """Whether a `</think>` that is quoted with a call would pass the prose off as reasoning."""
        return (
            bool(scanner.lone_closer)
            and any(map(self._echo_of, scanner.calls))
            and is_in_a_result(scanner.lone_closer, self._request)
        )

    def _read_envelope(self, reply: Reply) -> Reply:
        opened = self._open(reply.content)
        if opened is None:
            thought = rescue(reply.content, ())
            opened = self._open(thought.content)
            if opened is None:
                return self._read_unenveloped(reply)
            reply = _with_text(reply, thought)
        finish = "length" if opened.cut else reply.finish
        reply = replace(reply, content=opened.answer, tool_calls=opened.calls, finish=finish)
        self._weigh(opened.parts)
        return reply if opened.calls else self._read_text(reply)

    def _read_unenveloped(self, reply: Reply) -> Reply:
        """A server may ignore the schema. Prose then stands, and so does JSON that is asked for."""
        reply = self._read_text(reply)
        names = enveloped_in(reply.content, self._request.tools)
        is_attempt = starts_an_envelope(reply.content) or not all(
            self._echo_of(failed_call(name, wording.MALFORMED)) for name in names
        )
        if is_attempt and not (reply.tool_calls or self._is_answer):
            return replace(reply, content="", tool_calls=BROKEN)
        return reply

    def _open(self, text: str) -> Opened | None:
        typed = self._request.output_schema is not None
        return open_envelope(text, self._request.tools, typed=typed)


def _with_text(reply: Reply, found: Rescued) -> Reply:
    if found.content == reply.content and not found.failed:
        return reply
    calls = (*reply.tool_calls, *found.calls, *found.failed)
    reasoning = "\n\n".join(filter(None, (reply.reasoning, found.reasoning)))
    content = "" if found.calls and is_stray(found.content) else found.content
    return replace(reply, content=content, reasoning=reasoning, tool_calls=calls)
