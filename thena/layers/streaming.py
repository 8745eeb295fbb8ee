"""What the agents of a started run say, as they say it."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from thena.events import Event, ReasoningDelta, TextDelta
from thena.graph.agents import Agent
from thena.runner.halts import FellShort
from thena.runner.place import Effect, Handler, Place
from thena.values.media import Media
from thena.values.messages import ToolResult


class _Turn(Struct):
    is_live: bool  # Whether its text is shown as it comes, and so before `after_response` sees it.
    has_spoken: bool = False


class Streaming(Struct):
    """`agents` gets the agent of each turn, and `media` those of each result, by its path."""

    emit: Callable[[Event], None]
    agents: dict[str, Agent[Any]]
    media: dict[str, list[Media]]
    turns: dict[str, _Turn] = {}

    async def step(self, proceed: Handler, effect: Effect) -> Any:
        """Show at once an answer that was not streamed: a hook's, a cache's or a vetted one."""
        at, agent = effect.at, effect.input
        if not isinstance(agent, Agent):
            return await proceed(effect)
        self.agents[at.path] = agent
        if agent.stream is False:
            return await proceed(effect)
        turn = self.turns[at.path] = _Turn(bool(agent.stream or not agent.after_response))
        try:
            await proceed(effect)
        except FellShort:
            self._show_answer(at, turn)
            raise
        finally:
            del self.turns[at.path]
        return self._show_answer(at, turn)

    def _show_answer(self, at: Place, turn: _Turn) -> None:
        is_new = not turn.has_spoken or "recovered_from" in at.record
        if is_new and (turn.is_live or not at.scope.fell_short):
            for last in at.scope.last_turns[-1:]:
                if last.path == at.path and last.text and not last.calls:
                    self.emit(TextDelta(at.run_id, at.path, at.name, last.text))

    async def tool(self, proceed: Handler, effect: Effect) -> ToolResult:
        """Keep what no event has: the agent with the tools of this turn, and a result's media."""
        at, work = effect.at, cast(partial[Any], effect.work)
        assert at.parent
        self.agents[at.parent.path] = work.args[0]
        result: ToolResult = await proceed(effect)
        if result.images or result.files:
            self.media[at.path] = [*result.images, *result.files]
        return result

    def chat(self, proceed: Handler, effect: Effect) -> Any:
        at, outer = effect.at, effect.at.parent
        if outer is None or not (turn := self.turns.get(outer.path)) or not turn.is_live:
            return proceed(effect)
        run_id, path, agent, emit = at.run_id, at.path, outer.name, self.emit

        def on_text(text: str) -> None:
            if text:
                turn.has_spoken = True
                emit(TextDelta(run_id, path, agent, text))

        def on_reasoning(text: str) -> None:
            if text:
                emit(ReasoningDelta(run_id, path, agent, text))

        turn.has_spoken = False
        request = replace(effect.input, on_text=on_text, on_reasoning=on_reasoning)
        return proceed(replace(effect, input=request))
