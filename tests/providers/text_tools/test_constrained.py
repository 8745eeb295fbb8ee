"""The constrained mode's schema, and replies read out of it."""

import json
from dataclasses import dataclass

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.text_tools.test_exchange import TAGGED, Chunked, Total, streamed, turn
from thena import Reply, Tool, tool

CALL = '{"add": {"a": 1, "b": 22}}'
TWO = f'[{CALL}, {{"add": {{"a": 3, "b": 4}}}}]'


@dataclass
class Tree:
    children: list["Tree"]


async def constrained(*replies, **options):
    return await turn(*replies, tool_mode="constrained", **options)


async def admits(**options):
    _, model = await constrained(Reply(), **options)
    schema = model.requests[0].output_schema
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).is_valid


async def test_the_schema_admits_valid_calls_or_one_answer():
    fits, call = await admits(), json.loads(CALL)
    assert fits([call]) and fits([call, call]) and fits("3")
    unfit = [[], [{}], [{"add": {"a": 1}}], [call, {"sub": {}}], [call, "3"], 3, {"answer": "3"}]
    assert not any(map(fits, unfit))


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "<think>Hm.</think>\n{}"])
async def test_every_call_of_a_list_runs_and_none_is_shown(form):
    result, pieces, _ = await streamed(Chunked(*form.format(TWO), tool_mode="constrained"))
    assert [said.content for said in result.history if said.role == "tool"] == ["23", "7"]
    assert pieces == []


async def test_references_of_tools_and_output_stay_apart():
    def linked(name, leaf):
        node = {"anyOf": [leaf, {"type": "array", "items": {"$ref": "#/$defs/Tree"}}]}
        properties = {"tree": {"$ref": "#/$defs/Tree"}, "next": {"$ref": "#"}}
        schema = {"type": "object", "properties": properties, "$defs": {"Tree": node}}
        return Tool(name, "Walk a tree.", schema, lambda **arguments: "")

    tools = [linked("words", {"type": "string"}), linked("numbers", {"type": "integer"})]
    fits = await admits(tools=tools, output=Tree)
    assert fits([{"words": {"tree": [["a"]], "next": {"tree": "b"}}}])
    assert fits([{"numbers": {"tree": [[1]]}}])
    assert fits({"answer": {"children": [{"children": []}]}})
    assert not fits([{"words": {"next": {"tree": [[1]]}}}])
    assert not fits({"answer": {"children": [["a"]]}})


@pytest.mark.parametrize("form", ["{}", "\n {} \n", "```json\n{}\n```", "<think>Hm.</think>{}"])
async def test_a_call_and_an_answer_are_read_whatever_surrounds_them(form):
    called, _ = await constrained(form.format(CALL), parsers=())
    answered, pieces, _ = await streamed(
        Chunked(*form.format('{ "answer" : "Hi." }'), tool_mode="constrained")
    )
    assert (called.output, called.history[1].content) == ("23", "")
    assert (answered.status, answered.output, "".join(pieces)) == ("done", "Hi.", "Hi.")


async def test_an_answer_streams_as_it_is_written():
    model = Chunked('{"ans', 'wer": "One', ", two", '."', "}", tool_mode="constrained")
    _, pieces, _ = await streamed(model)
    assert pieces == ["One", ", two", "."]


async def test_a_tool_may_be_named_answer():
    @tool
    async def answer(text: str) -> str:
        """Answer the phone."""
        return "Answered."

    called, _ = await constrained('{"answer": {"text": "Hi."}}', tools=[answer])
    answered, model = await constrained('{"answer_": {"total": 3}}', tools=[answer], output=Total)
    assert (called.output, answered.output) == ("Answered.", Total(3))
    assert '{"answer_": <answer>}' in model.requests[0].messages[0].content


@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize(
    "whole", [CALL, TWO, '"\\ud83d\\ude00 \\"a\\""', '{"answer": "\\ud83d\\ude00\\n"}']
)
async def test_no_prefix_of_an_envelope_runs_a_call_or_is_a_success(whole, finish):
    for end in range(len(whole)):
        result, _ = await constrained(Reply(whole[:end], finish=finish))
        assert result.status in ("unanswered", "truncated"), whole[:end]
        assert result.usage.tool_calls == 0, whole[:end]


@pytest.mark.parametrize("cut", ['"Half a sen', '{"answer": "Half a sen'])
async def test_a_cut_answer_keeps_its_text(cut):
    result, _ = await constrained(cut)
    assert (result.status, result.output) == ("truncated", "Half a sen")


@pytest.mark.parametrize(
    "broken",
    [
        '{"answer": "He said "no" to me."}',
        '{"answer": "a \\q that is no escape"}',
        '{"answer": "Hi."} {"add": {"a": 1, "b": 2}}',
        '{"subtract": {"a": 1}}',
        '{"add": {"a": 1 "b": 2}}',
        '{"add": {"a": ' + "[" * 5000 + "}}",
        '{"add": 3}',
        '{"answer": {"not": "text"}',
        f'[{CALL}, "Done."]',
        f'[{CALL}, {{"add": 3}}]',
        '[{"subtract": {"a": 1}}]',
        "[]",
    ],
    ids=range(12),
)
async def test_a_broken_envelope_is_a_failed_call(broken):
    result, pieces, _ = await streamed(Chunked(broken[:20], broken[20:], tool_mode="constrained"))
    assert (result.status, result.usage.tool_calls) == ("unanswered", 0)
    assert result.history[-1].is_error and "add" in result.history[-1].content
    assert "{" not in "".join(pieces)


async def test_tags_in_an_argument_are_data():
    @tool
    async def echo(text: str) -> str:
        """Say it again."""
        return text

    text = f"</think>{TAGGED}<think>```"
    result, _ = await constrained(json.dumps({"echo": {"text": text}}), tools=[echo])
    assert result.output == text


async def test_call_markup_inside_an_answer_is_no_answer():
    model = Chunked(*json.dumps({"answer": TAGGED}), tool_mode="constrained")
    result, pieces, _ = await streamed(model)
    assert (result.output, pieces) == ("3", [])


async def test_typed_output_comes_out_of_the_envelope_in_one_piece():
    model = Chunked(*'{"answer": {"total": 3}}', tool_mode="constrained")
    result, pieces, _ = await streamed(model, output=Total)
    assert (result.output, pieces) == (Total(3), ['{"total": 3}'])


async def test_a_typed_answer_that_never_ended_is_truncated():
    result, _ = await constrained('{"answer": 12', output=int)
    assert result.status == "truncated"


@settings(max_examples=60)
@given(
    answer=st.text('ab "\\/\n\t}é日😀\x00', min_size=1).map("A{}".format),
    quote=st.sampled_from(["", '"']),
    is_keyed=st.booleans(),
    ascii_only=st.booleans(),
    size=st.integers(1, 9),
)
async def test_an_answer_streams_whole_however_its_escapes_are_split(
    answer, quote, is_keyed, ascii_only, size
):
    answer = quote + answer
    written = json.dumps({"answer": answer} if is_keyed else answer, ensure_ascii=ascii_only)
    chunks = [written[at : at + size] for at in range(0, len(written), size)]
    result, pieces, _ = await streamed(Chunked(*chunks, tool_mode="constrained"))
    assert "".join(pieces) == result.output == answer


@pytest.mark.parametrize("prose", ['"Hamlet" is a play, and "Dune" is not.', "[1] is the source."])
async def test_prose_that_starts_like_an_envelope_is_the_answer(prose):
    result, pieces, _ = await streamed(Chunked(*prose, tool_mode="constrained"))
    assert (result.status, result.output) == ("done", prose)
    assert "".join(pieces) == prose.removeprefix('"')


async def test_half_a_surrogate_pair_is_shown_as_its_escape():
    result, pieces, _ = await streamed(Chunked(*'{"answer": "\\ud83d!"}', tool_mode="constrained"))
    assert "".join(pieces) == result.output == "\\ud83d!"


@pytest.mark.parametrize(("reply", "runs"), [(f"{CALL}\n{CALL}", 1), (f"I will add.\n{CALL}", 0)])
async def test_an_envelope_that_does_not_start_the_reply_is_a_failed_call(reply, runs):
    result, _ = await constrained(Reply(reply))
    results = [message.is_error for message in result.history if message.role == "tool"]
    assert results == [False] * runs + [True]
