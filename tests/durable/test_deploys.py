"""A paused run goes on after a deploy, unless the change would make that wrong."""

import pytest

from tests.models import add, calls_then_answers
from thena import (
    Agent,
    Answer,
    App,
    CheckpointError,
    Workflow,
    as_tool,
    ask,
    branch,
    each,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import MemoryCheckpoints
from thena.testing import call


@tool(external=True)
def ask_user() -> str:
    """Ask the user."""


def step(name):
    def run(ctx):
        ctx.data.append(name)

    run.__name__ = name
    return run


def clerk(*tools, name="clerk"):
    return loop(Agent(name, calls_then_answers(call("ask_user")), tools=tools))


def boss(aide, *tools):
    model = calls_then_answers(call("aide", prompt="go"))
    return loop(Agent("boss", model, tools=[*tools, as_tool(aide, "aide", "Helps.")]))


def route(key, routes, **options):
    return branch(lambda ctx: key, routes, **options)


def rounds(*steps):
    """It pauses in the second of two iterations."""
    second = branch(lambda ctx: ctx.iteration, {2: wait}, default=a)
    return loop(seq(second, *steps), *steps, until=lambda ctx: ctx.iteration == 2)


a, b, c, wait = step("a"), step("b"), step("c"), ask("Well?")

# The graph before, the graph after, and the steps that then run.
FITTING = {
    "a tool": (clerk(ask_user), clerk(add, ask_user), ""),
    "a tool at each depth": (boss(clerk(ask_user)), boss(clerk(add, ask_user), add), ""),
    "an unused tool less": (clerk(add, ask_user), clerk(ask_user), ""),
    "a slash in a name": (clerk(ask_user, name="a/b"), clerk(add, ask_user, name="a/b"), ""),
    "a later question": (seq(wait), seq(ask("Reworded?"), route(1, {1: a, 2: wait})), "a"),
    "later steps": (seq(a, wait, b), seq(a, wait, c, seq(b, c)), "cbc"),
    "a step behind a tool": (boss(seq(a, wait)), boss(seq(a, wait, b)), "b"),
    "a parallel branch": (parallel(a, wait), parallel(a, wait, b), "b"),
    "a step of each item": (
        each(lambda c: [1, 2], seq(wait)),
        each(lambda c: [], seq(wait, b)),
        "bb",
    ),
    "steps in a loop": (rounds(), rounds(b), "bb"),
    "a route before the one taken": (
        route("x", {"x": seq(a, wait, b)}),
        route("new", {"new": seq(a, wait, c), "x": seq(a, wait, b)}),
        "b",
    ),
    "a route before the default": (
        route("?", {"x": c}, default=seq(a, wait, b)),
        route("?", {"x": c, "?": seq(a, wait, c)}, default=seq(a, wait, b)),
        "b",
    ),
}
UNFIT = {
    "a step before the pause": (seq(a, wait), seq(a, b, wait), "1:ask is gone or has moved"),
    "a renamed step": (seq(a, wait), seq(b, wait), "0:a is gone"),
    "a step in finished work": (seq(seq(a), wait), seq(seq(a, b), wait), "has passed"),
    "a step in a finished loop": (
        seq(loop(a, until=lambda c: True), wait),
        seq(loop(a, b, until=lambda c: True), wait),
        "has passed",
    ),
    "another kind": (clerk(ask_user), loop(step("clerk")), "another kind of step"),
    "a question before the pending one": (seq(wait), seq(ask("Sure?"), wait), "has moved"),
    "no pending tool": (clerk(ask_user), clerk(add), "'ask_user', whose call .* is gone"),
    "another delegate": (boss(clerk(ask_user)), boss(clerk(ask_user, name="x")), "another step"),
    "a change behind a tool": (boss(seq(a, wait)), boss(seq(wait)), "0:a is gone"),
    "another route": (route("x", {"x": wait}), route("y", {"y": wait}), "route 'x' .* is gone"),
}


def app(graph, store):
    return App(Workflow("w", graph), checkpoints=store)


def answers(result):
    return {call.id: Answer("yes") for call in result.pending}


@pytest.mark.parametrize(("old", "new", "then"), FITTING.values(), ids=FITTING)
async def test_a_paused_run_goes_on_with_what_a_deploy_has_added(old, new, then):
    store, ran = MemoryCheckpoints(), []
    async with app(old, store) as before, app(new, store) as after:
        paused = await before.run("go", run_id="r", data=[])
        assert (await after.resume("r", data=ran)).pending == paused.pending != []
        result = await after.resume("r", answers(paused), data=ran)
    assert (result.status, "".join(ran)) == ("done", then)


@pytest.mark.parametrize(("old", "new", "words"), UNFIT.values(), ids=UNFIT)
async def test_a_change_behind_a_paused_run_is_refused_and_changes_nothing(old, new, words):
    store, ran = MemoryCheckpoints(), []
    async with app(old, store) as before, app(new, store) as after:
        paused = await before.run("go", run_id="r", data=[])
        stored = await store.read("r"), await store.runs()
        with pytest.raises(CheckpointError, match=words):
            await after.resume("r", answers(paused), data=ran)
        assert (await store.read("r"), await store.runs(), ran) == (*stored, [])
        assert (await before.resume("r", answers(paused), data=[])).status == "done"


async def test_a_run_that_has_reached_a_new_step_is_refused_by_the_graph_that_started_it():
    store = MemoryCheckpoints()
    async with app(seq(wait, a), store) as before, app(seq(wait, b, wait), store) as after:
        paused = await before.run("go", run_id="r")
        paused = await after.resume("r", answers(paused), data=[])
        with pytest.raises(CheckpointError, match="1:b is gone"):
            await before.resume("r", answers(paused), data=[])
