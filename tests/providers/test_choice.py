"""When a tool choice holds, and what it does in each tool mode."""

import pytest

from tests.models import add
from tests.providers.hosted import hosted
from tests.providers.text_tools.test_render import options_of
from tests.stand_in import Says, StandIn
from tests.stand_in import call as wire_call
from thena import Agent, DefinitionError, Reply, Sampling, loop, run, seq, tool
from thena.testing import Scripted, call

ADDS = call("add", a=1, b=2)
TAGGED = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'


@tool(name="clock.now")
def now() -> str:
    """Tell the time."""
    return "Noon."


def agent(model, choice, name="adder", **options):
    options.setdefault("tools", [add, now])
    return Agent(name, model, sampling=Sampling(tool_choice=choice), **options)


def choices(model):
    return [request.sampling.tool_choice for request in model.requests]


@pytest.mark.parametrize("choice", ["required", "add"])
async def test_a_forced_choice_lapses_after_a_call_and_returns_with_a_user_message(choice):
    model = Scripted(ADDS, "3", ADDS, "3")
    first = await run(loop(agent(model, choice)), "Add.")
    await run(loop(agent(model, choice)), "Again.", history=first.history)
    assert choices(model) == [choice, "auto"] * 2


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_a_providers_own_choice_lapses_on_the_wire(protocol):
    async with StandIn(Says(calls=[wire_call("add", a=1, b=2)]), "3", rules=hosted) as server:
        model = server.provider(protocol, sampling=Sampling(tool_choice="required"))
        await run(loop(Agent("adder", model, tools=[add])), "Add.")
    sent = [seen.body["tool_choice"] for seen in server.requests]
    assert sent in (["required", "auto"], [{"type": "any"}, {"type": "auto"}])


@pytest.mark.parametrize("options", [{}, {"cue": "Your go."}], ids=["default", "own"])
async def test_neither_a_cue_nor_the_note_on_a_blank_reply_is_a_user_message(options):
    model = Scripted(ADDS, "", "3", "Still 3.")
    adder = agent(model, "required", **options)
    await run(seq(loop(adder), adder), "Add.")
    assert choices(model) == ["required", "auto", "auto", "auto"]


async def test_another_agents_call_does_not_count():
    model = Scripted(ADDS, "3", ADDS, "3")
    await run(seq(loop(agent(model, "add")), loop(agent(model, "add", "checker"))), "Add.")
    assert choices(model) == ["add", "auto"] * 2


async def test_a_choice_does_not_apply_to_a_request_without_tools():
    model = Scripted("Hi.")
    await run(agent(model, "add", tools=[]), "Hello.")
    assert choices(model) == [None]


async def test_a_name_that_the_agent_lacks_is_an_error_before_any_request():
    model = Scripted()
    with pytest.raises(DefinitionError, match=r"adder.*'sum'.*add, clock\.now"):
        await run(agent(model, "sum"), "Add.")
    assert not model.requests


async def test_the_question_whether_a_call_was_meant_is_not_forced():
    model = Scripted(f"One could write {TAGGED} to add them, but I will not.", "No.")
    result = await run(agent(model, "required"), "How would you add?")
    assert (choices(model), result.usage.tool_calls) == (["required", "auto"], 0)


@pytest.mark.parametrize("mode", ["native", "prompt", "constrained"])
@pytest.mark.parametrize("reply", [TAGGED, '{"add": {"a": 1, "b": 2}}', Reply(tool_calls=[ADDS])])
async def test_under_none_no_call_runs(mode, reply):
    model = Scripted(reply, tool_mode=mode)
    result = await run(agent(model, "none"), "Add.")
    (request,) = model.requests
    assert (result.usage.tool_calls, request.output_schema) == (0, None)
    assert [message.content for message in request.messages] == ["Add."]
    assert "<tool_call>" not in result.text


@pytest.mark.parametrize(
    ("choice", "keys"), [("required", ["add", "clock_now"]), ("clock.now", ["clock_now"])]
)
async def test_the_constrained_mode_allows_only_the_forced_calls(choice, keys):
    model = Scripted('{"clock_now": {}}', '{"answer": "Noon."}', tool_mode="constrained")
    result = await run(loop(agent(model, choice)), "When?")
    allowed = list(map(options_of, model.requests))
    assert (allowed, result.output) == ([keys, ["add", "clock_now", "answer"]], "Noon.")
    assert choices(model) == [None, None]


async def test_the_prompt_mode_asks_for_the_call_only_while_it_is_forced():
    model = Scripted(TAGGED, "3", tool_mode="prompt")
    await run(loop(agent(model, "add")), "Go.")
    asked = [str(request.messages).count("Use the tool add now") for request in model.requests]
    assert asked == [1, 0]
