"""One call to one provider: the request in its tool mode, and the reply read back out of it."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from thena import wording
from thena.parsing.scanner import is_plain
from thena.providers.base import WITH_EXAMPLES, ChatRequest, Provider, Reply, Teaching
from thena.providers.choice import settled
from thena.providers.settings import overlay
from thena.providers.text_tools.names import names_in
from thena.values.messages import Message, ToolCall

if TYPE_CHECKING:  # A model with tools of its own may never need the rest of this package.
    from thena.providers.text_tools.doubt import Doubt
    from thena.providers.text_tools.preview import Preview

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
    _enveloped = _is_barred = _saw_examples = False
    _preview: "Preview | None" = None
    _doubt: "Doubt | None" = None

    def __init__(
        self,
        provider: Provider,
        request: ChatRequest,
        is_answer: Callable[[str], bool] | None,
        teaching: Teaching,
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
            from thena.providers.text_tools.render import with_tools_as_text

            sent = with_tools_as_text(sent, mode, teaching)
            if request.tools and not self._is_barred:
                self._enveloped = mode == "constrained" and teaching != "grammar"
                self._saw_examples = teaching in WITH_EXAMPLES
        elif sent.output_schema is not None:
            from thena.providers.text_tools.render import with_output_schema

            sent = with_output_schema(sent)
        if request.on_text is not None:
            from thena.providers.text_tools.preview import Preview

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
        self.raw = raw = reply
        if raw.content and (self._enveloped or not is_plain(raw.content, self._provider.parsers)):
            reply = self._read_written(reply)
        if raw.tool_calls or raw.finish == "refusal":
            reply = self._read_native(reply)
        elif not raw.content:
            reply = self._read_empty(reply)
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
        elif reply.tool_calls and self._saw_examples:
            from thena.providers.text_tools.examples import unless_copied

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

    def _read_written(self, reply: Reply) -> Reply:
        from thena.providers.text_tools.written import Written

        text = Written(
            self._provider, self._request, self._is_answer, self._confirming, self._names
        )
        reply, self._doubt = text.read(reply, enveloped=self._enveloped), text.doubt
        return reply

    def _read_native(self, reply: Reply) -> Reply:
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
