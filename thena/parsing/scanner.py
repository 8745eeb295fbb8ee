"""One left-to-right pass over a reply, whole or streamed."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from thena import wording
from thena.parsing.chain import chain_of, sign_of_markup
from thena.parsing.cursor import LOOKBEHIND, MARKUP_STEPS, Incomplete, Overspent, Place
from thena.parsing.formats import DEFAULT_PARSERS
from thena.parsing.harmony import STRIPPED_ANALYSIS
from thena.parsing.markers import markers_of
from thena.parsing.parser import Parser, failed_call, read_calls
from thena.parsing.passages import Passage, is_only_quoted
from thena.values.messages import ToolCall

# Past these, a stream is scanned less often than each chunk, which keeps its time linear.
_PROMPT_HELD = 1024
_PROMPT_SCANS = 2048


class Declared(Protocol):
    """A tool, as far as parsing goes."""

    @property
    def name(self) -> str: ...

    @property
    def schema(self) -> dict[str, Any]: ...


class Rescued(Struct, frozen=True):
    """A reply, taken apart.

    Attributes:
        content: What is left for the reader: the reply itself if it has no markup.
        reasoning: What the model thought.
        calls: The complete calls of declared tools, in the order written.
        failed: The calls that can't run. One that is cut off, malformed or too large has an
            `error`; one without names an unknown tool.
    """

    content: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    failed: tuple[ToolCall, ...] = ()


class Markup(str):
    """Calls as a reply wrote them.

    Attributes:
        marked: Whether a marker announces them, and not only brackets or a tool's name.
        hides_prose: Whether prose that follows them is dropped with them.
    """

    calls: Sequence[ToolCall] = ()
    marked = hides_prose = False


def rescue(
    text: str, tools: Iterable[Declared], parsers: Sequence[Parser] = DEFAULT_PARSERS
) -> Rescued:
    """Split a reply into content, reasoning and the tool calls written in it.

    With no tools or no parsers, only reasoning is split off.

    Reasoning is what stands in `<think>`, `<thinking>`, `<thought>`, `<reasoning>`, `[THINK]` and
    their kin, in gpt-oss's `analysis` channel, or in Muse's message to `self`. A lone closing tag
    ends reasoning that the server's template opened, unless a code fence was left open before it.
    Kimi and Apertus may leave reasoning open, so their calls end it if they end the reply.

    A call stays content if it is in inline code amid prose, or amid the prose of a message that
    Muse or Kimi K3 addresses to the user. So do HTML, XML data, and a marker that is only named.
    """
    return Rescued(text) if is_plain(text, parsers) else Scanner(tools, parsers).close(text)


def is_plain(text: str, parsers: Sequence[Parser]) -> bool:
    """Whether a glance shows that a text has no markup."""
    return not (sign_of_markup(tuple(parsers))(text) or text.startswith(STRIPPED_ANALYSIS))


class Scanner:
    """`rescue` for a reply that arrives in chunks. However it is cut, the result is the same.

    Content goes to `on_text` and reasoning to `on_reasoning` as soon as each is known. Once over
    1,024 characters are held, they are read again only each time that they have about doubled.

    Attributes:
        parts: The reply without its reasoning: pieces of content, and the `Markup` between them.
        calls: Its calls so far, failed or not.
        lone_closer: The last tag that made reasoning of what came before it.
    """

    def __init__(
        self,
        tools: Iterable[Declared],
        parsers: Sequence[Parser] = DEFAULT_PARSERS,
        on_text: Callable[[str], object] | None = None,
        on_reasoning: Callable[[str], object] | None = None,
    ) -> None:
        self._tools = {tool.name: tool.schema for tool in tools} if parsers else {}
        self._chain = chain_of(tuple(parsers), tuple(self._tools))
        self._on_text, self._on_reasoning = on_text or len, on_reasoning or len
        self._settled: list[str] = []  # The reply as written, markup included, up to what is held.
        self._held: list[str] = []  # The rest of it, which may yet be markup.
        self.parts: list[str] = []
        self.lone_closer = ""
        self._thoughts: list[list[str]] = []
        self.calls: list[ToolCall] = []
        self._has_markup = False
        self._answered = False  # Whether content other than whitespace came before a passage.
        self._answer_start = 0  # The first settled piece that a lone closer would take back.
        self._mark = 0  # How much of the text being scanned is settled.
        self._wanted = 0  # How many more characters to hold before the next scan.
        self._steps = self._scans = 0
        self._enter(None)

    def feed(self, chunk: str) -> None:
        """Take the next chunk."""
        if self._held or self._may_stop(chunk):
            self._held.append(chunk)
            self._wanted -= len(chunk)
            if self._wanted <= 0:
                self._scan(final=False)
        elif chunk:
            self._settled.append(chunk)
            self._kept.append(chunk)
            self._show(chunk)

    def close(self, last: str = "") -> Rescued:
        """End the reply, with its `last` chunk if there is one, and pass on what was held."""
        if self._held or last:
            self._held.append(last)
            self._scan(final=True)
        content = "".join(part for part in self.parts if not isinstance(part, Markup))
        thoughts = ("".join(thought).strip() for thought in self._thoughts)
        runnable = [call.error is None and call.name in self._tools for call in self.calls]
        return Rescued(
            content.strip() if self._has_markup else content,
            "\n\n".join(filter(None, thoughts)),
            tuple(call for call, runs in zip(self.calls, runnable, strict=True) if runs),
            tuple(call for call, runs in zip(self.calls, runnable, strict=True) if not runs),
        )

    def _scan(self, *, final: bool) -> None:
        """Settle what is held, up to the first place that depends on text still to come."""
        before = "".join(self._settled[-LOOKBEHIND:])[-LOOKBEHIND:]
        place = Place(before + "".join(self._held), len(before), self._tools, final)
        self._mark = place.at
        try:
            while place.at < len(place.text):
                place.approach(self._stops)
                if place.at < len(place.text):
                    self._visit(place)
            self._pass_on(place, place.at)
        except Incomplete:
            self._pass_on(place, place.start)
        held = place.text[self._mark :]
        self._held = [held] if held else []
        self._scans += 1
        self._wanted = max(len(held) - _PROMPT_HELD, (self._scans - _PROMPT_SCANS) // 32)

    def _visit(self, place: Place) -> None:
        """Settle what starts at this place. Nothing changes unless all of it could be read."""
        place.start, place.steps, place.after_calls = place.at, self._steps, bool(self.calls)
        try:
            if self._passage:
                self._leave(place, self._passage)
            else:
                self._try_readers(place)
        except Overspent:
            self._give_up(place)
        self._steps = place.steps

    def _try_readers(self, place: Place) -> None:
        """Go with the first reader that finds something. If none does, what they read is text."""
        place.spend()
        furthest = place.start + 1
        for openers, reader in self._chain.readers[place.text[place.start]]:
            opener = place.match(openers, place.start)
            if opener is None:
                continue
            place.open(opener[0])
            if isinstance(reader, Parser):
                if calls := read_calls(reader, place):
                    self._keep_calls(place, calls)
                    return
            elif passage := reader(place):
                self._open(place, passage)
                return
            furthest = max(furthest, place.at)
        place.at = furthest

    def _keep_calls(self, place: Place, calls: list[ToolCall]) -> None:
        self._drop(place, with_space=place.starts_a_line)
        markup, sign = Markup(self._settled[-1]), "".join(place.opener.split()).strip("{[(\"'`")
        markup.calls, markup.hides_prose = calls, place.hides_prose
        markup.marked = bool(sign) and sign not in self._tools
        self.parts.append(markup)
        self.calls += calls

    def _open(self, place: Place, passage: Passage) -> None:
        if passage.kind != "quoted":
            place.spend(MARKUP_STEPS)
            self._drop(place, with_space=passage.kind == "reasoned")
        if passage.kind == "stray":
            return
        if passage.kind != "reasoned":
            self._enter(passage)
        elif not self._thoughts or place.at < len(place.text):  # Else it is only a stray tag.
            self._take_back()

    def _leave(self, place: Place, passage: Passage) -> None:
        closer = place.seek(self._stops)
        place.at += len(closer)
        if is_only_quoted(place, passage, closer):
            place.spend()
            return
        place.at -= len(next(filter(closer.endswith, passage.unread), ""))
        if passage.kind != "quoted":
            self._pass_on(place, place.start)
            self._answered = self._answered or any(map(str.strip, self.parts))
            self._drop(place, with_space=not self._answered)
            if not self._answered:
                self.parts.clear()
                self._answer_start = len(self._settled)
        self._enter(None)

    def _enter(self, passage: Passage | None) -> None:
        """Set where the text stops and where it goes, in a passage or outside of any."""
        self._passage = passage
        self._stops = markers_of(passage.closers) if passage else self._chain.heads
        self._may_stop = self._stops.possible.search
        self._kept, self._show = self.parts, self._on_text
        if passage and passage.kind == "reasoning":
            self._kept, self._show = [], self._on_reasoning
            self._thoughts.append(self._kept)

    def _take_back(self) -> None:
        """Make reasoning of all that came before the closer just dropped. Its calls were drafts."""
        thought = "".join(self._settled[self._answer_start : -1])
        self._answer_start, self.lone_closer = len(self._settled), self._settled[-1].strip()
        self._thoughts.append([thought])
        self.parts.clear()
        self.calls.clear()
        self._answered = False
        if thought:
            self._on_reasoning(thought)

    def _give_up(self, place: Place) -> None:
        """Leave the rest unread. It is content, unless it may be calls or reasoning."""
        may_be_markup = self.calls or place.tool or self._kept is not self.parts
        place.at = place.start
        self._pass_on(place, place.start)
        self._enter(Passage("quoted"))
        if may_be_markup:
            self._kept, self._show = [], len
        if self._tools:
            self.parts[:] = [part for part in self.parts if not isinstance(part, Markup)]
            self.calls = [failed_call("", wording.TOO_LARGE)]

    def _pass_on(self, place: Place, end: int) -> None:
        """Keep and show the text from the last that was settled up to `end`."""
        piece = place.text[self._mark : end]
        self._mark = end
        if piece:
            self._settled.append(piece)
            self._kept.append(piece)
            self._show(piece)

    def _drop(self, place: Place, *, with_space: bool) -> None:
        """Leave out the markup just read, and perhaps the whitespace after it."""
        if with_space:
            place.run(r"\s*+")
        self._pass_on(place, place.start)
        self._settled.append(place.text[self._mark : place.at])
        self._mark = place.at
        self._has_markup = True
