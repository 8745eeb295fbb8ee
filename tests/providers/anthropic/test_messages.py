"""What is particular to Anthropic's Messages API."""

import json

import pytest

from tests.models import add
from tests.providers.asking import (
    PNG,
    ask,
    events,
    plain_and_streamed,
    reply_to,
    run_agent,
    sent_by,
    user,
)
from tests.providers.hosted import hosted
from tests.stand_in import Raw, Says, StandIn, call
from thena import (
    Agent,
    Anthropic,
    DefinitionError,
    Message,
    ProviderError,
    Sampling,
    ToolCall,
    loop,
    run,
    seq,
)

BETA = "thinking-binding-controls-2026-08-01"
THOUGHT = {"type": "thinking", "thinking": "", "signature": "signed"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1, "b": 2}}
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "x"}}
ADDS = Says(calls=[call("add", a=1, b=2)], reasoning="Hmm.")


def text(words):
    return {"type": "text", "text": words}


def message(*blocks, stop="end_turn", streamed=False, **usage):
    body = {"type": "message", "content": list(blocks), "stop_reason": stop, "usage": usage}
    if not streamed:
        return Raw(body)
    listed = [{"type": "message_start", "message": {"usage": usage}}, {"type": "novelty"}]
    for index, block in enumerate(blocks):
        opened = {**block, "input": {}} if "input" in block else block
        listed.append({"type": "content_block_start", "index": index, "content_block": opened})
        delta = {"partial_json": json.dumps(block["input"]) if "input" in block else ""}
        listed.append({"type": "content_block_delta", "index": index, "delta": delta})
    last = [{"type": "message_delta", "delta": {"stop_reason": stop}}, {"type": "message_stop"}]
    return events("anthropic", *listed, *last)


def bound_to_first_prompt(*, beta_works):
    """Refuses thinking under any system prompt but the one that it was made under."""

    def rules(seen):
        binding = seen.body.get("thinking", {}).get("block_binding", {})
        drops = binding.get("prefix_mismatch_behavior") == "drop_block"
        drops = drops and beta_works and BETA in seen.headers["anthropic-beta"]
        stale = "signed" in json.dumps(seen.body) and seen.body["system"][0]["text"] != "Add."
        refusal = {"error": {"message": "The block is bound to a different conversation"}}
        return Raw(refusal, 400) if stale and not drops else hosted(seen)

    return rules


@plain_and_streamed
async def test_blocks_go_back_in_order_without_the_empty_ones(streamed):
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    blocks = [THOUGHT, text("One. "), SEARCH, redacted, text("Two."), CALL]
    async with StandIn(message(*blocks, text(""), streamed=streamed), "3", rules=hosted) as server:
        await run_agent(server.provider("anthropic"), streamed, step=loop, tools=[add])
    assert server.requests[1].body["messages"][1]["content"] == blocks


async def test_streamed_thinking_goes_back_with_its_signature():
    async with StandIn(ADDS, "3") as server:
        await run_agent(server.provider("anthropic"), True, step=loop, tools=[add])
    assert server.requests[1].body["messages"][1]["content"][0] == {**THOUGHT, "thinking": "Hmm."}


@pytest.mark.parametrize(("beta_works", "requests"), [(True, 3), (False, 4)])
async def test_thinking_is_still_accepted_under_another_agents_prompt(beta_works, requests):
    async with StandIn(
        ADDS, "3", "Right.", rules=bound_to_first_prompt(beta_works=beta_works)
    ) as server:
        model = server.provider("anthropic", headers={"Anthropic-Beta": "other"})
        adder = Agent("adder", model, "Add.", tools=[add])
        result = await run(seq(loop(adder), Agent("checker", model, "Check.")), "1 + 2")
    assert (result.output, len(server.requests)) == ("Right.", requests)
    assert "thinking" not in server.requests[0].body
    assert server.requests[1].headers.getall("anthropic-beta") == [f"other,{BETA}"]


async def test_a_thinking_budget_is_left_as_it_is_and_fits_under_the_cap():
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    async with StandIn(ADDS, "3", rules=hosted) as server:
        provider = server.provider("anthropic", extra_body={"thinking": thinking})
        await run_agent(provider, False, step=loop, tools=[add])
    body = server.requests[1].body
    assert (body["thinking"], body["max_tokens"], body["stream"]) == (thinking, 36_384, True)
    with pytest.raises(DefinitionError, match="thinking"):
        Anthropic("m", extra_body={"thinking": True})


async def test_old_calls_become_text_for_a_gateway_that_wants_their_tools():
    def rules(seen):
        if "tool_use" in json.dumps(seen.body) and "tools" not in seen.body:
            return Raw({"error": {"message": "Requests with tool_use must define tools."}}, 400)
        return None

    async with StandIn(ADDS, "3", "Right.", rules=rules) as server:
        model = server.provider("anthropic")
        steps = seq(loop(Agent("adder", model, tools=[add])), Agent("checker", model))
        assert (await run(steps, "1 + 2")).output == "Right."


async def test_blank_messages_and_results_take_a_form_that_is_not_refused():
    calls = [ToolCall("a", "f", {}), ToolCall("b", "f", {})]
    history = [
        user(" "),
        Message("assistant", " \n", tool_calls=calls),
        Message("tool", "", tool_call_id="a"),
        Message("tool", "", tool_call_id="b", is_error=True),
        user("", images=[PNG]),
    ]
    async with StandIn("ok", rules=hosted) as server:
        await ask(server.provider("anthropic"), Message("system", " "), *history)
    body = server.requests[0].body
    assert "system" not in body
    assert [b["type"] for b in body["messages"][2]["content"]] == ["tool_result"] * 2 + ["image"]


async def test_the_prompt_and_the_conversation_are_marked_for_caching():
    async def marks(**options):
        seen = await sent_by("anthropic", Message("system", "S"), user("Hi"), options=options)
        return [holder.get("cache_control") for holder in (seen.body, seen.body["system"][0])]

    hour = {"type": "ephemeral", "ttl": "1h"}
    assert await marks() == [{"type": "ephemeral"}] * 2
    assert await marks(extra_body={"cache_control": hour}) == [hour] * 2
    assert await marks(cache=False) == [None] * 2


@plain_and_streamed
async def test_input_tokens_include_those_written_to_and_read_from_the_cache(streamed):
    counts = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
    response = message(text("ok"), streamed=streamed, **counts)
    usage = (await reply_to("anthropic", response, streamed=streamed)).usage
    assert (usage.input_tokens, usage.cached_tokens) == (321, 300)


async def test_the_older_version_takes_sampling_and_its_own_key_header():
    sampling = Sampling(temperature=0, top_p=0.5, top_k=3)
    options = {"api_key": "key-1234", "headers": {"Anthropic-Version": "2023-06-01"}}
    old = await sent_by("anthropic", options=options, sampling=sampling)
    assert old.headers.getall("anthropic-version") == ["2023-06-01"]
    assert (old.headers["x-api-key"], old.body["temperature"], old.body["top_k"]) == (
        "key-1234",
        0,
        3,
    )
    assert old.body["top_p"] == 0.5


async def test_the_base_url_may_end_in_v1():
    async with StandIn(default="ok") as server:
        for url in (server.url, f"{server.url}/v1/"):
            await ask(Anthropic("m", url))
    assert [seen.url for seen in server.requests] == ["/v1/messages"] * 2


@plain_and_streamed
async def test_a_paused_turn_is_continued(streamed):
    paused = message(SEARCH, stop="pause_turn", streamed=streamed, output_tokens=1)
    async with StandIn(paused, "Found.") as server:
        reply = await ask(server.provider("anthropic"), streamed=streamed)
    assert (reply.content, reply.usage.output_tokens, reply.attempts) == ("Found.", 6, 2)
    assert server.requests[1].body["messages"][-1] == {"role": "assistant", "content": [SEARCH]}


async def test_a_turn_that_pauses_for_ever_is_an_error():
    async with StandIn(default=message(text("Hm"), stop="pause_turn")) as server:
        with pytest.raises(ProviderError, match="paused over 10 times"):
            await ask(server.provider("anthropic"))


@plain_and_streamed
async def test_a_reply_that_failed_its_schema_is_discarded(streamed):
    response = message(CALL, stop="schema_enforcement_failed", streamed=streamed)
    with pytest.raises(ProviderError, match="schema_enforcement_failed"):
        await reply_to("anthropic", response, streamed=streamed)


async def test_a_full_context_window_is_a_cut_reply_even_with_no_content():
    body = {"type": "message", "content": None, "stop_reason": "model_context_window_exceeded"}
    assert (await reply_to("anthropic", Raw(body))).finish == "length"


@pytest.mark.parametrize(
    "event",
    [
        {"type": "content_block_delta", "index": 3, "delta": {"text": "Lost"}},
        {"type": "content_block_start", "index": 0, "content_block": {**CALL, "name": 1}},
    ],
)
async def test_a_malformed_block_is_an_error(event):
    with pytest.raises(ProviderError, match="content block"):
        await reply_to("anthropic", events("anthropic", event), streamed=True)
