"""The nodes that compose agents and functions into a graph. They are data; the runner acts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, Generic, TypeAlias

from thena.errors import DefinitionError
from thena.graph.agents import Agent, MaybeAwaitable, State
from thena.graph.checks import check_callback, check_count, check_name
from thena.graph.context import Declared, Own, RunContext, until_answered
from thena.graph.outline import Outline, name_of, outline_of
from thena.graph.tools import Tool
from thena.schema.shape import Shape, shape_of
from thena.values.results import NodeKind


@dataclass(frozen=True, repr=False, eq=False)
class Seq(Declared, Generic[State]):
    """What `seq` builds."""

    steps: tuple[Step[State], ...]

    def __post_init__(self) -> None:
        _declare(self, None, "seq")


@dataclass(frozen=True, repr=False, eq=False)
class Parallel(Declared, Generic[State]):
    """What `parallel` builds."""

    steps: tuple[Step[State], ...]

    def __post_init__(self) -> None:
        _declare(self, "parallel", "parallel")


@dataclass(frozen=True, repr=False, eq=False)
class Loop(Declared, Generic[State]):
    """What `loop` builds."""

    steps: tuple[Step[State], ...]
    until: Callable[[RunContext[State]], object]
    max_iterations: int | None
    max_fails: int | None
    on_exhausted: Callable[[RunContext[State], int], object] | None
    on_fail: Callable[[RunContext[State], int], object] | None

    def __post_init__(self) -> None:
        _declare(self, "loop", "loop", decider=name_of(self.until), limit=self.max_iterations)
        check_callback("loop: until", self.until, "ctx")
        for name in ("max_iterations", "max_fails"):
            if (limit := getattr(self, name)) is not None:
                check_count(f"loop: {name}, unless it is None,", limit)
        for name, count in (("on_exhausted", "iterations"), ("on_fail", "consecutive")):
            if (hook := getattr(self, name)) is not None:
                check_callback(f"loop: {name}", hook, "ctx", count)


@dataclass(frozen=True, repr=False, eq=False)
class Branch(Declared, Generic[State]):
    """What `branch` builds."""

    select: Callable[[RunContext[State]], object]
    routes: Mapping[Any, Step[State]] = field(hash=False)
    default: Step[State] | None

    def __post_init__(self) -> None:
        check_callback("branch: select", self.select, "ctx")
        if not isinstance(self.routes, Mapping) or not self.routes:
            raise DefinitionError("branch: routes is a dict with at least one step in it.")
        object.__setattr__(self, "routes", MappingProxyType(dict(self.routes)))
        keys = tuple(map(str, self.routes))
        _declare(self, "branch", "branch", routes=keys, decider=name_of(self.select))

    def __reduce__(self) -> tuple[Any, ...]:
        return Branch, (self.select, dict(self.routes), self.default)  # The proxy can't be copied.


@dataclass(frozen=True, repr=False, eq=False)
class Each(Declared, Generic[State]):
    """What `each` builds."""

    items: Callable[[RunContext[State]], MaybeAwaitable[Iterable[Any]]]
    step: Step[State]
    concurrency: int
    on_error: Callable[[Exception, RunContext[State]], object] | None = None

    def __post_init__(self) -> None:
        check_callback("each: items", self.items, "ctx")
        _declare(self, "each", "each", limit=self.concurrency)
        check_count("each: concurrency", self.concurrency)
        if self.on_error is not None:
            check_callback("each: on_error", self.on_error, "error", "ctx")


@dataclass(frozen=True, repr=False, eq=False)
class Ask(Declared, Generic[State]):
    """What `ask` builds."""

    question: str | Callable[[RunContext[State]], MaybeAwaitable[str]]
    output: Any = field(hash=False)
    _shape: Shape = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.question, str):
            check_callback("ask: question, unless it is text,", self.question, "ctx")
        shape = shape_of(self.output, place="ask")
        vars(self).update(_shape=shape, _outline=Outline("function", "ask"))


@dataclass(frozen=True, repr=False, eq=False)
class Workflow(Declared[Own]):
    """A named graph. As a step it shares the history, and keeps its own state if it declares one.

    That state is a new instance each time that the step starts. A thread keeps only the state of
    the outermost workflow: a field that the class has gained takes its default, and one that it has
    lost is dropped. A graph with no state leaves the thread's alone.

    Attributes:
        name: Names its records.
        step: What it runs.
        state: A class, instantiated once a run, that becomes `ctx.state`.
    """

    name: str
    step: Step[Own]
    _: KW_ONLY
    state: type[Own] | None = None

    def __post_init__(self) -> None:
        check_name("Workflow", self.name)
        _declare(self, "workflow", self.name)
        if self.state is not None and not isinstance(self.state, type):
            raise DefinitionError(
                f"workflow {self.name!r}: state is a class, so that each run gets its own. "
                "Pass an instance as run(state=...)."
            )


Step: TypeAlias = (
    Agent[State]
    | Seq[State]
    | Parallel[State]
    | Loop[State]
    | Branch[State]
    | Each[State]
    | Ask[State]
    | Workflow[Any]
    | Callable[[RunContext[State]], object]
)


def seq(*steps: Step[State]) -> Seq[State]:
    """Run the steps in order, on one shared history."""
    return Seq(steps)


def parallel(*steps: Step[State]) -> Parallel[State]:
    """Run the steps at once. Each starts from the same history and memory, and sees no sibling.

    What they add is merged in declared order. One failure cancels the rest.

    A branch may append to the history and the memory, but not change what it inherited. One that
    falls short ends the run once the others have finished. `ctx.output` is the last declared one's.
    """
    return Parallel(steps)


def loop(
    *steps: Step[State],
    until: Callable[[RunContext[State]], object] = until_answered,
    max_iterations: int | None = 10,
    max_fails: int | None = 5,
    on_exhausted: Callable[[RunContext[State], int], object] | None = None,
    on_fail: Callable[[RunContext[State], int], object] | None = None,
) -> Loop[State]:
    """Run the steps, then check a stop, `until`, `max_fails` and `max_iterations`, and repeat.

    A limit ends the run as `exhausted`, unless there is an `on_exhausted` or the loop is in
    another's body. A tool's error on a call that had not yet failed starts the count of `max_fails`
    again at 1, so a model may search on after "not found", but may not repeat itself.

    Args:
        steps: The body, run in order.
        until: `(ctx)`, true to leave the loop.
        max_iterations: The most iterations, or `None` for no limit.
        max_fails: The most failed iterations in a row: those whose last turns all failed.
        on_exhausted: `(ctx, iterations)`, called when either limit stops the loop.
        on_fail: `(ctx, consecutive)`, called after each failed iteration.
    """
    return Loop(steps, until, max_iterations, max_fails, on_exhausted, on_fail)


def branch(
    select: Callable[[RunContext[State]], object],
    routes: Mapping[Any, Step[State]],
    *,
    default: Step[State] | None = None,
) -> Branch[State]:
    """Run `routes[select(ctx)]`, or `default`. With neither, the run fails."""
    return Branch(select, routes, default)


def each(
    items: Callable[[RunContext[State]], MaybeAwaitable[Iterable[Any]]],
    step: Step[State],
    *,
    concurrency: int = 8,
    on_error: Callable[[Exception, RunContext[State]], object] | None = None,
) -> Each[State]:
    """Run `step` for each of `items(ctx)`, on a history of its own with the item as its prompt.

    The output is the list of their outputs, in order. No history is merged. If an item fails or
    falls short, `on_error(error, ctx)` gives its output, and the others go on.

    An item that is no text or media is sent as JSON. It gets a copy of the memory, and shares the
    state. Without `on_error`, a failure cancels the rest, and after an item that fell short no
    further one starts. `on_error` gets an `OutputError` for such an item.
    """
    return Each(items, step, concurrency, on_error)


def ask(
    question: str | Callable[[RunContext[State]], MaybeAwaitable[str]], output: Any = str
) -> Ask[State]:
    """Pause the run until `resume` gives an `Answer` that fits `output`, which is the output.

    It waits in `result.pending` as a call named `ask`, with the argument `question`.
    """
    return Ask(question, output)


def to_mermaid(step: Step[Any]) -> str:
    """The source of a Mermaid flowchart of `step`, with its agents' tools.

    It has the steps behind an `as_tool`, but not what a function starts with `ctx.run`.
    """
    from thena.graph.mermaid import flowchart

    check_step("to_mermaid", step)
    return flowchart(outline_of(step))


def identify(step: Step[Any]) -> tuple[NodeKind | None, str]:
    """The kind and the name of a step's record."""
    if isinstance(step, Declared):
        return step._outline.kind, step._outline.name
    return "function", name_of(step)


def children(step: Step[Any]) -> tuple[Step[Any], ...]:
    """The steps directly inside a step."""
    match step:
        case Seq() | Parallel() | Loop():
            return step.steps
        case Each() | Workflow():
            return (step.step,)
        case Branch():
            return (*step.routes.values(), *(() if step.default is None else (step.default,)))
    return ()


def as_workflow(place: str, step: Any) -> Workflow[Any]:
    """The step if it is a workflow, or else wrapped in one, so that every run starts alike."""
    if isinstance(step, Workflow):
        return step
    check_step(place, step)
    named = step
    while isinstance(named, Loop) and len(named.steps) == 1:
        named = named.steps[0]
    return Workflow(outline_of(named).name, step)


def check_step(place: str, step: object) -> None:
    if isinstance(step, Declared):
        return
    if isinstance(step, Tool):
        raise DefinitionError(f"{place}: tool {step.name!r} is no step. Give it to an Agent.")
    if isinstance(step, type) or not callable(step):
        fix = " Spread a list with *." if isinstance(step, list | tuple) else ""
        fix = " In a run, the prompt comes after the step." if isinstance(step, str) else fix
        raise DefinitionError(
            f"{place}: {step!r:.60} is no step. A step is an Agent, a Workflow, a function (ctx), "
            f"or what seq, parallel, loop, branch or each returns.{fix}"
        )
    check_callback(f"{place}: step {name_of(step)!r}", step, "ctx")


def _declare(step: Step[Any], kind: NodeKind | None, name: str, **details: Any) -> None:
    """Check the steps inside a new step, and give it its outline."""
    place = f"workflow {name!r}" if kind == "workflow" else name
    if isinstance(step, Seq | Parallel | Loop):
        vars(step)["steps"] = tuple(step.steps)
    if not (steps := children(step)):
        raise DefinitionError(f"{place}() is empty. Give it at least one step.")
    for inner in steps:
        check_step(place, inner)
    vars(step)["_outline"] = Outline(kind, name, tuple(map(outline_of, steps)), **details)
