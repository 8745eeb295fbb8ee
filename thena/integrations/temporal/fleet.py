"""A fleet: its workers, and what a client asks of it."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import timedelta
from secrets import token_hex
from typing import Any

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from thena import App, Budget, ToolCall
from thena.app.options import check_decisions, check_run_id
from thena.checkpoints import Checkpoints, SavedRun, saved_run, saved_thread
from thena.errors import (
    CheckpointError,
    DecisionError,
    DefinitionError,
    RunExistsError,
    RunFailedError,
    ThreadBusyError,
    UnknownRunError,
)
from thena.graph.checks import check_callback, check_count
from thena.integrations.temporal.activities import UNFINISHED, Activities
from thena.integrations.temporal.decisions import packed, pending_in
from thena.integrations.temporal.workflow import PAUSED, Limits, RunWorkflow, Submission
from thena.values.questions import Decisions

_MAX_PAYLOAD_BYTES = 256_000
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 1.0


@dataclass(frozen=True)
class Fleet:
    """The runs on one Temporal task queue. Workers and clients each make their own, alike.

    A run is one workflow, with one activity and another for each pause. Retries wait from 1 second
    to a minute. A prompt with its labels, or the decisions of one `decide`, may take 256,000 bytes.
    Temporal allows 2,000 decisions for a run by default, and its errors are the SDK's own.

    Of a failure, Temporal stores the class's name, and for a `ThenaError` such as `FatalToolError`
    also the masked message, but never the cause. Other messages go to the worker's logger
    `temporalio.activity`. Temporal forgets a run some time after it ends, as its namespace says,
    and `saved_run` still reads it.

    Attributes:
        client: A connected `temporalio.client.Client`.
        checkpoints: The store that all share. Results are read from it, not sent through Temporal.
        task_queue: Every worker on it must have every app that is submitted to it.
        attempts: How often a run is tried, between two pauses, before it fails.
    """

    client: Client
    checkpoints: Checkpoints
    _: KW_ONLY
    task_queue: str = "thena"
    attempts: int = 20

    def __post_init__(self) -> None:
        if not isinstance(self.client, Client) or not hasattr(self.checkpoints, "claim"):
            raise DefinitionError("Write Fleet(await Client.connect(address), checkpoints).")
        check_count("Fleet: attempts", self.attempts)

    def worker(
        self,
        apps: Mapping[str, App[Any]],
        *,
        data: Callable[[Submission], object] | None = None,
        budget: Budget | None = None,
        concurrency: int = 100,
        **options: Any,
    ) -> Worker:
        """A Temporal worker for these apps. Await its `run()`, or enter it with `async with`.

        Each working run sends a heartbeat every tenth of `lease_seconds`, and commits once in every
        third of it. Keep the lease well above the longest time that the event loop can be blocked.
        A `Local` model answers one call at a time, so give its worker a `concurrency` of 1 or 2.

        Args:
            apps: Each by the name that clients submit to. They save to the fleet's `checkpoints`.
            data: Builds `ctx.data` on the worker, each time that a run starts or resumes there.
                It may be async.
            budget: What each run may spend.
            concurrency: How many runs it works on at once. A paused run takes no place.
            **options: For `temporalio.worker.Worker`, such as `graceful_shutdown_timeout`.
        """
        if not isinstance(apps, Mapping) or not apps:
            raise DefinitionError('Fleet.worker takes apps by name, as in {"refund": app}.')
        for name, app in apps.items():
            if not isinstance(app, App) or app.checkpoints is not self.checkpoints:
                raise DefinitionError(
                    f"Fleet.worker: {name!r} must be an App(..., checkpoints=fleet.checkpoints), "
                    "or a retry would start its runs over."
                )
        if data is not None:
            check_callback("Fleet.worker: data", data, "submission")
        check_count("Fleet.worker: concurrency", concurrency)
        activities = Activities(self.checkpoints, dict(apps), data, budget, self._check_thread)
        defaults: dict[str, Any] = {
            "max_concurrent_activities": concurrency,
            "max_heartbeat_throttle_interval": timedelta(seconds=activities.heartbeat_seconds),
            # A cached workflow sticks to its worker, and so would wait for one that has died.
            "max_cached_workflows": 0,
        }
        return Worker(
            self.client,
            task_queue=self.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.advance, activities.check, activities.mark_cancelled],
            **(defaults | options),
        )

    async def submit(
        self,
        app: str,
        prompt: str,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Queue a run and return its id. Temporal stores all that is given here, unmasked.

        Args:
            app: The name that the workers know it by.
            prompt: Text.
            run_id: Must be new, so submitting one twice runs it once. The default is random.
            thread: The stored conversation that the run goes on from, and adds to.
            labels: For the worker's `data` function, such as a tenant's id. Never a secret.

        Raises:
            ThreadBusyError: If the thread has a run that has begun and not ended. If another
                takes the thread while this one is queued, `wait` raises it.
        """
        run_id = token_hex(12) if run_id is None else run_id
        submission = Submission(app, run_id, prompt, dict(labels or {}), thread)
        _check_submission(submission)
        exists = RunExistsError(f"Run {run_id!r} already exists. Wait for it, or use another id.")
        with suppress(UnknownRunError):
            await self.checkpoints.read(run_id)
            raise exists
        await self._check_thread(submission)
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                args=[submission, Limits(self.attempts, self.checkpoints.lease_seconds)],
                id=self._handle(run_id).id,
                task_queue=self.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        except WorkflowAlreadyStartedError:
            raise exists from None
        return run_id

    async def wait(self, run_id: str, *, past_pauses: bool = False) -> SavedRun:
        """The run, once it has finished or paused. Cancelling the wait leaves the run alone.

        Args:
            run_id: From `submit`.
            past_pauses: Wait for the end, while someone else decides.

        Raises:
            RunFailedError: If it failed or was cancelled.
            ThreadBusyError: If it never began, since another run had its thread.
        """
        delay = _FIRST_POLL_SECONDS
        while (phase := await self._phase(run_id)) != "ended" and not past_pauses:
            # Someone may decide between the two looks.
            if phase == "paused" and (saved := await self._saved(run_id)).status != "running":
                return saved
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LONGEST_POLL_SECONDS)
        try:
            await self._handle(run_id).result()
        except WorkflowFailureError as error:
            cause = _first_cause(error)
            if isinstance(cause, ApplicationError) and cause.type == ThreadBusyError.__name__:
                raise ThreadBusyError(cause.message, run_id=cause.details[0]) from error
            raise RunFailedError(f"Run {run_id!r} {_what_happened(cause)}") from error
        return await self._saved(run_id)

    async def pending(self, run_id: str) -> list[ToolCall]:
        """The calls that wait for a decision now. A run that is queued or has ended has none."""
        if await self._phase(run_id) != "ended":
            with suppress(UnknownRunError):
                return (await self._saved(run_id)).pending
        return []

    async def decide(self, run_id: str, decisions: Decisions) -> None:
        """Hand over decisions, as for `app.resume`. It returns once a worker has accepted them.

        A call is decided once. If any of these is not pending or does not fit, none counts.

        If a deploy makes an accepted decision unfit, the call becomes pending again.

        Raises:
            DecisionError: If one does not fit its call. The run stays paused.
        """
        check_decisions(decisions)
        has_ended = await self._phase(run_id) == "ended"
        pending = {} if has_ended else await pending_in(self.checkpoints, run_id)
        payload = packed(run_id, decisions, pending)
        if (size := len(json.dumps(payload))) > _MAX_PAYLOAD_BYTES:
            raise DecisionError(
                f"Fleet.decide: the decisions are {size:,} bytes as JSON, and the limit is "
                f"{_MAX_PAYLOAD_BYTES:,}. Answer with a reference. The run is still paused."
            )
        try:
            await self._handle(run_id).execute_update("decide", payload)
        except WorkflowUpdateFailedError as error:
            cause = _first_cause(error)
            if isinstance(cause, ApplicationError) and cause.type == DecisionError.__name__:
                raise DecisionError(cause.message) from None
            reason = str(cause).removesuffix(".")
            raise CheckpointError(f"Run {run_id!r} took no decision: {reason}.") from None
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise CheckpointError(f"Run {run_id!r} took no decision: it has just ended.") from None

    async def cancel(self, run_id: str) -> None:
        """Stop a run, unless it has ended. It returns once no worker is at work on it.

        A worker hears of it within about a tenth of `lease_seconds`, and may start tools until
        then.
        """
        if await self._phase(run_id) != "ended":
            handle = self._handle(run_id)
            await handle.cancel()
            with suppress(WorkflowFailureError):
                await handle.result()

    async def _check_thread(self, submission: Submission) -> None:
        """Between two attempts a run holds no lease, and only Temporal knows that it goes on."""
        if submission.thread is None:
            return
        thread = await saved_thread(self.checkpoints, submission.thread)
        if not thread.run_ids or (last := thread.run_ids[-1]) == submission.run_id:
            return
        is_live = False
        with suppress(UnknownRunError):  # It did not run on a fleet, or has been deleted.
            is_open = await self._phase(last) != "ended"
            is_live = is_open and (await self._saved(last)).status in UNFINISHED
        if thread.pending or is_live:
            raise ThreadBusyError(
                f"Thread {submission.thread!r} is busy: its run {last!r} is "
                f"{'paused' if thread.pending else 'under way'}. Try again when that has ended.",
                run_id=last,
            )

    async def _phase(self, run_id: str) -> str:
        """`working`, `paused` or `ended`, as Temporal has it."""
        try:
            description = await self._handle(run_id).describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise UnknownRunError(
                f"Temporal has no run {run_id!r}. If it ended longer ago than the namespace "
                "retains workflows, read it with thena.checkpoints.saved_run."
            ) from None
        if description.status is not WorkflowExecutionStatus.RUNNING:
            return "ended"
        return "paused" if await description.memo_value(PAUSED, False) else "working"

    async def _saved(self, run_id: str) -> SavedRun:
        return await saved_run(self.checkpoints, run_id)

    def _handle(self, run_id: str) -> WorkflowHandle[Any, Any]:
        check_run_id(run_id)
        return self.client.get_workflow_handle(f"thena:{run_id}")


def _check_submission(submission: Submission) -> None:
    check_run_id(submission.run_id)
    texts = [submission.app, submission.prompt, *submission.labels, *submission.labels.values()]
    if not all(isinstance(text, str) for text in texts):
        raise DefinitionError("Fleet.submit takes an app's name, a prompt and labels, all strings.")
    if (size := len(json.dumps(asdict(submission)))) > _MAX_PAYLOAD_BYTES:
        raise DefinitionError(
            f"Fleet.submit: the prompt and labels are {size:,} bytes as JSON, and the limit is "
            f"{_MAX_PAYLOAD_BYTES:,}. Submit a reference, and load the rest in a step."
        )


def _first_cause(error: BaseException) -> BaseException:
    """What went wrong, without the errors that Temporal wraps round it."""
    while error.__cause__ and not isinstance(error, ApplicationError | CancelledError):
        error = error.__cause__
    return error


def _what_happened(error: BaseException) -> str:
    match error:
        case CancelledError():
            return "was cancelled."
        case ApplicationError():
            return f"failed with {error.type}: {error.message}"
    return f"was given up by Temporal: {error}"
