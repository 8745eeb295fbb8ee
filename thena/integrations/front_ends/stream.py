"""One request on its thread: the run that it starts or resumes, as server-sent events."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import aclosing
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import msgspec

from thena.app.app import App
from thena.app.handle import Run
from thena.app.options import ResumeOptions, check_thread
from thena.durable.threads import Thread, saved_thread
from thena.errors import DecisionError, RunClaimedError, ThreadBusyError
from thena.events import Event
from thena.integrations.front_ends.requests import CANCELLED, Consent, Request, RequestError
from thena.integrations.front_ends.scenes import Ended, Reading, Scene, ticket_of
from thena.recording.masking.warnings import warn
from thena.values.messages import ToolCall, ToolResult, user_message
from thena.values.questions import Answer, Decision, Question

# A protocol's events for a scene, or for `None` those that open the stream. A string goes as it is.
Spelling: TypeAlias = Callable[[Scene | None], Iterable[dict[str, Any] | str]]

HEADERS = MappingProxyType(
    {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
)


class EventStream:
    """The bytes of a reply to a front end. Nothing starts until you await it or iterate it.

    Awaiting it starts the run and returns the stream, so that a refusal is raised while you can
    still choose the HTTP status. Closing it, or cancelling its reader, cancels the run.

    Attributes:
        headers: The response's headers.
        run: The run, once one has started.
    """

    def __init__(
        self,
        app: App[Any],
        request: Request,
        spell: Spelling,
        headers: Mapping[str, str],
        thread: str,
        options: ResumeOptions,
    ) -> None:
        check_thread(thread, app.checkpoints, options)
        self.headers = dict(headers)
        self._exchange = _Exchange(app, request, thread, options)
        # It does not refer to this object, so a stream that is dropped is closed at once.
        self._chunks = _chunks(self._exchange, spell)
        self._has_started = False

    @property
    def run(self) -> Run[Any] | None:
        return self._exchange.run

    def __await__(self) -> Generator[Any, None, Self]:
        if not self._has_started:
            self._has_started = True
            yield from anext(self._chunks, b"").__await__()
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        await self
        return await anext(self._chunks)

    async def aclose(self) -> None:
        """Cancel the run if it is unfinished, and wait until its thread is free."""
        await self._chunks.aclose()


async def _chunks(exchange: "_Exchange", spell: Spelling) -> AsyncGenerator[bytes, None]:
    """An empty chunk once the request has been accepted, and then the events."""
    async with aclosing(exchange.scenes()) as scenes:
        async for scene in scenes:
            if scene is None:
                yield b""
            for event in spell(scene):
                text = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
                yield f"data: {text}\n\n".encode()


class _Exchange:
    def __init__(
        self, app: App[Any], request: Request, thread: str, options: ResumeOptions
    ) -> None:
        self._app, self._request, self._thread, self._options = app, request, thread, options
        self._store: Any = app.checkpoints
        self.run: Run[Any] | None = None

    async def scenes(self) -> AsyncGenerator[Scene | None, None]:
        """`None` once the request has been accepted, and then what the client is shown."""
        request = self._request
        run_id, waited = await self._paused_run()
        begun = await self._begin(run_id, waited)
        if isinstance(begun, Ended):
            yield None
            yield begun
            return
        async with begun as run:
            self.run, events = run, run.events()
            try:
                await anext(events)  # A run's first event comes once it holds its thread.
            except RunClaimedError:
                raise ThreadBusyError(
                    f"Thread {self._thread!r} is busy: its run {run_id!r} is being resumed.",
                    run_id=run_id,
                ) from None
            yield None
            if run.id != run_id:
                waited, request.known = {}, set()
            reading = Reading(run.id, run._agents, waited, request.known, set(request.results))
            async for scene in _followed(run, events, reading):
                yield scene

    async def _paused_run(self) -> tuple[str, dict[str, Question]]:
        """The thread's last run, and by path the calls that it waits for."""
        if self._request.prompt and not (self._request.answers or self._request.results):
            return "", {}  # Starting a run finds out, at no cost of its own.
        await (thread := Thread(self._store, self._thread)).read()
        last = await thread.last_run()
        pending = last.pending if last and last.ending and last.ending.status == "paused" else {}
        return thread.saved.run, {
            path.removesuffix("/decision"): Question(
                msgspec.convert(call, ToolCall), call.get("kind", "approval"), call.get("schema")
            )
            for path, call in pending.items()
        }

    async def _begin(self, run_id: str, waited: dict[str, Question]) -> Run[Any] | Ended:
        """The run that the request starts or resumes, or the ending of one that needs none."""
        app, request = self._app, self._request
        prompt = request.prompt if await self._has_new_message() else []
        given = {one.call.id: _decision(request, run_id, one) for one in waited.values()}
        decisions = {id: decision for id, decision in given.items() if decision is not None}
        if CANCELLED in decisions.values():  # A question can't be denied, so its run is given up.
            await self._store.delete(run_id)
            if not prompt:
                return Ended("cancelled")
        elif decisions:
            run = app.start_resume(run_id, decisions, **self._options)
            if prompt:
                run.send(prompt)
            return run
        if prompt:
            return app.start(prompt, thread=self._thread, **self._options)
        if request.answers or request.results:
            raise DecisionError("The request answers no call that this thread waits for.")
        if not waited:
            raise RequestError("The request must end in a user's message, or answer a call.")
        return Reading(run_id, {}, waited, request.known, set()).paused(waited)

    async def _has_new_message(self) -> bool:
        """Beside an answer, the last message may be the one that led to the question."""
        request = self._request
        if not (request.prompt and request.answers):
            return True
        if not request.is_follow_up:
            return False
        history = (await saved_thread(self._store, self._thread)).history
        return [one for one in history if one.role == "user"][-1:] != [user_message(request.prompt)]


def _decision(request: Request, run_id: str, question: Question) -> Decision | Any:
    """What the request says of a pending call, if anything. A result is never an approval."""
    ticket = ticket_of(run_id, question.call.id)
    if question.kind == "approval":
        if (answer := request.answers.get(ticket)) is CANCELLED:
            return False
        try:
            return msgspec.convert(answer, Consent).decision if ticket in request.answers else None
        except msgspec.ValidationError as problem:
            raise DecisionError(
                f"The decision on {question.call.name!r} does not fit: {problem}. "
                'Send {"approved": true} or {"approved": false}.'
            ) from None
    if question.kind == "ask":
        if ticket not in (given := request.results | request.answers):
            return None
        is_refused = given[ticket] is CANCELLED or isinstance(given[ticket], ToolResult)
        return CANCELLED if is_refused else Answer(given[ticket])
    ids = [id for id in (ticket, question.call.id) if id in request.results]
    return Answer(request.results[ids[0]]) if ids else None


async def _followed(
    run: Run[Any], events: AsyncIterator[Event], reading: Reading
) -> AsyncIterator[Scene]:
    assert run._root
    shared = run._root.run.shared
    try:
        async for event in events:
            for scene in reading.scenes(event):
                yield scene
    except asyncio.CancelledError:
        if (reader := asyncio.current_task()) and reader.cancelling():
            raise
        yield Ended("cancelled")
    except Exception as error:
        warn(f"Run {run.id!r} failed. Its client was not told why.", error, redact=shared.redact)
        yield Ended("failed")
    else:
        result = await run
        if result.status == "paused":
            paths = (path.removesuffix("/decision") for path in shared.pending)
            yield reading.paused(dict(zip(paths, shared.pending.values(), strict=True)))
            return
        if result.status == "done" and reading.ends_unspoken and result.text:
            for scene in reading.whole(run._root.name, result.text):
                yield scene
        yield Ended(result.status)
