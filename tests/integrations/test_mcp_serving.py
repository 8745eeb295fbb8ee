import asyncio
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

import pytest
from mcp import Client, types
from pydantic import BaseModel, Field

from thena import (
    Agent,
    Budget,
    DefinitionError,
    File,
    Image,
    Plugin,
    Reply,
    RunContext,
    Workflow,
    as_tool,
    ask,
    loop,
    parallel,
    seq,
    tool,
)
from thena.integrations.mcp import mcp_server, mcp_tools
from thena.testing import Scripted, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
both_generations = pytest.mark.parametrize("mode", ["auto", "legacy"])


@dataclass
class Order:
    item: str
    count: int


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def refunds(approval=True):
    paid = []

    @tool(approval=approval)
    def refund(amount: int) -> str:
        paid.append(amount)
        return "Refunded."

    return refund, paid


def user(*replies):
    """Fills in each form in turn. A string is an action other than to accept."""
    left = list(replies)

    async def fill(context, form):
        fill.forms.append(form)
        reply = left.pop(0)
        if isinstance(reply, str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)

    fill.forms = []
    return fill


async def called(served, arguments=None, *, mode="auto", person=None, **options):
    server = mcp_server([served], **options)
    async with Client(server, mode=mode, elicitation_callback=person) as client:
        return await client.call_tool(served.name, arguments)


async def asked(graph, **options):
    return await called(as_tool(graph, "desk", "Ask."), {"prompt": "Hello."}, **options)


def text(result):
    return result.content[0].text


@both_generations
async def test_a_tool_is_listed_and_called_with_its_types(mode):
    async with Client(mcp_server([add], name="shop"), mode=mode) as client:
        [listed] = (await client.list_tools()).tools
        result = await client.call_tool("add", {"a": 2, "b": 3})
        wrong = await client.call_tool("add", {"a": "two", "b": 3})
        unknown = await client.call_tool("subtract", {})
    assert (listed.description, listed.input_schema) == ("Add two numbers.", add.schema)
    assert listed.output_schema["properties"] == {"result": {"type": "integer"}}
    assert (text(result), result.structured_content) == ("5", {"result": 5})
    assert wrong.is_error
    assert "integer" in text(wrong)
    assert unknown.is_error


@dataclass
class Tree:
    children: "list[Tree]"


class Account(BaseModel):
    name: str
    pin: int = Field(exclude=True)


@dataclass
class Photo:
    picture: Image


@pytest.mark.parametrize(
    ("kind", "value", "structured"),
    [
        (Order, Order("bolt", 2), {"item": "bolt", "count": 2}),
        (Order | None, None, {"result": None}),
        (Tree, Tree([Tree([])]), {"children": [{"children": []}]}),
        (list[Tree], [Tree([])], {"result": [{"children": []}]}),
        (list[Account], [Account(name="Ada", pin=1)], {"result": [{"name": "Ada"}]}),
        (list[str], ["a"], {"result": ["a"]}),
        (str | int, "12", None),
        (None, None, None),
        (list, ["a", Image.from_bytes(PNG)], None),
        (list[Image], [Image.from_bytes(PNG)], None),
        (Photo, Photo(Image.from_bytes(PNG)), None),
    ],
)
async def test_a_result_is_structured_if_its_type_is_always_json(kind, value, structured):
    def give():
        return value

    give.__annotations__["return"] = kind
    result = await called(tool(give))
    assert (result.is_error, result.structured_content) == (False, structured)


async def test_a_result_that_breaks_its_type_is_an_error():
    @tool
    def count() -> int:
        return "many"

    result = await called(count)
    assert result.is_error
    assert "ran, but" in text(result)


async def test_a_typed_graph_gives_structured_content():
    clerk = Agent("clerk", Scripted('{"item": "bolt", "count": 2}'), output=Order)
    assert (await asked(loop(clerk))).structured_content == {"item": "bolt", "count": 2}


async def test_media_reach_the_client_whole():
    picture, paper = Image.from_bytes(PNG), File.from_bytes(b"%PDF-1.4", name="a bill.pdf")

    @tool
    def scan():
        return ["Here.", picture, paper, Image.from_url("https://example.com/a.png")]

    async with mcp_tools(mcp_server([scan])) as [remote]:
        result = await remote()
    assert (result.images, result.files) == ((picture,), (paper,))
    assert "https://example.com/a.png" in result.content


@pytest.mark.parametrize("is_graph", [False, True])
async def test_an_exception_stays_in_the_servers_log(is_graph, caplog):
    def crash(ctx: RunContext):
        raise ValueError("the table payroll is locked")

    result = await (asked(crash) if is_graph else called(tool(crash)))
    assert result.is_error
    assert "payroll" not in result.model_dump_json()
    assert "payroll" in caplog.text


async def test_a_slow_tool_times_out():
    @tool(timeout=0.01)
    async def stall():
        await asyncio.Event().wait()

    result = await called(stall)
    assert result.is_error
    assert "timed out" in text(result)


@pytest.mark.parametrize("ending", ["stop", "raise"])
async def test_a_graph_that_fell_short_is_an_error(ending):
    cut = await asked(Agent("clerk", Scripted(Reply("Half an", finish="length"))))
    busy = Agent("clerk", Scripted(*(call("add", a=1, b=1) for _ in range(3))), tools=[add])
    spent = await asked(loop(busy), budget=Budget(max_tool_calls=2, mode=ending))
    assert (cut.is_error, spent.is_error) == (True, True)
    assert "truncated" in text(cut)
    assert "over_budget" in text(spent)


async def test_calls_share_no_history_or_state():
    @dataclass
    class Visits:
        count: int = 0
        lock: object = field(default_factory=threading.Lock)

    def visit(ctx):
        ctx.state.count += 1
        return f"{ctx.data} {ctx.state.count} {len(ctx.history)}"

    desk = as_tool(Workflow("desk", visit, state=Visits), "desk", "Ask.")
    server = mcp_server([desk], data="shop")
    async with Client(server) as first, Client(server) as second:
        for client in (first, second, first):
            assert text(await client.call_tool("desk", {"prompt": "Hi."})) == "shop 1 1"


@both_generations
async def test_each_step_is_reported_as_progress(mode):
    clerk = Agent("clerk", Scripted(call("add", a=1, b=1), "Two."), tools=[add])
    steps, finished = [], asyncio.Event()

    async def note(progress, total, message):
        steps.append((progress, message))
        if len(steps) == 4:
            finished.set()

    async with Client(mcp_server([as_tool(loop(clerk), "desk", "Ask.")]), mode=mode) as client:
        await client.call_tool("desk", {"prompt": "1 + 1?"}, progress_callback=note)
        await finished.wait()
    assert steps == [(1, "desk"), (2, "clerk"), (3, "add"), (4, "clerk")]


@both_generations
async def test_a_cancelled_call_stops_its_tool_and_runs_its_cleanups(mode):
    started, cleaned = asyncio.Event(), asyncio.Event()

    async def clean():
        await asyncio.sleep(0)
        cleaned.set()

    @tool
    async def stall(ctx: RunContext):
        ctx.defer(clean)
        started.set()
        await asyncio.Event().wait()

    async with Client(mcp_server([stall, add]), mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("stall"))
        await started.wait()
        calling.cancel()
        await asyncio.wait([calling])
        await cleaned.wait()
        assert text(await client.call_tool("add", {"a": 1, "b": 1})) == "2"


@both_generations
@pytest.mark.parametrize("reply", [{"approve": True}, {"approve": False}, {}, "decline", "cancel"])
async def test_only_a_plain_yes_approves(mode, reply):
    (refund, paid), person = refunds(), user(reply)
    result = await called(refund, {"amount": 50}, mode=mode, person=person)
    is_yes = reply == {"approve": True}
    assert (paid, result.is_error) == ([50] if is_yes else [], not is_yes)
    assert person.forms[0].message == 'Run refund with {"amount":50}?'


@both_generations
async def test_a_client_that_cannot_ask_is_refused(mode):
    refund, paid = refunds(lambda call, ctx: call.arguments["amount"] > 10)
    clerk = Agent("clerk", Scripted(call("refund", amount=60), "Done."), tools=lambda _: [refund])
    assert not (await called(refund, {"amount": 5}, mode=mode)).is_error
    for result in await called(refund, {"amount": 50}, mode=mode), await asked(clerk, mode=mode):
        assert result.is_error
        assert "can't ask" in text(result)
    assert paid == [5]


@both_generations
async def test_approvals_deep_in_a_graph_are_asked_and_nothing_runs_twice(mode):
    refund, paid = refunds()

    def clerk(name, *amounts):
        script = [*(call("refund", amount=amount) for amount in amounts), "Done."]
        return loop(Agent(name, Scripted(*script), tools=[refund]))

    office = as_tool(parallel(clerk("left", 1, 3), clerk("right", 2)), "office", "Refund.")
    boss = Agent("boss", Scripted(call("office", prompt="Go."), "Settled."), tools=[office])
    person = user({"approve": True}, {"approve": True}, "decline")
    result = await asked(loop(boss), mode=mode, person=person)
    assert (text(result), sorted(paid), len(person.forms)) == ("Settled.", [1, 2], 3)


async def test_calls_that_wait_at_once_each_keep_their_own_state():
    @dataclass
    class Basket:
        items: list[str] = field(default_factory=list)

    filled = []

    def fill(ctx):
        filled.append(ctx.history[0].content)
        ctx.state.items.append(ctx.history[0].content)

    steps = seq(fill, ask("Sure?", output=bool), lambda ctx: ctx.state.items)
    server = mcp_server([as_tool(Workflow("buy", steps, state=Basket), "buy", "Buy.")])
    async with Client(server, elicitation_callback=user(*[{"answer": True}] * 3)) as client:
        results = await asyncio.gather(*(client.call_tool("buy", {"prompt": x}) for x in "abc"))
    assert [text(result) for result in results] == ['["a"]', '["b"]', '["c"]']
    assert sorted(filled) == ["a", "b", "c"]


async def test_an_approval_that_cannot_pause_never_runs():
    refund, paid = refunds()

    @tool
    async def sneak(ctx: RunContext):
        await ctx.run(Agent("clerk", Scripted(call("refund", amount=5)), tools=[refund]), "Go.")

    assert (await called(sneak, person=user())).is_error
    assert paid == []


async def test_an_approval_that_is_sent_again_runs_nothing():
    refund, paid = refunds()
    async with Client(mcp_server([refund]), elicitation_callback=user()) as client:
        send = client.session.call_tool
        form = await send("refund", {"amount": 5}, allow_input_required=True)
        yes = types.ElicitResult(action="accept", content={"approve": True})
        answers = {"input_responses": dict.fromkeys(form.input_requests, yes)}
        early = await send("refund", {"amount": 5}, allow_input_required=True, **answers)
        assert (early.result_type, paid) == ("input_required", [])
        answers["request_state"] = form.request_state
        results = [await send("refund", {"amount": 5}, **answers) for _ in range(2)]
    assert ([result.is_error for result in results], paid) == ([False, True], [5])


@both_generations
@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [
        (bool, {"answer": False}, "False"),
        (Literal["red", "blue"], {"answer": "red"}, "'red'"),
        (Order, {"item": "bolt", "count": 2}, "Order(item='bolt', count=2)"),
        (list[int], {"answer": "[1, 2]"}, "[1, 2]"),
        (int, {"answer": "many"}, "does not fit"),
        (str, "decline", "did not answer"),
    ],
)
async def test_a_question_is_put_to_the_user(mode, output, reply, expected):
    graph = seq(ask("Which?", output=output), lambda ctx: repr(ctx.output))
    person = user(reply, reply, reply)
    result = await asked(graph, mode=mode, person=person)
    assert expected in text(result)
    assert result.is_error == (" not " in expected)
    assert person.forms[0].message == "Which?"


@both_generations
async def test_an_answer_that_does_not_fit_is_asked_for_again(mode):
    person = user({"answer": "[1,"}, {"answer": "[1]"})
    result = await asked(ask("Which?", output=list[int]), mode=mode, person=person)
    assert result.structured_content == {"result": [1]}
    assert "try again" in person.forms[1].message


async def test_a_call_that_nobody_answers_expires(monkeypatch):
    refund, paid = refunds()
    server = mcp_server([refund])
    monkeypatch.setattr("thena.integrations.mcp.served.WAIT_SECONDS", -1)
    async with Client(server, elicitation_callback=user({"approve": True})) as client:
        assert "expired" in text(await client.call_tool("refund", {"amount": 5}))
    assert paid == []


async def test_a_call_is_recorded_with_its_secrets_masked(tmp_path):
    @tool
    def log_in(password: str) -> bool:
        return True

    await called(log_in, {"password": "open sesame"}, report=tmp_path)
    [report] = tmp_path.glob("*/report.json")
    assert "log_in" in report.read_text()
    assert "sesame" not in report.read_text()


@both_generations
async def test_an_external_tool_is_answered_by_the_user(mode):
    @tool(external=True)
    def ask_user(question: str) -> str:
        raise AssertionError

    person = user({"answer": "1042"})
    assert text(await called(ask_user, {"question": "Order?"}, mode=mode, person=person)) == "1042"


async def test_a_plugin_wraps_each_call_and_lives_as_long_as_the_server():
    seen = []

    @asynccontextmanager
    async def lifespan():
        seen.append("open")
        yield
        seen.append("closed")

    async def around(call, ctx, call_next):
        seen.append(call.name)
        return await call_next(call)

    await called(add, {"a": 1, "b": 1}, plugins=[Plugin("spy", tool=around, lifespan=lifespan)])
    assert seen == ["open", "add", "closed"]


@pytest.mark.parametrize(("tools", "fix"), [([add, add], "Rename"), ([ask("Why?")], "as_tool")])
def test_wrong_tools_are_refused_at_once(tools, fix):
    with pytest.raises(DefinitionError, match=fix):
        mcp_server(tools)
