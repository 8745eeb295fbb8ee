"""A run that began with `data=`, which is never saved, and is continued without it."""

import pytest

from tests.models import calls_then_answers
from thena import Agent, Answer, App, CheckpointError, RunContext, as_tool, ask, loop, seq, tool
from thena.checkpoints import MemoryCheckpoints, saved_run
from thena.testing import call


@tool(approval=True)
def refund(ctx: RunContext) -> str:
    """Refund."""
    return f"refunded {ctx.data}"


@tool
def orders(ctx: RunContext) -> str:
    """List the orders."""
    return f"orders of {ctx.data}"


@tool(approval=True)
def restart() -> str:
    """Restart."""
    return "restarted"


def app_of(*steps):
    return App(seq(*steps), checkpoints=MemoryCheckpoints())


def clerk(one):
    arguments = {"prompt": "Go."} if one.name == "aide" else {}
    return loop(Agent("clerk", calls_then_answers(call(one.name, **arguments)), tools=[one]))


def told(result):
    return [message.content for message in result.history if message.role == "tool"]


async def test_an_approval_without_data_is_refused_and_the_run_stays_paused():
    async with app_of(clerk(refund)) as app:
        paused = await app.run("Go.", run_id="r", data="Ada")
        before, yes = await app.checkpoints.read("r"), {paused.pending[0].id: True}
        with pytest.raises(CheckpointError, match="began with data="):
            await app.resume("r", yes)
        assert await app.checkpoints.read("r") == before
        assert (await saved_run(app.checkpoints, "r")).status == "paused"
        assert told(await app.resume("r", yes, data="Ada")) == ["refunded Ada"]


@pytest.mark.parametrize("thread", [None, "t"])
async def test_no_tool_starts_without_the_data_that_it_could_read(thread):
    async with app_of(ask("Well?"), clerk(orders)) as app:
        paused = await app.run("Go.", run_id="r", thread=thread, data="Ada")
        with pytest.raises(CheckpointError, match="began with data="):
            await app.resume("r", {paused.pending[0].id: Answer("Yes.")})
        assert told(await app.resume("r", data="Ada")) == ["orders of Ada"]


async def test_a_step_of_a_resume_or_a_fork_never_takes_missing_data_for_none():
    def whose(ctx):
        return f"of {ctx.data}"

    async with app_of(ask("Well?"), whose) as app:
        paused = await app.run("Go.", run_id="r", data={})
        with pytest.raises(CheckpointError, match="began with data="):
            await app.start_resume("r", {paused.pending[0].id: Answer("Yes.")})
        assert (await app.resume("r", data=None)).output == "of None"
        with pytest.raises(CheckpointError, match="began with data="):
            await app.fork("r", at="seq/0:seq/1:whose")
        assert (await app.fork("r", at="seq/0:seq/1:whose", data="Bob")).output == "of Bob"


async def test_a_fork_begins_with_its_own_data():
    def first(ctx):
        return "first"

    async with app_of(first, ask("Well?"), lambda ctx: f"of {ctx.data}") as app:
        await app.run("Go.", run_id="r")
        paused = await app.fork("r", at="seq/0:seq/0:first", run_id="with", data="Ada")
        with pytest.raises(CheckpointError, match="began with data="):
            await app.resume("with", {paused.pending[0].id: Answer("Yes.")})
        paused = await app.fork("with", at="seq/0:seq/0:first", run_id="without", data=None)
        result = await app.resume("without", {paused.pending[0].id: Answer("Yes.")})
    assert result.output == "of None"


@pytest.mark.parametrize(
    ("one", "data", "decision", "result"),
    [
        (refund, None, True, "refunded None"),
        (refund, "Ada", False, "The call was denied"),
        (restart, "Ada", True, "restarted"),
        (as_tool(clerk(restart), "aide", "Helps."), "Ada", True, "done"),
    ],
)
async def test_a_resume_that_needs_no_data_takes_none(one, data, decision, result):
    async with app_of(clerk(one)) as app:
        paused = await app.run("Go.", data=data)
        [said] = told(await app.resume(paused.run_id, {paused.pending[0].id: decision}))
    assert said.startswith(result)
