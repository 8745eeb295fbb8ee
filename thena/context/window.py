"""A plugin that keeps a long conversation inside the model's context."""

from collections.abc import Awaitable, Callable
from itertools import product
from math import inf
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from thena import wording
from thena.context import cuts
from thena.context.marks import Cut, Gauge, Mark
from thena.context.sizes import Size, size_of, size_of_schemas
from thena.context.summaries import Summariser, is_summarising
from thena.context.tally import Tally
from thena.errors import ContextOverflowError, DefinitionError
from thena.graph.agents import Agent, MaybeAwaitable
from thena.graph.checks import check_count
from thena.graph.context import RunContext
from thena.graph.plugins import Plugin
from thena.providers.base import ChatRequest, Provider, Reply
from thena.values.messages import Message

# At each try, the share that is left of all that can be cut. A context that was slowly
# outgrown is just short of the request, but one large result may be far past it.
_SHARES = (1, 0.8, *[0.5] * 12, 0)


def context_window(
    *,
    max_tokens: int | None = None,
    summarise: Provider
    | str
    | Callable[[RunContext[Any]], MaybeAwaitable[Provider | str]]
    | None = None,
    max_messages: int | None = None,
    max_chars: int | None = None,
    max_tool_chars: int | None = None,
) -> Plugin:
    """Cut the oldest exchanges from what is sent, and cut more if the model still refuses it.

    The system message, the run's prompt and the latest exchange are always sent, even past a
    limit, and what the user said goes last of all. The stored history keeps every message.

    Under `max_tokens`, one cut frees about half of the room, so a prompt cache holds until the
    next. An eighth of the context is left for the reply, or `Sampling.max_tokens`, up to half. The
    estimate starts at three bytes to a token, 1,000 for a picture and 2,000 for a PDF, and then
    follows the server's counts. Each refused try counts towards `max_chat_calls`. With only
    `max_messages` or `max_chars`, the window slides at every turn.

    Old replies and tool results go first, then the ends of the latest results, then the user's
    earlier messages. The summary and the user's first message go only if the server refuses them.

    A summary is a nested run of an agent named `summary`, and takes at most a sixth of the room, or
    2,000 tokens. It is sent as a quotation in a user message. One that fails is a warning, and the
    earlier one stays. Cuts and summaries are kept in `Message.window`, so a later run does not pay
    for them again, unless you edit a message that they cover.

    Args:
        max_tokens: The model's context, for a request and its reply. Tokens are estimated.
        summarise: The model that writes a summary to send in place of what is cut.
        max_messages: The most messages in a request.
        max_chars: The most characters of text and arguments in a request.
        max_tool_chars: The most characters kept of each tool result.
    """
    limits = {
        "max_tokens": max_tokens,
        "max_messages": max_messages,
        "max_chars": max_chars,
        "max_tool_chars": max_tool_chars,
    }
    for name, limit in limits.items():
        if limit is not None:
            check_count(f"context_window: {name}", limit)
    if not (isinstance(summarise, Provider | str | None) or callable(summarise)):
        raise DefinitionError(f"context_window: summarise is a provider, not {summarise!r:.60}.")
    writer = Agent("summary", summarise, wording.SUMMARISE, stream=False) if summarise else None
    most = Size(max_messages or inf, max_chars or inf, max_tokens or inf)
    window = _Window(most, max_tool_chars, writer)
    return Plugin("context_window", chat=window.chat)


class _Window(Struct, eq=False):
    limit: Size
    max_tool_chars: int | None
    writer: Agent[Any] | None

    async def chat(
        self,
        request: ChatRequest,
        ctx: RunContext[Any],
        call_next: Callable[[ChatRequest], Awaitable[Reply]],
    ) -> Reply:
        if is_summarising.get():
            return await call_next(request)
        if self not in request.memo:
            request.memo[self] = Tally(ctx._position.scope.task, self.max_tool_chars)
        tally, history = request.memo[self], list(request.messages)
        head = (history.pop(0),) if history and history[0].role == "system" else ()
        tally.update(history)
        if not tally.starts:
            return await call_next(request)
        agent = ctx._position.parent.name  # type: ignore[attr-defined]
        fit = _Fit(self, request, ctx, tally, head, *tally.marked(agent, len(history)))
        if tally.last_cut.end > fit.cut.end and tally.can_apply(tally.last_cut):
            fit.cut = tally.last_cut
        reply = await fit.reply(call_next)
        tally.last_cut = fit.cut
        # An answer that is being repaired is in the request, but will not be in the history.
        cut, gauge = tally.marked(agent, len(ctx.history))
        if (fit.cut, fit.gauge) == (cut, gauge):
            return reply
        mark = Mark(fit.gauge, None if fit.cut == cut else fit.cut)
        return replace(reply, window=json.decode(json.encode(mark)))


class _Fit(Struct):
    """One request, which is cut until its model takes it."""

    window: _Window
    request: ChatRequest
    ctx: RunContext[Any]
    tally: Tally
    head: tuple[Message, ...]
    cut: Cut
    gauge: Gauge

    async def reply(self, call_next: Callable[[ChatRequest], Awaitable[Reply]]) -> Reply:
        tally, cut, task = self.tally, self.cut, self.tally.task()
        fixed = size_of_schemas(self.request).plus(*map(size_of, self.head))
        opening = {index for index in tally.opening() if index >= cut.end or index in cut.kept}
        refused: list[list[Message]] = []
        tokens = inf
        # When nothing else is left to cut, the summary is left out, and then the opening.
        for (pinned, has_summary), share in product(
            ((task | opening, True), (task | opening, False), (task, True)), _SHARES
        ):
            if refused:
                least = fixed.plus(cuts.size_of_each(tally, pinned)).tokens
                spare = min(tokens, self.gauge.ceiling or inf) - least
                self.gauge = replace(self.gauge, ceiling=int(least + spare * share))
            sent, tokens = await self._fitted(pinned, fixed, has_summary)
            if sent in refused:
                continue
            try:
                reply = await call_next(replace(self.request, messages=(*self.head, *sent)))
            except ContextOverflowError as error:
                refused, overflow = [*refused, sent], error
            else:
                self._correct(tokens, reply)
                return reply
        raise overflow

    async def _fitted(
        self, pinned: set[int], fixed: Size, has_summary: bool
    ) -> tuple[list[Message], float]:
        """The messages to send after the head, and the tokens of the whole request."""
        tally, old, writer, limit = self.tally, self.cut, self.window.writer, self._limit()
        room = limit.minus(fixed)
        is_sliding = not (writer or old.end or limit.tokens < inf)
        if not is_sliding and not room.holds(cuts.size_with(tally, old)):
            summariser = writer and Summariser(writer, self.ctx, limit)
            summary = summariser.size if summariser else Size()
            self.cut = cuts.step(tally, old, pinned, room, summary)
            if summariser:
                self.cut = await summariser.extend(tally.messages, old, self.cut)
        cut = cuts.sliding(tally, room) if is_sliding else self.cut
        cut = cut if has_summary else replace(cut, summary="")
        sent, tokens = cuts.squeezed(tally, cut, room.tokens)
        return sent, tokens + fixed.tokens

    def _limit(self) -> Size:
        """The most for a request, in estimated tokens, with room left for the reply."""
        limit = self.window.limit
        for_request = max(limit.tokens - (self.request.sampling.max_tokens or 0), limit.tokens / 2)
        tokens = min(for_request, limit.tokens * 7 / 8) / self.gauge.scale
        return limit._replace(tokens=min(tokens, self.gauge.ceiling or inf))

    def _correct(self, estimate: float, reply: Reply) -> None:
        """Follow the model's own count, a tenth above it, once the two have drifted apart."""
        counted = reply.usage.input_tokens if reply.usage else 0
        ratio, scale = counted / estimate, self.gauge.scale
        # A short request says little, and a very low count has left out what was cached.
        is_telling = counted > self.window.limit.tokens / 4 and ratio > 0.5
        if is_telling and not ratio <= scale <= ratio * 1.25:
            self.gauge = replace(self.gauge, scale=round(ratio * 1.1, 2))
