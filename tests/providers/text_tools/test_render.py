"""Tools, calls and results as text."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import jsonschema
import msgspec
import pytest

from tests.providers.text_tools.test_exchange import add, turn
from thena import Agent, Image, Message, Reply, Tool, ToolCall, loop, run, seq, tool
from thena.testing import Scripted

CALLS = {
    "prompt": '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>',
    "constrained": '[{"add": {"a": 1, "b": 2}}]',
}
PAIRS = {
    "prompt": CALLS["prompt"] + "\n" + CALLS["prompt"].replace("2", "5"),
    "constrained": '[{"add": {"a": 1, "b": 2}}, {"add": {"a": 1, "b": 5}}]',
}
text_modes = pytest.mark.parametrize("mode", CALLS)


@dataclass
class Seat:
    row: Annotated[int, msgspec.Meta(ge=10)]
    window: bool


@tool
async def book(
    city: str,
    cabin: Literal["first", "economy"],
    seats: list[Seat],
    note: str | None,
    nights: int = 1,
) -> str:
    """Book a trip. It is paid at once.

    Args:
        city: Where to go.
    """
    return "Booked."


def options_of(request):
    """The tools that a request's schema allows, and "answer" if it allows words."""
    return [
        branch.get("required", ["answer"])[0]
        for choice in request.output_schema["anyOf"]
        for branch in choice.get("items", {"anyOf": [choice]})["anyOf"]
    ]


@text_modes
async def test_tools_follow_the_users_prompt_in_the_system_message(mode):
    _, model = await turn("Hi.", tools=[add, book], tool_mode=mode)
    [request] = model.requests
    system = request.messages[0].content
    assert request.tools == ()
    assert system.startswith("Be brief.\n\n")
    lines = system.partition("<tools>\n")[2].partition("\n</tools>")[0].splitlines()
    assert [json.loads(line)["function"] for line in lines] == [
        {"name": each.name, "description": each.description, "parameters": each.schema}
        for each in (add, book)
    ]
    assert request.messages[-1] == Message("user", "Go.")


@text_modes
async def test_the_tools_are_repeated_as_signatures(mode):
    _, model = await turn("Hi.", tools=[add, book], tool_mode=mode)
    short = model.requests[0].messages[0].content.partition("In short")[2]
    assert "- add(a: integer, b: integer): Add two numbers." in short
    for detail in ("city: string (Where to go.)", '"economy"', '"window"', "nights?: "):
        assert detail in short


@text_modes
async def test_several_calls_in_one_reply_run_and_are_shown_as_they_were_written(mode):
    model = Scripted(PAIRS[mode], "3 and 6.", tool_mode=mode)
    await run(loop(Agent("adder", model, tools=[add])), "Go.")
    said, heard = model.requests[-1].messages[-2:]
    assert said.content == PAIRS[mode]
    assert heard.content.startswith("Result of add: 3\n\nResult of add: 6\n")
    assert "all of these results" in heard.content


@tool
async def order(food: str, extras: list[str], count: int) -> str:
    """Order a meal."""
    return "Ordered."


async def failures(mode, prompt, **arguments):
    """Whether each of two equal calls of `order` failed."""
    arguments = {"food": "soup", "extras": [], "count": 1, **arguments}
    written = json.dumps({"name": "order", "arguments": arguments})
    model = Scripted(written, written, "Done.", tool_mode=mode)
    result = await run(loop(Agent("waiter", model, tools=[order])), prompt)
    return [said.is_error for said in result.history if said.role == "tool"]


@text_modes
async def test_no_value_that_is_copied_from_an_example_reaches_a_tool(mode):
    _, model = await turn("Hi.", tools=[order], tool_mode=mode)
    assert '"food": "wug", "extras": ["Zorb"], "count": 926' in str(model.requests[0].messages)
    assert await failures(mode, "Get food.", food="wug") == [True, True]
    assert await failures(mode, "Get food.", food="qx58") == [True, True]
    assert await failures(mode, "Get food.", extras=["salt", "Zorb"]) == [True, True]
    assert await failures(mode, "Get 900 and 26 more.", count=926) == [True, False]


@pytest.mark.parametrize(("mode", "prompt"), [("prompt", "Get 926 Wug."), ("native", "Get food.")])
async def test_an_examples_value_that_is_no_copy_is_passed_on(mode, prompt):
    assert await failures(mode, prompt, food="wug", count=926) == [False, False]


async def test_every_tool_has_an_example_turn_that_fits_its_schema():
    properties = {"any": True, "size": {"type": ["integer", "null"], "maximum": 1}}
    schema = {"type": "object", "properties": properties, "required": ["any", "size"]}
    tools = [add, book, Tool("resize", "Resize it.", schema, lambda **arguments: "")]
    result, model = await turn("Hi.", tools=tools, tool_mode="constrained")
    [request] = model.requests
    shown = [json.loads(said.content) for said in request.messages if said.role == "assistant"]
    for example in shown:
        jsonschema.validate(example, request.output_schema)
    called = [[*map(min, example)] for example in shown if isinstance(example, list)]
    each = [["add"], ["book"], ["resize"]]
    assert called == [*each, ["add", "add"], *each, *each]
    assert [message.content for message in result.history] == ["Go.", "Hi."]


@text_modes
async def test_the_examples_show_more_than_one_of_a_parameters_choices(mode):
    _, model = await turn("Hi.", tools=[book], tool_mode=mode)
    shown = "".join(said.content for said in model.requests[0].messages[1:])
    assert '"cabin": "first"' in shown and '"cabin": "economy"' in shown


async def test_a_long_list_of_tools_has_one_example_for_most():
    tools = [Tool(f"tool{n}", "Do it.", {"type": "object"}, lambda: "") for n in range(20)]
    _, model = await turn("Hi.", tools=tools, tool_mode="prompt")
    assert sum(said.content.startswith("<tool_call>") for said in model.requests[0].messages) == 26


@text_modes
async def test_without_examples_no_value_is_offered_and_none_is_suspect(mode):
    call = json.dumps({"name": "order", "arguments": {"food": "wug", "extras": [], "count": 926}})
    result, model = await turn(call, tools=[order], tool_mode=mode, tool_examples=False)
    system, asked = model.requests[0].messages
    assert asked == Message("user", "Go.") and '"name": "order"' in system.content
    assert "example" not in system.content and "926" not in system.content
    assert result.history[-1].content == "Ordered."


@text_modes
async def test_a_tool_loop_is_plain_alternating_text_that_only_grows(mode):
    model = Scripted(CALLS[mode], CALLS[mode].replace("2", "5"), "Done.", tool_mode=mode)
    result = await run(loop(Agent("adder", model, tools=[add])), "Go.")
    last = model.requests[-1].messages
    assert (result.output, result.usage.tool_calls) == ("Done.", 2)
    assert last[-4].content == CALLS[mode] and "3" in last[-3].content and "6" in last[-1].content
    assert [said.role for said in last[1:]] == ["user", "assistant"] * (len(last) // 2 - 1) + [
        "user"
    ]
    assert not any(said.tool_calls for said in last)
    for earlier, later in pairwise(model.requests):
        assert all(old is new for old, new in zip(earlier.messages, later.messages, strict=False))


@text_modes
async def test_results_and_the_users_next_words_share_one_message(mode):
    picture = Image.from_url("https://example.com/sum.png")
    history = [
        Message("user", "Add."),
        Message("assistant", "", tool_calls=[ToolCall("1", "add", {}), ToolCall("2", "sub", {})]),
        Message("tool", "3", tool_call_id="1", name="add"),
        Message("tool", "No.", tool_call_id="2", name="sub", is_error=True),
    ]
    model = Scripted("Hi.", tool_mode=mode)
    await run(Agent("adder", model, tools=[add]), ["And?", picture], history=history)
    assert model.requests[0].messages[-1] == Message(
        "user", "Result of add: 3\n\nResult of sub: an error: No.\n\nAnd?", images=[picture]
    )


@text_modes
async def test_an_edited_history_is_rendered_anew(mode):
    def edit(ctx):
        ctx.history[0] = Message("user", "Edited.")

    def add_note(ctx):
        ctx.history.append(Message("user", "A note."))

    model = Scripted(CALLS[mode], Reply(), "Hi.", "Bye.", tool_mode=mode)
    agent = Agent("adder", model, tools=[add])
    await run(loop(agent, agent, add_note, agent, edit, agent), "Go.")
    noted, edited = (request.messages for request in model.requests[2:])
    assert noted[-2].role == "assistant" and noted[-1].content.startswith(
        "Tool result: 3\n\nA note."
    )
    assert [said.content for said in edited if said.content in ("Go.", "Edited.")] == ["Edited."]


@text_modes
async def test_an_agent_without_tools_hears_of_past_calls_from_the_user(mode):
    model = Scripted(CALLS[mode], "It was 3.", tool_mode=mode)
    result = await run(seq(Agent("adder", model, tools=[add]), Agent("judge", model)), "Go.")
    told = 'Go.\n\nThe tool add was called with {"a": 1, "b": 2}.\n\nTool result: 3'
    assert model.requests[1].messages == (Message("user", told),)
    assert (model.requests[1].output_schema, result.output) == (None, "It was 3.")


@pytest.mark.parametrize("same", [CALLS["constrained"], PAIRS["constrained"]])
async def test_a_model_that_repeats_its_calls_for_the_same_results_must_then_answer(same):
    model = Scripted(same.replace("2", "7"), same, same, "Done.", tool_mode="constrained")
    await run(loop(Agent("adder", model, tools=[add, book])), "Go.")
    offered = list(map(options_of, model.requests))
    assert offered == [["add", "book", "answer"]] * 3 + [["answer"]]
