"""What every tool mode does to a request and a reply."""

from dataclasses import dataclass

import pytest

from thena import Agent, App, DefinitionError, Provider, Reply, Sampling, Usage, loop, run, tool
from thena.events import ReasoningDelta, TextDelta
from thena.testing import Scripted, call

MODES = ["native", "prompt", "constrained"]
TAGGED = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@dataclass
class Total:
    total: int


class Chunked(Provider):
    """Streams one reply in the pieces given."""

    def __init__(self, *chunks, tool_mode="native", finish="stop"):
        self.chunks, self.tool_mode, self.finish = chunks, tool_mode, finish

    async def chat(self, request):
        for chunk in self.chunks if request.on_text else ():
            request.on_text(chunk)
        return Reply("".join(self.chunks), finish=self.finish)


async def turn(*replies, tools=(add,), output=None, **settings):
    model = Scripted(*replies, **settings)
    return await run(Agent("adder", model, "Be brief.", tools=tools, output=output), "Go."), model


async def streamed(model, **options):
    """The result, the pieces of text that listeners saw, and the reasoning that they saw."""
    async with App(Agent("adder", model, tools=[add], **options)) as app:
        started = app.start("Go.")
        events = [event async for event in started.events()]
        pieces = [event.text for event in events if isinstance(event, TextDelta)]
        thought = "".join(event.text for event in events if isinstance(event, ReasoningDelta))
        return await started, pieces, thought


async def test_the_agents_sampling_lies_over_the_providers():
    model = Scripted("Hi.", sampling=Sampling(temperature=1, seed=7))
    await run(Agent("greeter", model, sampling=Sampling(temperature=0)), "Hello.")
    assert model.requests[0].sampling == Sampling(temperature=0, seed=7)


@pytest.mark.parametrize("mode", MODES)
async def test_a_call_written_as_text_is_run(mode):
    result, _ = await turn(f"Let me add. {TAGGED}", tool_mode=mode)
    assert result.output == "3"
    assert result.history[1].content == "Let me add."
    assert result.history[1].tool_calls[0].source == "rescued"


async def test_a_full_stop_after_a_call_is_no_prose():
    result, pieces, _ = await streamed(Chunked(*f"{TAGGED}.", tool_mode="prompt"))
    assert (result.output, result.usage.chat_calls) == ("3", 1)
    assert (result.history[1].content, pieces) == ("", [])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tools", [(), (add,)])
async def test_reasoning_is_split_from_the_answer(mode, tools):
    reply = Reply("<think>Then this.</think>Three.", reasoning="First this.")
    result, _ = await turn(reply, tool_mode=mode, tools=tools)
    assert result.output == "Three."
    assert result.history[-1].reasoning == "First this.\n\nThen this."


async def test_text_beside_a_native_call_loses_its_reasoning_and_is_not_searched():
    result, _ = await turn(Reply(f"<think>Hm.</think>{TAGGED}", tool_calls=[call("add", a=5, b=5)]))
    assert result.output == "10"
    assert result.history[1].reasoning == "Hm."


@pytest.mark.parametrize("options", [{"tools": ()}, {"parsers": ()}])
async def test_nothing_is_rescued_without_tools_or_parsers(options):
    result, _ = await turn(TAGGED, **options)
    assert (result.status, result.output) == ("done", TAGGED)


async def test_a_reply_too_large_to_search_is_a_failed_call():
    result, _ = await turn("Type <function=x to start. " * 2_600)
    assert (result.status, result.usage.tool_calls) == ("unanswered", 0)


async def test_the_last_native_call_of_a_cut_reply_never_runs():
    calls = [call("add", a=1, b=2), call("add", a=1, b=20)]
    result, _ = await turn(Reply(tool_calls=calls, finish="length"))
    first, last = result.history[-2:]
    assert (first.content, result.usage.tool_calls) == ("3", 1)
    assert last.is_error and "cut off" in last.content


@pytest.mark.parametrize("said", [{"content": TAGGED}, {"tool_calls": [call("add", a=1, b=2)]}])
async def test_a_refusal_runs_no_call(said):
    result, _ = await turn(Reply(**said, finish="refusal"))
    assert (result.status, result.usage.tool_calls) == ("unanswered", 0)


class ScriptedOllama(Scripted):
    origin = "OpenAIChat:small@http://127.0.0.1:11434/v1"


async def test_the_model_is_told_of_a_reply_that_the_server_emptied():
    model = ScriptedOllama(Reply(usage=Usage(output_tokens=20)), "Sorry.")
    await run(loop(Agent("adder", model, tools=[add])), "Go.")
    told = model.requests[1].messages[-1]
    assert told.is_error and "does not exist" in told.content and "add" in told.content


@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        Reply(usage=Usage(output_tokens=1)),
        Reply(usage=Usage(output_tokens=20), reasoning="Hm."),
        Reply(usage=Usage(output_tokens=20), finish="length"),
    ],
)
async def test_a_reply_that_is_empty_for_another_reason_is_no_call(reply):
    result = await run(Agent("adder", ScriptedOllama(reply), tools=[add]), "Go.")
    assert not any(message.tool_calls for message in result.history)


@pytest.mark.parametrize("mode", MODES)
async def test_an_output_schema_is_stated_and_enforced_without_tools(mode):
    result, model = await turn('{"total": 3}', tools=(), output=Total, tool_mode=mode)
    system = model.requests[0].messages[0].content
    assert system.startswith("Be brief.\n\n") and '"total"' in system
    assert model.requests[0].output_schema["required"] == ["total"]
    assert result.output == Total(3)


@pytest.mark.parametrize("mode", ["native", "prompt"])
async def test_beside_tools_only_the_repair_enforces_the_output_schema(mode):
    result, model = await turn("Three.", '{"total": 3}', output=Total, tool_mode=mode)
    first, repair = model.requests
    assert first.output_schema is None and '"total"' in first.messages[0].content
    assert repair.output_schema is not None
    assert result.output == Total(3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("before", ["", "<think>Hm.</think>", "Here:\n```json\n"])
async def test_an_answer_that_fits_the_output_is_never_a_call(mode, before):
    @dataclass
    class Plan:
        name: str
        arguments: dict[str, int]

    text = before + '{"name": "add", "arguments": {"a": 1, "b": 2}}' + "\n```" * ("`" in before)
    result, pieces, _ = await streamed(Chunked(*text, tool_mode=mode), output=Plan)
    assert result.output == Plan("add", {"a": 1, "b": 2})
    assert "".join(pieces) == result.history[-1].content


@pytest.mark.parametrize("mode", MODES)
async def test_listeners_see_neither_markup_nor_reasoning(mode):
    model = Chunked(*f"<think>Hm.</think>Adding.{TAGGED}", tool_mode=mode)
    result, pieces, thought = await streamed(model)
    assert ("".join(pieces), thought, result.output) == ("Adding.", "Hm.", "3")


@pytest.mark.parametrize("mode", MODES)
async def test_prose_streams_piece_by_piece_and_what_was_held_follows(mode):
    _, pieces, _ = await streamed(Chunked("One, ", "two ", "<", tool_mode=mode))
    assert pieces == ["One, ", "two ", "<"]


def test_a_reply_refuses_a_finish_in_a_servers_own_words():
    with pytest.raises(DefinitionError, match="not 'max_tokens'"):
        Reply("Half", finish="max_tokens")


async def test_a_provider_may_be_a_dataclass_that_requires_its_model():
    @dataclass(frozen=True)
    class Echo(Provider):
        model: str
        words: str

        async def chat(self, request):
            return Reply(self.words)

    assert (await run(Agent("a", Echo("echo", "Hello.")), "Go.")).output == "Hello."
