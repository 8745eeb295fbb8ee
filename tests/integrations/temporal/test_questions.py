import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from tests.checkpoints.shop import process
from tests.models import Responder
from thena import (
    Agent,
    Answer,
    App,
    Approve,
    CheckpointError,
    DecisionError,
    Image,
    as_tool,
    ask,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import PostgresCheckpoints
from thena.testing import call

pytestmark = pytest.mark.real

PICTURE = Image.from_bytes(b"\x89PNG\r\n\x1a\n....")


@dataclass
class Even:
    """Its schema takes any integer, so only a worker can tell that one does not fit."""

    number: int
    divisor = 2

    def __post_init__(self):
        if self.number % self.divisor:
            raise ValueError("it is odd")


@tool(external=True)
def ask_user(question: str) -> str:
    """Ask the user."""


@tool(approval=True)
def refund(amount: int) -> str:
    """Pay back."""
    return f"Paid {amount}."


@tool
def wave() -> str:
    """Wave."""
    return "Waved."


def calling(name, calls, tools):
    """An agent that makes these calls, and answers with their results."""

    def reply(request):
        results = [one for one in request.messages if one.role == "tool"]
        return " | ".join(f"{one.content}{'*' * len(one.images)}" for one in results) or calls

    return loop(Agent(name, Responder(reply), tools=tools))


def desk(*added):
    expert = calling("expert", [call("ask_user", question="Which order?")], [ask_user, *added])
    consult = as_tool(expert, name="consult", description="Ask the expert.")
    calls = [call("consult", prompt="Help."), call("refund", amount=90)]
    survey = seq(ask("Happy?", output=bool), lambda ctx: ctx.data.append(ctx.output))
    return parallel(survey, calling("clerk", calls, [consult, refund, *added]))


@asynccontextmanager
async def serving(fleet, graph, **options):
    app = App(graph, checkpoints=fleet.checkpoints)
    async with app, fleet.worker({"desk": app}, **options):
        yield


async def paused(fleet):
    run = await fleet.wait(await fleet.submit("desk", "Hello."))
    return run.run_id, *(call.id for call in run.pending)


def decide_elsewhere(pipe, address, task_queue, dsn, run_id):
    """A client that has no graph."""
    from temporalio.client import Client

    from thena.integrations.temporal import Fleet

    async def main():
        fleet = Fleet(
            await Client.connect(address), PostgresCheckpoints(dsn), task_queue=task_queue
        )
        by_name = {
            "ask": Answer(True),
            "ask_user": Answer("1042"),
            "refund": Approve({"amount": 5}),
        }
        await fleet.decide(
            run_id, {one.id: by_name[one.name] for one in await fleet.pending(run_id)}
        )

    asyncio.run(main())
    pipe.send("decided")


async def test_questions_from_different_depths_are_answered_elsewhere_after_a_deploy(
    fleet, temporal, postgres
):
    async with serving(fleet, desk()):
        run_id, *calls = await paused(fleet)
    assert len(calls) == 3

    surveyed = []
    async with serving(fleet, desk(wave), data=lambda _: surveyed):
        with process(decide_elsewhere, temporal, fleet.task_queue, postgres, run_id) as (_, pipe):
            assert await asyncio.to_thread(pipe.recv) == "decided"
        run = await fleet.wait(run_id)

    assert (run.status, surveyed) == ("done", [True])
    assert run.text.startswith("1042 | Paid 5.")


async def test_a_decision_that_does_not_fit_is_refused_with_no_worker_up(fleet):
    async with serving(fleet, desk()):
        run_id, *_ = await paused(fleet)
    ids = {one.name: one.id for one in await fleet.pending(run_id)}

    for name, decision in [
        ("ask", Answer("perhaps")),
        ("ask", True),
        ("ask_user", True),
        ("ask_user", Answer("long " * 60_000)),
        ("refund", Approve({"amount": "all"})),
        ("refund", Approve({"amuont": 5})),
    ]:
        with pytest.raises(DecisionError, match="still paused"):
            await fleet.decide(run_id, {ids["refund"]: True, ids[name]: decision})
    assert len((await fleet.wait(run_id)).pending) == 3


async def test_a_value_that_only_the_worker_can_refuse_leaves_the_call_open(fleet):
    async with serving(fleet, ask("How many?", output=Even)):
        run_id, question = await paused(fleet)
        with pytest.raises(DecisionError, match="it is odd"):
            await fleet.decide(run_id, {question: Answer({"number": 3})})
        assert (await fleet.wait(run_id)).status == "paused"

        await fleet.decide(run_id, {question: Answer(Even(4))})
        assert (await fleet.wait(run_id)).output == {"number": 4}


async def test_a_decision_that_a_deploy_made_unfit_is_asked_for_again_and_no_other(
    fleet, monkeypatch
):
    graph = parallel(ask("Why?"), ask("How many?", output=Even))
    monkeypatch.setattr(Even, "divisor", 1)
    async with serving(fleet, graph):
        run_id, why, how_many = await paused(fleet)
    async with serving(fleet, graph, no_remote_activities=True):
        await fleet.decide(run_id, {how_many: Answer({"number": 3}), why: Answer("Because.")})

    monkeypatch.undo()
    async with serving(fleet, graph):
        assert [one.id for one in (await fleet.wait(run_id)).pending] == [how_many]
        await fleet.decide(run_id, {how_many: Answer({"number": 4})})
        assert (await fleet.wait(run_id)).output == {"number": 4}


async def test_of_simultaneous_answers_one_counts(fleet):
    async with serving(fleet, ask("How many?", output=int)):
        run_id, question = await paused(fleet)
        answers = [fleet.decide(run_id, {question: Answer(n)}) for n in range(5)]
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        run = await fleet.wait(run_id)

    assert sum(isinstance(outcome, CheckpointError) for outcome in outcomes) == 4
    assert run.output == outcomes.index(None)


async def test_an_answer_may_hold_a_picture(fleet):
    async with serving(fleet, calling("clerk", [call("ask_user", question="?")], [ask_user])):
        run_id, question = await paused(fleet)
        await fleet.decide(run_id, {question: Answer(["Here.", PICTURE])})
        assert (await fleet.wait(run_id)).text == "Here.*"
