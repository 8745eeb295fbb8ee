"""Agents in conversation: hand-offs, changing tools, order, repair and failing calls."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.durable.resumes import resume, with_every_resume
from tests.durable.stores import ListStore
from tests.models import Responder, add, assert_paired, calls_then_answers, said
from thena import (
    Agent,
    Answer,
    App,
    DefinitionError,
    FatalToolError,
    OutputError,
    Plugin,
    Reply,
    ToolResult,
    Workflow,
    each,
    handoffs,
    loop,
    run,
    seq,
    tool,
)
from thena.testing import Scripted, call


def member(name, transfers_to=None, **options):
    def respond(request):
        last = request.messages[-1]
        if transfers_to and last.role == "user" and "hello" not in last.content:
            return [call(f"transfer_to_{transfers_to}")]
        return f"{name} here"

    return Agent(name, Responder(respond), description=f"Knows {name}.", **options)


async def test_the_agent_that_is_transferred_to_answers_and_stays_active():
    triage, billing = member("triage", "billing"), member("billing", tools=[add])
    desk = handoffs(triage, billing, member("tech support"))
    for first in await with_every_resume(desk):
        assert (first.status, first.output) == ("done", "billing here")
        assert_paired(first.history)
    offered = {spec.name: spec.description for spec in billing.provider.requests[0].tools}
    assert list(offered) == ["add", "transfer_to_triage", "transfer_to_tech_support"]
    assert offered["transfer_to_triage"].endswith("Knows triage.")

    assert (await run(desk, "hello", history=first.history)).output == "billing here"
    assert (await run(desk, "hello")).output == "triage here"


async def test_a_transfer_that_a_hook_refuses_does_not_happen():
    triage = member(
        "triage", "billing", before_tool=lambda c, ctx: ToolResult("No.", is_error=True)
    )
    assert (await run(handoffs(triage, member("billing")), "Pay.")).output == "triage here"


async def test_agents_that_only_transfer_meet_the_loops_limit():
    def passing(name, to):
        model = Responder(lambda request: [call(f"transfer_to_{to}")])
        return Agent(name, model, tools=lambda ctx: [add])

    result = await run(handoffs(passing("a", "b"), passing("b", "a"), max_iterations=4), "Go.")
    assert result.status == "exhausted"
    assert [one.agent for one in result.history if one.role == "assistant"] == list("abab")


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["ä", "ö"]])
def test_handoffs_need_members_that_can_be_told_apart(names):
    with pytest.raises(DefinitionError, match="handoffs"):
        handoffs(*map(member, names))


async def test_only_the_tools_that_a_function_gave_for_that_request_can_run():
    async def tools(ctx):
        return [add] if ctx.iteration == 2 else []

    model = Scripted(*[call("add", a=1, b=2)] * 3, "Done.")
    result = await run(loop(Agent("a", model, tools=tools)), "Go.")
    assert [len(request.tools) for request in model.requests] == [0, 1, 0, 0]
    assert [one.is_error for one in result.history if one.role == "tool"] == [True, False, True]


async def test_a_tool_that_a_function_gives_only_after_a_resume_does_not_run():
    @tool(external=True)
    def wait() -> str:
        """Wait."""

    def graph(*tools):
        model = calls_then_answers(call("wait"), call("add", a=1, b=2))
        return loop(Agent("a", model, tools=lambda ctx: tools))

    paused = await run(graph(wait), "go", checkpoints=(store := ListStore()), run_id="r")
    result = await resume(graph(wait, add), store.entries, {paused.pending[0].id: Answer("")})
    assert result.history[3].is_error and result.usage.tool_calls == 0


async def test_a_tools_function_must_give_tools():
    with pytest.raises(DefinitionError, match="@tool"):
        await run(Agent("a", Scripted("Hi."), tools=lambda ctx: [print]), "Go.")


async def test_a_sequential_tool_runs_between_the_calls_round_it():
    log = []

    async def work(name: str) -> str:
        log.append(f"+{name}")
        await asyncio.sleep(0)
        log.append(f"-{name}")
        return name

    tools = [tool(work, name="free"), tool(work, name="alone", sequential=True)]
    calls = [call("alone" if name in "cd" else "free", name=name) for name in "abcdef"]
    result = await run(Agent("a", Scripted(calls), tools=tools), "Go.")
    assert " ".join(log) == "+a +b -a -b +c -c +d -d +e +f -e -f"
    assert result.output == "a\nb\nc\nd\ne\nf"


async def test_calls_after_a_sequential_one_wait_while_it_is_pending():
    @tool(external=True, sequential=True)
    def wait() -> str:
        """Wait."""

    model = calls_then_answers(call("add", a=1, b=1), call("wait"), call("add", a=2, b=2))
    graph, store = loop(Agent("a", model, tools=[add, wait])), ListStore()
    paused = await run(graph, "go", checkpoints=store, run_id="r")
    assert paused.usage.tool_calls == 1
    result = await resume(graph, store.entries, {paused.pending[0].id: Answer("3")})
    assert [one.content for one in result.history[2:5]] == ["2", "3", "4"]


def short(response, ctx):
    assert ctx.output == response
    if len(str(response)) > 3:
        raise OutputError("Too long.")


def shortening(first, second):
    return Responder(lambda r: second if "Too long." in r.messages[-1].content else first)


@pytest.mark.parametrize(
    ("options", "first", "second", "output"),
    [
        ({}, "Hello there.", "Hi.", "Hi."),
        ({"output": int}, "12345", "12", 12),
        ({"output_to": "memory"}, "Hello there.", "Hi.", "Hi."),
    ],
)
async def test_after_response_can_send_an_answer_back(options, first, second, output):
    agent = Agent("a", shortening(first, second), after_response=short, **options)
    for result in await with_every_resume(seq(agent, lambda ctx: (ctx.output, ctx.memory))):
        in_memory = "output_to" in options
        assert result.output == (output, [f"a: {second}"] * in_memory)
        assert said(result.history[1:]) == [("assistant", second)] * (not in_memory)
    assert said(agent.provider.requests[1].messages)[-2] == ("assistant", first)


async def test_an_answer_that_is_always_rejected_fails_and_is_not_kept():
    model = Scripted("Hello.", "Hello!")
    with pytest.raises(OutputError, match="Too long") as caught:
        await run(Agent("a", model, after_response=short, output_retries=1), "Go.")
    assert caught.value.text == "Hello!"

    options = {"after_response": short, "output_retries": 0, "on_error": lambda error, ctx: "No."}
    result = await run(Agent("a", Scripted("Hello."), **options), "Go.")
    assert said(result.history[1:]) == [("assistant", "No.")]


async def test_a_cut_typed_answer_is_truncated_and_is_not_repaired():
    model = Scripted(Reply('{"a": 1', finish="length"))
    result = await run(seq(Agent("a", model, output=dict[str, int]), lambda ctx: 1 / 0), "Go.")
    assert (result.status, result.output) == ("truncated", '{"a": 1')


@tool
async def find(word: str) -> ToolResult:
    """Find a word."""
    return ToolResult("Not found.", is_error=True)


@pytest.mark.parametrize(
    ("calls", "status", "turns"),
    [
        ([call("find", word=word) for word in "abcdefgh"], "done", 9),
        ([call("find", word="a")] * 8, "exhausted", 5),
        ([call("find", word=word) for word in "ab" * 4], "exhausted", 6),
        ([call("find", wrong=word) for word in "abcdefgh"], "exhausted", 5),
        ([call(word) for word in "abcdefgh"], "exhausted", 5),
    ],
    ids=["new calls", "one call", "two calls", "invalid calls", "unknown tools"],
)
async def test_only_a_stuck_model_ends_a_loop(calls, status, turns):
    script = [*([one] for one in calls), "None."]
    model = Responder(lambda request: script[len(request.messages) // 2])
    repeatable = tool(find, idempotent=True)
    for result in await with_every_resume(loop(Agent("a", model, tools=[repeatable]))):
        assert (result.status, len(result.history) // 2) == (status, turns)


async def test_each_gives_a_failed_item_the_output_of_on_error():
    def count(ctx):
        ctx.state[ctx.item] = ctx.state.get(ctx.item, 0) + 1
        return 1 // (ctx.item != "fails")

    def recover(error, ctx):
        return None if ctx.item == "cut" else type(error).__name__

    model = Responder(
        lambda r: Reply("H", finish="length") if "cut" in said(r.messages)[0] else "Hi"
    )
    items = ["fails", "cut", "works"]
    step = each(lambda ctx: items, seq(count, Agent("a", model)), on_error=recover, concurrency=2)
    for result in await with_every_resume(Workflow("w", step, state=dict)):
        assert (result.status, result.output) == ("done", ["ZeroDivisionError", None, "Hi"])
        assert result.state == dict.fromkeys(items, 1)


async def test_on_error_of_each_does_not_get_what_always_ends_a_run():
    def fatal(ctx):
        raise FatalToolError("Stop.")

    with pytest.raises(FatalToolError):
        await run(each(lambda ctx: [1], fatal, on_error=lambda error, ctx: 0), "Go.")


async def test_on_error_of_each_gets_an_item_that_fell_short_in_a_loop_too():
    agent = Agent("a", Responder(lambda request: Reply("Cut", finish="length")))
    items = each(lambda ctx: [1], agent, on_error=lambda error, ctx: f"{error.text}: no good")
    for result in await with_every_resume(loop(items, until=lambda ctx: True)):
        assert (result.status, result.output) == ("done", ["Cut: no good"])


async def test_a_tool_that_had_begun_is_unknown_though_a_resume_no_longer_offers_it():
    store, at_crash = ListStore(), []

    @tool
    async def pay() -> str:
        at_crash.extend(store.entries)
        return "Paid."

    agent = Agent("a", calls_then_answers(call("pay")), tools=lambda ctx: ctx.data)
    await run(agent, "go", checkpoints=store, run_id="r", data=[pay])
    async with App(agent, checkpoints=ListStore(at_crash)) as app:
        result = await app.resume("r", data=[])
    assert "unknown" in result.history[-1].content


async def test_a_result_that_one_request_left_out_is_sent_with_the_next():
    async def first_without_results(request, ctx, call_next):
        if request.messages[-1].role == "tool":
            await call_next(replace(request, messages=request.messages[:-1]))
        return await call_next(request)

    model = Scripted(call(add, a=1, b=2), "I don't know.", "It is 3.")
    plugin = Plugin("guess", chat=first_without_results)
    await run(loop(Agent("adder", model, tools=[add])), "Add 1 and 2.", plugins=[plugin])
    _, without, whole = (request.messages[-1] for request in model.requests)
    assert without.is_error
    assert (whole.content, whole.is_error) == ("3", False)
