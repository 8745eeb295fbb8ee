"""Where the runner is, and the one seam through which it does anything impure.

Two rules make a run safe to watch, limit, pause and resume:

1. User code and I/O run only inside an effect, whose path comes from its position in the graph.
2. Whatever the runner does between effects follows from their results, and so can be done again.
"""

from collections.abc import Awaitable, Callable, Mapping, Set
from concurrent.futures import Executor
from functools import partial
from time import monotonic
from typing import Any, Literal, TypeAlias, TypeVar, TypeVarTuple

from aiohttp import ClientSession
from msgspec import UNSET, Struct, convert, field

from thena.errors import CheckpointError
from thena.graph.context import Held, Iteration, RunContext
from thena.graph.conversation import Scope
from thena.providers.base import Provider
from thena.runner.cleanups import Cleanups
from thena.runner.controls import Controls
from thena.runner.halts import OverBudget, resolve
from thena.usage import Usage
from thena.values.budget import Budget
from thena.values.messages import Message, Prompt
from thena.values.questions import Question
from thena.values.results import NodeKind, RunResult

Input = TypeVar("Input")
Result = TypeVar("Result")
Given = TypeVarTuple("Given")

Kind: TypeAlias = Literal[
    "run",  # A run from its first step to its result.
    "nest",  # A request for a nested run.
    "step",  # One step of the graph.
    "recall",  # Work whose result a resumed run must get again.
    "items",  # The same, for the items of an `each`.
    "hook",  # A user's callback.
    "chat",  # A model call as the turn sees it,
    "request",  # as the plugins see it,
    "send",  # and one try of one provider.
    "tool",  # A tool call as the turn sees it,
    "invoke",  # as the plugins see it,
    "execute",  # and one execution of its function.
]

NO_ITEM = Held(None)


class Effect(Struct):
    """`work(input, at)`, on its way through the layers of its kind."""

    at: "Place"
    work: Callable[[Any, "Place"], Awaitable[Any]]
    input: Any
    name: str = ""  # Tells it from the other effects at its place.

    @property
    def path(self) -> str:
        return f"{self.at.path}/{self.name}" if self.name else self.at.path


Handler: TypeAlias = Callable[[Effect], Awaitable[Any]]
Layer: TypeAlias = Callable[[Handler, Effect], Awaitable[Any]]
Seam: TypeAlias = Mapping[Kind, Handler | None]


def _perform(effect: Effect) -> Awaitable[Any]:
    return effect.work(effect.input, effect.at)


def stack(*layers: Layer | None) -> Handler | None:
    """An effect's way through `layers`, outermost first. One that is off is `None`."""
    handler: Handler | None = None
    for layer in filter(None, reversed(layers)):
        handler = partial(layer, handler or _perform)
    return handler


class Shared(Struct, kw_only=True):
    """What a run has in common with every run nested in it."""

    seam: Seam
    run_id: str
    data: Any  # It is `UNSET` if the run began with some, and goes on without.
    session: ClientSession
    threads: Callable[[], Executor]
    provider: Provider | None  # Stands in for every agent's.
    redact: Callable[[str], str] | None
    mask: Callable[[object], object]  # The same for a value, which a result shows in a notebook.
    warn: Callable[[str, BaseException], None]
    controls: Controls
    call_ids: set[str] = set()
    notes: dict[object, Any] = {}  # What is worked out once a run, by whatever it is about.
    pending: dict[str, Question] = {}  # As the run paused.
    spent_before: Usage | None = None  # What it had spent when it was resumed.
    finished: Set[str] = frozenset()  # The paths of the effects that finished before a resume,
    begun: set[str] = set()  # and of the steps that had begun then, and the tools in flight.

    def given_data(self) -> Any:
        if self.data is UNSET:
            raise CheckpointError(
                f"Run {self.run_id!r} began with data=, which is never saved, and may need it now. "
                "Resume it with data= again, or with data=None to go on without."
            )
        return self.data


class Standing(Struct):
    """A run's `Usage` while it is still growing, and whether the run was told to stop."""

    chat_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0
    unmetered_calls: int = 0
    unpriced_calls: int = 0
    stopped: bool = False
    unheard: list[Message] = []  # What was sent to it before it halted, and no model has read.


class Execution(Struct, eq=False):
    """What each run has to itself, nested or not."""

    shared: Shared
    budget: Budget | None
    cleanups: Cleanups
    outers: "tuple[Execution, ...]"  # The runs around it, from the app's own.
    can_pause: bool = True
    standing: Standing = field(default_factory=Standing)
    started: float = field(default_factory=monotonic)
    counts: dict[str, int] = {}
    # A user's code may swallow these: its own overrun, and by caller those of its nested runs.
    overrun: OverBudget | None = None
    overruns: dict[str, OverBudget] = {}

    def count(self, path: str) -> int:
        """The next number, from 1, for what may happen several times at one path."""
        self.counts[path] = self.counts.get(path, 0) + 1
        return self.counts[path]


class Place(Struct, eq=False):
    """One step, model call or tool call of a run, and the surroundings that it inherits."""

    run: Execution
    parent: "Place | None"
    path: str
    kind: NodeKind | None  # With none, it has no record of its own.
    name: str
    scope: Scope
    memo: dict[Any, Any]  # Holds the scope's history as it was encoded.
    state: Held
    item: Held
    iteration: Iteration
    record: dict[str, Any] = {}
    abandoned: bool = False

    def __repr__(self) -> str:
        return f"Place({self.path!r})"

    def child(self, position: str, kind: NodeKind | None, name: str) -> "Place":
        path, scope, memo = f"{self.path}/{position}", self.scope, self.memo
        return Place(
            self.run, self, path, kind, name, scope, memo, self.state, self.item, self.iteration
        )

    def do(
        self,
        kind: Kind,
        work: Callable[[Input, "Place"], Awaitable[Result]],
        input: Input,
        name: str = "",
    ) -> Awaitable[Result]:
        """`work(input, self)`, inside the layers that this run has for `kind`."""
        handler = self.run.shared.seam[kind]
        return handler(Effect(self, work, input, name)) if handler else work(input, self)

    def recall(
        self, name: str, work: Callable[[*Given, "Place"], Awaitable[Result]], *given: *Given
    ) -> Awaitable[Result]:
        """`work(*given, self)`, once: a resumed run gets the result that it gave."""
        if handler := self.run.shared.seam["recall"]:
            return handler(Effect(self, _call, partial(work, *given, self), name))
        return work(*given, self)

    def hook(
        self, name: str, callback: Any, *before: object, after: tuple[object, ...] = ()
    ) -> Awaitable[Any]:
        """A user's `callback(*before, ctx, *after)`, sync or async."""
        bound = partial(callback, *before, RunContext(self, name), *after)
        return self.do("hook", _call, lambda: resolve(bound()), name)

    @property
    def inbox(self) -> list[Message]:
        """The user's new messages, if this is the conversation that they are for."""
        run = self.run
        controls, unheard = run.shared.controls, run.standing.unheard
        if controls.replayed:
            controls.inbox += controls.replayed.pop((self.path, len(self.scope.history)), [])
        if not (controls.inbox or unheard) or run.outers or self.item is not NO_ITEM:
            return []
        unheard += controls.inbox
        controls.inbox.clear()
        return unheard

    # What a RunContext asks of it

    @property
    def run_id(self) -> str:
        return self.run.shared.run_id

    @property
    def data(self) -> Any:
        return self.run.shared.given_data()

    @property
    def usage(self) -> Usage:
        return convert(self.run.standing, Usage, from_attributes=True)

    @property
    def cancelled(self) -> bool:
        at: Place | None = self
        while at and not at.abandoned:
            at = at.parent
        controls = self.run.shared.controls
        return at is not None or controls.is_cancelled or controls.is_stopped

    def annotate(self, fields: dict[str, Any]) -> None:
        self.record.update(fields)

    def stop(self) -> None:
        self.run.standing.stopped = True

    def defer(self, cleanup: Callable[[], object]) -> None:
        self.run.cleanups.add(cleanup)

    def nest(
        self, caller: str, step: Any, prompt: Prompt, budget: Budget | None
    ) -> Awaitable[RunResult[Any]]:
        # Its work takes the whole runner, which lies above this module, so the seam supplies it.
        return self.do("nest", _call, (step, prompt, budget), caller)


def _call(work: Any, at: Place) -> Any:
    return work()
