from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import add, assert_paired, said
from thena import Agent, Message, Plugin, ToolCall, context_window, loop, run, run_sync, seq, tool
from thena.testing import Scripted, call


async def test_the_oldest_exchanges_go_and_the_model_is_told():
    model = Scripted(*[call("add", a=n, b=0) for n in range(4)], "done")
    agent = Agent("a", model, "Be brief.", tools=[add])
    result = await run(loop(agent), "task", plugins=[context_window(max_messages=6)])
    assert said(model.requests[-1].messages) == [
        ("system", "Be brief."),
        ("user", "task"),
        ("user", "[6 earlier messages were cut to fit the context.]"),
        ("assistant", ""),
        ("tool", "3"),
    ]
    assert len(result.history) == 10


async def test_in_a_continued_conversation_the_task_is_the_new_prompt():
    model = Scripted("ok")
    earlier = [Message("user", "old " * 50), Message("assistant", "reply")]
    await run(Agent("a", model), "new", history=earlier, plugins=[context_window(max_chars=80)])
    assert [m.content for m in model.requests[0].messages][1:] == ["reply", "new"]


async def test_a_long_tool_result_is_sent_cut_and_stored_whole():
    @tool
    async def dump() -> str:
        return "x" * 100

    model = Scripted(call("dump"), "done")
    plugins = [context_window(max_tool_chars=10)]
    result = await run(loop(Agent("a", model, tools=[dump])), "go", plugins=plugins)
    assert model.requests[1].messages[-1].content == "x" * 10 + "\n[90 more characters were cut.]"
    assert result.history[2].content == "x" * 100


@settings(max_examples=60)
@given(st.lists(st.integers(0, 3), max_size=6), st.integers(1, 20), st.integers(1, 300))
def test_no_limit_separates_a_call_from_its_result(widths, max_messages, max_chars):
    def append_exchanges(ctx):
        for turn, width in enumerate(widths):
            calls = [ToolCall(f"{turn}-{n}", "add", {"a": n}) for n in range(width)]
            ctx.history.append(Message("assistant", "thinking", tool_calls=calls))
            ctx.history += [Message("tool", "result", tool_call_id=c.id) for c in calls]

    seen = []

    async def look(request, ctx, call_next):
        seen.extend(request.messages)
        return await call_next(request)

    window = context_window(max_messages=max_messages, max_chars=max_chars)
    step = seq(append_exchanges, Agent("a", Scripted("ok"), "system"))
    result = run_sync(step, "task", plugins=[window, Plugin("look", chat=look)])
    assert_paired(seen)
    assert said(seen[:2]) == [("system", "system"), ("user", "task")]
    assert seen[-1] == result.history[-2]
    assert len(seen) <= max(max_messages, 3 + 1 + (widths or [0])[-1])


async def test_the_cues_count_as_messages_too():
    model = Scripted(*"abcdefgh")
    step = loop(Agent("a", model, "system"), until=lambda ctx: ctx.iteration == 8)
    await run(step, "task", plugins=[context_window(max_messages=6)])
    assert max(len(request.messages) for request in model.requests) == 6


async def test_a_request_to_repair_keeps_the_answer_that_it_speaks_of():
    model = Scripted("x" * 300, "1")
    await run(Agent("a", model, output=int), "task", plugins=[context_window(max_chars=300)])
    assert model.requests[-1].messages[-2].content == "x" * 300
