"""What is particular to the Responses API."""

import pytest

from tests.models import add
from tests.providers.asking import events, plain_and_streamed, reply_to, run_agent, sent_by, user
from tests.providers.hosted import hosted
from tests.stand_in import Raw, Says, StandIn
from thena import Message, ProviderError, Sampling, loop

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "add"}
CALL |= {"arguments": '{"a":1,"b":2}', "status": "completed"}


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def response(*output, streamed=False, **fields):
    body = {"status": "completed", "output": list(output), **fields}
    if not streamed:
        return Raw(body)
    done = [{"type": "response.output_item.done", "item": item} for item in output]
    last = {"type": f"response.{body['status']}", "response": {**body, "output": []}}
    return events("responses", {"type": "response.novelty", "delta": {}}, *done, last)


async def replayed(*output, content=None):
    """The items that go back for a reply, whose text may have been replaced."""
    reply = await reply_to("responses", response(*output))
    text = reply.content if content is None else content
    said = Message("assistant", text, tool_calls=reply.tool_calls, opaque=reply.opaque)
    return (await sent_by("responses", user("Hi"), said, user("Go on"))).body["input"][1:-1]


@plain_and_streamed
async def test_every_output_item_goes_back_unchanged_and_in_order(streamed):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    output = [THOUGHT, message("One. ", phase="commentary"), search, CALL, message("Two.")]
    async with StandIn(response(*output, streamed=streamed), "3", rules=hosted) as server:
        await run_agent(server.provider("responses"), streamed, step=loop, tools=[add])
    body = server.requests[1].body
    assert body["input"][1:-1] == output
    assert body["input"][-1] == {"type": "function_call_output", "call_id": "c", "output": "3"}
    assert body["instructions"] == "Be brief."


async def test_a_replaced_answer_goes_back_in_the_originals_place():
    assert await replayed(THOUGHT, message("Secret"), content="Safe") == [THOUGHT, message("Safe")]


async def test_reasoning_that_the_server_could_not_use_goes_with_the_ids_around_it():
    unsealed = {**THOUGHT, "encrypted_content": None}
    plain = {"type": "message", "role": "assistant", "content": "So", "phase": "final_answer"}
    assert await replayed(unsealed, message("So", phase="final_answer")) == [plain]
    (only_call,) = await replayed(THOUGHT, message("<call>"), CALL, content="")
    assert "id" not in only_call
    assert await replayed(message("So"), THOUGHT) == [message("So")]


@plain_and_streamed
async def test_a_refusal_part_is_a_refusal(streamed):
    refusal = message("", content=[{"type": "refusal", "refusal": "No."}])
    reply = await reply_to("responses", response(refusal, streamed=streamed), streamed=streamed)
    assert (reply.content, reply.finish) == ("No.", "refusal")


@plain_and_streamed
async def test_a_failed_response_is_an_error(streamed):
    failed = response(status="failed", error={"message": "Bad image"}, streamed=streamed)
    with pytest.raises(ProviderError, match="Bad image"):
        await reply_to("responses", failed, streamed=streamed)


@pytest.mark.parametrize(
    "body",
    [
        {"status": "queued", "output": []},
        {"status": "completed"},
        {"status": "completed", "output": [{"type": "message", "content": 1}]},
    ],
)
async def test_a_response_without_a_finished_output_is_an_error(body):
    with pytest.raises(ProviderError):
        await reply_to("responses", Raw(body))


async def test_a_completed_response_that_used_the_whole_cap_was_cut():
    reply = await reply_to(
        "responses", Says("So", usage=(9, 16, 0)), sampling=Sampling(max_tokens=16)
    )
    assert reply.finish == "length"


@plain_and_streamed
async def test_commentary_goes_back_but_is_no_part_of_the_final_answer(streamed):
    output = [message("Let me see.", phase="commentary"), message("3", phase="final_answer")]
    reply = await reply_to("responses", response(*output, streamed=streamed), streamed=streamed)
    assert reply.content == "3"
    assert await replayed(*output) == output
