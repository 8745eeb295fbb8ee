"""Each kind of reply that a hosted service is known to give, and what has to go back after it."""

import pytest
from msgspec.structs import replace

from tests.models import add
from tests.providers.anthropic import test_messages as claude
from tests.providers.asking import (
    AT_ONCE,
    ask,
    events,
    every_protocol,
    plain_and_streamed,
    reply_to,
    run_agent,
    sent_by,
    user,
)
from tests.providers.hosted import hosted
from tests.providers.openai import test_responses as responses
from tests.providers.openai.test_chat import FOREIGN, answer, delta
from tests.stand_in import Raw, Says, StandIn, call
from thena import Agent, App, Budget, ContextOverflowError, Message, loop


def choice(**fields):
    return Raw({"choices": [{"finish_reason": "stop", **fields}]})


def as_message(reply):
    return Message("assistant", reply.content, tool_calls=reply.tool_calls, opaque=reply.opaque)


async def follow_up(protocol, response, streamed=False, **options):
    """The request after a response with a call."""
    async with StandIn(response, "3") as server:
        await run_agent(server.provider(protocol, **options), streamed, step=loop, tools=[add])
    return server.requests[1].body


# Text and calls


@plain_and_streamed
async def test_a_blank_delta_beside_a_whole_message_does_not_hide_it(streamed):
    response = choice(message={"content": "Oslo."}, delta={"role": "assistant", "content": ""})
    assert (await reply_to("chat", response, streamed=streamed)).content == "Oslo."


async def test_the_text_so_far_beside_each_delta_is_not_read_twice():
    steps = [("", "", None), ("Os", "Os", None), ("lo.", "Oslo.", None), ("", "Oslo.", "stop")]
    choices = [
        {"delta": {"content": new}, "message": {"content": so_far}, "finish_reason": reason}
        for new, so_far, reason in steps
    ]
    response = events("chat", *({"choices": [each]} for each in choices))
    assert (await reply_to("chat", response, streamed=True)).content == "Oslo."


@plain_and_streamed
async def test_a_call_whose_fields_are_all_blank_is_no_call(streamed):
    response = answer(streamed, content="4", function_call={"name": "", "arguments": ""})
    assert (await reply_to("chat", response, streamed=streamed)).tool_calls == ()


@every_protocol
async def test_only_on_ollama_is_a_blank_reply_taken_for_a_swallowed_call(protocol):
    async with StandIn(Says("", usage=(10, 20, 0))) as server:
        result = await run_agent(server.provider(protocol), False, tools=[add])
    assert any(message.tool_calls for message in result.history) == (protocol == "ollama")


@every_protocol
async def test_arguments_that_were_edited_go_back_as_edited(protocol):
    reply = await reply_to(protocol, Says(calls=[call("add", a=1111, b=2)], reasoning="Hmm."))
    (asked,) = reply.tool_calls
    edited = replace(as_message(reply), tool_calls=[replace(asked, arguments={"a": 7777})])
    seen = await sent_by(protocol, user("Hi"), edited, Message("tool", "", tool_call_id=asked.id))
    assert ("7777" in str(seen.body), "1111" in str(seen.body)) == (True, False)


# Reasoning


@plain_and_streamed
async def test_reasoning_that_comes_only_as_details_is_read(streamed):
    details = [
        {"type": "reasoning.summary", "summary": "First", "index": 0},
        {"type": "reasoning.summary", "summary": " this.", "index": 0},
        {"type": "reasoning.encrypted", "data": "sealed", "index": 1},
        {"type": "reasoning.text", "text": "Then that.", "index": 2},
        {"type": "reasoning.encrypted", "data": "sealed", "index": 3},
    ]
    reply = await reply_to("chat", answer(streamed, reasoning_details=details), streamed=streamed)
    assert reply.reasoning == "First this.\n\nThen that."


async def test_reasoning_in_a_field_and_in_details_is_read_and_returned_once():
    details = [{"type": "reasoning.text", "text": "Hmm."}]
    listed = delta(reasoning="Hmm."), delta(reasoning_details=details), delta("stop")
    reply = await reply_to("chat", events("chat", *listed), streamed=True)
    assert (reply.reasoning, reply.opaque) == ("Hmm.", {"reasoning_details": details})


async def test_streamed_thoughts_are_set_apart():
    kind = "response.reasoning_summary_text"
    end = {"type": f"{kind}.done"}
    one, two = ({"type": f"{kind}.delta", "delta": text} for text in ("One.", "Two."))
    last = {"type": "response.completed", "response": {"output": []}}
    heard, response = [], events("responses", one, end, two, end, last)
    reply = await reply_to("responses", response, streamed=True, on_reasoning=heard.append)
    assert reply.reasoning == "".join(heard) == "One.\n\nTwo."
    blocks = ({**claude.THOUGHT, "thinking": text} for text in ("One.", "", "Two."))
    assert (await reply_to("anthropic", claude.message(*blocks))).reasoning == "One.\n\nTwo."


@plain_and_streamed
async def test_thinking_chunks_and_a_messages_signature_go_back_as_they_came(streamed):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    said = {"content": [thought, {"type": "text", "text": "So."}]}
    said["extra_content"] = {"google": {"thought_signature": "signed"}}
    reply = await reply_to("chat", answer(streamed, **said), streamed=streamed)
    seen = await sent_by("chat", user("Hi"), as_message(reply), user("Go on"))
    assert seen.body["messages"][1] == {"role": "assistant", **said}


async def test_kimi_is_sent_reasoning_that_is_not_empty_on_every_turn():
    seen = await sent_by("chat", *FOREIGN, options={"model": "kimi-k2.6"})
    assert seen.body["messages"][1]["reasoning_content"] == " "


@plain_and_streamed
@pytest.mark.parametrize("blank", [[], [responses.message("")]], ids=["alone", "blank message"])
async def test_reasoning_in_plain_text_goes_back_to_responses(streamed, blank):
    content = [{"type": "reasoning_text", "text": "Hmm."}]
    thought = {"type": "reasoning", "id": "r1", "summary": [], "content": content}
    response = responses.response(thought, *blank, responses.CALL, streamed=streamed)
    items = (await follow_up("responses", response, streamed))["input"]
    assert (items[1], items[2]["type"]) == (thought, "function_call")


# Counts


@pytest.mark.parametrize("name", ["num_cached_tokens", "cached_tokens", "prompt_cache_hit_tokens"])
async def test_cached_tokens_are_read_under_each_of_their_names(name):
    body = {"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": 9, name: 4}}
    assert (await reply_to("chat", Raw(body))).usage.cached_tokens == 4


async def test_tokens_written_to_a_cache_are_counted():
    details = {"cached_tokens": 2, "cache_write_tokens": 5}
    chat = {"prompt_tokens": 9, "prompt_tokens_details": details}
    counts = {"cache_read_input_tokens": 2, "cache_creation_input_tokens": 5}
    replies = {
        "chat": Raw({"choices": [{"message": {"content": "ok"}}], "usage": chat}),
        "responses": responses.response(usage={"input_tokens": 9, "input_tokens_details": details}),
        "anthropic": claude.message(input_tokens=2, **counts),
    }
    for protocol, response in replies.items():
        usage = (await reply_to(protocol, response)).usage
        assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (9, 2, 5)


@plain_and_streamed
async def test_the_tokens_of_a_compaction_are_added(streamed):
    own = {"input_tokens": 20, "output_tokens": 3}
    summary = {"input_tokens": 500, "cache_read_input_tokens": 4000, "output_tokens": 60}
    passes = [{"type": "compaction", **summary}, {"type": "message", **own}]
    response = claude.message(streamed=streamed, iterations=passes, **own)
    usage = (await reply_to("anthropic", response, streamed=streamed)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (4520, 63, 4000)


# What a server's own tools leave


async def test_a_streamed_compaction_goes_back_whole():
    summary = {"content": "So far.", "encrypted_content": "sealed"}
    listed = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "compaction"}},
        {"type": "content_block_delta", "index": 0, "delta": summary},
        {"type": "content_block_start", "index": 1, "content_block": claude.CALL},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    body = await follow_up("anthropic", events("anthropic", *listed), True)
    assert body["messages"][1]["content"] == [{"type": "compaction", **summary}, claude.CALL]


async def test_a_call_from_the_servers_code_goes_back_with_its_caller_and_container():
    block = {**claude.CALL, "caller": {"type": "code_execution_20250825", "tool_id": "srv_1"}}
    whole = {"content": [block], "stop_reason": "tool_use", "container": {"id": "box"}}
    listed = {"type": "message_start", "message": whole}, {"type": "message_stop"}
    body = await follow_up("anthropic", events("anthropic", *listed), True)
    assert (body["messages"][1]["content"], body["container"]) == ([block], "box")
    skills = {"extra_body": {"container": {"skills": []}}}
    body = await follow_up("anthropic", events("anthropic", *listed), True, **skills)
    assert body["container"] == {"id": "box", "skills": []}


async def test_a_paused_turn_and_the_next_one_go_on_in_its_container():
    ending = {"stop_reason": "pause_turn", "container": {"id": "box"}}
    begun = {"type": "content_block_start", "index": 0, "content_block": claude.SEARCH}
    paused = events("anthropic", begun, {"type": "message_delta", "delta": ending})
    async with StandIn(paused, claude.ADDS, "3") as server:
        await run_agent(server.provider("anthropic"), True, step=loop, tools=[add])
    assert [seen.body.get("container") for seen in server.requests] == [None, "box", "box"]


async def test_a_container_that_has_expired_is_left_out():
    def rules(seen):
        gone = Raw({"error": {"message": "Container not found: box"}}, 404)
        return gone if "container" in seen.body else hosted(seen)

    first = Raw({"content": [claude.CALL], "stop_reason": "tool_use", "container": {"id": "box"}})
    async with StandIn(first, "3", rules=rules) as server:
        result = await run_agent(server.provider("anthropic"), False, step=loop, tools=[add])
    assert (result.output, len(server.requests)) == ("3", 3)


# Errors


@pytest.mark.parametrize(
    "error",
    [
        "prompt too long; exceeded max context length by 7 tokens",
        "the prompt is longer than the context length currently available to the model",
        {"message": "Shorten it.", "type": "too_many_prompt_tokens"},
        "This model's maximum prompt length is 8 but the request contains 9 tokens.",
        "Your request exceeded model token limit: 8",
        "invalid params, context window exceeds limit",
    ],
    ids=["Ollama's cloud", "Ollama", "Perplexity", "xAI", "Kimi", "MiniMax"],
)
async def test_an_overflow_is_known_in_more_servers_words(error):
    with pytest.raises(ContextOverflowError):
        await reply_to("chat", Raw({"error": error}, 400))


@plain_and_streamed
@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_a_prompt_that_a_filter_blocks_is_unanswered(protocol, streamed):
    blocked = Raw({"error": {"code": "content_filter", "message": "Not allowed. " * 99}}, 400)
    async with StandIn(blocked) as server:
        budget = Budget(max_tokens=100)
        async with App(Agent("a", server.provider(protocol))) as app:
            result = await (app.start if streamed else app.run)("Hi", budget=budget)
    assert result.status == "unanswered"


@plain_and_streamed
async def test_a_reply_with_null_for_its_choices_is_retried(streamed):
    async with StandIn(Raw({"id": None, "choices": None}), "ok") as server:
        reply = await ask(server.provider(retry=AT_ONCE), streamed=streamed)
    assert (reply.content, reply.attempts) == ("ok", 2)
