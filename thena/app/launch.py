"""A run of an app from outside in: its resources, its checkpoint and its recording."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from thena.app.handle import Run
from thena.app.options import Decisions
from thena.app.resources import Resources
from thena.durable.store import Checkpoints
from thena.errors import CheckpointError
from thena.events import Event
from thena.graph.plugins import Plugin
from thena.graph.steps import Workflow
from thena.providers.base import Provider
from thena.recording.display.log import Log
from thena.recording.masking.secrets import Redact
from thena.runner.halts import uninterrupted
from thena.runner.nested import begin, run_nested, run_to_end, status_after
from thena.runner.place import Node, Shared
from thena.runner.transcript import paired
from thena.values.budget import Budget
from thena.values.messages import Message
from thena.values.results import RunResult

if TYPE_CHECKING:
    from thena.durable.journal import Durability, Journal
    from thena.recording.recorder import Recorder
    from thena.recording.report.files import Report


class Launch(Struct, frozen=True, kw_only=True):
    """Everything that one run starts from. With no `task`, it resumes."""

    workflow: Workflow[Any]
    chat_plugins: Sequence[Plugin]
    tool_plugins: Sequence[Plugin]
    listeners: Sequence[Callable[[Event], object]]
    provider: Provider | None
    durability: "Durability | None"
    log: Log
    report: "Report | None"
    redact: Redact | None
    streams: bool = False
    task: Message | None = None
    decisions: Decisions = {}
    data: Any = None
    state: Any = None
    memory: Sequence[str] = ()
    history: Sequence[Message] = ()
    budget: Budget | None = None


async def execute(launch: Launch, resources: Resources, run: Run[Any]) -> RunResult[Any]:
    recorder, durability = _recorder(launch, run), launch.durability
    if recorder and durability and launch.report:
        durability = structs.replace(durability, store=_RecordFirst(durability.store, recorder))
    shared = Shared(
        handle=run,
        data=launch.data,
        session=await resources.open(),
        threads=resources.threads,
        provider=launch.provider,
        chat_plugins=launch.chat_plugins,
        tool_plugins=launch.tool_plugins,
        emit=recorder.emit if recorder else None,
        emit_delta=None,
        journal=durability.journal(run.id) if durability else None,
        redact=launch.redact,
        nest=run_nested,
    )
    if launch.streams:
        shared.emit_delta = shared.emit if launch.listeners else run._receive
    journal = shared.journal
    node = await _claim(launch, shared, journal) if journal else _root(launch, shared)
    try:
        if journal:
            result = await _run_and_save(launch, node, journal, recorder)
        else:
            result = await run_to_end(launch.workflow, node, launch.budget)
    finally:
        report_path = await uninterrupted(recorder.close()) if recorder else None
    return replace(result, report_path=report_path, _mask=partial(_masked, launch.redact))


def _masked(redact: Redact | None, value: object) -> object:
    from thena.recording.masking.values import Snapshots

    return Snapshots(redact).value(value)


def _recorder(launch: Launch, run: Run[Any]) -> "Recorder | None":
    if not (launch.log or launch.report or launch.listeners or launch.streams):
        return None
    from thena.recording.recorder import Recorder

    return Recorder(
        run.id,
        log=launch.log,
        report=launch.report,
        redact=launch.redact,
        listeners=launch.listeners,
        stream=run._receive if launch.streams else None,
    )


class _RecordFirst:
    """A store that is never ahead of the record, since a resume does not repeat what it holds."""

    def __init__(self, store: Checkpoints, recorder: "Recorder") -> None:
        self._store, self._recorder = store, recorder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def append(self, run_id: str, owner: str, entry: bytes, *, flush: bool = True) -> None:
        await self._recorder.flush()
        await self._store.append(run_id, owner, entry, flush=flush)


def _root(launch: Launch, shared: Shared) -> Node:
    """The run's node: from the caller's arguments, or from its checkpoint and the decisions."""
    node = begin(launch.workflow, shared, None, launch.workflow.name, launch.budget, launch.state)
    ledger = node.keep(shared.ledger)
    if launch.task:
        node.scope.task, node.scope.memory = launch.task, list(launch.memory)
        node.scope.history = [*paired(launch.history), launch.task]
        ledger.call_ids = [call.id for message in launch.history for call in message.tool_calls]
    shared.call_ids.update(ledger.call_ids)
    if launch.decisions:
        pending = [call.id for call in ledger.pending]
        if stray := launch.decisions.keys() - pending:
            raise CheckpointError(
                f"Run {node.run_id!r} has no pending call {stray.pop()!r}. "
                f"Its pending calls are: {', '.join(pending) or 'none'}."
            )
        ledger.decisions.update(launch.decisions)
        ledger.pending = [call for call in ledger.pending if call.id not in launch.decisions]
    return node


async def _claim(launch: Launch, shared: Shared, journal: "Journal") -> Node:
    """Become the run's one owner. If it can't be started or resumed, nothing has changed."""
    try:
        if launch.task is None:
            await uninterrupted(journal.claim())
        node = _root(launch, shared)
        if launch.task:
            await uninterrupted(journal.create(node.path))
    except BaseException as error:
        await uninterrupted(journal.release(status_after(error) if launch.task else None))
        raise
    return node


async def _run_and_save(
    launch: Launch, node: Node, journal: "Journal", recorder: "Recorder | None"
) -> RunResult[Any]:
    try:
        if recorder:
            confirm = partial(journal._store.renew, node.run_id, journal._owner)
            await recorder.take_over(confirm, resumed=launch.task is None)
        result = await run_to_end(launch.workflow, node, launch.budget)
    except BaseException as error:
        with suppress(CheckpointError):  # The run's own failure matters more.
            await journal.end(status_after(error), error=type(error).__name__)
        raise
    await journal.end(result.status, result.output)
    return result
