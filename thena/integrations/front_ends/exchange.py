"""One request on its thread: the run that it starts or resumes, and what its client is shown."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count
from time import monotonic
from typing import Any, cast

import msgspec

from thena.app.app import App
from thena.app.handle import Run
from thena.app.options import ResumeOptions
from thena.durable.format import Progress
from thena.durable.threads import Thread, saved_thread
from thena.errors import (
    BudgetExceededError,
    CheckpointError,
    DecisionError,
    RunClaimedError,
    ThreadBusyError,
)
from thena.events import Event
from thena.integrations.front_ends.media import Showcase
from thena.integrations.front_ends.reading import Reading
from thena.integrations.front_ends.requests import CANCELLED, Consent, Request, RequestError
from thena.integrations.front_ends.scenes import Ended, Scene, Silence, ticket_of
from thena.recording.masking.warnings import warn
from thena.runner.halts import is_being_cancelled
from thena.values.messages import Message, ToolCall, ToolResult, user_message
from thena.values.questions import Answer, Decision, Question

HEARTBEAT_SECONDS = 15.0

_UNASKED = "The request answers no call that this thread waits for."


class Exchange:
    """Whoever sends its scenes keeps `last_sent`, since a protocol may have no words for one."""

    def __init__(
        self, app: App[Any], request: Request, thread: str, options: ResumeOptions
    ) -> None:
        self._app, self._request, self._thread, self._options = app, request, thread, options
        self._store: Any = app.checkpoints
        self._last_id = ""
        self._paused: Progress | None = None
        self.run: Run[Any] | None = None
        self.last_sent = monotonic()

    async def scenes(self) -> AsyncGenerator[Scene | None, None]:
        """`None` once the request has been accepted, and then what the client is shown."""
        request = self._request
        # For a bare message, starting its run finds out all that a look would.
        is_bare = request.prompt and not (request.answers or request.results)
        waited = {} if is_bare else await self._look()
        begun = await self._begin(waited)
        if isinstance(begun, Ended):
            yield None
            yield begun
            return
        events = cast(AsyncGenerator[Event, None], begun.events())
        async with begun as run, aclosing(events):
            self.run, waited = run, waited if run.id == self._last_id else {}
            try:
                await anext(events)  # A run's first event comes once it holds its thread.
            except CheckpointError as error:
                raise await self._refusal(error, waited) from None
            yield None
            reading = Reading(run.id, run._agents, waited, request, Showcase(run, request.room))
            paced = self._with_silences(run, events)
            async with aclosing(paced), aclosing(_followed(run, paced, reading)) as scenes:
                async for scene in scenes:
                    yield scene

    async def _with_silences(
        self, run: Run[Any], events: AsyncGenerator[Event, None]
    ) -> AsyncGenerator[Event | Silence, None]:
        """The events after the first. A timeout around `anext` would end them, so it waits here."""
        for seen in count(1):
            while seen == len(run._events) and not run._task.done():
                if (patience := self.last_sent + HEARTBEAT_SECONDS - monotonic()) > 0:
                    await run._next_change(patience)
                else:
                    yield Silence()
            if (event := await anext(events, None)) is None:
                return
            yield event

    async def _look(self) -> dict[str, Question]:
        """Read the thread's last run. Returns the calls that it waits for, by path."""
        await (thread := Thread(self._store, self._thread)).read()
        last, self._last_id = await thread.last_run(), thread.saved.run
        self._paused = last if last and last.ending.status == "paused" else None
        return {
            path.removesuffix("/decision"): Question(
                msgspec.convert(call, ToolCall), call.get("kind", "approval"), call.get("schema")
            )
            for path, call in (self._paused.pending if self._paused else {}).items()
        }

    async def _begin(self, waited: dict[str, Question]) -> Run[Any] | Ended:
        """The run that the request starts or resumes, or the ending of one that needs none."""
        app, request, run_id = self._app, self._request, self._last_id
        prompt = [] if await self._is_message_old() else request.prompt
        given = {one.call.id: _decision(request, run_id, one) for one in waited.values()}
        decisions = {id: decision for id, decision in given.items() if decision is not None}
        if CANCELLED in decisions.values():  # A question can't be denied, so its run is given up.
            try:
                await self._store.delete(run_id)
            except CheckpointError as error:
                raise await self._refusal(error, waited) from None
            if not prompt:
                return Ended("withdrawn")
        elif decisions:
            run = app.start_resume(run_id, decisions, **self._options)
            if prompt:
                run.send(prompt)
            return run
        if prompt:
            return app.start(prompt, thread=self._thread, **self._options)
        if waited and not request.answers:  # The client may have missed the pause.
            return Reading(run_id, {}, waited, request).paused(waited)
        if request.answers or request.results:
            raise DecisionError(_UNASKED)
        raise RequestError("The request must end in a user's message, or answer a call.")

    async def _is_message_old(self) -> bool:
        """Beside an answer, the last message may be the one that led to the question."""
        if not (self._request.prompt and self._request.may_be_old):
            return False
        history = (await saved_thread(self._store, self._thread)).history
        heard = [one for one in history if one.role == "user"][-1:]
        if paused := self._paused:  # A step may have edited the history.
            heard.append(msgspec.convert(paused.values[paused.root]["task"], Message))
        return user_message(self._request.prompt) in heard

    async def _refusal(self, error: CheckpointError, waited: dict[str, Question]) -> Exception:
        """Why a run could not be taken up. Another request may have answered its calls first."""
        if isinstance(error, RunClaimedError):
            words = f"Thread {self._thread!r} is busy: its run {self._last_id!r} is being resumed."
            return ThreadBusyError(words, run_id=self._last_id)
        return DecisionError(_UNASKED) if waited and waited != await self._look() else error


def _decision(request: Request, run_id: str, question: Question) -> Decision | Any:
    """What the request says of a pending call, if anything. A result is never an approval."""
    ticket = ticket_of(run_id, question.call.id)
    if question.kind == "approval":
        if (answer := request.answers.get(ticket)) is CANCELLED:
            return False
        try:
            return msgspec.convert(answer, Consent).decision if ticket in request.answers else None
        except (msgspec.ValidationError, UnicodeError) as problem:
            raise DecisionError(
                f"The decision on {question.call.name!r} does not fit: {problem}. "
                'Send {"approved": true} or {"approved": false}.'
            ) from None
    if question.kind == "ask":
        if ticket not in request.answers and ticket not in request.results:
            return None
        given = request.answers[ticket] if ticket in request.answers else request.result(ticket)
        return CANCELLED if given is CANCELLED or isinstance(given, ToolResult) else Answer(given)
    # A call that was shown by its ticket shares its own id with an earlier one.
    id = ticket if ticket in request.known or ticket in request.results else question.call.id
    return Answer(request.result(id)) if id in request.results else None


async def _followed(
    run: Run[Any], events: AsyncGenerator[Event | Silence, None], reading: Reading
) -> AsyncGenerator[Scene, None]:
    assert run._root
    shared = run._root.run.shared
    try:
        async for event in events:
            for scene in [event] if isinstance(event, Silence) else reading.scenes(event):
                yield scene
    except asyncio.CancelledError:
        if is_being_cancelled():
            raise
        yield Ended("cancelled")
    except BudgetExceededError:
        yield Ended("over_budget")
    except Exception as error:
        warn(f"Run {run.id!r} failed. Its client was not told why.", error, redact=shared.redact)
        yield Ended("failed")
    else:
        result = await run
        if result.status == "paused":
            paths = (path.removesuffix("/decision") for path in shared.pending)
            yield reading.paused(dict(zip(paths, shared.pending.values(), strict=True)))
            return
        # A function that stops the run has the last word. `Run.stop` may find it at any step.
        has_quit = result.status == "stopped" and not run._controls.is_stopped
        is_whole = result.status == "done" or (has_quit and reading.ends_on_function)
        if is_whole and reading.ends_unspoken and result.text:
            for scene in reading.whole(run._root.name, result.text):
                yield scene
        yield Ended(result.status)
