"""`max_tokens`, and what follows an overflow."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.context.crowded import TASK, Small, long_chat, read, reader, reading, texts
from tests.providers.hosted import hosted
from tests.stand_in import Raw, Says, StandIn
from tests.stand_in import call as wire_call
from thena import (
    Agent,
    ContextOverflowError,
    File,
    Image,
    Message,
    Reply,
    Sampling,
    Usage,
    context_window,
    run,
    run_sync,
    tool,
)
from thena.testing import Scripted, call


@pytest.mark.parametrize(
    ("protocol", "turns"), [("chat", 200), ("anthropic", 40), ("responses", 40), ("ollama", 40)]
)
async def test_a_long_run_fits_a_server_that_refuses_more_and_keeps_its_task(protocol, turns):
    pages, sizes = iter(range(1, turns + 1)), []

    def within_context(seen):
        sizes.append(len(json.dumps(seen.body)) // 4)
        if sizes[-1] > 4000:
            return Raw({"error": {"message": "prompt is too long"}}, 400)
        return hosted(seen) if protocol != "ollama" and turns < 200 else None

    def respond(seen):
        usage = (sizes[-1], 5, 0)
        if not seen.body.get("tools"):
            return Says("NOTES", usage=usage)
        assert TASK in json.dumps(seen.body)
        page = next(pages, None)
        return Says(*(("", [wire_call("read", page=page)]) if page else ("Done.",)), usage=usage)

    async with StandIn(default=respond, rules=within_context) as server:
        model = server.provider(protocol)
        window = context_window(max_tokens=4000, summarise=model)
        result = await run(reader(model), TASK, plugins=[window])
    assert (result.output, len(result.history)) == ("Done.", 2 * turns + 2)
    assert 2500 < max(sizes) <= 4000
    assert "NOTES" in json.dumps(server.requests[-1].body)
    assert result.usage.chat_calls == len(sizes) < turns * 1.15
    assert not any("context_window" in json.dumps(seen.body) for seen in server.requests)


async def test_most_requests_extend_the_one_before_so_a_prompt_cache_holds():
    model = Small(reading(100))
    await run(reader(model), TASK, plugins=[context_window(max_tokens=4000)])
    breaks = sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(model.taken))
    assert (0 < breaks < 10, model.refused) == (True, [])


@pytest.mark.parametrize("width", [1, 2, 5])
async def test_usage_corrects_the_estimate_either_way(width):
    model = Small(reading(100, words=30), width=width)
    await run(reader(model), TASK, plugins=[context_window(max_tokens=4000)])
    assert not model.refused
    assert max(map(model.tokens, model.taken)) > 2900


async def test_a_count_that_leaves_out_cached_tokens_is_not_believed():
    def respond(request):
        said = reading(60)(request)
        usage = Usage(input_tokens=model.tokens(request) // 3)
        return Reply(said) if said == "Done." else Reply(tool_calls=said, usage=usage)

    model = Small(respond)
    await run(reader(model), TASK, plugins=[context_window(max_tokens=4000)])
    assert not model.refused


@pytest.mark.parametrize("limits", [{}, {"max_tokens": 4000}, {"max_messages": 500}])
async def test_an_overflow_is_learnt_from(limits):
    model = Small(reading(150), width=1.5, metered=False)
    result = await run(reader(model), TASK, plugins=[context_window(**limits)])
    assert (result.output, len(model.refused)) == ("Done.", 1)
    assert all(TASK in texts(request) for request in model.taken)


async def test_a_history_far_past_the_context_is_cut_in_a_few_tries():
    model = Small(lambda _: "ok")
    await run(Agent("a", model), "new", history=long_chat(2000), plugins=[context_window()])
    assert len(model.refused) <= 4
    assert (texts(model.taken[0])[0], texts(model.taken[0])[-1]) == ("Question 0?", "new")


async def test_a_later_run_is_not_held_to_the_context_of_an_earlier_model():
    window, small, large = context_window(), Small(reading(60)), Small(reading(60), 10**6)
    first = await run(reader(small), TASK, plugins=[window])
    await run(reader(large), "Again.", history=first.history, plugins=[window])
    assert large.tokens(large.taken[-1]) > 6000


@pytest.mark.parametrize("limits", [{}, {"max_tokens": 4000}])
async def test_a_result_larger_than_the_context_is_sent_short_and_stored_whole(limits):
    model = Small(reading(3, words=50_000))
    result = await run(reader(model), TASK, plugins=[context_window(**limits)])
    assert texts(model.taken[-1])[-1].endswith("more characters were cut.]")
    assert model.tokens(model.taken[-1]) > 1900
    assert len(result.history[-2].content) > 250_000


async def test_a_prompt_that_can_never_fit_raises_after_one_try():
    model = Small(lambda _: "ok")
    with pytest.raises(ContextOverflowError):
        await run(Agent("a", model), "word " * 5000, plugins=[context_window(max_tokens=4000)])
    assert len(model.refused) == 1


async def test_what_users_said_goes_after_everything_else():
    model = Small(lambda _: "ok")
    history = long_chat(100, words=300)
    await run(Agent("a", model), "new", history=history, plugins=[context_window(max_tokens=4000)])
    assert {f"Question {n}?" for n in range(100)} < set(texts(model.taken[0]))
    assert texts(model.taken[0])[-2:] == [history[-1].content, "new"]


async def test_a_large_result_is_shortened_before_a_user_is_dropped():
    model = Small(reading(1, words=5000))
    window = context_window(max_tokens=4000)
    await run(reader(model), TASK, history=long_chat(20), plugins=[window])
    assert {f"Question {n}?" for n in range(20)} < set(texts(model.taken[-1]))


async def test_a_first_message_that_can_never_fit_does_not_block_the_conversation():
    model, history = Small(reading(3)), [Message("user", "word " * 5000)]
    result = await run(reader(model), TASK, history=history, plugins=[context_window()])
    assert (result.output, len(model.refused)) == ("Done.", 1)
    assert texts(model.taken[-1])[-1] == result.history[-2].content


async def test_schemas_media_and_the_reply_take_room():
    @tool(description="word " * 1000)
    def wordy() -> str:
        return ""

    async def messages_sent(prompt="new", **options):
        model, window = Small(lambda _: "ok"), context_window(max_tokens=4000)
        await run(Agent("a", model, **options), prompt, history=long_chat(25), plugins=[window])
        return len(model.requests[0].messages)

    assert await messages_sent() == 51
    assert await messages_sent(tools=[wordy]) < 51
    assert await messages_sent(["new", Image(url="https://example.com/a.png")]) < 51
    assert await messages_sent(["new", File.from_url("https://example.com/a.pdf")]) < 51
    assert await messages_sent(["new", File(data=b"a", media_type="text/plain", name="a")]) == 51
    assert await messages_sent(sampling=Sampling(max_tokens=1500)) < 51


async def test_a_provider_gets_its_own_opaque_back():
    def respond(request):
        assert all(m.opaque == {"signed": 1} for m in request.messages if m.role == "assistant")
        said = reading(60)(request)
        return Reply(said) if said == "Done." else Reply(tool_calls=said, opaque={"signed": 1})

    result = await run(reader(Small(respond)), TASK, plugins=[context_window(max_tokens=4000)])
    assert result.output == "Done."


async def test_a_short_conversation_is_left_exactly_as_it_is():
    async def history(*plugins):
        return (await run(reader(Small(reading(3))), TASK, plugins=plugins)).history

    assert await history(context_window(max_tokens=4000, summarise=Scripted())) == await history()


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from([0, 50, 400, 4000]), min_size=1, max_size=3), max_size=12),
    st.sampled_from([None, 1, 700, 4000, 10**6]),
    st.sampled_from([None, 4, 30]),
    st.sampled_from([1, 4]),
    st.booleans(),
)
def test_any_results_fit_with_their_calls(turns, max_tokens, max_messages, width, summarises):
    replies = iter([[call("read", page=1, words=words) for words in turn] for turn in turns])
    model = Small(lambda r: next(replies, "Done.") if r.tools else "word " * 900, width=width)
    window = context_window(
        max_tokens=max_tokens, max_messages=max_messages, summarise=model if summarises else None
    )
    assert run_sync(reader(model), TASK, plugins=[window]).output == "Done."
    assert all(TASK in texts(request) for request in model.taken if request.tools == (read.spec,))


@pytest.mark.parametrize("protocol", ["chat", "anthropic", "responses"])
async def test_a_history_that_was_cut_is_sent_whole_by_an_app_with_no_window(protocol):
    async with StandIn(default=Says("ok"), rules=hosted) as server:
        agent, window = Agent("a", server.provider(protocol)), context_window(max_tokens=4000)
        first = await run(agent, "new", history=long_chat(60), plugins=[window])
        assert (await run(agent, "newer", history=first.history)).output == "ok"
    assert "gauge" not in json.dumps(server.requests[-1].body)
