"""Whatever waits for the outside: approvals with edits, external tools and `ask`."""

import asyncio
import datetime
from dataclasses import dataclass

import pydantic
import pytest

from tests.durable.resumes import resume
from tests.durable.stores import ListStore
from tests.models import add, assert_paired, calls_then_answers, forever
from thena import (
    Agent,
    Answer,
    App,
    Approve,
    DecisionError,
    DefinitionError,
    Plugin,
    ToolResult,
    as_tool,
    ask,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import MemoryCheckpoints, saved_run, saved_thread
from thena.events import NodeFinished
from thena.testing import call


@tool(external=True)
def ask_user(question: str) -> str:
    """Ask the user."""
    raise AssertionError("An external tool never runs.")


class Note(pydantic.BaseModel):
    text: str

    @pydantic.field_validator("text")
    @classmethod
    def is_polite(cls, text):
        if "fool" in text:
            raise ValueError("be polite")
        return text


def clerk(*, dynamic=False, **options):
    paid = []

    @tool(approval=True)
    async def refund(order: int, amount: int, note: Note | None = None) -> str:
        paid.append((order, amount))
        return "Paid."

    model = calls_then_answers(call("refund", order=7, amount=500))
    tools = (lambda ctx: [refund]) if dynamic else [refund]
    return loop(Agent("clerk", model, tools=tools, **options)), paid, model


def asker(name="asker"):
    model = calls_then_answers(call("ask_user", question="Which order?"))
    return loop(Agent(name, model, tools=[ask_user]))


async def paused(graph):
    store = ListStore()
    result = await run(graph, "go", checkpoints=store, run_id="r")
    assert result.status == "paused"
    assert (await saved_run(store, "r")).pending == result.pending
    return store, result.pending


@pytest.mark.parametrize("dynamic", [False, True])
async def test_an_edit_runs_and_everyone_learns_what_ran(dynamic):
    seen, events = [], []
    graph, paid, model = clerk(
        dynamic=dynamic,
        before_tool=lambda call, ctx: seen.append(call.arguments["amount"]),
        after_tool=lambda call, result, ctx: f"Paid {call.arguments['amount']}.",
    )
    store, [pending] = await paused(graph)
    listener = Plugin("listener", on_event=events.append)
    edit = {pending.id: Approve({"amount": 50 if dynamic else "50"})}
    result = await resume(graph, store.entries, edit, plugins=[listener])

    assert (result.status, paid, seen) == ("done", [(7, 50)], [500, 50])
    asked, told = model.requests[-1].messages[-2:]
    assert asked.tool_calls[0].arguments == {"order": 7, "amount": 50, "note": None}
    assert told.content.startswith("Paid 50.") and "A person changed" in told.content
    assert result.history[1:3] == [asked, told]
    [node] = (one for one in events if isinstance(one, NodeFinished) and one.kind == "tool")
    assert (node.data["arguments"]["amount"], node.data["approved"]) == (50, True)


async def test_an_edit_holds_from_every_later_save():
    graph, paid, _ = clerk()
    store, [pending] = await paused(graph)
    start = len(store.entries)
    async with App(graph, checkpoints=store) as app:
        await app.resume("r", {pending.id: Approve({"amount": 50})})
    for point in range(start + 1, len(store.entries)):
        result = await resume(graph, store.entries[:point])
        assert result.history[1].tool_calls[0].arguments["amount"] == 50
    assert set(paid) == {(7, 50)}


async def test_a_hook_that_answers_an_edited_call_is_not_taken_to_answer_the_first():
    def cached(call, ctx):
        return ToolResult("Paid before.") if call.arguments["amount"] == 7 else None

    graph, paid, _ = clerk(before_tool=cached)
    store, [pending] = await paused(graph)
    result = await resume(graph, store.entries, {pending.id: Approve({"amount": 7})})
    assert (paid, result.history[1].tool_calls[0].arguments["amount"]) == ([], 7)
    assert result.history[2].content.startswith("Paid before.\n\nA person changed")


async def test_a_hook_may_refuse_an_edit():
    def cap(call, ctx):
        return ToolResult("Too much.", is_error=True) if call.arguments["amount"] > 500 else None

    graph, paid, _ = clerk(before_tool=cap)
    store, [pending] = await paused(graph)
    result = await resume(graph, store.entries, {pending.id: Approve({"amount": 501})})
    assert (paid, result.history[2].content) == ([], "Too much.")


@pytest.mark.parametrize(
    ("decision", "read"),
    [
        (Answer("Order 1042"), "Order 1042"),
        (Answer({"order": 1042}), '{"order":1042}'),
        (Answer(ToolResult("No idea.", is_error=True)), "No idea."),
        ("The user left.", "The call was denied, and was not run. The user left."),
    ],
)
async def test_an_external_tool_takes_its_result_from_the_decision(decision, read):
    store, [pending] = await paused(asker())
    assert (pending.name, pending.arguments) == ("ask_user", {"question": "Which order?"})
    result = await resume(asker(), store.entries, {pending.id: decision})
    assert (result.status, result.history[2].content, result.usage.tool_calls) == ("done", read, 0)


async def test_an_answer_stands_in_for_a_tool_that_needs_approval():
    graph, paid, _ = clerk()
    store, [pending] = await paused(graph)
    result = await resume(graph, store.entries, {pending.id: Answer("Paid by hand.")})
    assert (paid, result.history[2].content) == ([], "Paid by hand.")


@dataclass
class Slot:
    day: datetime.date


@pytest.mark.parametrize("given", [Slot(datetime.date(2027, 1, 2)), {"day": "2027-01-02"}])
async def test_the_answer_to_ask_is_the_typed_output(given):
    asked = []

    def question(ctx):
        asked.append(ctx.output)
        return f"When is {ctx.output}?"

    graph = seq(lambda ctx: "the party", ask(question, output=Slot), lambda ctx: None)
    store, [pending] = await paused(graph)
    assert (pending.name, pending.arguments) == ("ask", {"question": "When is the party?"})
    start = len(store.entries)
    async with App(graph, checkpoints=store) as app:
        assert (await app.resume("r")).pending == [pending]
        await app.resume("r", {pending.id: Answer(given)})
    for point in range(start + 2, len(store.entries)):
        assert (await resume(graph, store.entries[:point])).output == Slot(
            datetime.date(2027, 1, 2)
        )
    assert (await saved_run(store, "r")).output == {"day": "2027-01-02"}
    assert asked == ["the party"]


async def test_a_false_answer_is_an_answer():
    graph = seq(lambda ctx: "draft", ask("Publish?", output=bool))
    store, [pending] = await paused(graph)
    assert (await resume(graph, store.entries, {pending.id: Answer(False)})).output is False


async def test_questions_from_every_depth_wait_together():
    boss = Agent(
        "boss",
        calls_then_answers(call("help", prompt="go"), call("add", a=1, b=2)),
        tools=[add, as_tool(seq(asker(), ask("Sure?")), "help", "Help.")],
    )
    graph = parallel(loop(boss), each(lambda ctx: ["x", "y"], ask("Name?")))
    store, pending = await paused(graph)
    assert [one.name for one in pending] == ["ask_user", "ask", "ask"]
    async with App(graph, checkpoints=store) as app:
        result = await app.resume("r", {one.id: Answer(f"n{n}") for n, one in enumerate(pending)})
        assert [one.arguments for one in result.pending] == [{"question": "Sure?"}]
        result = await app.resume("r", {result.pending[0].id: Answer("Yes.")})
    assert (result.output, result.history[2].content) == (["n1", "n2"], "Yes.")
    assert_paired(result.history)


MISFITS = [
    ("refund", Approve({"amount": "a lot"})),
    ("refund", Approve({"bonus": 1})),
    ("refund", Approve({"note": {"text": "you fool"}})),
    ("refund", Approve({"amount": object()})),
    ("refund", Answer(object())),
    ("ask_user", True),
    ("ask_user", Approve({})),
    ("ask", Answer("perhaps")),
    ("ask", True),
    ("ask", "no"),
]


@pytest.mark.parametrize(("name", "decision"), MISFITS)
async def test_a_decision_that_does_not_fit_changes_nothing(name, decision):
    refunding, paid, _ = clerk()
    graph = parallel(refunding, asker(), ask("Publish?", output=bool))
    store, pending = await paused(graph)
    fitting = {"refund": True, "ask_user": Answer("7"), "ask": Answer(True)}
    before = store.entries.copy()
    async with App(graph, checkpoints=store) as app:
        wrong = {one.id: (fitting | {name: decision})[one.name] for one in pending}
        with pytest.raises(DecisionError, match=f"'{name}'.*still paused"):
            await app.resume("r", wrong)
        assert (store.entries, store.status, store.owner, paid) == (before, "paused", None, [])
        assert (await app.resume("r", {c.id: fitting[c.name] for c in pending})).output is True


@pytest.mark.parametrize("edit", [{"amount": "a lot"}, {"bonus": 1}])
async def test_an_edit_of_a_tool_from_a_function_is_checked_by_its_schema(edit):
    graph, _, _ = clerk(dynamic=True)
    store, [pending] = await paused(graph)
    with pytest.raises(DecisionError):
        await resume(graph, store.entries, {pending.id: Approve(edit)})


async def test_waiting_needs_checkpoints_and_a_caller_that_can_be_resumed():
    for graph in (asker(), ask("Well?")):
        with pytest.raises(DefinitionError, match="checkpoints="):
            App(graph)
        with pytest.raises(DefinitionError, match=r"inside ctx\.run"):
            await run(lambda ctx, graph=graph: ctx.run(graph, "go"), "go", checkpoints=ListStore())
    with pytest.raises(DefinitionError, match="checkpoints="):
        await run(clerk(dynamic=True)[0], "go")


async def test_an_edit_that_changes_nothing_is_a_plain_approval():
    graph, paid, _ = clerk()
    store, [pending] = await paused(graph)
    result = await resume(graph, store.entries, {pending.id: Approve(pending.arguments)})
    assert (paid, result.history[2].content) == ([(7, 500)], "Paid.")


async def test_an_edited_call_that_is_cut_short_is_kept_as_it_ran():
    paying = asyncio.Event()

    @tool(approval=True)
    async def refund(amount: int) -> str:
        paying.set()
        await forever()

    graph = Agent("clerk", calls_then_answers(call("refund", amount=500)), tools=[refund])
    store, [pending] = await paused(graph)
    async with App(graph, checkpoints=store) as app:
        running = app.start_resume("r", {pending.id: Approve({"amount": 50})})
        await paying.wait()
        running.stop()
        _, asked, told = (await running).history
    assert asked.tool_calls[0].arguments == {"amount": 50}
    assert told.is_error and "unknown" in told.content and '{"amount":50}' in told.content


async def test_a_thread_learns_the_edit_of_a_call_that_was_interrupted():
    began = asyncio.Event()

    @tool(approval=True)
    async def refund(amount: int) -> str:
        began.set()
        await forever()

    store, model = MemoryCheckpoints(), calls_then_answers(call("refund", amount=500))
    async with App(loop(Agent("a", model, tools=[refund])), checkpoints=store) as app:
        result = await app.run("go", thread="ada")
        async with app.start_resume(result.run_id, {result.pending[0].id: Approve({"amount": 50})}):
            await began.wait()
    asked, told = (await saved_thread(store, "ada")).history[1:]
    assert (asked.tool_calls[0].arguments, "unknown" in told.content) == ({"amount": 50}, True)
