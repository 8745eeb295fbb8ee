"""What a worker does for the workflow. Each activity is safe to repeat from any point."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from secrets import token_hex
from traceback import format_exception
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from thena import Budget, redact_secrets
from thena.app.app import App, launch_of
from thena.checkpoints import Checkpoints, SavedRun, saved_run
from thena.durable.decisions import fitted
from thena.durable.format import Changes, Ending, encode_entry
from thena.errors import (
    CheckpointError,
    DecisionError,
    DefinitionError,
    FatalToolError,
    ProviderError,
    RunClaimedError,
    RunExistsError,
    StoreUnavailableError,
    ThenaError,
    ThreadBusyError,
    UnknownRunError,
)
from thena.integrations.temporal.decisions import pending_in, unpacked
from thena.integrations.temporal.workflow import ADVANCE, CHECK, MARK_CANCELLED, Submission
from thena.runner.halts import outlast, resolve
from thena.text import masked
from thena.values.questions import Decisions

# `cancelled` is also how a worker that shuts down leaves its runs.
UNFINISHED = ("running", "paused", "failed", "cancelled")
# RunExistsError: an attempt that Temporal had given up for dead created the run first.
_TRANSIENT = (RunClaimedError, RunExistsError, StoreUnavailableError, ConnectionError, TimeoutError)
_MAX_MESSAGE_CHARS = 2000


@dataclass(frozen=True)
class Activities:
    checkpoints: Checkpoints
    apps: Mapping[str, App[Any]]
    data: Callable[[Submission], object] | None
    budget: Budget | None
    check_thread: Callable[[Submission], Awaitable[None]]

    @property
    def heartbeat_seconds(self) -> float:
        """Far more often than liveness needs, since a cancellation comes as a heartbeat's reply."""
        return self.checkpoints.lease_seconds / 10

    @activity.defn(name=ADVANCE)
    async def advance(self, submission: Submission, decisions: dict[str, Any]) -> str | list[str]:
        """Take the run from wherever it is to its next pause or its end.

        Returns its status. If some decisions do not fit, it does nothing and returns their ids.
        """
        async with self._attempt(submission):
            saved = await self._saved(submission.run_id)
            if saved and saved.status not in UNFINISHED:
                # The last attempt died as it finished, maybe before it told the store's list.
                if saved.thread:  # Or its thread. A resume does that, and then finds it finished.
                    with suppress(CheckpointError):
                        await self._app(submission).resume(saved.run_id)
                return await self._list_as(saved.run_id, saved.status)
            if saved and saved.error == FatalToolError.__name__:
                await self._list_as(saved.run_id, saved.status)
                raise FatalToolError("A tool ended the run, and its worker died before saying why.")
            # An earlier attempt may have used some of the decisions up.
            pending = [call.id for call in saved.pending] if saved else []
            unused = {id: decisions[id] for id in pending if id in decisions}
            try:
                return await self._run_or_resume(submission, saved, unpacked(unused))
            except DecisionError as error:
                refused = [id for id in unused if await self._refuses(submission, id, unused)]
                if not refused:
                    raise
                activity.logger.warning(self._masked(error, submission))
                return refused

    @activity.defn(name=CHECK)
    async def check(self, submission: Submission, decisions: dict[str, Any]) -> None:
        """Fails unless the decisions fit their calls, by the app's own types."""
        try:
            await self._check(submission, decisions)
        except Exception as error:
            raise self._for_temporal(error, submission) from None

    @activity.defn(name=MARK_CANCELLED)
    async def mark_cancelled(self, run_id: str) -> str:
        """Fails until the run has stopped. Returns `cancelled`, unless it had already finished."""
        async with self._attempt(None):
            if await self._saved(run_id) is None:
                return "cancelled"
            return await self._list_as(run_id, "cancelled")

    async def _run_or_resume(
        self, submission: Submission, saved: SavedRun | None, decisions: Decisions
    ) -> str:
        app = self._app(submission)
        data = await resolve(self.data(submission)) if self.data else None
        if saved:
            result = await app.resume(saved.run_id, decisions, data=data, budget=self.budget)
        else:
            await self.check_thread(submission)
            result = await app.run(
                submission.prompt,
                run_id=submission.run_id,
                thread=submission.thread,
                data=data,
                budget=self.budget,
            )
        return result.status

    def _app(self, submission: Submission) -> App[Any]:
        if submission.app not in self.apps:
            raise DefinitionError(
                f"The worker has no app {submission.app!r}. Its apps are: {', '.join(self.apps)}."
            )
        return self.apps[submission.app]

    async def _check(self, submission: Submission, decisions: dict[str, Any]) -> None:
        pending = await pending_in(self.checkpoints, submission.run_id)
        graph = launch_of(self._app(submission)).workflow
        fitted(submission.run_id, unpacked(decisions), pending, graph)

    async def _refuses(self, submission: Submission, id: str, decisions: dict[str, Any]) -> bool:
        try:
            await self._check(submission, {id: decisions[id]})
        except DecisionError:
            return True
        return False

    async def _saved(self, run_id: str) -> SavedRun | None:
        try:
            return await saved_run(self.checkpoints, run_id)
        except UnknownRunError:
            return None

    async def _list_as(self, run_id: str, status: str) -> str:
        """Set the status that the store lists the run under. A finished run keeps its own."""
        owner = token_hex(16)
        entries = await self.checkpoints.claim(run_id, owner)
        saved = await saved_run(self.checkpoints, run_id)
        status = status if saved.status in UNFINISHED else saved.status
        if saved.status == "paused":  # Or its thread would wait for a decision for ever.
            entry = encode_entry(len(entries), Changes(ending=Ending(status)))
            await self.checkpoints.append(run_id, owner, entry)
        await self.checkpoints.release(run_id, owner, status)
        return status

    @asynccontextmanager
    async def _attempt(self, submission: Submission | None) -> AsyncIterator[None]:
        """Show Temporal that the worker is alive, and tell it no more of a failure than is safe."""
        beating = asyncio.create_task(self._beat())
        try:
            yield
        except Exception as error:
            raise self._for_temporal(error, submission) from None
        finally:
            beating.cancel()
            await outlast([beating])

    async def _beat(self) -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(self.heartbeat_seconds)

    def _masked(self, text: object, submission: Submission | None) -> str:
        """By the default rules, and by those of the run's app."""
        app = submission and self.apps.get(submission.app)
        return redact_secrets(masked(text, launch_of(app).redact if app else None))

    def _for_temporal(self, error: Exception, submission: Submission | None) -> ApplicationError:
        """The error without its cause and, if thena did not word it, without its message."""
        if isinstance(error, ThenaError):
            message = self._masked(error, submission)[:_MAX_MESSAGE_CHARS]
        else:
            message = "The worker's log has the details."
            trace = "".join(format_exception(error, chain=False))
            activity.logger.error(self._masked(trace, submission))
        lease = timedelta(seconds=self.checkpoints.lease_seconds)
        return ApplicationError(
            message,
            *([error.run_id] if isinstance(error, ThreadBusyError) else []),
            type=type(error).__name__,
            non_retryable=not _is_transient(error),
            next_retry_delay=lease / 4 if isinstance(error, RunClaimedError) else None,
        )


def _is_transient(error: Exception) -> bool:
    return error.transient if isinstance(error, ProviderError) else isinstance(error, _TRANSIENT)
