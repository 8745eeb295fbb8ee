"""Never run, only type-checked. Each `type: ignore` is a mistake that the checker must catch."""

from dataclasses import dataclass
from typing import Any, assert_type

from thena import (
    Agent,
    App,
    RunContext,
    Workflow,
    branch,
    each,
    loop,
    parallel,
    run,
    run_sync,
    seq,
    tool,
)
from thena.testing import Scripted


@dataclass
class Review:
    approved: bool = False


@dataclass
class Other:
    count: int = 0


@tool
def read_file(path: str, ctx: RunContext[Review, str]) -> str:
    return ctx.data + path


def note_verdict(response: str, ctx: RunContext[Review]) -> None:
    ctx.state.approved = response.startswith("APPROVED")


def count(ctx: RunContext[Other]) -> None:
    ctx.state.count += 1


model = Scripted()
reader = Agent("reader", model, tools=[read_file])
reviewer = Agent("reviewer", model, after_response=note_verdict)
counter = Workflow("counter", count, state=Other)

review = Workflow(
    "review",
    seq(reader, counter, loop(loop(reader), reviewer, until=lambda ctx: ctx.state.approved)),
    state=Review,
)
routed = Workflow(
    "routed",
    branch(lambda ctx: ctx.state.approved, {True: parallel(reader, reviewer), False: reader}),
    state=Review,
)

Workflow(
    "typo in until",
    seq(reader, loop(reader, reviewer, until=lambda ctx: ctx.state.aproved)),  # type: ignore[attr-defined]
    state=Review,
)
Workflow("typo in items", each(lambda ctx: ctx.state.files, reader), state=Review)  # type: ignore[attr-defined]
Workflow("another state", seq(reviewer), state=Other)  # type: ignore[arg-type]


async def results_are_typed(ctx: RunContext[Review, str]) -> None:
    async with App(review, log=True, report="report") as app:
        result = await app.run("Review src/", memory=["user: 123"])
        assert_type(result.state.approved, bool)
        assert_type((await app.start("go")).state, Review)
        assert_type(result.output_as(Other), Other)
        await app.run("go", memory="user: 123")  # type: ignore[arg-type]
        await app.run("go", state=Other())  # type: ignore[arg-type]
    assert_type((await run(review, "go", log=True)).state, Review)
    assert_type(run_sync(review, "go").state, Review)
    assert_type((await App(loop(reader)).run("go")).state, Any)
    assert_type((await ctx.run(counter, "go")).state, Other)
    assert_type(read_file("a.py", ctx), str)
