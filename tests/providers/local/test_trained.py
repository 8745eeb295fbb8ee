"""The text modes for a model that has a tool template: no examples, and a grammar."""

import json
from dataclasses import dataclass

import jsonschema
import pytest

from tests.providers.local.test_engine import cache  # noqa: F401
from tests.providers.local.test_provider import Mood, locker_code
from tests.providers.local.tiny import tiny_model
from thena import Agent, Local, Reply, Sampling, Tool, loop, run

CALL = '<tool_call>\n{"name": "locker_code", "arguments": {"locker": 347}}\n</tool_call>'


class Trained(Local):
    async def _has_tool_template(self):
        return True


def scripted(*replies, **settings):
    """A trained model that gives these replies, and the requests that it gets."""
    left, sent = list(replies), []

    class Scripted(Trained):
        async def chat(self, request):
            sent.append(request)
            return Reply(left.pop(0))

    return Scripted("any", **settings), sent


def root_of(request):
    return request.output_schema["x-grammar"].partition("\n")[0]


@pytest.mark.parametrize("mode", ["prompt", "constrained"])
async def test_it_sees_no_example_and_its_calls_as_it_wrote_them(mode):
    model, sent = scripted(CALL, '"4817" is the code.', tool_mode=mode)
    result = await run(loop(Agent("keeper", model, tools=[locker_code])), "Open it.")
    assert (result.output, result.usage.tool_calls) == ('"4817" is the code.', 1)
    assert [said.role for said in sent[0].messages] == ["system", "user"]
    assert sent[1].messages[2].content == CALL
    assert (sent[0].output_schema is None) == (mode == "prompt")


async def test_a_model_that_repeats_itself_may_only_answer():
    model, sent = scripted(CALL, CALL, "4817", tool_mode="constrained")
    await run(loop(Agent("keeper", model, tools=[locker_code])), "Open it.")
    assert [root_of(request) == "root ::= (prose)" for request in sent] == [False, False, True]


async def test_typed_output_is_bare_json():
    model, _ = scripted('{"mood": "sad"}', tool_mode="constrained")
    result = await run(Agent("reader", model, tools=[locker_code], output=Mood), "Alas.")
    assert result.output == Mood("sad")


async def test_with_no_parser_for_tags_it_is_held_to_a_list():
    model, sent = scripted('[{"locker_code": {"locker": 1}}]', tool_mode="constrained", parsers=())
    result = await run(Agent("keeper", model, tools=[locker_code]), "Open it.")
    assert result.history[-1].content == "4817" and "anyOf" in sent[0].output_schema


def record(required=None, **properties):
    required = list(properties) if required is None else required
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


FLAG = {"type": "boolean"}
# Each admits only short values, so that a model of random weights comes to the end of a call.
SCHEMAS = [
    record(),
    record(on=FLAG, off={"type": ["boolean", "null"]}),
    record(["b"], a=FLAG, b={"const": [1, {"x": None}]}, c=FLAG),
    record([], a=FLAG, b=FLAG),
    record(**{'a "b"\\ ::= é\n': {"enum": ['"', "\\", "Zürich", "</tool_call>", 2.5]}}),
    record(flags={"type": "array", "items": record(on=FLAG)}),
    record(one={"anyOf": [record(a=FLAG), {"type": "null"}]}),
    {**record(one={"$ref": "#/$defs/One"}), "$defs": {"One": record(on=FLAG)}},
]


@pytest.fixture(scope="module")
def noise(cache, tmp_path_factory):  # noqa: F811
    """What a model of random weights writes in the constrained mode."""
    folder = tiny_model(tmp_path_factory.mktemp("tiny"))

    async def written(agent_settings, **sampling):
        replies = []

        @dataclass(frozen=True)
        class Heard(Trained):
            async def chat(self, request):
                replies.append(await super().chat(request))
                return Reply(finish="refusal")

        chosen = Sampling(max_tokens=300, temperature=2, **sampling)
        model = Heard(folder, tool_mode="constrained", sampling=chosen)
        await run(Agent("noise", model, **agent_settings), "Go.")
        return replies[0].content

    return written


@pytest.mark.real
@pytest.mark.parametrize("schema", SCHEMAS)
async def test_even_random_weights_write_a_forced_call_that_fits(noise, schema):
    tools = [locker_code, Tool("set", "Set it.", schema, lambda **arguments: "")]
    for seed in range(3):
        text = await noise({"tools": tools}, tool_choice="set", seed=seed)
        call, _ = json.JSONDecoder().raw_decode(text.removeprefix("<tool_call>").lstrip())
        assert call.keys() == {"name", "arguments"} and call["name"] == "set"
        jsonschema.validate(call["arguments"], schema)


@pytest.mark.real
async def test_random_weights_may_write_prose_but_not_in_place_of_typed_output(noise):
    assert "<tool_call>" not in await noise({"tools": [locker_code]}, seed=0)
    texts = [await noise({"tools": [locker_code], "output": Mood}, seed=n) for n in range(8)]
    answers = [json.loads(text) for text in texts if not text.startswith("<tool_call>")]
    assert answers and all(answer in ({"mood": "happy"}, {"mood": "sad"}) for answer in answers)
