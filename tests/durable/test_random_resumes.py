"""Random graphs, resumed from every saved point, end as the unbroken run does and repeat nothing.

Set THENA_SEEDS=200 to try more graphs than the fast suite has time for.
"""

import os
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from random import Random

import pytest

from tests.durable.cast import Cast, Desk, lane
from tests.durable.witness import Witness, assert_same_end
from thena import App, Budget, FatalToolError, Workflow, branch, each, loop, parallel, seq

SEEDS = int(os.environ.get("THENA_SEEDS", "10"))
LEAVES = ["step", "worker", "hooked", "noter", "grader", "summary"]
NESTINGS = ["seq", "parallel", "loop", "exhausted", "branch", "each", "rows", "own", "boss", "run"]
HOOKS = ["before_prompt", "before_tool", "approval", "after_tool", "after_response"]
LOOP_HOOKS = ["until", "on_exhausted", "select", "items"]


class Builder:
    """Makes a graph from a seed. Each method is a kind of step, and `inner()` makes its parts."""

    def __init__(self, cast, seed, leaves=LEAVES, nestings=NESTINGS):
        self.cast, self.random, self.numbers = cast, Random(seed), count()
        self.leaves, self.nestings = leaves, nestings
        # The top of each graph takes the kinds in turn, so that a few seeds meet them all.
        self.top = nestings[seed % len(nestings)]

    def graph(self):
        steps = self.build(2, kind=self.top), self.build(0), self.cast.step("last")
        return Workflow("all", seq(*steps), state=Desk)

    def build(self, depth, *, kind=None, can_pause=True, is_branch=False):
        kind = kind or self.random.choice([*self.leaves, *(self.nestings if depth else ())])
        name = f"{kind}{next(self.numbers)}"
        if kind in self.leaves:
            return self.leaf(kind, name, can_pause, is_branch)
        inner = partial(self.build, depth - 1, can_pause=can_pause, is_branch=is_branch)
        return self.nesting(kind, name, inner)

    def leaf(self, kind, name, can_pause, is_branch):
        cast, random = self.cast, self.random
        payment = random.choice([10, 20, 30, 90] if can_pause else [1])
        calls = random.sample(["look", "send", payment], random.randint(1, 3))
        match kind:
            case "worker" | "hooked":
                return cast.worker(name, *calls, hooks=kind == "hooked")
            case "noter":
                return cast.worker(name, output_to="memory")
            case "grader":
                return seq(cast.grader(name), cast.step(name, lambda ctx: raise_score(ctx.output)))
            case "summary" if not is_branch:
                return cast.summary(name)
            case "equal_outputs":  # 1 == True, so only their types tell them apart.
                return seq(*(parallel(cast.step(name, lambda _, v=v: v)) for v in (1, True)))
            case "edited_outputs":
                edit = cast.step(name, lambda ctx: raise_score(ctx.outputs[0]))
                both = parallel(cast.grader(name), cast.step(name, lambda _: name))
                return seq(both, cast.step(name), edit)
            case "empty_items":
                fill = cast.step(name, lambda ctx: ctx.item.update({f"{len(ctx.item)}": name}))
                return each(partial(sheets, name), seq(fill, fill), concurrency=1)
        return cast.step(
            name, random.choice([lambda ctx: None, lambda ctx: (name, [ctx.iteration])])
        )

    def nesting(self, kind, name, inner):
        cast, hook = self.cast, self.cast.hook
        match kind:
            case "seq":
                return seq(inner(), inner())
            case "parallel":
                return parallel(*(inner(is_branch=True) for _ in range(3)))
            case "loop":
                return loop(inner(), until=hook("until", name, lambda ctx: ctx.iteration == 2))
            case "exhausted":
                hooks = {kind: hook(kind, name) for kind in ("until", "on_exhausted")}
                return seq(
                    loop(inner(), max_iterations=2, **hooks), cast.step(name, lambda _: name)
                )
            case "branch":
                select = hook("select", name, lambda ctx: len(ctx.memory) % 2)
                return branch(select, {0: inner()}, default=inner())
            case "each":
                items = hook("items", name, lambda ctx: [f"{lane(ctx)} {n}" for n in range(3)])
                return each(items, inner(is_branch=False), concurrency=2)
            case "rows":
                return cast.over_rows(name, inner(is_branch=False), count=2)
            case "own":
                return cast.own(name, inner())
            case "boss":
                return cast.boss(name, inner(is_branch=False), "send")
            case "run":
                runs = [cast.own(name, inner(can_pause=False, is_branch=False)) for _ in range(2)]
                return cast.caller(name, *((step, None) for step in runs))
            case "run_beside":
                caller = cast.caller(name, (cast.own(name, cast.worker(name)), None))
                return parallel(caller, *(cast.worker(f"{name}_{n}", "look") for n in range(2)))


def raise_score(grade):
    grade.score += 1


def sheets(name, ctx):
    return ctx.state.sheets.setdefault(f"{name} {lane(ctx)}", [{}, {}])


@asynccontextmanager
async def unbroken(seed, eager=(), **kinds):
    """Run a graph to its end. Gives its witness, and a check of any other way through it."""
    witness = Witness()
    graph = Builder(Cast(witness, eager), seed, **kinds).graph()
    async with App(graph, checkpoints=witness) as app:
        right = await witness.finish(app)
        requests = dict(witness.requests)
        assert right.status == "done"

        async def check(saves, *, budgets=(), failing=(), **allowed):
            witness.rewind(saves)
            # Nothing else ends a run from inside a sub-agent.
            witness.failures = {name: FatalToolError("Broken.") for name in failing}
            try:
                end = await witness.finish(app, budgets)
                assert_same_end(end, right, witness.requests, requests, **allowed)
            except Exception as error:
                error.add_note(f"Seed {seed}, from {len(saves)} saves, failing in {failing}")
                raise

        yield witness.saves, right, check


async def resume_from_every_save(seed, **options):
    async with unbroken(seed, **options) as (saves, _, check):
        for point in range(1, len(saves)):
            await check(saves[:point])


async def fail_and_resume(seed, kinds, **options):
    """Have work of these kinds fail once, in up to five places, with its siblings cancelled."""
    async with unbroken(seed, **options) as (_, right, check):
        names = sorted({name for name in right.began if name.split()[0] in kinds})
        failing = Random(seed).sample(names, min(5, len(names)))
        await check([], failing=failing, may_lose=True, spare_tools=right.usage["tool_calls"])


async def resume_after_each_call(seed, **options):
    async with unbroken(seed, **options) as (_, _, check):
        for limit in ("max_chat_calls", "max_tool_calls"):
            await check([], budgets=(Budget(**{limit: most}) for most in count()))


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_every_saved_point_leads_to_the_same_end(seed):
    await resume_from_every_save(seed)


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_run_that_fails_again_and_again_comes_to_the_same_end(seed):
    await fail_and_resume(seed, ["chat", "step", *HOOKS, *LOOP_HOOKS])


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_run_that_is_given_one_call_at_a_time_comes_to_the_same_end(seed):
    await resume_after_each_call(seed, nestings=[kind for kind in NESTINGS if kind != "run"])


# Each of these has one test for all its seeds, since only some graphs meet its case.


async def test_a_step_that_ended_is_not_run_again_because_a_sibling_halted():
    for seed in range(SEEDS):
        await resume_after_each_call(seed, nestings=["run_beside", "run", "parallel", "each"])


@pytest.mark.parametrize(
    "eager", [["step"], [*HOOKS, *LOOP_HOOKS], ["look"]], ids=["steps", "hooks", "idempotent tools"]
)
async def test_a_change_made_before_an_await_counts_once_after_a_kill(eager):
    for seed in range(SEEDS // 2):
        await resume_from_every_save(
            seed, eager=eager, nestings=["parallel", "run", "rows", "each"]
        )


@pytest.mark.parametrize("eager", [["step"], [*HOOKS, *LOOP_HOOKS]], ids=["steps", "hooks"])
async def test_a_change_made_before_a_failure_counts_once(eager):
    for seed in range(SEEDS):
        await fail_and_resume(seed, eager, eager=eager)


@pytest.mark.parametrize("leaf", ["equal_outputs", "edited_outputs", "empty_items"])
async def test_outputs_and_items_keep_their_types_and_their_edits(leaf):
    for seed in range(SEEDS // 4):
        await resume_from_every_save(seed, leaves=[leaf], nestings=["seq", "own"])
