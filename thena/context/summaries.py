"""A summary of what is cut, which a nested run writes in pieces that fit its model."""

from collections import deque
from contextvars import ContextVar
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from thena import wording
from thena.context.marks import Cut
from thena.context.sizes import BYTES_IN_TOKEN, Size, clipped, tokens_in
from thena.errors import ContextOverflowError, OutputError, ProviderError
from thena.graph.agents import Agent
from thena.graph.context import RunContext
from thena.text import as_text
from thena.values.messages import Message

# In tokens.
_SHORTEST, _LONGEST = 100, 2000
_SMALLEST_PIECE = 100
_NOTE = tokens_in(wording.CUT_TEXT) + 2
_INSTRUCTIONS = tokens_in(wording.SUMMARISE + wording.SUMMARY_REQUEST) + 20

# A nested run meets the plugins too, and this one's request must be left as it is.
is_summarising = ContextVar("thena summary", default=False)


class Summariser(Struct):
    """Writes the summaries for one request, whose model has room for `limit`."""

    agent: Agent[Any]
    ctx: RunContext[Any]
    limit: Size

    @property
    def _tokens(self) -> int:
        share = min(self.limit.tokens, self.limit.chars / BYTES_IN_TOKEN) / 6
        return int(max(_SHORTEST, min(share, _LONGEST)))

    @property
    def size(self) -> Size:
        """The most room that a summary takes."""
        tokens = self._tokens + tokens_in(wording.SUMMARY)
        return Size(0, tokens * BYTES_IN_TOKEN, tokens)

    async def extend(self, messages: list[Message], old: Cut, new: Cut) -> Cut:
        """`new`, with the summary of `old` taken as far as its end.

        After a failure, the next cut tries the messages of this one again, and none before them.
        """
        summary, most = _fitted(old.summary, self._tokens), min(self.limit.tokens, 1e9)
        if new is old:  # Nothing more can be cut, but the room may have shrunk.
            return replace(old, summary=summary)
        places = range(old.summarised, new.end)
        lines = deque((index, _fitted(_line(messages[index]), most)) for index in places)
        room = max(most - _INSTRUCTIONS - 1.5 * self._tokens, 4 * _SMALLEST_PIECE)
        while lines:
            piece = _take(lines, room)
            text = "\n".join(line for _, line in piece)
            try:
                summary = _fitted(await self._ask(summary, text), self._tokens)
            except (ProviderError, OutputError) as error:
                room = tokens_in(text) / 2
                if not isinstance(error, ContextOverflowError) or room < _SMALLEST_PIECE:
                    warn = self.ctx._position.run.shared.warn  # type: ignore[attr-defined]
                    warn("context_window: messages were cut without a summary.", error)
                    return replace(new, summary=summary, summarised=max(piece[0][0], old.end))
                lines.extendleft(reversed(piece))
        return replace(new, summary=summary, summarised=new.end)

    async def _ask(self, summary: str, messages: str) -> str:
        words = self._tokens // 4  # Half of what fits, since models run over.
        prompt = wording.SUMMARY_REQUEST.format(
            summary=json.encode(summary).decode(), messages=messages, words=words
        )
        token = is_summarising.set(True)
        try:
            result = await self.ctx.run(self.agent, prompt)
        finally:
            is_summarising.reset(token)
        if result.status != "done":
            raise OutputError(f"The summary ended as {result.status}.")
        return result.text.strip()


def _line(message: Message) -> str:
    """One line of JSON, so that no text in a message can pass for another message."""
    fields = {
        "role": message.role,
        "name": message.name or message.agent,
        "is_error": message.is_error,
        "images": len(message.images),
        "files": len(message.files),
        "text": message.content,
        "calls": [{call.name: call.arguments} for call in message.tool_calls],
    }
    return as_text({name: value for name, value in fields.items() if value})


def _take(lines: deque[tuple[int, str]], tokens: float) -> list[tuple[int, str]]:
    """Remove the first lines that fit, or else as much of the first as does."""
    piece = []
    while lines and (size := tokens_in(lines[0][1]) + 1) <= tokens:
        piece.append(lines.popleft())
        tokens -= size
    if piece:
        return piece
    index, line = lines.popleft()
    length = _chars_within(line, tokens)
    if line[length:]:
        lines.appendleft((index, line[length:]))
    return [(index, line[:length])]


def _fitted(text: str, tokens: float) -> str:
    """The text, or its start and a note, which is then left as it is."""
    if tokens_in(text) <= tokens:
        return text
    return clipped(text, _chars_within(text, max(tokens - _NOTE, 1)))


def _chars_within(text: str, tokens: float) -> int:
    most = int(tokens * BYTES_IN_TOKEN)
    return len(text[:most].encode()[:most].decode(errors="ignore"))
