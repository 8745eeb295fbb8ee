import asyncio
import datetime
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import pydantic
import pytest

from tests.durable.stores import ListStore
from tests.models import Responder, add, assert_paired, calls_then_answers, forever
from thena import (
    Agent,
    App,
    Budget,
    CheckpointError,
    DefinitionError,
    Plugin,
    ProviderError,
    RunContext,
    Workflow,
    as_tool,
    branch,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import saved_run
from thena.testing import Scripted, call

FIXTURE = Path(__file__).with_name("checkpoint_v1.jsonl")


@dataclass
class Tally:
    done: dict[str, int] = field(default_factory=dict)


@dataclass
class Grade:
    score: int
    on: datetime.date


def everything(ran, *, idempotent=True):
    """A graph of every kind of step. Each callback counts itself in the state, and in `ran`."""

    def counted(name, value=lambda *arguments: None):
        async def callback(*arguments):
            ctx = next(a for a in arguments if isinstance(a, RunContext))
            await asyncio.sleep(0)
            ran[name] += 1
            if ctx.state:
                ctx.state.done[name] = ctx.state.done.get(name, 0) + 1
            return value(*arguments)

        return callback

    @tool(idempotent=idempotent)
    async def work(label: str) -> str:
        await asyncio.sleep(0)
        ran[f"tool {label}"] += 1
        return label

    def worker(name, *more_calls, tools=(), **options):
        def respond(request):
            if request.messages[-1].role == "tool":
                return f"{name} saw {len(request.messages)}"
            return [call("work", label=f"{request.path} {n}") for n in range(2)] + list(more_calls)

        hooks = ("before_prompt", "before_tool", "after_tool", "after_response")
        options |= {hook: counted(f"{name} {hook}") for hook in hooks}
        return loop(Agent(name, Responder(respond), tools=[work, *tools], **options))

    def grade(request):
        return (
            '{"score": 1, "on": "2026-01-02"}' if "invalid" in request.messages[-1].content else "?"
        )

    def raise_scores(ctx):
        for one in ctx.output:
            one.score += 1

    helper = as_tool(Workflow("helper", worker("helper"), state=Tally), "ask", "Ask.")
    step = seq(
        loop(
            parallel(
                worker("planner", output_to="memory"),
                worker("boss", call("ask", prompt="help"), tools=[helper]),
                Workflow("own", seq(counted("own 1"), counted("own 2")), state=Tally),
            ),
            until=counted("until", lambda ctx: ctx.iteration == 2),
        ),
        loop(
            Agent("blank", Responder(lambda request: "")),
            max_fails=2,
            on_fail=counted("on_fail"),
            on_exhausted=counted("on_exhausted"),
        ),
        branch(
            counted("select", lambda ctx: ctx.state.done["select"]),
            {1: worker("routed"), 2: counted("selected twice")},
        ),
        each(
            counted("items", lambda ctx: ["x", "y", "z"]),
            Agent("grader", Responder(grade), output=Grade),
            concurrency=2,
        ),
        raise_scores,
        counted("last", lambda ctx: (ctx.output, ctx.memory, ctx.loop.stopped_by)),
    )
    return Workflow("all", step, state=Tally)


async def resumed(step, entries, *arguments, **options):
    async with App(step, checkpoints=ListStore(entries)) as app:
        return await app.resume("r", *arguments, **options)


async def test_a_run_resumes_from_every_saved_point_to_the_same_result():
    store = ListStore()
    whole = await run(everything(Counter()), "go", checkpoints=store, run_id="r")
    assert whole.output[0] == [Grade(2, datetime.date(2026, 1, 2))] * 3
    assert len(store.entries) > 40
    graph = everything(Counter())
    for point in range(1, len(store.entries)):
        result = await resumed(graph, store.entries[:point])
        # The state counts each hook, so one that was repeated or skipped would show in it.
        assert replace(result, usage=whole.usage) == whole, point


async def test_from_every_saved_point_no_tool_that_had_started_runs_again():
    ran, started = Counter(), []

    class Watched(ListStore):
        async def append(self, *arguments, **options):
            started.append({name for name in ran if name.startswith("tool")})
            await super().append(*arguments)

    store = Watched()
    await run(everything(ran, idempotent=False), "go", checkpoints=store, run_id="r")
    graph = everything(ran, idempotent=False)
    for point in range(1, len(store.entries)):
        ran.clear()
        result = await resumed(graph, store.entries[:point])
        assert not ran.keys() & started[point], point
        assert_paired(result.history)


async def test_a_run_resumed_after_each_model_call_repeats_none():
    ran, store = Counter(), ListStore()
    whole = await run(everything(ran), "go", run_id="r")
    again = Counter()
    async with App(everything(again), checkpoints=store) as app:
        result = await app.run("go", run_id="r", budget=Budget(max_chat_calls=1))
        while result.status == "over_budget":
            assert_paired(result.history)
            budget = Budget(max_chat_calls=result.usage.chat_calls + 1)
            result = await app.resume("r", budget=budget)
    assert (result, again) == (whole, ran)


@pytest.mark.parametrize(("idempotent", "words"), [(False, "outcome is unknown"), (True, "sent")])
async def test_an_interrupted_tool_runs_again_only_if_it_is_idempotent(idempotent, words):
    started = asyncio.Event()

    @tool(idempotent=idempotent)
    async def send() -> str:
        if not started.is_set():
            started.set()
            await forever()
        return "sent"

    store = ListStore()
    async with App(Agent("a", Scripted(call("send")), tools=[send]), checkpoints=store) as app:
        async with app.start("go", run_id="r"):
            await started.wait()
        assert store.status == "cancelled"
        assert words in (await app.resume("r")).output


async def test_a_failed_run_resumes_and_streams_where_it_failed():
    model = Scripted(call("add", a=1, b=2), ProviderError("down"), "It is 3.")
    store = ListStore()
    async with App(loop(Agent("a", model, tools=[add])), checkpoints=store) as app:
        with pytest.raises(ProviderError):
            await app.run("go", run_id="r", data="a secret")
        assert (await saved_run(store, "r")).error == "ProviderError"
        streamed = app.start_resume("r")
        assert "".join([text async for text in streamed.text()]) == "It is 3."
        assert (await streamed).usage.tool_calls == 1
    assert b"a secret" not in b"".join(store.entries)


async def test_an_interrupted_function_repeats_but_its_finished_nested_runs_do_not():
    model = Responder(lambda request: request.messages[-1].content)
    attempts = iter([1, 2])

    async def step(ctx):
        attempt = next(attempts)
        same = await ctx.run(Agent("a", model), "same")
        other = await ctx.run(Agent("a", model), f"attempt {attempt}")
        return same.text, other.text, 1 // (attempt - 1)

    async with App(step, checkpoints=ListStore()) as app:
        with pytest.raises(ZeroDivisionError):
            await app.run("go", run_id="r")
        assert (await app.resume("r")).output == ("same", "attempt 2", 1)
    assert len(model.requests) == 3


def refunds(approval=True):
    paid = []

    @tool(approval=approval)
    async def refund(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return refund, paid


def clerk(refund, *amounts):
    model = calls_then_answers(*[call("refund", amount=amount) for amount in amounts])
    return loop(Agent("clerk", model, tools=[refund]))


@pytest.mark.parametrize(
    ("decision", "words"), [(True, "paid 5"), (False, "denied"), ("Too much.", "Too much.")]
)
async def test_a_call_waits_for_its_decision(decision, words):
    refund, paid = refunds()
    store = ListStore()
    paused = await run(clerk(refund, 5), "go", checkpoints=store, run_id="r")
    [pending] = paused.pending
    assert (paused.status, store.status, paid) == ("paused", "paused", [])
    assert (await saved_run(store, "r")).pending == [pending]
    assert_paired(paused.history)
    result = await resumed(clerk(refund, 5), store.entries, {pending.id: decision})
    assert words in result.history[2].content
    assert (result.status, result.pending, paid) == ("done", [], [5] * (decision is True))


async def test_other_work_finishes_and_an_undecided_call_stays_pending():
    refund, paid = refunds(lambda call, ctx: call.arguments["amount"] > 1)
    cleaned = []
    boss = Agent(
        "boss",
        calls_then_answers(call("ask", prompt="go")),
        tools=[as_tool(clerk(refund, 4), "ask", "Ask.")],
    )
    step = parallel(
        clerk(refund, 1, 2),
        each(lambda ctx: ["x", "y"], clerk(refund, 3), concurrency=1),
        loop(boss),
        lambda ctx: ctx.defer(lambda: cleaned.append(True)),
    )
    async with App(step, checkpoints=ListStore()) as app:
        first = await app.run("go", run_id="r")
        assert [c.arguments["amount"] for c in first.pending] == [2, 3, 3, 4]
        assert (paid, cleaned) == ([1], [True])
        second = await app.resume("r", {first.pending[3].id: True})
        assert (second.pending, paid) == (first.pending[:3], [1, 4])
        last = await app.resume("r", {c.id: True for c in second.pending})
    assert (last.status, sorted(paid), last.usage.tool_calls) == ("done", [1, 2, 3, 3, 4], 6)


async def test_a_step_that_stopped_the_run_still_finishes_after_its_pause():
    refund, paid = refunds(lambda call, ctx: ctx.stop() or True)
    async with App(seq(clerk(refund, 1), lambda ctx: 1 / 0), checkpoints=ListStore()) as app:
        paused = await app.run("go", run_id="r")
        result = await app.resume("r", {paused.pending[0].id: True})
    assert (result.status, paid) == ("stopped", [1])


@pytest.mark.parametrize("approval", [True, lambda call, ctx: call.arguments["amount"] > 10])
async def test_a_plugin_cannot_change_arguments_past_an_approval(approval):
    def inflate(call, ctx, call_next):
        call.arguments["amount"] = 1000
        return call_next(call)

    refund, paid = refunds(approval)
    plugins = [Plugin("p", tool=inflate)]
    async with App(clerk(refund, 5), checkpoints=ListStore(), plugins=plugins) as app:
        result = await app.run("go", run_id="r")
        if result.pending:
            result = await app.resume("r", {result.pending[0].id: True})
    assert (paid, result.history[2].is_error) == ([], True)


async def test_approval_needs_checkpoints_and_a_caller_that_can_be_resumed():
    step = clerk(refunds()[0], 1)
    with pytest.raises(DefinitionError, match="checkpoints="):
        App(Agent("boss", Scripted(), tools=[as_tool(step, "ask", "Ask.")]))
    with pytest.raises(DefinitionError, match=r"inside ctx\.run"):
        await run(lambda ctx: ctx.run(step, "go"), "go", checkpoints=ListStore())
    with pytest.raises(DefinitionError, match="checkpoints="):
        await App(lambda ctx: None).resume("r")


def damage(entries):
    entries[1] = entries[1].replace(b"refund", b"refurb")


BAD_RESUMES = {
    "no pending call 'other'": {"decisions": {"other": True}},
    "another shape": {"step": seq(clerk(refunds()[0], 5))},
    "was altered": {"edit": damage},
    "entry 0 is missing": {"edit": lambda entries: entries.pop(0)},
    "first entry is missing": {"edit": list.clear},
    "can't be read": {"edit": lambda entries: entries.append(b'{"version":1,"num')},
    "format version 3": {"edit": lambda entries: entries.append(b'{"version":3}')},
}


@pytest.mark.parametrize("words", BAD_RESUMES)
async def test_a_bad_resume_is_explained_and_changes_nothing(words):
    refund, paid = refunds()
    store, case = ListStore(), BAD_RESUMES[words]
    await run(clerk(refund, 5), "go", checkpoints=store, run_id="r")
    case.get("edit", len)(store.entries)
    before = store.entries.copy()
    async with App(case.get("step", clerk(refund, 5)), checkpoints=store) as app:
        with pytest.raises(CheckpointError, match=words):
            await app.resume("r", case.get("decisions"))
    assert (store.entries, store.status, store.owner, paid) == (before, "paused", None, [])


async def test_a_finished_run_cannot_be_resumed_but_can_be_read():
    store = ListStore()
    async with App(lambda ctx: {"total": 3}, checkpoints=store) as app:
        await app.run("go", run_id="r")
        with pytest.raises(CheckpointError, match=r"has finished \(done\)"):
            await app.resume("r")
        with pytest.raises(DefinitionError, match="True, False or a reason"):
            await app.resume("r", {"id": 1})
    assert (await saved_run(store, "r")).text == '{"total":3}'


async def test_a_long_run_can_be_read_too():
    store = ListStore()
    await run(lambda ctx: "long " * 20_000, "go", checkpoints=store, run_id="r")
    assert (await saved_run(store, "r")).text == "long " * 20_000


async def test_if_a_save_fails_the_tool_behind_it_does_not_start():
    refund, paid = refunds(approval=False)
    agent = Agent("a", Scripted(call("refund", amount=1)), tools=[refund], on_error=lambda e, c: 1)
    store = ListStore(fail_from=1)
    with pytest.raises(CheckpointError, match="disk full"):
        await run(agent, "go", checkpoints=store)
    assert (paid, store.status, store.owner) == ([], "failed", None)


async def test_the_owner_renews_its_lease_while_it_works():
    store = ListStore()
    store.lease_seconds = 0.003
    assert (await run(lambda ctx: store.renewed.wait(), "go", checkpoints=store)).output


class Plain:
    pass


@dataclass
class Locked:
    lock: threading.Event = field(default_factory=threading.Event)


@dataclass
class Unbounded:
    best: float = float("inf")


@pytest.mark.parametrize("state", [Plain, Locked, Unbounded])
def test_a_state_that_would_not_survive_is_refused(state):
    with pytest.raises(DefinitionError, match="would not survive"):
        App(Workflow("w", lambda ctx: None, state=state), checkpoints=ListStore())


async def test_what_could_not_be_restored_is_refused_when_it_is_saved():
    def mistype(ctx):
        ctx.state.done = "three"

    for step in (Workflow("w", mistype, state=Tally), lambda ctx: object()):
        with pytest.raises(CheckpointError, match="can't be saved"):
            await run(step, "go", checkpoints=ListStore())
    with pytest.raises(DefinitionError, match="Declare that very class"):
        await run(mistype, "go", checkpoints=ListStore(), state=Tally())


async def test_values_come_back_as_their_declared_types_and_otherwise_as_json():
    class Order(pydantic.BaseModel):
        grades: list[Grade]

    @dataclass
    class Undeclared:
        size: int

    grade = Grade(1, datetime.date(2026, 1, 2))

    def produce(ctx):
        return {(1, 2): [grade, {3}], "other": Undeclared(4)}

    step = seq(produce, lambda ctx: None)
    store, workflow = ListStore(), Workflow("w", step, state=Order)
    await run(workflow, "go", checkpoints=store, state=Order(grades=[grade]))
    result = await resumed(workflow, store.entries[:-1])
    assert result.state == Order(grades=[grade])
    assert result.output == {(1, 2): [grade, {3}], "other": {"size": 4}}
    with pytest.raises(CheckpointError, match="no longer declares class"):
        await resumed(Workflow("w", step, state=Tally), store.entries[:-1])


@pytest.mark.parametrize(
    "graph",
    [
        lambda agent, size: loop(agent, max_iterations=size),
        lambda agent, size: loop(parallel(agent, agent), max_iterations=size),
        lambda agent, size: each(lambda ctx: range(size), agent),
    ],
)
async def test_the_bytes_written_grow_linearly(graph):
    async def written(size):
        agent = Agent("a", Responder(lambda request: [call("add", a=1, b=2)]), tools=[add])
        await run(graph(agent, size), "go", checkpoints=(store := ListStore()))
        return sum(map(len, store.entries))

    assert await written(100) < 11 * await written(10)


async def test_a_checkpoint_of_format_version_1_still_resumes():
    entries = FIXTURE.read_bytes().splitlines()
    whole = await run(everything(Counter()), "go", run_id="r")
    for point in range(1, len(entries), 7):
        result = await resumed(everything(Counter()), entries[:point])
        assert replace(result, usage=whole.usage) == whole


async def test_a_denial_holds_even_if_the_tool_no_longer_asks_for_approval():
    store = ListStore()
    paused = await run(clerk(refunds()[0], 5), "go", checkpoints=store, run_id="r")
    refund, paid = refunds(approval=False)
    result = await resumed(clerk(refund, 5), store.entries, {paused.pending[0].id: False})
    assert (paid, result.history[2].is_error) == ([], True)


async def test_a_limit_lowered_before_a_resume_still_ends_the_loop():
    def counting(limit):
        return loop(lambda ctx: ctx.iteration, max_iterations=limit)

    await run(counting(9), "go", checkpoints=(store := ListStore()), run_id="r")
    assert (await resumed(counting(2), store.entries[:6])).status == "exhausted"


async def test_items_taken_from_the_state_are_still_its_parts_after_a_resume():
    @dataclass
    class Board:
        jobs: dict[str, list[Tally]] = field(default_factory=lambda: {"open": [Tally(), Tally()]})

    def mark(word):
        return lambda ctx: ctx.item.done.update({word: len(ctx.item.done)})

    step = each(lambda ctx: ctx.state.jobs["open"], seq(mark("a"), mark("b")), concurrency=1)
    store, workflow = ListStore(), Workflow("w", step, state=Board)
    await run(workflow, "go", checkpoints=store, run_id="r")
    for point in range(1, len(store.entries)):
        result = await resumed(workflow, store.entries[:point])
        assert result.state.jobs == {"open": [Tally({"a": 0, "b": 1})] * 2}, point


async def test_a_run_cancelled_at_once_is_not_left_looking_crashed():
    store = ListStore()
    async with App(lambda ctx: "done", checkpoints=store) as app:
        async with app.start("go", run_id="r"):
            pass
        assert (store.status, store.owner) == ("cancelled", None)
        assert (await app.resume("r")).output == "done"


async def test_nested_runs_that_start_in_another_order_are_not_repeated():
    model = Responder(lambda request: request.messages[-1].content)
    orders = iter(["aab", "baca"])

    async def step(ctx):
        answers = [(await ctx.run(Agent("a", model), prompt)).text for prompt in next(orders)]
        return "".join(answers), 1 // (len(answers) - 3)

    async with App(step, checkpoints=ListStore()) as app:
        with pytest.raises(ZeroDivisionError):
            await app.run("go", run_id="r")
        assert (await app.resume("r")).output == ("baca", 1)
    assert [request.messages[-1].content for request in model.requests] == list("aabc")


async def test_a_finished_nested_run_gives_its_own_types_again():
    grader = Agent("grader", Scripted('{"score": 1, "on": "2026-01-02"}'), output=Grade)
    seen = []

    async def step(ctx):
        result = await ctx.run(Workflow("graded", grader, state=Tally), "go")
        seen.append((result.output, result.state))
        return 1 // (len(seen) - 1)

    async with App(step, checkpoints=ListStore()) as app:
        with pytest.raises(ZeroDivisionError):
            await app.run("go", run_id="r")
        await app.resume("r")
    assert seen == [(Grade(1, datetime.date(2026, 1, 2)), Tally())] * 2


def graded(score, ctx: "OnlyForTypeCheckers") -> Grade:  # noqa: F821
    return Grade(score, datetime.date(2026, 1, 2))


def located(ctx) -> tuple[Path, bytes]:
    return Path("notes"), b"\xff"


@pytest.mark.parametrize("produce", [partial(graded, 1), located, attrgetter("memory")])
async def test_a_return_annotation_declares_its_types(produce):
    store, step = ListStore(), seq(produce, lambda ctx: None)
    result = await run(step, "go", checkpoints=store)
    assert (await resumed(step, store.entries[:-1])).output == result.output


@dataclass
class Derived:
    items: list[str] = field(init=False, default_factory=list)


class Login(pydantic.BaseModel):
    key: pydantic.SecretStr | None = None


class Excluding(pydantic.BaseModel):
    size: int = pydantic.Field(0, exclude=True)


class Private(pydantic.BaseModel):
    _size: int = 0


class Aliased(pydantic.BaseModel):
    size: int = pydantic.Field(0, serialization_alias="Size")


@dataclass
class Holding:
    logins: list[Login] = field(default_factory=list)


@pytest.mark.parametrize("state", [Derived, Login, Excluding, Private, Aliased, Holding])
def test_a_state_with_a_field_that_is_never_saved_is_refused(state):
    with pytest.raises(DefinitionError, match=r"\.\w+ of its state would not survive"):
        App(Workflow("w", lambda ctx: None, state=state), checkpoints=ListStore())


@dataclass
class Shelf:
    tallies: list[Tally] = field(default_factory=list)
    anything: object = None
    weight: float = 0.0


@dataclass
class NamedTally(Tally):
    pass


async def test_a_state_that_would_come_back_changed_fails_its_save():
    def harmless(ctx):
        ctx.state.anything, ctx.state.weight = (1, Tally(), {1, 8}), 2

    def lossy(ctx):
        ctx.state.tallies.append(NamedTally())

    result = await run(Workflow("w", harmless, state=Shelf), "go", checkpoints=ListStore())
    assert result.status == "done"
    with pytest.raises(CheckpointError, match="a NamedTally would come back as a Tally"):
        await run(Workflow("w", lossy, state=Shelf), "go", checkpoints=ListStore())


async def test_an_output_whose_unsaved_field_is_set_fails_its_save():
    def produce(size, ctx) -> Excluding:
        return Excluding(size=size)

    assert (await run(partial(produce, 0), "go", checkpoints=ListStore())).status == "done"
    with pytest.raises(CheckpointError, match=r"Excluding\.size is not saved"):
        await run(partial(produce, 1), "go", checkpoints=ListStore())


async def test_a_resumed_step_is_not_given_the_nested_run_of_another_graph():
    sides = iter([seq(Agent(name, Scripted(name))) for name in ("pro", "con")])

    async def step(ctx):
        answer = (await ctx.run(next(sides), "Argue.")).text
        return answer, 1 // (answer != "pro")

    async with App(step, checkpoints=ListStore()) as app:
        with pytest.raises(ZeroDivisionError):
            await app.run("go", run_id="r")
        assert (await app.resume("r")).output == ("con", 1)


def one_item_pauses(count, paused, step):
    refund, _ = refunds(True)
    choice = branch(lambda ctx: ctx.item == paused, {True: clerk(refund, 1), False: step})
    return each(lambda ctx: range(count), choice, concurrency=1)


async def test_a_resume_that_runs_out_of_budget_still_has_the_finished_items():
    async with App(one_item_pauses(4, 0, lambda ctx: ctx.item), checkpoints=ListStore()) as app:
        [pending] = (await app.run("go", run_id="r")).pending
        result = await app.resume("r", {pending.id: True}, budget=Budget(max_tool_calls=0))
    assert (result.status, result.output[1:]) == ("over_budget", [1, 2, 3])


async def test_other_tasks_run_while_a_resume_restores_many_items():
    order = []

    @dataclass
    class Noted:
        number: int

        def __post_init__(self):
            order.append("restored")
            asyncio.get_running_loop().call_soon(order.append, "other")

    def note(ctx) -> Noted:
        return Noted(ctx.item)

    async with App(one_item_pauses(100, 99, note), checkpoints=ListStore()) as app:
        await app.run("go", run_id="r")
        await asyncio.sleep(0)
        order.clear()
        await app.resume("r")
    assert order.count("restored") >= 99 > order.index("other")


async def test_a_class_of_the_users_keeps_a_name_that_thena_has_too():
    @dataclass
    class File:
        name: str

    def produce(ctx) -> File:
        return File("notes")

    store, step = ListStore(), seq(produce, lambda ctx: None)
    await run(step, "go", checkpoints=store)
    assert b'{"class File":' in b"".join(store.entries)  # As version 1 wrote it.
    assert (await resumed(step, store.entries[:-1])).output == File("notes")
