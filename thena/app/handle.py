"""A run in progress, as its caller holds it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextvars import ContextVar, copy_context
from dataclasses import replace
from inspect import CORO_CREATED, getcoroutinestate
from typing import TYPE_CHECKING, Any, Generic, Self
from weakref import ref

from thena.errors import RunEndedError
from thena.events import Event, TextDelta
from thena.graph.agents import Agent
from thena.runner.controls import Controls
from thena.runner.halts import outlast, status_after
from thena.runner.nested import result_of
from thena.runner.place import Place
from thena.usage import Usage
from thena.values.media import Media
from thena.values.messages import Prompt, user_message
from thena.values.results import RunResult, State_co, Status

if TYPE_CHECKING:
    from thena.recording.entries import Entry

# Weak, since a connection outlives the run that opened it, and keeps its context.
_current: ContextVar["ref[Run[Any]]"] = ContextVar("thena run")


def current_run() -> "Run[Any] | None":
    """The run whose task this is, or that started this task."""
    run = _current.get(None)
    return run() if run else None


def was_cancelled(run: "Run[Any]") -> bool:
    """Whether it was cancelled from outside, and not by a future that one of its steps awaited."""
    return run._controls.is_cancelled


class Run(Generic[State_co]):
    """What `App.start` returns. Await it for the result, or follow it as it goes.

    A subscriber gets everything from the start, however late or slow it is, and never holds the
    run up. Leaving `async with` cancels the run if it is unfinished.

    It keeps every event for late subscribers, so let go of it once it has ended.

    Attributes:
        run_id: The run's id, which is also `id`.
    """

    def __init__(
        self,
        run_id: str,
        work: Callable[["Run[Any]"], Coroutine[Any, Any, RunResult[State_co]]],
        unfinished: set["Run[Any]"],
        is_held: bool,
    ) -> None:
        self.id = self.run_id = run_id
        self._controls = Controls(can_stop=is_held)
        self._root: Place | None = None
        self._agents: dict[str, Agent[Any]] = {}  # By the path of each turn.
        self._media: dict[str, list[Media]] = {}  # By the path of each call that gave any.
        self._events: list[Event | Entry] = []
        self._following: list[asyncio.Future[None]] = []  # Woken by each event, and at the end.
        self._awaiting: list[asyncio.Future[None]] = []  # Woken only at the end.
        self._unfinished = unfinished
        unfinished.add(self)
        context = copy_context()
        context.run(_current.set, ref(self))
        self._work = work(self)
        self._task = asyncio.create_task(self._work, name=f"thena run {run_id}", context=context)
        self._task.add_done_callback(self._on_done)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r})"

    def cancel(self) -> None:
        """Cancel the run. Await it, or leave `async with`, to wait for its cleanups.

        A run that is already saving or reporting its end keeps that end.
        """
        if not (self._controls.is_cancelled or self._task.done()):
            self._controls.is_cancelled = True
            if getcoroutinestate(self._work) == CORO_CREATED:  # It starts, to record its end.
                self._task.get_loop().call_soon(self._task.cancel)
            else:
                self._task.cancel()

    def stop(self) -> None:
        """Interrupt the run, which then returns its work so far as `stopped`."""
        if not self._controls.has_ended:
            self._controls.stop()

    def send(self, text: Prompt) -> None:
        """Add a user message before the next model call. An agent's loop goes on to answer it.

        The message goes to the run's own conversation, or to the first parallel branch that calls a
        model, and never to a nested run. It outlasts a pause, but a crash loses it until a model
        call has taken it up. `Replay` sends its text again, but not its media.

        Raises:
            RunEndedError: If the run has ended.
        """
        controls, message = self._controls, user_message(text)
        if controls.has_ended or controls.is_stopped or controls.is_cancelled or self._task.done():
            raise RunEndedError(f"Run {self.id!r} has ended. Send the message in a new run.")
        controls.inbox.append(message)

    @property
    def so_far(self) -> RunResult[State_co]:
        """The run's finished work at this moment, also after a failure or a cancellation.

        The messages and outputs of a `parallel` or an `each` come in only once all of it has ended
        or was interrupted. Until then, follow its branches in `events`. `usage` counts them always.
        """
        task = self._task
        status: Status = "cancelled" if task.cancelled() else "running"
        if task.done() and not task.cancelled():
            if (error := task.exception()) is None:
                return task.result()
            status = status_after(error)
        if self._root is None:
            nothing: Any = None
            return RunResult(
                output=None, status=status, state=nothing, history=[], usage=Usage(), run_id=self.id
            )
        scope = self._root.scope
        unvetted, output = self._controls.unvetted.get(id(scope), (None, scope.output))
        history = [message for message in scope.history if message is not unvetted]
        result = result_of(self._root, status, self._root.usage)
        return replace(result, history=history, output=output)

    async def partial(self, agent: str | None = None) -> AsyncIterator[Any]:
        """A typed answer's JSON so far, as dicts and lists. It starts again at a repair.

        It is a preview, before validation. Of a long answer, it comes in steps of a hundredth.
        """
        from thena.parsing.partial import Growing

        answers, seen = defaultdict[str, Growing](Growing), 0
        while seen < len(self._events) or await self._has_more(seen):
            event, seen = self._events[seen], seen + 1
            if type(event) is TextDelta and agent in (None, event.agent):
                who = self._agents.get(event.path) or self._agents[event.path.rpartition("/")[0]]
                if who._shape and (value := answers[event.path].add(event.text)) is not None:
                    yield value

    async def events(self) -> AsyncIterator[Event]:
        """Every event of the run. If the run fails, that is raised after the last one."""
        from thena.recording.entries import Copies, Entry

        copies, seen = Copies(), 0
        while seen < len(self._events) or await self._has_more(seen):
            event = self._events[seen]
            yield copies.event(event) if isinstance(event, Entry) else event
            seen += 1

    async def text(self, agent: str | None = None) -> AsyncIterator[str]:
        """The answers as they are written, of one agent or of all.

        It is a preview, before validation: only the result is final. An agent with `after_response`
        shows only what that hook let through, unless it has `stream=True`.

        The turns follow each other with nothing between them, and without `agent` parallel branches
        interleave. An answer that no model streamed comes as one piece.
        """
        events, seen, task = self._events, 0, self._task
        while seen < len(events) or not task.done():
            if seen == len(events):  # A coroutine to wait in would add a fiftieth to each piece.
                self._following.append(changed := task.get_loop().create_future())
                await changed
                continue
            event = events[seen]
            seen += 1
            if type(event) is TextDelta and (agent is None or event.agent == agent):
                yield event.text
        task.result()

    def __await__(self) -> Generator[Any, None, RunResult[State_co]]:
        try:
            if not self._task.done():
                self._awaiting.append(ended := self._task.get_loop().create_future())
                yield from ended
        except asyncio.CancelledError:
            yield from self.__aexit__().__await__()
            raise
        return self._task.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.cancel()
        await outlast([self._task])

    async def _has_more(self, seen: int) -> bool:
        if not self._task.done():
            self._following.append(changed := self._task.get_loop().create_future())
            await changed
        if seen < len(self._events):
            return True
        self._task.result()
        return False

    async def _next_change(self, seconds: float) -> None:
        """Wait for an event or the end, but no longer than this."""
        loop = self._task.get_loop()
        self._following.append(changed := loop.create_future())
        timer = loop.call_later(seconds, _wake, [changed])
        try:
            await changed
        finally:
            timer.cancel()

    def _receive(self, event: "Event | Entry") -> None:
        self._events.append(event)
        if self._following:
            _wake(self._following)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Or asyncio would log it unmasked, if nobody awaits the run.
        self._unfinished.discard(self)
        _wake(self._following)
        _wake(self._awaiting)


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()
