"""A run as Temporal sees it: advance it, wait for decisions, and advance it again.

Temporal stores these names and payloads, and replays this code on runs that began under an older
release. So a change to the order of its commands needs `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

ADVANCE, CHECK, MARK_CANCELLED = "thena.advance", "thena.check", "thena.mark_cancelled"
PAUSED = "paused"  # A key of the memo, which a client can read while no worker is up.

# Temporal demands a limit. A dead worker is noticed by its heartbeats, and a Budget limits a run.
_NO_TIMEOUT = timedelta(days=365)
_LONGEST_BACKOFF = _LONGEST_CHECK = timedelta(minutes=1)


@dataclass(frozen=True)
class Submission:
    """A run as it was submitted, which is what a worker's `data` function gets.

    Attributes:
        app: The name that the workers know its app by.
        run_id: Its id, in the fleet and in the checkpoints.
        prompt: Its prompt.
        labels: What the client said of it, such as whose it is. Temporal stores these.
        thread: The id of its thread, if it is on one.
    """

    app: str
    run_id: str
    prompt: str
    labels: dict[str, str] = field(default_factory=dict)
    thread: str | None = None


@dataclass(frozen=True)
class Limits:
    attempts: int
    lease_seconds: float


# The sandbox would import thena afresh for each run, to guard code that touches nothing outside.
@workflow.defn(name="thena.run", sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, submission: Submission, limits: Limits) -> None:
        self._submission, self._limits = submission, limits
        self._decided: set[str] = set()
        self._undelivered: dict[str, Any] = {}

    @workflow.run
    async def run(self, submission: Submission, limits: Limits) -> str:
        """Returns the run's last status."""
        try:
            while (status := await self._advance(submission)) == "paused":
                await self._wait_for_decisions()
        except asyncio.CancelledError:
            status = await self._activity(MARK_CANCELLED, submission.run_id)
            if status == "cancelled":
                raise
        return status

    @workflow.update(name="decide", unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def decide(self, decisions: dict[str, Any]) -> None:
        """Only a worker has the types that a value must fit, so it checks before one counts."""
        self._decided.update(decisions)
        if any(isinstance(decision, dict) for decision in decisions.values()):
            try:
                # A local activity does not wait behind the runs that fill the workers.
                await workflow.execute_local_activity(
                    CHECK,
                    args=[self._submission, decisions],
                    start_to_close_timeout=_LONGEST_CHECK,
                    retry_policy=RetryPolicy(maximum_attempts=1),
                )
            except FailureError:
                self._decided.difference_update(decisions)
                raise
        self._undelivered.update(decisions)

    @decide.validator
    def refuse_a_second_decision(self, decisions: dict[str, Any]) -> None:
        if repeated := sorted(self._decided.intersection(decisions)):
            raise ApplicationError(f"call {repeated[0]!r} has already been decided")

    async def _advance(self, submission: Submission) -> str:
        decisions, self._undelivered = self._undelivered, {}
        # A deploy since the check may have changed what fits. Those calls can be decided again.
        while isinstance(outcome := await self._activity(ADVANCE, submission, decisions), list):
            self._decided.difference_update(outcome)
            decisions = {id: decision for id, decision in decisions.items() if id not in outcome}
        return str(outcome)

    async def _wait_for_decisions(self) -> None:
        if not self._undelivered:
            workflow.upsert_memo({PAUSED: True})
            try:
                await workflow.wait_condition(lambda: bool(self._undelivered))
            finally:
                workflow.upsert_memo({PAUSED: False})

    async def _activity(self, name: str, *arguments: object) -> Any:
        """Its result. If the workflow is cancelled, that is raised once the activity has ended."""
        handle: workflow.ActivityHandle[Any] = workflow.start_activity(
            name,
            args=arguments,
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=timedelta(seconds=self._limits.lease_seconds),
            retry_policy=RetryPolicy(
                maximum_attempts=self._limits.attempts, maximum_interval=_LONGEST_BACKOFF
            ),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            # Awaited directly, an activity that finishes in spite of a cancellation swallows it.
            await workflow.wait([handle])
        except asyncio.CancelledError:
            handle.cancel()
            with suppress(ActivityError):
                await handle
            raise
        return handle.result()
