"""A stored run as one job of a batch, which may already have its result."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from thena.durable.deltas import Tracked, Watched
from thena.durable.format import Progress
from thena.durable.journal import Durability
from thena.durable.reading import entries_of, read_run
from thena.durable.values.codec import Packer
from thena.errors import CheckpointError, RunClaimedError, RunExistsError
from thena.graph.context import Held
from thena.graph.conversation import Scope
from thena.graph.steps import Workflow
from thena.recording.reading import FILE_NAME
from thena.recording.writing.files import Report
from thena.usage import Usage
from thena.values.messages import Message
from thena.values.results import RunResult


async def taken_up(
    durability: Durability,
    graph: Workflow[Any],
    run_id: str,
    task: Message,
    report: Report | None,
    resume: Callable[[], Awaitable[RunResult[Any]]],
) -> RunResult[Any] | None:
    """The result of the stored run, which is resumed if need be, or `None` if there is none.

    After a crash the dead owner's lease has yet to run out, so that is waited for.
    """
    store, polls_left = durability.store, 15
    while True:
        if (entries := await entries_of(store, run_id, sure=False)) is None:
            return None
        progress = await read_run(store, run_id, entries)
        if progress.root != graph.name:
            raise RunExistsError(f"The store has a run {run_id!r} of another graph. Use a new key.")
        if result := _result(run_id, progress, durability.packer, task):
            return replace(result, report_path=_report_path(run_id, progress.report, report))
        try:
            return await resume()
        except RunClaimedError:
            if (polls_left := polls_left - 1) == 0:
                raise
        await asyncio.sleep(store.lease_seconds / 10)


def _report_path(run_id: str, saved: str, report: Report | None) -> Path | None:
    """The run's report, where it was written, or else in the batch's folder, if that has moved."""
    folders = [saved, *([os.fspath(report.dir)] if report else [])]
    if os.path.abspath(folders[-1]) == saved:  # It is spelt as a new run's would be.
        folders.reverse()
    files = (Path(folder, run_id, FILE_NAME) for folder in folders if folder)
    return next(filter(os.path.isfile, files), None)


def _result(
    run_id: str, progress: Progress, packer: Packer, task: Message
) -> RunResult[Any] | None:
    """The run's result, or `None` if it has yet to finish. It must have begun with `task`."""
    root, scope, state = progress.root, Scope(), Held(None)
    try:
        Tracked(root, scope, packer, progress, inherits=False)
        Watched(f"{root}#state", state, packer, progress)
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise CheckpointError(
            f"Run {run_id!r} can't be read: {error}. Read it with the types that it was saved with."
        ) from None
    if scope.task != task:
        raise RunExistsError(
            f"The store has a run {run_id!r} with another prompt. Use a new key, or delete it."
        )
    if not progress.ending.is_final:
        return None
    status: Any = progress.ending.status
    return RunResult(
        output=scope.output,
        status=status,
        state=state.value,
        history=scope.history,
        usage=msgspec.convert(progress.values.get(root, {}), Usage),
        run_id=run_id,
    )
