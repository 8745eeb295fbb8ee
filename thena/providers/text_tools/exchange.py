"""One call to one provider: the request in its tool mode, and the reply read back out of it."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from thena import wording
from thena.parsing import Rescued, rescue
from thena.parsing.scanner import Scanner
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.settings import overlay
from thena.providers.text_tools.constrained import (
    BROKEN,
    AnswerStream,
    Opened,
    holds_envelope,
    open_envelope,
)
from thena.providers.text_tools.render import with_output_schema, with_tools_as_text
from thena.values.messages import ToolCall

# A reply that is truly empty still counts its end-of-text tokens.
_MAX_EMPTY_TOKENS = 3

_overlay = lru_cache(maxsize=256)(overlay)


class Exchange:
    """Pure: the runner awaits `provider.chat(exchange.sent)`, and passes that to `read`.

    `is_answer` says whether a text fits the agent's output type, and so is never a call.
    """

    __slots__ = ("_enveloped", "_is_answer", "_provider", "_request", "_scanner", "_shown", "sent")

    def __init__(
        self, provider: Provider, request: ChatRequest, is_answer: Callable[[str], bool] | None
    ) -> None:
        self._provider, self._request, self._is_answer = provider, request, is_answer
        self._enveloped = False
        self._scanner: Scanner | None = None
        self._shown: list[str] = []
        sent, mode = request, provider.tool_mode
        if provider.sampling is not None:
            sent = replace(sent, sampling=_overlay(provider.sampling, sent.sampling))
        if mode != "native":
            sent = with_tools_as_text(sent, mode)
            self._enveloped = mode == "constrained" and bool(request.tools)
        elif sent.output_schema is not None:
            sent = with_output_schema(sent)
        if request.on_text is not None:
            sent = replace(sent, on_text=self._preview(request.on_text))
        self.sent = sent

    def read(self, reply: Reply) -> Reply:
        """The reply with its reasoning split off, and its calls found or marked as broken."""
        if reply.tool_calls or reply.finish == "refusal":
            reply = self._read_native(reply)
        elif not reply.content:
            reply = self._read_empty(reply)
        elif self._enveloped:
            reply = self._read_envelope(reply)
        else:
            reply = self._read_text(reply)
        if self._scanner is not None:
            self._scanner.close()
            self._show_rest(reply)
        return reply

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
        return _with_text(reply, rescue(reply.content, self._request.tools, self._provider.parsers))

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
        return reply if opened.calls else self._read_text(reply)

    def _read_unenveloped(self, reply: Reply) -> Reply:
        """A server may ignore the schema. Prose then stands, and so does JSON that is asked for."""
        reply = self._read_text(reply)
        text, tools = reply.content, self._request.tools
        is_attempt = text.lstrip().startswith("{") or holds_envelope(text, tools)
        if is_attempt and not (reply.tool_calls or self._is_answer):
            return replace(reply, content="", tool_calls=BROKEN)
        return reply

    def _open(self, text: str) -> Opened | None:
        typed = self._request.output_schema is not None
        return open_envelope(text, self._request.tools, typed=typed)

    def _preview(self, on_text: Callable[[str], None]) -> Callable[[str], None]:
        """What the provider streams to, so that `on_text` sees only the answer."""
        request, typed = self._request, self._request.output_schema is not None

        def show(text: str) -> None:
            self._shown.append(text)
            on_text(text)

        inner = show if typed else on_text
        if self._enveloped:
            # An envelope is opened before the scanner, which would take tags in its strings for
            # markup, and again after it, in case reasoning came first.
            inner = AnswerStream(request.tools, show, typed=typed).feed
        self._scanner = Scanner(request.tools, self._provider.parsers, inner, request.on_reasoning)
        feed = self._scanner.feed
        return AnswerStream(request.tools, feed, typed=typed).feed if self._enveloped else feed

    def _show_rest(self, reply: Reply) -> None:
        """Finish a preview that held part of the answer back, since it looked like a call."""
        shown, on_text = "".join(self._shown), self._request.on_text
        if shown and on_text and reply.content.startswith(shown) and reply.content != shown:
            on_text(reply.content[len(shown) :])


def _with_text(reply: Reply, found: Rescued) -> Reply:
    if found.content == reply.content and not found.failed:
        return reply
    calls = (*reply.tool_calls, *found.calls, *found.failed)
    reasoning = "\n\n".join(filter(None, (reply.reasoning, found.reasoning)))
    return replace(reply, content=found.content, reasoning=reasoning, tool_calls=calls)
