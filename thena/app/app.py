"""An app: one graph, and what its runs share."""

import asyncio
import dataclasses
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from copy import copy, deepcopy
from functools import partial
from os import urandom
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from aiohttp import ClientSession
from msgspec import UNSET
from msgspec.structs import replace

from thena.app.handle import Run, current_run
from thena.app.launch import Launch, Total, execute, masked_by, seam
from thena.app.options import (
    ReportOption,
    ResumeOptions,
    RunOptions,
    as_durability,
    as_report,
    check_decisions,
    check_options,
    check_run_id,
    check_thread,
    checked,
)
from thena.app.progress import progress_bar
from thena.app.resources import Resources
from thena.durable.store import Checkpoints
from thena.errors import DefinitionError, RunEndedError
from thena.graph.checks import check_callback, check_count, check_list
from thena.graph.context import Own, Runnable
from thena.graph.plugins import Plugin
from thena.graph.steps import as_workflow
from thena.providers.base import Provider
from thena.providers.vendors import as_provider
from thena.recording.display.log import Log, check_log
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.masking.warnings import warn
from thena.runner.halts import is_being_cancelled, outlast, together, uninterrupted
from thena.usage import Usage
from thena.values.messages import Prompt, user_message
from thena.values.questions import Decisions
from thena.values.results import RunResult

if TYPE_CHECKING:
    from thena.app.batches import Jobs
    from thena.recording.writing.files import Report


class App(Generic[Own]):
    """Runs one graph, any number of times at once. Making one does no I/O.

    It serves one event loop at a time. Close it with `async with` or `aclose`, and it opens
    again if it is used. At most 256 of its sync tools run at once, and the wait for a thread counts
    towards a tool's `timeout`.

    Args:
        step: A workflow, or any other step.
        log: `True` draws the live tree on stderr, `"verbose"` adds content, and a structlog
            logger gets structured events.
        report: A folder, or a `Report`, to record each run in.
        redact: Masks secrets in what is recorded. `None` masks nothing.
        plugins: The first is outermost.
        provider: Replaces every agent's provider, for tests and replay.
        session: Your own connection pool, for a proxy or TLS settings. It is never closed.
        checkpoints: A store, which lets runs pause and resume.
    """

    def __init__(
        self,
        step: Runnable[Own],
        *,
        log: Log = False,
        report: ReportOption = None,
        redact: Redact | None = redact_secrets,
        plugins: Sequence[Plugin] = (),
        provider: Provider | str | None = None,
        session: ClientSession | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        workflow = as_workflow("App", step)
        check_log(log)
        check_list("App: plugins", plugins, Plugin)
        if redact is not None and redact is not redact_secrets:
            check_callback("App: redact", redact, "text")
        if not isinstance(provider := as_provider(provider), Provider | None):
            raise DefinitionError("App: provider= takes a Provider. Give a function to the Agent.")
        self._defaults = Launch(
            total=Total(),
            workflow=workflow,
            plugins=tuple(plugins),
            plain_seam=seam(plugins),
            provider=provider,
            durability=as_durability(workflow, checkpoints),
            log=log,
            report=as_report(report),
            redact=redact,
            mask=partial(masked_by, redact),
            warn=partial(warn, redact=redact),
        )
        self._session = session
        self._resources: Resources | None = None
        self._closing: Resources | None = None  # So that a second `aclose` waits too.

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The store that this app's runs are saved in."""
        durability = self._defaults.durability
        return durability.store if durability else None

    @property
    def usage(self) -> Usage:
        """What this app's runs have spent by their ends, those that failed included."""
        return self._defaults.total.usage

    async def run(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        **options: Unpack[RunOptions[Own]],
    ) -> RunResult[Own]:
        """Run the graph on a prompt. A failure is raised as itself.

        Args:
            prompt: Text, or a list of text and `Image`s and `File`s.
            run_id: Matches `[A-Za-z0-9_-]{1,64}`. The default is random.
            thread: Any text of up to 256 characters. The run goes on from that stored
                conversation, and adds to it. While it has another run, this one raises
                `ThreadBusyError`.

        Keyword Args:
            data (Any): Becomes `ctx.data`, and is never sent, recorded or saved.
            state (State): Seeds the state. The run changes this very object.
            memory (list[str]): Seeds `ctx.memory`.
            history (list[Message]): Earlier messages, such as another result's `history`.
            budget (Budget): What the run may spend.
            log (bool | str | Logger): Overrides the app's.
            report (str | Report | None): Overrides the app's.
        """
        launch = self._for_one("App.run", thread, options)
        return await self._launch(launch, run_id, task=user_message(prompt))

    def start(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        **options: Unpack[RunOptions[Own]],
    ) -> Run[Own]:
        """Like `run`, but return at once, and have the models stream."""
        launch = self._for_one("App.start", thread, options)
        return self._launch(launch, run_id, task=user_message(prompt), streams=True)

    async def resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Own]:
        """Continue a run that paused, crashed, failed or ran out of budget, in any process.

        Usage carries on, and a budget counts it from the run's start, but `max_seconds` starts
        again. If one decision does not fit, none of them counts.

        Args:
            run_id: The run, in this app's `checkpoints`.
            decisions: For a pending call's id, `True` or an `Approve` to run it, `False` or a
                reason to deny it, or an `Answer`. An undecided call stays pending.
            **options: `data`, `budget`, `log` and `report`, as for `run`. None of them is saved.
                If the run began with `data` and gets none here, it raises `CheckpointError` before
                a tool with a `RunContext` starts, or when a step or a hook reads `ctx.data`.
        """
        check_options("App.resume", options, ResumeOptions, "decisions")
        return await self._resume(run_id, decisions or {}, options, streams=False)

    def start_resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[ResumeOptions]
    ) -> Run[Own]:
        """Like `resume`, but return at once, and have the models stream."""
        check_options("App.start_resume", options, ResumeOptions, "decisions")
        return self._resume(run_id, decisions or {}, options, streams=True)

    async def fork(
        self,
        saved_id: str,
        /,
        *,
        at: str,
        run_id: str | None = None,
        **options: Unpack[ResumeOptions],
    ) -> RunResult[Own]:
        """Start a new run from a saved one, on this app's graph. The saved run stays as it is.

        Args:
            saved_id: The run, in this app's `checkpoints`. It may have ended in any way.
            at: The path of a step, a model call or a tool call. Nothing before it runs again,
                and a call's own hooks are a part of it.
            run_id: The new run's id. The default is random.
            **options: As for `resume`. The budget and the usage count only the new work.

        Raises:
            CheckpointError: If the run has no such path, or its work there can't be told apart:
                inside a tool's `ctx.run`, between concurrent calls that edit the same value, or
                where a checkpoint of version 1 saved earlier and later edits together.
        """
        from thena.durable.forks.origin import Origin

        check_options("App.fork", options, ResumeOptions, "run_id")
        launch = self._for_saved("fork", saved_id, options)
        origin = Origin(saved_id, at, launch.report, self._defaults.report)
        return await self._launch(launch, run_id, origin=origin)

    async def map(
        self,
        prompts: Iterable[Prompt],
        *,
        concurrency: int = 8,
        progress: bool = False,
        **options: Unpack[RunOptions[Own]],
    ) -> list[RunResult[Own] | Exception]:
        """One run for each prompt. Returns each one's result or exception, in order.

        Args:
            prompts: The prompts.
            concurrency: How many run at once.
            progress: Show what is done and has failed, the cost and the time left. It needs
                the `notebook` extra.
            **options: As for `run`. Each run gets its own budget and its own copy of `state`.
        """
        launch = self._for_batch("App.map", concurrency, options)
        if isinstance(prompts, str):
            raise DefinitionError("App.map takes a list of prompts. For one, use App.run.")
        listed = list(prompts)
        outcomes: dict[int, RunResult[Own] | Exception] = {}

        async def run_one(index: int) -> None:
            try:
                outcomes[index] = await self._job(launch, None, listed[index])
            except Exception as error:
                outcomes[index] = error
            note(outcomes[index])

        with progress_bar(progress, listed, lambda: self.usage) as note:
            await together(run_one, range(len(listed)), limit=concurrency)
        return [outcomes[index] for index in range(len(listed))]

    async def as_completed(
        self,
        jobs: "Jobs",
        *,
        concurrency: int = 8,
        progress: bool = False,
        **options: Unpack[RunOptions[Own]],
    ) -> AsyncGenerator[tuple[str, RunResult[Own] | Exception], None]:
        """One run for each key and prompt. Yields the key, and the result or the exception.

        With checkpoints, a second pass yields the finished runs from the store and resumes the
        others. An error that every run would meet, such as a bad API key, is raised at once.

        A 401, a 402, a 404, a spent quota, a missing extra, a budget that can't be measured and a
        store that is down are such errors. So is a 403, a timeout or an unreachable server, after
        ten or more in a row. A repeated key or an error of `jobs` is raised once the runs under way
        have been yielded. Leaving the loop early cancels those runs.

        A run that fell short has finished, so delete it from the store to try it again. A key that
        is stored with another prompt has `RunExistsError` as its outcome.

        Args:
            jobs: A mapping, or pairs from any iterable or async iterable, which is read lazily.
                A key is any text, and fixes its run's id.
            concurrency: How many run at once.
            progress: Show what is done and has failed, the cost and the time left. It needs
                the `notebook` extra.
            **options: As for `map`.
        """
        from thena.app import batches

        launch = self._for_batch("App.as_completed", concurrency, options)
        resources = self._current_resources()

        async def run_one(key: str, prompt: Prompt) -> RunResult[Own] | Exception:
            try:
                if self._resources is resources:
                    return await self._job(launch, batches.run_id_for(key), prompt)
            except asyncio.CancelledError:
                if is_being_cancelled():
                    raise
                if self._resources is resources:  # As by a future that one of its steps awaited.
                    return RunEndedError(f"The run of {key!r:.80} was cancelled from inside.")
            except Exception as error:
                if batches.awaits_every_run(error):
                    raise
                return error
            raise RunEndedError("The App was closed before its batch had ended.")

        with progress_bar(progress, jobs, lambda: self.usage) as note:
            async with aclosing(batches.as_completed(jobs, run_one, concurrency)) as outcomes:
                async for key, outcome in outcomes:
                    note(outcome)
                    yield key, outcome

    async def aclose(self) -> None:
        """Cancel the unfinished runs, wait for their cleanups and reports, and close the pool."""
        if self._resources is None:
            if self._closing and current_run() is None:  # A run would be waiting for itself.
                await self._closing.closed.wait()
            return
        resources = self._current_resources()
        if current_run() in resources.runs:
            raise DefinitionError(
                "A run can't close its own App, which waits for it. Use ctx.stop."
            )
        self._resources, self._closing = None, resources
        try:
            await uninterrupted(self._close(resources))
        finally:
            resources.closed.set()

    async def __aenter__(self) -> Self:
        try:
            await self._current_resources().open()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _resume(
        self, run_id: str, decisions: Decisions, options: ResumeOptions, *, streams: bool
    ) -> Run[Own]:
        launch = self._for_saved("resume", run_id, options)
        check_decisions(decisions)
        return self._launch(launch, run_id, decisions=dict(decisions), streams=streams)

    async def _job(self, launch: Launch, run_id: str | None, prompt: Prompt) -> RunResult[Own]:
        """One run of a batch. If the store knows its id, that run is read or resumed."""
        task, durability = user_message(prompt), launch.durability
        if run_id and durability:
            from thena.durable.finished import taken_up

            resume = partial(self._launch, launch, run_id)
            graph, report = launch.workflow, launch.report
            if result := await taken_up(durability, graph, run_id, task, report, resume):
                return dataclasses.replace(result, _mask=launch.mask)
        return await self._launch(launch, run_id, task=task, state=deepcopy(launch.state))

    def _for_batch(self, call: str, concurrency: int, options: RunOptions[Own]) -> Launch:
        if "thread" in options:
            raise DefinitionError("A thread has one run at a time, so a batch takes no thread=.")
        check_options(call, options, RunOptions, "concurrency", "progress")
        check_count(f"{call}: concurrency", concurrency)
        return replace(self._defaults, **checked(options))

    def _for_one(self, call: str, thread: str | None, options: RunOptions[Own]) -> Launch:
        if not options and thread is None:
            return self._defaults
        check_options(call, options, RunOptions, "run_id", "thread")
        if thread is not None:
            check_thread(thread, self.checkpoints, options)
        return replace(self._defaults, thread=thread, **checked(options))

    def _for_saved(self, verb: str, run_id: str, options: ResumeOptions) -> Launch:
        check_run_id(run_id)
        if self.checkpoints is None:
            raise DefinitionError(f"To {verb} a run, give the App the checkpoints= that saved it.")
        return replace(self._defaults, **{"data": UNSET} | checked(options))

    def _launch(self, launch: Launch, run_id: str | None, **own: Any) -> Run[Own]:
        if run_id is not None:
            check_run_id(run_id)
        launch = replace(launch, is_named=run_id is not None, **own)
        if launch.durability and launch.state is not None:
            launch.durability.packer.check_seed(launch.state)
        resources = self._current_resources()
        work = partial(execute, launch, resources)
        return Run(run_id or urandom(12).hex(), work, resources.runs, launch.streams)

    def _current_resources(self) -> Resources:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise DefinitionError(
                "Start a run from async code. In a script, use run_sync."
            ) from None
        held = self._resources
        if held is None or held.loop is not loop:
            if held and held.runs and held.loop.is_running():
                raise DefinitionError(
                    "This App has runs on another event loop. Make one App for each loop."
                )
            self._resources = held = Resources(self._session, self._defaults.plugins)
        return held

    async def _close(self, resources: Resources) -> None:
        for run in resources.runs:
            run.cancel()
        await outlast([run._task for run in resources.runs])
        try:
            await resources.aclose()
        finally:
            if self.checkpoints is not None:
                await self.checkpoints.aclose()


def launch_of(app: App[Any], **options: Unpack[ResumeOptions]) -> Launch:
    """What a run with these options starts from, such as its graph, report and masking."""
    return replace(app._defaults, **checked(options))


def start_from(app: App[Own], launch: Launch, prompt: Prompt) -> Run[Own]:
    """Like `App.start`, but its models are called as by `App.run`, and don't stream."""
    return app._launch(launch, None, task=user_message(prompt))


def equipped(app: App[Own], checkpoints: Checkpoints, report: "Report") -> App[Own]:
    """An app like this one in all else, which saves its runs and reports them there."""
    app, durability = copy(app), as_durability(app._defaults.workflow, checkpoints)
    app._defaults = replace(app._defaults, durability=durability, report=report)
    app._resources = app._closing = None
    return app
