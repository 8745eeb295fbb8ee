"""`Local` before it loads anything, and on real models."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pytest

from thena import (
    Agent,
    App,
    DefinitionError,
    Image,
    Local,
    MissingExtraError,
    ProviderError,
    Reply,
    Sampling,
    loop,
    run,
    seq,
    tool,
)

SHORT = Sampling(max_tokens=48)
WITH_TEMPLATE = Local("ibm-granite/granite-4.0-350m", sampling=SHORT)
WITHOUT_TEMPLATE = Local("HuggingFaceTB/SmolLM2-360M-Instruct", sampling=SHORT)

LEAVES_MID_REPLY = f"""
import asyncio
from thena import Agent, App, Local

async def main():
    async with App(Agent("writer", Local({WITH_TEMPLATE.model!r}))) as app:
        async for piece in app.start("Write a very long story.").text():
            break

asyncio.run(main())
"""


@tool
def locker_code(locker: int) -> str:
    """Get the code of a locker."""
    return "4817"


@dataclass
class Mood:
    mood: Literal["happy", "sad"]


def test_building_one_loads_nothing_and_takes_a_path():
    assert Local(Path("no-such-folder")) == Local("no-such-folder")


@pytest.mark.parametrize(
    "settings", [{"model": ""}, {"tool_mode": "other"}, {"tool_examples": "no"}, {"timeout": 0}]
)
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(DefinitionError, match=next(iter(settings))):
        Local(**{"model": "any", **settings})


async def test_an_image_is_refused_and_not_dropped():
    prompt = ["What is it?", Image.from_url("https://example.com/a")]
    with pytest.raises(ProviderError, match="can't take an image"):
        await run(Agent("viewer", WITH_TEMPLATE), prompt)


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtraError, match="'local' extra"):
        await run(Agent("greeter", Local("./any")), "Hi!")


def untemplated(**settings):
    """A model with no tool template, and what it is sent."""
    sent = []

    class Untemplated(Local):
        async def _has_tool_template(self):
            return False

        async def chat(self, request):
            if self.tool_mode == "native":
                return await super().chat(request)
            sent.append((request.messages, request.tools, request.output_schema))
            return Reply(finish="refusal")

    return Untemplated("any", **settings), sent


@pytest.mark.parametrize("prompt", ["", "Be brief."])
@pytest.mark.parametrize("output", [None, Mood])
@pytest.mark.parametrize("tools", [[], [locker_code]])
async def test_a_model_without_a_template_is_asked_as_in_the_constrained_mode(
    prompt, output, tools
):
    model, sent = untemplated()
    for each in (model, replace(model, tool_mode="constrained")):
        await run(Agent("keeper", each, prompt, tools=tools, output=output), "Hi!")
    by_default, by_choice = sent
    assert by_default == by_choice


@pytest.mark.parametrize("mode", ["native", "prompt", "constrained"])
@pytest.mark.parametrize("examples", [True, False])
async def test_a_model_without_a_template_gets_signatures_and_examples_or_else_json(mode, examples):
    model, sent = untemplated(tool_mode=mode, tool_examples=examples)
    await run(Agent("keeper", model, tools=[locker_code]), "Hi!")
    [((system, *turns), _, _)] = sent
    assert ("- locker_code(locker: integer)" in system.content) is examples
    assert ('"name": "locker_code"' in system.content) is not examples
    assert (len(turns) > 1) is examples


@pytest.mark.real
@pytest.mark.parametrize("mode", ["prompt", "constrained"])
async def test_a_trained_model_makes_two_calls_in_a_text_mode_and_streams_its_answer(mode):
    model = replace(WITH_TEMPLATE, tool_mode=mode, sampling=Sampling(max_tokens=96))
    async with App(loop(Agent("keeper", model, tools=[locker_code]))) as app:
        started = app.start("What are the codes of lockers 12 and 31?")
        pieces = [piece async for piece in started.text()]
        result = await started
    calls = [(call.arguments["locker"], call.source) for call in result.history[1].tool_calls]
    assert calls == [(12, "rescued"), (31, "rescued")]
    assert result.status == "done" and "4817" in result.text and "".join(pieces) == result.text


@pytest.mark.real
@pytest.mark.parametrize(
    ("model", "source"), [(WITH_TEMPLATE, "native"), (WITHOUT_TEMPLATE, "rescued")]
)
async def test_a_tool_loop_streams_its_answer_and_a_second_agent_replies(model, source):
    keeper = Agent("keeper", model, "You are a helpful assistant.", tools=[locker_code])
    poet = Agent("poet", model, "Thank the user.")
    async with App(seq(loop(keeper), poet)) as app:
        started = app.start("What is the code of locker 12?")
        pieces = [piece async for piece in started.text("keeper")]
        result = await started
    _, asked, _, answer, thanks = result.history
    assert [(call.arguments, call.source) for call in asked.tool_calls] == [
        ({"locker": 12}, source)
    ]
    assert "4817" in answer.content and "".join(pieces) == answer.content and len(pieces) > 1
    assert thanks.content.strip()
    assert result.usage.input_tokens > result.usage.cached_tokens > 0 < result.usage.output_tokens


@pytest.mark.real
@pytest.mark.parametrize(
    ("model", "tools"), [(WITH_TEMPLATE, []), (WITHOUT_TEMPLATE, [locker_code])]
)
async def test_typed_output_fits_at_the_first_try(model, tools):
    agent = Agent("reader", model, tools=tools, output=Mood, output_retries=0)
    result = await run(loop(agent), "Thank you, I am so happy!")
    assert isinstance(result.output, Mood)


@pytest.mark.real
@pytest.mark.parametrize(("choice", "called"), [("locker_code", ["locker_code"]), ("none", [])])
async def test_a_tool_choice_is_followed(choice, called):
    def greet() -> str:
        """Greet the user."""
        return "Hello!"

    chosen = Sampling(tool_choice=choice, reasoning="none")
    agent = Agent("keeper", WITH_TEMPLATE, tools=[tool(greet), locker_code], sampling=chosen)
    result = await run(agent, "Greet me. What is the code of locker 12?")
    assert [call.name for call in result.history[1].tool_calls] == called


@pytest.mark.real
async def test_it_works_offline_prints_nothing_and_exits_cleanly_in_mid_reply():
    await run(Agent("greeter", WITH_TEMPLATE), "Hi!")
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-W", "error", "-c", LEAVES_MID_REPLY]
    done = subprocess.run(command, env=offline, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
