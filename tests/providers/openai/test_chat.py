"""Chat Completions, as the compatible servers vary it."""

import json
import re

import pytest
from aioresponses import aioresponses

from tests.models import add
from tests.providers.asking import (
    ask,
    events,
    plain_and_streamed,
    reply_to,
    run_agent,
    sent_by,
    user,
)
from tests.providers.hosted import mistral
from tests.stand_in import Call, Raw, Says, StandIn, call, whole
from thena import (
    Agent,
    DefinitionError,
    Message,
    OpenAIChat,
    ProviderError,
    Sampling,
    ToolCall,
    ToolSpec,
    loop,
    run,
)

FOREIGN = (
    user("Add."),
    Message(
        "assistant", "", tool_calls=[ToolCall("toolu_01A", "add", {}), ToolCall("b", "add", {})]
    ),
    Message("tool", "1", tool_call_id="toolu_01A"),
    Message("tool", "2", tool_call_id="b"),
)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def fragment(arguments=None, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def answer(streamed, **fields):
    if streamed:
        return events("chat", delta(**fields), delta("stop"), "[DONE]")
    return Raw({"choices": [{"message": fields, "finish_reason": "stop"}]})


async def streamed_reply(*listed, **options):
    return await reply_to("chat", events("chat", *listed, **options), streamed=True)


async def sent_to_host(provider, *messages, **fields):
    """The body that a provider on a hosted URL sends. The request itself is mocked."""

    with aioresponses() as mocked:
        mocked.post(re.compile(".*"), payload=whole("chat", Says("ok")))
        await ask(provider, *messages, **fields)
    ((request,),) = mocked.requests.values()
    return json.loads(request.kwargs["data"])


async def test_aioresponses_can_stand_in_for_the_server():
    url = "http://127.0.0.1:8080/v1"
    choice = {"message": {"role": "assistant", "content": "Oslo."}, "finish_reason": "stop"}
    with aioresponses() as mocked:
        mocked.post(f"{url}/chat/completions", payload={"choices": [choice]})
        result = await run(Agent("guide", OpenAIChat("any", url)), "The capital of Norway?")

    mocked.assert_called_once()
    assert (result.status, result.output) == ("done", "Oslo.")


A, B = '{"a": 1}', '{"a": 2}'


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [
                fragment("", "f", id="x", index=0),
                fragment("", "f", id="y", index=1),
                fragment(A, index=0),
                fragment(B, index=1),
            ],
            id="interleaved",
        ),
        pytest.param(
            [fragment(A, "f", id="x"), fragment('{"a":', "f", id="y"), fragment(" 2}")],
            id="no index",
        ),
        pytest.param(
            [fragment(A, "f", id="x", index=0), fragment(B, "f", id="y", index=0)],
            id="always zero",
        ),
        pytest.param(
            [fragment(A, "f", index=0), fragment("", "f", index=0), fragment(B, index=0)],
            id="always zero and no ids",
        ),
        pytest.param([fragment(A, "f"), fragment(B, "f")], id="neither"),
        pytest.param(
            [fragment(text, "f", id=id) for text, id in ((A, "x"), (B, "y"), (A, "x"), (B, "y"))],
            id="both sent again",
        ),
        pytest.param(
            [
                fragment(text, "f", id=id)
                for text, id in (("{", "x"), (A, "x"), ("{}", "y"), (B, "y"))
            ],
            id="snapshots with the name in each",
        ),
        pytest.param(
            [
                fragment("", "f", id="x"),
                fragment("", "f", id="y"),
                fragment(A, id="x"),
                fragment(B, id="y"),
            ],
            id="by id alone",
        ),
        pytest.param(
            [
                fragment(A, "f", id="x", index=0),
                fragment('{"a":', "f", id="y", index=1),
                fragment(" 2}", "f", id="y", index=1),
                fragment("", "f", id="y", index=1),
            ],
            id="name and id in every fragment",
        ),
        pytest.param(
            [
                delta(tool_calls=[{"type": "function"}]),
                fragment({"a": 1}, "f", id=1),
                fragment(B, "f", id=2),
                delta(tool_calls=[{"index": 7}]),
            ],
            id="metadata alone, and arguments as an object",
        ),
    ],
)
async def test_call_fragments_find_their_call(fragments):
    reply = await streamed_reply(*fragments, delta("stop"))
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("f", {"a": 1}), ("f", {"a": 2})]


async def test_a_name_may_come_in_pieces_and_arguments_may_not_come_at_all():
    pieces = [fragment(None, "get_", id="x", index=0), fragment(None, "time", index=0)]
    reply = await streamed_reply(*pieces, "[DONE]")
    assert reply.tool_calls == (ToolCall("x", "get_time", {}),)


async def test_a_brace_in_a_string_does_not_end_a_call():
    reply = await streamed_reply(fragment('{"a": "}', "f"), fragment('"}', "f"), "[DONE]")
    assert [each.arguments for each in reply.tool_calls] == [{"a": "}"}]


@plain_and_streamed
async def test_the_older_function_call_field_is_read(streamed):
    response = answer(streamed, function_call={"name": "f", "arguments": A})
    reply = await reply_to("chat", response, streamed=streamed)
    assert reply.tool_calls == (ToolCall("", "f", {"a": 1}),)


async def test_azures_empty_openings_and_filter_results_are_passed_over():
    opening, filtered = {"model": "", "choices": []}, {"choices": [{"content_filter_results": {}}]}
    reply = await streamed_reply(opening, delta(content="ok"), filtered, delta("stop"))
    assert (reply.content, reply.model) == ("ok", None)


@pytest.mark.parametrize(
    ("last", "finish"),
    [
        (["[DONE]"], "stop"),
        ([delta("null"), delta("stop")], "stop"),
        ([delta("model_length")], "length"),
        ([delta("length"), delta("stop"), "[DONE]"], "length"),
        ([delta(refusal="No."), delta("stop")], "refusal"),
    ],
)
async def test_each_way_to_finish_is_understood(last, finish):
    assert (await streamed_reply(delta(content="So"), *last)).finish == finish


@pytest.mark.parametrize(
    "event",
    [
        delta("error"),
        {"choices": [{"error": {"message": "an error upstream"}}]},
        {"choices": [], "x_groq": {"error": "an error: over capacity"}},
        {"object": "error", "message": "an error from vLLM"},
        '{}\nerror: {"message": "an error from llama-server"}',
    ],
)
async def test_each_way_to_fail_in_a_stream_is_an_error(event):
    with pytest.raises(ProviderError, match=r"reported an error: .*error"):
        await streamed_reply(delta(content="So"), event, "[DONE]")


async def test_a_drop_after_the_finish_loses_only_the_counts():
    reply = await streamed_reply(delta("stop", content="ok"), then="drop")
    assert (reply.content, reply.usage) == ("ok", None)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([{"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in (1, 2)], (9, 2, 0)),
        ([{"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 50}}], (9, 41, 0)),
        ([{"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}], (9, 2, 0)),
        ([{"usage": {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4}}, {"usage": {}}], (9, 0, 4)),
    ],
)
async def test_each_way_to_count_tokens_is_understood(counts, expected):
    usage = (await streamed_reply(delta("stop", content="ok"), *counts)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == expected


async def test_a_tool_without_parameters_still_lists_its_properties():
    (sent,) = (await sent_by("chat", tools=(ToolSpec("now", "", {"type": "object"}),))).body[
        "tools"
    ]
    assert sent["function"]["parameters"] == {"type": "object", "properties": {}}


async def test_a_stream_asks_for_its_counts():
    assert (await sent_by("chat", streamed=True)).body["stream_options"] == {"include_usage": True}
    assert "stream_options" not in (await sent_by("chat")).body


@plain_and_streamed
@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({"reasoning_content": "Hmm."}, {"reasoning_content": "Hmm."}),
        ({"reasoning_content": ""}, {"reasoning_content": ""}),
        ({"reasoning": "Hmm."}, {"reasoning": "Hmm."}),
        ({"content": [{"type": "thinking", "thinking": [{"text": "Hmm."}]}, {"text": "So"}]}, {}),
    ],
    ids=["DeepSeek", "DeepSeek empty", "vLLM", "Mistral"],
)
async def test_reasoning_goes_back_only_where_it_is_wanted(streamed, fields, returned):
    calls = [{"id": "call_1", "function": {"name": "add", "arguments": '{"a":1,"b":2}'}}]
    async with StandIn(answer(streamed, tool_calls=calls, **fields), "3") as server:
        result = await run_agent(server.provider(), streamed, step=loop, tools=[add])
    sent = server.requests[1].body["messages"][2]
    assert {key: sent[key] for key in sent.keys() - {"role", "content", "tool_calls"}} == returned
    assert result.history[1].reasoning == ("Hmm." if any(fields.values()) else "")


@plain_and_streamed
async def test_geminis_signature_goes_back_on_its_own_call(streamed):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    function = {"name": "add", "arguments": '{"a":1,"b":2}'}
    calls = [{"id": "x", "function": function}, {"id": "x", "function": function, **signed}]
    async with StandIn(answer(streamed, tool_calls=calls), "3") as server:
        await run_agent(server.provider(model="gemini-3"), streamed, step=loop, tools=[add])
    first, second = server.requests[1].body["messages"][2]["tool_calls"]
    assert ("extra_content" in first, second["extra_content"]) == (False, signed["extra_content"])


async def test_openrouters_reasoning_details_are_joined():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    parts = [{**text, "text": "Hm"}, {**text, "text": "m."}, {**text, "signature": "s"}, sealed]
    reply = await streamed_reply(*(delta(reasoning_details=[part]) for part in parts), "[DONE]")
    message = Message("assistant", "So", opaque=reply.opaque)
    sent = (await sent_by("chat", user("Hi"), message, user("Go on"))).body["messages"][1]
    assert sent["reasoning_details"] == [{**text, "text": "Hmm.", "signature": "s"}, sealed]


async def test_another_models_calls_get_the_state_that_deepseek_and_gemini_insist_on():
    async def sent(model):
        return (await sent_by("chat", *FOREIGN, options={"model": model})).body["messages"][1]

    assert (await sent("deepseek-chat"))["reasoning_content"] == ""
    assert ["extra_content" in c for c in (await sent("gemini-3"))["tool_calls"]] == [True, False]
    groq = OpenAIChat("deepseek-r1-distill", "https://api.groq.com/openai/v1")
    assert "reasoning_content" not in (await sent_to_host(groq, *FOREIGN))["messages"][1]


async def test_foreign_and_minted_ids_fit_mistral():
    replies = [Says(calls=[Call("add", {"a": 1, "b": 2}, None)]), "ok"]
    async with StandIn(*replies, rules=mistral) as server:
        provider = server.provider(sampling=Sampling(max_tokens=50))
        result = await run_agent(provider, False, history=FOREIGN, step=loop, tools=[add])
    assert result.output == "ok"
    first, second = (seen.body["messages"] for seen in server.requests)
    assert second[: len(first)] == first


async def test_a_server_gets_its_own_ids_back():
    async with StandIn(Says(calls=[call("add", a=1, b=2)]), "3") as server:
        await run_agent(server.provider(), False, step=loop, tools=[add])
    assert server.requests[1].body["messages"][-1]["tool_call_id"] == "call_1"


@pytest.mark.parametrize(
    ("url", "options", "name"),
    [
        ("https://api.openai.com/v1", {}, "max_completion_tokens"),
        ("https://acme.openai.azure.com/openai/v1", {}, "max_completion_tokens"),
        ("https://api.groq.com/openai/v1", {}, "max_completion_tokens"),
        ("https://api.mistral.ai/v1", {}, "max_tokens"),
        ("https://acme.openai.azure.com/openai/v1", {"model": "mistral-large"}, "max_tokens"),
        ("https://gateway.example/v1", {"model": "gpt-5.4"}, "max_completion_tokens"),
        ("https://notopenai.com/v1", {}, "max_tokens"),
        ("https://api.openai.com/v1", {"max_tokens_field": "max_tokens"}, "max_tokens"),
    ],
)
async def test_the_output_cap_goes_by_the_name_that_the_server_knows(url, options, name):
    provider = OpenAIChat(**{"model": "m", "base_url": url, **options})
    body = await sent_to_host(provider, sampling=Sampling(max_tokens=5))
    assert [key for key in body if key.startswith("max_")] == [name]


def test_an_unknown_name_for_the_cap_is_refused():
    with pytest.raises(DefinitionError, match="max_tokens_field"):
        OpenAIChat("m", max_tokens_field="limit")


async def test_an_azure_url_keeps_its_query_and_gets_its_header():
    async with StandIn("ok") as server:
        url = f"{server.url}/openai/deployments/my%20gpt/?api-version=2026-01-01"
        await ask(OpenAIChat("m", url, "key-1234"))
    (seen,) = server.requests
    assert seen.url == "/openai/deployments/my%20gpt/chat/completions?api-version=2026-01-01"
    assert seen.headers["api-key"] == "key-1234"


async def test_a_root_that_is_no_object_is_enforced_by_all_but_openai():
    schema = {"anyOf": [{"type": "string", "minLength": 1}, {"type": "integer"}]}
    local = (await sent_by("chat", output_schema=schema)).body["response_format"]
    assert local["json_schema"] == {"name": "answer", "schema": schema, "strict": False}
    assert "response_format" not in await sent_to_host(OpenAIChat("m"), output_schema=schema)


@pytest.mark.parametrize(
    ("in_delta", "in_choice", "in_chunk", "is_seen"),
    [
        ({}, {"finish_reason": "length"}, {}, lambda reply: reply.finish == "length"),
        ({"reasoning": "Hm."}, {}, {}, lambda reply: reply.reasoning == "Hm."),
        ({}, {}, {"usage": {"prompt_tokens": 7}}, lambda reply: reply.usage.input_tokens == 7),
        ({}, {}, {"model": "other"}, lambda reply: reply.model == "other"),
        (
            {"tool_calls": [{"id": "x", "function": {"name": "f", "arguments": "{}"}}]},
            {},
            {},
            lambda reply: [call.name for call in reply.tool_calls] == ["f"],
        ),
    ],
)
async def test_what_comes_beside_later_text_is_read_too(in_delta, in_choice, in_chunk, is_seen):
    plain = {"model": "m", "choices": [{"delta": {"content": "a"}}]}
    choice = {"delta": {"content": "b", **in_delta}, **in_choice}
    last = {"model": "m", "choices": [choice], **in_chunk}
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in (plain, plain, last))
    reply = await reply_to("chat", Raw(f"{body}data: [DONE]\n\n"), streamed=True)
    assert reply.content == "aab" and is_seen(reply)
