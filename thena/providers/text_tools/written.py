"""A reply's text that has markup or an envelope, read for its reasoning and its calls."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from thena import wording
from thena.parsing import Rescued, rescue
from thena.parsing.parser import failed_call
from thena.parsing.scanner import Scanner, is_plain
from thena.providers.base import ChatRequest, Provider, Reply
from thena.providers.text_tools.constrained import (
    BROKEN,
    Opened,
    enveloped_in,
    open_envelope,
    starts_an_envelope,
)
from thena.providers.text_tools.doubt import Doubt, is_amid_prose, is_stray
from thena.providers.text_tools.echoes import Echo, echo_of, is_in_a_result
from thena.providers.text_tools.names import Names
from thena.values.messages import ToolCall


class Written(Struct):
    """Reads one reply for an `Exchange`. `doubt` then has the calls that stand amid prose."""

    provider: Provider
    request: ChatRequest
    is_answer: Callable[[str], bool] | None
    confirming: bool
    names: Names | None
    doubt: Doubt | None = None

    def read(self, reply: Reply, *, enveloped: bool) -> Reply:
        if reply.tool_calls or reply.finish == "refusal":
            return _with_text(reply, rescue(reply.content, ()))
        return self._read_envelope(reply) if enveloped else self._read_text(reply)

    def _read_text(self, reply: Reply) -> Reply:
        if self.is_answer is not None:
            if self.is_answer(reply.content):
                return reply
            thought = rescue(reply.content, ())
            if self.is_answer(thought.content):
                return _with_text(reply, thought)
        if is_plain(reply.content, self.provider.parsers):
            return reply
        scanner = Scanner(self.request.tools, self.provider.parsers)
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
            and is_in_a_result(scanner.lone_closer, self.request)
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
        names = enveloped_in(reply.content, self.request.tools)
        is_attempt = starts_an_envelope(reply.content) or not all(
            self._echo_of(failed_call(name, wording.MALFORMED)) for name in names
        )
        if is_attempt and not (reply.tool_calls or self.is_answer):
            return replace(reply, content="", tool_calls=BROKEN)
        return reply

    def _open(self, text: str) -> Opened | None:
        typed = self.request.output_schema is not None
        return open_envelope(text, self.request.tools, typed=typed)

    def _weigh(self, parts: Sequence[str]) -> None:
        """Doubt the calls among `parts`, if there is prose too."""
        if is_amid_prose(parts) and not self.confirming:
            if self.names:
                self.names.restore_markup(parts)
            self.doubt = Doubt(parts, {tool.name for tool in self.request.tools}, self._echo_of)

    def _echo_of(self, call: ToolCall) -> Echo:
        spellings = self.names.spellings_of(call) if self.names else {call.name}
        calls = (replace(call, name=name) for name in spellings)
        return max(echo_of(each, self.request, self.provider.parsers) for each in calls)


def _with_text(reply: Reply, found: Rescued) -> Reply:
    if found.content == reply.content and not found.failed:
        return reply
    calls = (*reply.tool_calls, *found.calls, *found.failed)
    reasoning = "\n\n".join(filter(None, (reply.reasoning, found.reasoning)))
    content = "" if found.calls and is_stray(found.content) else found.content
    return replace(reply, content=content, reasoning=reasoning, tool_calls=calls)
