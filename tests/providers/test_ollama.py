"""What is particular to Ollama's own API."""

import pytest

from tests.providers.asking import ask, reply_to, sent_by, user
from tests.stand_in import Raw, StandIn
from thena import Agent, Image, Message, Ollama, ProviderError, Sampling, ToolCall, ToolSpec, run


async def parameters_sent(schema):
    seen = await sent_by("ollama", tools=(ToolSpec("f", "", schema),))
    return seen.body["tools"][0]["function"]["parameters"]


async def test_it_is_told_never_to_cut_the_input():
    body = (await sent_by("ollama")).body
    assert (body["truncate"], body["shift"], body["stream"]) == (False, False, False)


async def test_extra_options_join_the_sampling():
    extra = {"extra_body": {"options": {"min_p": 0.1}, "think": False}}
    body = (await sent_by("ollama", options=extra, sampling=Sampling(repeat_penalty=1.1))).body
    assert (body["options"], body["think"]) == ({"repeat_penalty": 1.1, "min_p": 0.1}, False)


async def test_a_result_names_its_tool():
    asks = Message("assistant", "", tool_calls=[ToolCall("c", "f", {"a": 1})])
    seen = await sent_by("ollama", user("Hi"), asks, Message("tool", "2", tool_call_id="c"))
    result = {"role": "tool", "content": "2", "tool_name": "f", "tool_call_id": "c"}
    assert seen.body["messages"][2] == result


async def test_a_count_of_zero_may_be_left_out():
    line = {"message": {"content": "ok"}, "done": True, "eval_count": 2}
    usage = (await reply_to("ollama", Raw(line))).usage
    assert (usage.input_tokens, usage.output_tokens) == (0, 2)


async def test_a_tools_schema_holds_nothing_that_ollama_would_drop():
    point = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
    named = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    properties = {
        "at": {"$ref": "#/$defs/Point", "description": "Where"},
        "mode": {"oneOf": [{"const": "fast"}, {"const": "slow"}]},
        "place": {"allOf": [{"$ref": "#/$defs/Point"}, named]},
        "tree": {"$ref": "#/$defs/Tree"},
        "anything": True,
    }
    tree = {"type": "array", "items": {"$ref": "#/$defs/Tree"}}
    schema = {"type": "object", "properties": properties, "$defs": {"Point": point, "Tree": tree}}
    sent = (await parameters_sent(schema))["properties"]
    assert sent["at"] == {**point, "description": "Where"}
    assert sent["mode"] == {"anyOf": [{"enum": ["fast"]}, {"enum": ["slow"]}]}
    assert sent["place"]["properties"].keys() == set(sent["place"]["required"]) == {"x", "name"}
    assert (sent["tree"], sent["anything"]) == ({"type": "array", "items": {"type": "array"}}, {})


async def test_an_image_url_is_refused_before_any_request():
    message = user("Describe it", images=[Image.from_url("https://example.com/a.png")])
    with pytest.raises(ProviderError, match=r"Image\.from_bytes"):
        await ask(Ollama("m"), message)


async def test_a_picture_is_refused_if_the_model_has_no_vision():
    prompt = ["Look.", Image.from_bytes(b"\x89PNG\r\n\x1a\n picture")]
    async with StandIn(default="Seen.") as server:
        agent = Agent("viewer", server.provider("ollama"))
        server.capabilities = ["completion", "tools"]
        with pytest.raises(ProviderError, match=r"can't take an image.*no vision"):
            await run(agent, prompt)
        assert not server.requests
        assert (await run(agent, "Only text.")).text == "Seen."

        for server.capabilities in (None, ["completion", "vision"]):
            await run(agent, prompt)
            assert server.requests[-1].body["messages"][-1]["images"]
