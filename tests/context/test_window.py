import cProfile
import pstats

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.models import add, assert_paired, said
from thena import (
    Agent,
    Image,
    Message,
    OutputError,
    Plugin,
    ToolCall,
    as_tool,
    context_window,
    loop,
    parallel,
    run,
    run_sync,
    seq,
    tool,
)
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


@tool
async def read() -> str:
    return "x" * 1000


async def converse(*prompts, window, history=()):
    """The last request of a run for each prompt, each of which reads eight times and answers."""
    for prompt in prompts:
        model = Scripted(*[call("read")] * 8, "done")
        step = loop(Agent("a", model, "system", tools=[read]))
        history = (await run(step, prompt, history=history, plugins=[window])).history
    return model.requests[-1].messages


def asked(messages):
    return [m.content for m in messages if m.role == "user" and "cut to fit" not in m.content]


@pytest.mark.parametrize("limit", [{"max_chars": 5000}, {"max_messages": 12}])
async def test_what_the_user_asked_outlasts_the_work_on_it(limit):
    prompts = ["hello", "THE TASK", "yes", "continue"]
    sent = await converse(*prompts, window=context_window(**limit))
    assert asked(sent) == prompts
    assert len(sent) <= limit.get("max_messages", len(sent))
    assert sum(len(message.content) for message in sent) <= limit.get("max_chars", 10**6)
    assert_paired(sent)


async def test_the_first_message_and_the_prompt_are_sent_with_their_images_past_any_limit():
    image = Image(url="https://example.com/plan.png")
    prompts = (["THE TASK", image], "go on", ["and this", image])
    sent = await converse(*prompts, window=context_window(max_messages=1))
    assert [(message.content, message.images) for message in sent[1:4]] == [
        ("THE TASK", (image,)),
        ("and this", (image,)),
        ("[49 earlier messages were cut to fit the context.]", ()),
    ]
    assert [message.role for message in sent[4:]] == ["assistant", "tool"]


async def test_an_earlier_conversation_keeps_its_system_message_and_its_task():
    earlier = [Message("system", "RULES"), Message("assistant", "Hi!"), Message("user", "TASK")]
    sent = await converse("continue", history=earlier, window=context_window(max_messages=1))
    assert (sent[0].content, asked(sent)) == ("system\n\nRULES", ["TASK", "continue"])


async def test_old_prompts_leave_half_of_the_room_to_the_latest_exchanges():
    sent = await converse(*map(str, range(9)), window=context_window(max_messages=14))
    assert asked(sent) == ["0", "4", "5", "6", "7", "8"]
    assert [message.role for message in sent[-6:]] == ["assistant", "tool"] * 3


async def test_a_plain_chat_keeps_its_opening_and_its_latest_messages():
    model = Scripted("ok")
    chat = [Message(role, f"{role} {n}") for n in range(20) for role in ("user", "assistant")]
    await run(Agent("a", model), "new", history=chat, plugins=[context_window(max_messages=7)])
    assert [message.content for message in model.requests[0].messages] == [
        "user 0",
        "[35 earlier messages were cut to fit the context.]",
        *("user 18", "assistant 18", "user 19", "assistant 19", "new"),
    ]


async def test_nothing_is_cut_if_the_note_would_take_more_room():
    model = Scripted("ok")
    earlier = [Message("user", "old " * 50), Message("assistant", "reply")]
    await run(Agent("a", model), "new", history=earlier, plugins=[context_window(max_chars=80)])
    assert [m.content for m in model.requests[0].messages] == ["old " * 50, "reply", "new"]


async def test_every_agent_of_a_loop_is_sent_the_task_within_the_limits():
    model = Scripted(*["words " * 10] * 18)
    writer, critic = Agent("writer", model, "Write."), Agent("critic", model)
    step = loop(writer, parallel(critic, critic), until=lambda ctx: ctx.iteration == 6)
    earlier = [Message("user", "THE TASK"), Message("assistant", "Shall I?")]
    await run(step, "yes", history=earlier, plugins=[context_window(max_messages=9, max_chars=400)])
    for request in model.requests:
        assert asked(request.messages)[:2] == ["THE TASK", "yes"]
        assert len(request.messages) <= 9
        assert sum(len(message.content) for message in request.messages) <= 400


async def test_a_nested_run_keeps_its_own_task():
    inner = Scripted(*[call("read")] * 3, "found")
    ask = as_tool(loop(Agent("expert", inner, tools=[read])), "ask", "Ask.")
    lead = Agent("lead", Scripted(call("ask", prompt="INNER"), "done"), tools=[ask])
    await run(loop(lead), "OUTER", plugins=[context_window(max_messages=1)])
    assert asked(inner.requests[-1].messages) == ["INNER"]


async def test_a_prompt_that_an_outer_plugin_rewrote_is_kept_as_rewritten():
    async def shout(request, ctx, call_next):
        loud = [replace(m, content=m.content.upper()) for m in request.messages]
        return await call_next(replace(request, messages=loud))

    model = Scripted(*[call("read")] * 3, "done")
    plugins = [Plugin("shout", chat=shout), context_window(max_messages=1)]
    earlier = [Message("user", "first"), Message("assistant", "ok")]
    await run(loop(Agent("a", model, tools=[read])), "second", history=earlier, plugins=plugins)
    assert asked(model.requests[-1].messages) == ["FIRST", "SECOND"]


edits = st.tuples(
    st.integers(0, 12),
    st.integers(0, 2),
    st.lists(st.builds(Message, st.sampled_from(["user", "assistant"]), st.text("a", min_size=1))),
)


@settings(max_examples=60)
@given(st.lists(edits, min_size=1, max_size=5), st.integers(1, 12), st.integers(1, 400))
def test_an_edited_history_is_trimmed_as_a_new_one_would_be(edits, max_messages, max_chars):
    def edit(ctx):
        start, length, messages = edits[ctx.iteration - 1]
        ctx.history[start : start + length] = messages

    async def also_afresh(request, ctx, call_next):
        await call_next(replace(request, memo={}))
        return await call_next(request)

    model = Scripted(*["ok"] * 2 * len(edits))
    window = context_window(max_messages=max_messages, max_chars=max_chars)
    step = loop(edit, Agent("a", model), until=lambda ctx: ctx.iteration == len(edits))
    run_sync(step, "task", plugins=[Plugin("afresh", chat=also_afresh), window])
    sent = [request.messages for request in model.requests]
    assert sent[0::2] == sent[1::2]


@pytest.mark.parametrize(
    "limit", [{"max_messages": 8}, {"max_chars": 10**9}, {"max_tool_chars": 9}]
)
def test_ten_times_the_turns_take_about_ten_times_the_work(limit):
    def function_calls(turns):
        reader = Agent("reader", Scripted(*[call("read")] * turns), "Read.", tools=[read])
        step = loop(reader, until=lambda ctx: ctx.iteration == turns, max_iterations=None)
        with cProfile.Profile() as profile:
            run_sync(step, "task", plugins=[context_window(**limit)])
        return pstats.Stats(profile).total_calls

    assert function_calls(300) < 13 * function_calls(30)


async def test_a_blank_reply_does_not_push_out_the_latest_exchange():
    model = Scripted(call("read"), call("read"), "", "done")
    step = loop(Agent("a", model, tools=[read]))
    await run(step, "task", plugins=[context_window(max_messages=1)])
    assert [m.role for m in model.requests[-1].messages[2:]] == ["assistant", "tool", "user"]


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


async def test_a_rejection_keeps_the_answer_that_it_speaks_of():
    def check(text, ctx):
        if text != "short":
            raise OutputError("Too long.")

    model = Scripted("x" * 300, "short")
    agent = Agent("a", model, after_response=check)
    await run(agent, "task", plugins=[context_window(max_chars=300)])
    assert model.requests[-1].messages[-2].content == "x" * 300
