"""An app: one graph, and what its runs share."""

import asyncio
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import partial
from os import urandom
from typing import Any, Generic, Self, Unpack

from aiohttp import ClientSession
from msgspec.structs import replace

from thena.app.handle import Run, current_run
from thena.app.launch import Launch, execute, seam
from thena.app.options import (
    Decisions,
    ReportOption,
    ResumeOptions,
    RunOptions,
    as_durability,
    as_report,
    check_decisions,
    check_run_id,
)
from thena.app.resources import Resources
from thena.durable.store import Checkpoints
from thena.errors import DefinitionError, missing_extra
from thena.graph.checks import check_callback, check_count, check_list
from thena.graph.context import Own, Runnable
from thena.graph.plugins import Plugin
from thena.graph.steps import as_workflow
from thena.providers.base import Provider
from thena.recording.display.log import Log, check_log
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.runner.halts import outlast, together, uninterrupted
from thena.values.budget import Budget
from thena.values.messages import Message, Prompt, user_message
from thena.values.results import RunResult


class App(Generic[Own]):
    """Runs one graph, any number of times at once. Making one does no I/O.

    It serves one event loop at a time. Close it with `async with` or `aclose`.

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
        provider: Provider | None = None,
        session: ClientSession | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        workflow = as_workflow("App", step)
        check_log(log)
        check_list("App: plugins", plugins, Plugin)
        if redact is not None and redact is not redact_secrets:
            check_callback("App: redact", redact, "text")
        if not isinstance(provider, Provider | None):
            raise DefinitionError("App: provider= takes a Provider. Give a function to the Agent.")
        defaults = Launch(
            workflow=workflow,
            plugins=tuple(plugins),
            plain_seam=seam(plugins),
            provider=provider,
            durability=as_durability(workflow, checkpoints),
            log=log,
            report=as_report(report),
            redact=redact,
        )
        self._with_options = partial(_with_options, defaults, log=log, report=defaults.report)
        self._checkpoints, self._session, self._plugins = checkpoints, session, tuple(plugins)
        self._resources: Resources | None = None
        self._closing: Resources | None = None  # So that a second `aclose` waits too.

    @property
    def checkpoints(self) -> Checkpoints | None:
        """The store that this app's runs are saved in."""
        return self._checkpoints

    async def run(
        self, prompt: Prompt, *, run_id: str | None = None, **options: Unpack[RunOptions[Own]]
    ) -> RunResult[Own]:
        """Run the graph on a prompt. A failure is raised as itself.

        Args:
            prompt: Text, or a list of text and `Image`s.
            run_id: Matches `[A-Za-z0-9_-]{1,64}`. The default is random.

        Keyword Args:
            data (Any): Becomes `ctx.data`, and is never sent, recorded or saved.
            state (State): Seeds the state, in place of a new instance.
            memory (list[str]): Seeds `ctx.memory`.
            history (list[Message]): Earlier messages, such as another result's `history`.
            budget (Budget): What the run may spend.
            log (bool | str | Logger): Overrides the app's.
            report (str | Report | None): Overrides the app's.
        """
        return await self._launch(self._seeded(**options), run_id, task=user_message(prompt))

    def start(
        self, prompt: Prompt, *, run_id: str | None = None, **options: Unpack[RunOptions[Own]]
    ) -> Run[Own]:
        """Like `run`, but return at once, and have the models stream."""
        launch = self._seeded(**options)
        return self._launch(launch, run_id, task=user_message(prompt), streams=True)

    async def resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Own]:
        """Continue a run that paused, crashed, failed or ran out of budget, in any process.

        Args:
            run_id: The run, in this app's `checkpoints`.
            decisions: For a pending call's id, `True` to approve it, and `False` or a reason to
                deny it. An undecided call stays pending.
            **options: `data`, `budget`, `log` and `report`, as for `run`.
        """
        return await self._resume(run_id, decisions or {}, options, streams=False)

    def start_resume(
        self, run_id: str, decisions: Decisions | None = None, **options: Unpack[ResumeOptions]
    ) -> Run[Own]:
        """Like `resume`, but return at once, and have the models stream."""
        return self._resume(run_id, decisions or {}, options, streams=True)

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
            progress: Show a bar. It needs the `notebook` extra.
            **options: As for `run`. Each run gets its own budget and its own copy of `state`.
        """
        launch = self._seeded(**options)
        check_count("App.map: concurrency", concurrency)
        if isinstance(prompts, str):
            raise DefinitionError("App.map takes a list of prompts. For one, use App.run.")
        listed = list(prompts)
        outcomes: dict[int, RunResult[Own] | Exception] = {}
        bar = _progress_bar(len(listed)) if progress else None

        async def run_one(index: int) -> None:
            try:
                task, state = user_message(listed[index]), deepcopy(launch.state)
                outcomes[index] = await self._launch(launch, None, task=task, state=state)
            except Exception as error:
                outcomes[index] = error
            if bar is not None:
                bar.update()

        try:
            await together(run_one, range(len(listed)), limit=concurrency)
        finally:
            if bar is not None:
                bar.close()
        return [outcomes[index] for index in range(len(listed))]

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
        launch = self._with_options(**options)
        check_run_id(run_id)
        check_decisions(decisions)
        if self.checkpoints is None:
            raise DefinitionError("To resume a run, give the App the checkpoints= that saved it.")
        return self._launch(launch, run_id, decisions=dict(decisions), streams=streams)

    def _seeded(
        self,
        *,
        state: Any = None,
        memory: Sequence[str] = (),
        history: Sequence[Message] = (),
        **options: Any,
    ) -> Launch:
        """What a new run starts from. The lists are copied, since the caller may edit them."""
        check_list("memory=", memory, str)
        check_list("history=", history, Message, " Use Message(role, content).")
        launch = self._with_options(**options)
        return replace(launch, state=state, memory=tuple(memory), history=tuple(history))

    def _launch(self, launch: Launch, run_id: str | None, **own: Any) -> Run[Own]:
        if run_id is not None:
            check_run_id(run_id)
        launch = replace(launch, **own)
        if launch.durability and launch.state is not None:
            launch.durability.packer.check_seed(launch.state)
        resources = self._current_resources()
        work = partial(execute, launch, resources)
        return Run(run_id or urandom(12).hex(), work, resources.runs)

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
            self._resources = held = Resources(self._session, self._plugins)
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


def _with_options(
    launch: Launch,
    /,
    *,
    log: Log,
    report: ReportOption,
    data: Any = None,
    budget: Budget | None = None,
) -> Launch:
    check_log(log)
    return replace(launch, log=log, report=as_report(report), data=data, budget=budget)


def _progress_bar(total: int) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise missing_extra("App.map(progress=True)", "notebook") from error
    return tqdm(total=total, unit="run")
