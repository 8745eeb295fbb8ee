"""What listeners see of a reply while it arrives: its answer, and no markup."""

from collections.abc import Sequence
from itertools import takewhile

from thena.parsing import Parser
from thena.parsing.scanner import Markup, Scanner
from thena.providers.base import ChatRequest
from thena.providers.text_tools.constrained import AnswerStream


class Preview:
    """The provider streams to `feed`, and the answer goes on to the request's `on_text`.

    It stops at the first call, since only the whole reply tells whether that stays in the text.
    """

    def __init__(self, request: ChatRequest, parsers: Sequence[Parser], *, enveloped: bool) -> None:
        self._on_text = request.on_text or len
        self._shown: list[str] = []
        tools, typed = request.tools, request.output_schema is not None
        # An envelope is opened before the scanner, which would take tags in its strings for
        # markup, and again after it, in case reasoning came first.
        self._scanner = Scanner(
            tools, parsers, self._reopen if enveloped else self._show, request.on_reasoning
        )
        self._before = AnswerStream(tools, self._scanner.feed, typed=typed)
        self._after = AnswerStream(tools, self._show, typed=typed)
        self.feed = self._before.feed if enveloped else self._scanner.feed

    def finish(self, content: str | None) -> None:
        """Show what is left of the reply's final `content`, or with none, of all but its markup."""
        scanner = self._scanner
        streamed = scanner.close()
        content = streamed.content if content is None else content
        shown = "".join(self._shown)
        if scanner.lone_closer and not content.startswith(shown):  # It began with reasoning.
            shown = "".join(takewhile(lambda part: type(part) is not Markup, scanner.parts))
        shown = shown if content.startswith(shown) else shown.lstrip()
        if (shown or scanner.calls) and content.startswith(shown) and content != shown:
            self._on_text(content[len(shown) :])

    def _reopen(self, text: str) -> None:
        (self._show if self._before.is_open else self._after.feed)(text)

    def _show(self, text: str) -> None:
        if not self._scanner.calls:
            self._shown.append(text)
            self._on_text(text)
