"""Where the runner is: one node of one run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from inspect import isawaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from aiohttp import ClientSession
from msgspec import Struct, field
from msgspec.structs import replace

from thena.app.handle import Run
from thena.errors import DefinitionError
from thena.events import Event, NodeFinished, NodeKind, NodeStarted, NodeStatus
from thena.graph.context import RunContext
from thena.graph.conversation import Scope
from thena.graph.plugins import Plugin
from thena.graph.steps import Step, identify
from thena.layers.budget import Meter
from thena.providers.base import Provider
from thena.recording.masking.secrets import Redact
from thena.runner.frames import Ledger, RunFrame
from thena.runner.halts import OverBudget, Pause
from thena.values.budget import Budget, Usage
from thena.values.messages import Prompt
from thena.values.results import RunResult

if TYPE_CHECKING:
    from thena.durable.codec import Packer
    from thena.durable.journal import Journal

Frame = TypeVar("Frame", bound=Struct)


class Shared(Struct, kw_only=True):
    """What a run has in common with every run nested in it."""

    handle: Run[Any]
    data: Any
    session: ClientSession
    threads: Callable[[], Executor]
    provider: Provider | None  # Stands in for every agent's.
    chat_plugins: Sequence[Plugin]
    tool_plugins: Sequence[Plugin]
    emit: Callable[[Event], None] | None  # Set when someone observes.
    emit_delta: Callable[[Event], None] | None  # Set when the model should stream.
    redact: Redact | None
    journal: "Journal | None"  # Set when the run is durable.
    nest: Callable[["Node", str, Step[Any], Prompt, Budget | None], Awaitable[RunResult[Any]]]
    ledger: Ledger = field(default_factory=Ledger)
    call_ids: set[str] = set()
    made_providers: dict[object, tuple[object, asyncio.Lock, list[Provider]]] = {}


class Execution(Struct):
    """What each run has to itself, nested or not."""

    frame: RunFrame
    meter: Meter
    depth: int = 0
    can_pause: bool = True
    packer: "Packer | None" = None  # Knows the types in its graph, when the run is durable.
    cleanups: list[Callable[[], object]] = []
    # The end of each nested run in progress, and the task that it runs in.
    nested: dict[asyncio.Future[None], asyncio.Task[Any] | None] = {}
    # If the run is halted, these put the work of its unfinished steps into the result.
    salvage: list[Callable[[], object]] = []


class Node(Struct, eq=False):
    """One step, model call or tool call. It inherits its surroundings, and `with` records it."""

    shared: Shared
    run: Execution
    scope: Scope
    memo: dict[Any, Any]  # Lasts as long as the scope, and holds its history as encoded.
    state: Any
    item: Any
    iteration: int
    iteration_path: str

    parent: "Node | None"
    path: str
    kind: NodeKind | None  # With none, it has no record of its own.
    name: str
    record: dict[str, Any] = {}
    nested: dict[str, int] = {}  # How many runs each caller here has nested.
    status: NodeStatus = "ok"
    abandoned: bool = False
    began: float = 0.0

    def __repr__(self) -> str:
        return f"Node({self.path!r})"

    def child(self, position: str, kind: NodeKind | None, name: str) -> "Node":
        return Node(
            self.shared,
            self.run,
            self.scope,
            self.memo,
            self.state,
            self.item,
            self.iteration,
            self.iteration_path,
            self,
            f"{self.path}/{position}",
            kind,
            name,
        )

    def step(self, position: object, step: Step[Any]) -> "Node":
        """The node of the step at `position` inside this one."""
        kind, name = identify(step)
        return self.child(f"{position}:{name}", kind, name)

    def attempt(self) -> "Node":
        """This same place, for a try that can be abandoned without abandoning the next."""
        return replace(self, parent=self, kind=None)

    async def call(
        self, caller: str, callback: Any, *before: object, after: tuple[object, ...] = ()
    ) -> Any:
        """`callback(*before, ctx, *after)`, sync or async, once earlier effects are saved.

        `caller` names the callback in the paths of the runs that it nests.
        """
        if journal := self.shared.journal:
            await journal.save()
        self.run.meter.check_time()
        value = callback(*before, RunContext(self, caller), *after)
        if isawaitable(value):
            value = await value
        if journal:
            journal.note_effect()
        return value

    # Progress

    def keep(self, frame: Frame) -> Frame:
        """`frame`, brought to where a resumed run left it, and saved from now on."""
        if (journal := self.shared.journal) and self.run.packer:
            journal.keep(self.path, frame, self.run.packer)
        return frame

    def converse(self, scope: Scope) -> Scope:
        """Give this node, and those below it, a conversation of their own."""
        self.scope, self.memo = self.keep(scope), {}
        return scope

    def skip(self) -> bool:
        """Whether to pass this node by: it finished before a resume, or the run was stopped."""
        if self.cancelled:  # A tool or a hook swallowed the cancellation.
            raise asyncio.CancelledError
        journal = self.shared.journal
        if journal is None:
            return self.run.frame.stopped
        begun = self.path in journal.begun
        if skip := self.path in journal.finished or (self.run.frame.stopped and not begun):
            journal.leave(self.path, finished=False)
        return skip

    # The record

    def __enter__(self) -> None:
        if (emit := self.shared.emit) and self.kind:
            parent = self.parent
            if parent and parent.kind == "loop":
                self.record["iteration"] = parent.iteration
            while parent and not parent.kind:
                parent = parent.parent
            above = parent.path if parent else None
            emit(NodeStarted(self.run_id, self.path, above, self.kind, self.name, self.record))
            self.record, self.began = {}, perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if journal := self.shared.journal:
            journal.leave(self.path, finished=error is None)
        problem = None if error is None else self._cut_short(error)
        if (emit := self.shared.emit) and self.kind:
            took = (perf_counter() - self.began) * 1000
            ending = (self.status, took, self.record, problem)
            emit(NodeFinished(self.run_id, self.path, self.kind, self.name, *ending))

    def _cut_short(self, error: BaseException) -> str | None:
        """Set the status that `error` leaves, and return its words if it is a failure."""
        if isinstance(error, asyncio.CancelledError | OverBudget):
            self.status, self.abandoned = "cancelled", True
        elif isinstance(error, Pause):
            self.status = "paused"
        else:
            self.status = "error"
            return f"{type(error).__name__}: {error}"
        return None

    # What a RunContext asks of it

    @property
    def run_id(self) -> str:
        return self.shared.handle.id

    @property
    def data(self) -> Any:
        return self.shared.data

    @property
    def usage(self) -> Usage:
        return self.run.meter.usage

    @property
    def cancelled(self) -> bool:
        node: Node | None = self
        while node and not node.abandoned:
            node = node.parent
        return node is not None or self.shared.handle._cancelled

    def stop(self) -> None:
        self.run.frame.stopped = True

    def defer(self, cleanup: Callable[[], object]) -> None:
        if not callable(cleanup):
            raise DefinitionError("ctx.defer takes the function, as in ctx.defer(file.close).")
        self.run.cleanups.append(cleanup)

    def annotate(self, fields: dict[str, Any]) -> None:
        self.record.update(fields)

    def nest(
        self, caller: str, step: Step[Any], prompt: Prompt, budget: Budget | None
    ) -> Awaitable[RunResult[Any]]:
        count = self.nested[caller] = self.nested.get(caller, 0) + 1
        return self.shared.nest(self, f"{caller}.{count}", step, prompt, budget)
