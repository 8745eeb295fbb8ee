"""What hooks, tools and function steps see of the run, and the base class of steps."""

from collections.abc import Awaitable, Callable
from dataclasses import fields
from reprlib import recursive_repr
from typing import Any, ClassVar, Generic, Protocol, TypeAlias

from msgspec import Struct
from typing_extensions import TypeVar

from thena.graph.conversation import Scope
from thena.graph.outline import Outlined
from thena.usage import Usage
from thena.values.budget import Budget
from thena.values.messages import Message, Prompt
from thena.values.results import LoopOutcome, RunResult, State_co, Turn

Data_co = TypeVar("Data_co", covariant=True, default=Any)
Own = TypeVar("Own", default=Any)


class Declared(Outlined, Generic[Own]):
    """Any step but a function. `Own` is the state that it makes for itself, if it makes one.

    Each kind is a dataclass. It takes these three methods from here, as they are slow to generate.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @recursive_repr()
    def __repr__(self) -> str:
        shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        names = [one.name for one in fields(self) if one.compare]
        return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]

    def __hash__(self) -> int:
        names = [one.name for one in fields(self) if one.compare and one.hash is not False]
        return hash(tuple(getattr(self, name) for name in names))

    def _repr_markdown_(self) -> str:
        from thena.graph.mermaid import flowchart

        return f"```mermaid\n{flowchart(self._outline)}\n```"


Runnable: TypeAlias = Declared[Own] | Callable[["RunContext[Any]"], object]


class Held(Struct, eq=False):
    """A state or an item, in a box that a resumed run can fill."""

    value: Any


class Iteration(Struct, frozen=True, gc=False):
    """One pass of the enclosing loop, and the start of the paths in it. Outside a loop it is 0."""

    number: int
    path: str


class Position(Protocol):
    """The runner, as a context reaches it: one place in one run."""

    scope: Scope
    state: Held
    item: Held
    iteration: Iteration

    @property
    def run_id(self) -> str: ...
    @property
    def data(self) -> Any: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def cancelled(self) -> bool: ...
    def stop(self) -> None: ...
    def defer(self, cleanup: Callable[[], object]) -> None: ...
    def annotate(self, fields: dict[str, Any]) -> None: ...
    def nest(
        self, caller: str, step: Any, prompt: Prompt, budget: Budget | None
    ) -> Awaitable[RunResult[Any]]: ...


class RunContext(Generic[State_co, Data_co]):
    """The run, as seen from one hook, tool or function step. The runner makes it."""

    __slots__ = ("_caller", "_position")

    def __init__(self, position: Position, caller: str) -> None:
        self._position = position
        self._caller = caller

    def __repr__(self) -> str:
        return f"RunContext(run_id={self.run_id!r})"

    @property
    def run_id(self) -> str:
        """The run's id, which its nested runs share."""
        return self._position.run_id

    @property
    def state(self) -> State_co:
        """The workflow's state object. Parallel branches share it."""
        state: State_co = self._position.state.value
        return state

    @property
    def data(self) -> Data_co:
        """The caller's `data=`. It never reaches a model, an event, a report or a checkpoint."""
        data: Data_co = self._position.data
        return data

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for this work any more. A sync tool polls it to give up."""
        return self._position.cancelled

    @property
    def history(self) -> list[Message]:
        """The conversation. You may edit it."""
        return self._position.scope.history

    @history.setter
    def history(self, messages: list[Message]) -> None:
        self._position.scope.history = list(messages)

    @property
    def memory(self) -> list[str]:
        """Notes that follow the prompt in every agent's system message. You may edit them."""
        return self._position.scope.memory

    @memory.setter
    def memory(self, entries: list[str]) -> None:
        self._position.scope.memory = list(entries)

    @property
    def output(self) -> Any:
        """The last step's output. After a tool turn, that is the results' text."""
        return self._position.scope.output

    @output.setter
    def output(self, value: Any) -> None:
        self._position.scope.output = value

    @property
    def outputs(self) -> list[Any]:
        """Each branch's last output, after a `parallel` or an `each`."""
        return self._position.scope.outputs

    @property
    def turns(self) -> list[Turn | None]:
        """Each branch's last turn, beside `outputs`. It is `None` for a branch that took none."""
        return self._position.scope.turns

    @property
    def turn(self) -> Turn | None:
        """The last turn, or `None` before the first."""
        turns = self._position.scope.last_turns
        return turns[-1] if turns else None

    @property
    def item(self) -> Any:
        """The item of the enclosing `each`."""
        return self._position.item.value

    @property
    def iteration(self) -> int:
        """The enclosing loop's iteration, from 1. It is 0 outside a loop."""
        return self._position.iteration.number

    @property
    def loop(self) -> LoopOutcome | None:
        """The last loop to finish."""
        return self._position.scope.loop

    @property
    def usage(self) -> Usage:
        """What this run has spent so far, its nested runs included."""
        return self._position.usage

    async def run(
        self, step: Runnable[Own], prompt: Prompt, *, budget: Budget | None = None
    ) -> RunResult[Own]:
        """Run `step` with a history, a memory and a state of its own.

        It shares this run's data, budget, plugins and recorder. Its own `budget`, or a `stop()`
        inside it, ends only it.

        One that is still going when this run ends is cancelled. A step that runs again after a
        resume continues its nested run only if it passes the same graph and prompt. With a prompt
        that holds the time, for example, it starts a new one, whose tools run again.
        """
        return await self._position.nest(self._caller, step, prompt, budget)

    def stop(self) -> None:
        """End the run gracefully after this step, with the status `stopped`.

        Other branches finish the step that they are in.
        """
        self._position.stop()

    def defer(self, cleanup: Callable[[], object]) -> None:
        """Call `cleanup()` when the run ends, whatever happens. The last deferred runs first.

        A cleanup can't be cancelled, so give a slow one a timeout. One that is deferred after the
        end is called at once.
        """
        self._position.defer(cleanup)

    def annotate(self, **fields: Any) -> None:
        """Add fields to the current node's record."""
        self._position.annotate(fields)


def until_answered(ctx: RunContext[Any]) -> bool:
    """Whether the iteration's last turn had text and no tool call; after branches, each one's."""
    return ctx._position.scope.outcome_under(ctx._position.iteration.path) == "answered"
