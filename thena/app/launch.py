"""The start of a run, and the table of its seam: which layers wrap which kind of effect."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from thena.app.handle import Run
from thena.app.resources import Resources
from thena.graph.conversation import Scope
from thena.graph.plugins import Plugin
from thena.graph.steps import Workflow
from thena.layers import budget, plugins, replay
from thena.providers.base import Provider, lend_session
from thena.recording.display.log import Log
from thena.recording.masking.secrets import Redact
from thena.runner.nested import begin, run_nested, run_to_end
from thena.runner.place import Seam, Shared, stack
from thena.runner.steps import make_state
from thena.runner.transcript import paired
from thena.usage import Usage
from thena.values.budget import Budget
from thena.values.messages import Message
from thena.values.questions import Decisions
from thena.values.results import RunResult

if TYPE_CHECKING:
    from thena.durable.forks.origin import Origin
    from thena.durable.journal import Durability
    from thena.durable.journal.effects import Journal
    from thena.layers.streaming import Streaming
    from thena.layers.trace import Trace
    from thena.recording.recorder import Recorder
    from thena.recording.writing.files import Report


class Total(Struct):
    """What the runs of one app have spent."""

    usage: Usage = Usage()


class Launch(Struct, frozen=True, kw_only=True):
    """Everything that one run starts from. With no `task` and no `origin`, it resumes."""

    workflow: Workflow[Any]
    total: Total
    plugins: Sequence[Plugin]
    plain_seam: Seam  # For the runs that are neither saved nor watched, composed once.
    provider: Provider | None
    durability: "Durability | None"
    log: Log
    report: "Report | None"
    redact: Redact | None
    mask: Callable[[object], object]
    warn: Callable[[str, BaseException], None]
    streams: bool = False
    task: Message | None = None
    decisions: Decisions = {}
    origin: "Origin | None" = None
    data: Any = None
    state: Any = None
    memory: Sequence[str] = ()
    history: Sequence[Message] = ()
    thread: str | None = None
    is_named: bool = False  # Whether its caller chose its id, which the store may then have.
    budget: Budget | None = None


async def execute(launch: Launch, resources: Resources, run: Run[Any]) -> RunResult[Any]:
    if resources.lent:
        lend_session(resources.lent)
    recorder = _recorder(launch, run)
    shared = Shared(
        seam=_seam_of(launch, run, recorder),
        run_id=run.id,
        data=launch.data,
        session=await resources.open(),
        threads=resources.threads,
        provider=launch.provider,
        redact=launch.redact,
        mask=launch.mask,
        warn=launch.warn,
        controls=run._controls,
    )
    root = run._root = begin(launch.workflow.name, Scope(), launch.budget, shared)
    if launch.task:
        root.scope.task, root.scope.memory = launch.task, list(launch.memory)
        root.scope.history = [*paired(launch.history), launch.task]
        for message in launch.history:
            shared.call_ids.update(call.id for call in message.tool_calls)
        root.state.value = launch.state
        if launch.thread is None:
            make_state(launch.workflow, root)
    try:
        result = await root.do("run", run_to_end, launch.workflow)
    finally:
        spent = root.usage
        launch.total.usage += spent - shared.spent_before if shared.spent_before else spent
        report_path = await recorder.close() if recorder else None
    if report_path:
        object.__setattr__(result, "report_path", report_path)  # Nobody holds the result yet.
    return result


class _Off:
    """A feature that is off, and so has no layers."""

    def __getattr__(self, layer: str) -> None:
        setattr(self, layer, None)  # A lookup that fails is slow, and each run makes a dozen.


_OFF: Any = _Off()


def _seam_of(launch: Launch, run: Run[Any], recorder: "Recorder | None") -> Seam:
    if not (launch.durability or recorder):
        return launch.plain_seam
    start = None if launch.task else launch.origin or launch.decisions
    journal = _OFF
    if launch.durability:
        journal = launch.durability.journal(
            run.id, start, recorder, launch.thread, launch.report, launch.is_named
        )
    if recorder is None:
        return seam(launch.plugins, journal, origin=launch.origin or _OFF)
    from thena.layers.streaming import Streaming
    from thena.layers.trace import Trace

    has_listeners = any(plugin.on_event for plugin in launch.plugins)
    emit = recorder.emit if has_listeners else run._receive
    streaming = Streaming(emit, run._agents, run._media) if launch.streams else _OFF
    return seam(launch.plugins, journal, Trace(recorder), streaming, launch.origin or _OFF)


def seam(
    around: Sequence[Plugin],
    journal: "Journal" = _OFF,
    trace: "Trace" = _OFF,
    streaming: "Streaming" = _OFF,
    origin: "Origin" = _OFF,
) -> Seam:
    """The layers of each kind of effect, outermost first. Their order is the policy."""
    chat_plugins = [partial(plugins.around_request, one) for one in around if one.chat]
    tool_plugins = (partial(plugins.around_call, one) for one in around if one.tool)
    # Only a plugin or the journal can repeat a request.
    one_try = trace.one_try if chat_plugins or journal is not _OFF else None
    return {
        "run": stack(journal.own, trace.node, origin.note, replay.run),
        "nest": run_nested,
        "step": stack(journal.keep, journal.remember, trace.node, streaming.step),
        "recall": stack(journal.remember),
        "items": stack(journal.remember_items),
        "hook": stack(journal.around_hook, budget.check_time, replay.hook),
        "chat": stack(journal.around_chat, trace.node, trace.chat, streaming.chat),
        "request": stack(journal.around_request, *chat_plugins, one_try),
        "send": stack(budget.charge_chat, trace.send, replay.send),
        "tool": stack(journal.remember, trace.node, streaming.tool),
        "invoke": stack(*tool_plugins),
        "execute": stack(budget.charge_tool, journal.write_ahead, replay.execute),
    }


def masked_by(redact: Redact | None, value: object) -> object:
    from thena.recording.masking.values import Snapshots

    return Snapshots(redact).value(value)


def _recorder(launch: Launch, run: Run[Any]) -> "Recorder | None":
    listeners = [plugin.on_event for plugin in launch.plugins if plugin.on_event]
    if not (launch.log or launch.report or listeners or launch.streams):
        return None
    from thena.recording.recorder import Recorder

    return Recorder(
        run.id,
        log=launch.log,
        report=launch.report,
        redact=launch.redact,
        listeners=listeners,
        stream=run._receive if launch.streams else None,
    )
