"""The model in this process. Most of these tests run the real one."""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from types import SimpleNamespace as Fields
from typing import Literal

import pytest

from tests.providers.asking import ask
from thena import (
    Agent,
    App,
    ContextOverflowError,
    DefinitionError,
    File,
    Image,
    Local,
    MissingExtraError,
    ProviderError,
    Sampling,
    Tool,
    loop,
    run,
    seq,
    tool,
)

MODEL = Local("HuggingFaceTB/SmolLM2-360M-Instruct", sampling=Sampling(max_tokens=48))

LEAVES_MID_REPLY = f"""
import asyncio
from thena import Agent, App, Local

async def main():
    async with App(Agent("writer", Local({MODEL.model!r}))) as app:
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


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    """Makes a `Local` whose engine gives one chunk for each of some finish reasons."""

    def chunk(reason):
        delta = Fields(content="Half", reasoning_content=None)
        usage = Fields(prompt_tokens=1, completion_tokens=1, prompt_tokens_details=None)
        return Fields(choices=[Fields(delta=delta, finish_reason=reason)], usage=usage)

    def make(reasons, **options):
        runner = Fields(send_chat_completion_request=lambda request: map(chunk, reasons))
        engine = Fields(
            Which=Fields(Plain=dict),
            ModelDType=Fields(F32=None),
            Runner=lambda *_, **__: runner,
            ChatCompletionRequest=dict,
        )
        monkeypatch.setitem(sys.modules, "mistralrs", engine)
        return Local(tmp_path, **options)

    return make


@pytest.mark.parametrize(
    ("reasons", "said"), [([None, "canceled"], "canceled"), ([None], "before")]
)
async def test_a_generation_that_does_not_finish_is_an_error(scripted, reasons, said):
    with pytest.raises(ProviderError, match=said):
        await ask(scripted(reasons))


async def test_an_engine_that_falls_silent_times_out_and_so_do_the_calls_behind(scripted):
    released = Event()
    model = scripted(("stop" for _ in "x" if released.wait()), timeout=0.01)
    outcomes = await asyncio.gather(ask(model), ask(model), return_exceptions=True)
    released.set()
    assert ["timed out" in str(each) for each in outcomes] == [True, True]


def test_building_one_loads_nothing_and_takes_a_path():
    assert Local(Path("no-such-folder")) == Local("no-such-folder")


@pytest.mark.parametrize("mode", ["native", "other"])
def test_a_tool_mode_that_it_lacks_is_refused(mode):
    with pytest.raises(DefinitionError, match="constrained"):
        Local("any", tool_mode=mode)


@pytest.mark.parametrize("kind", [Image, File])
async def test_an_image_or_a_file_is_refused_and_not_dropped(kind):
    with pytest.raises(ProviderError, match="no images or files"):
        await run(Agent("viewer", MODEL), ["What is it?", kind.from_url("https://example.com/a")])


def test_a_missing_extra_is_named():
    script = f"import sys; sys.modules['mistralrs'] = None\n{LEAVES_MID_REPLY}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"{MissingExtraError.__name__}: Local needs thena's 'local' extra" in done.stderr


@pytest.mark.real
async def test_a_tool_loop_streams_its_answer_and_a_second_agent_replies():
    keeper = Agent("keeper", MODEL, "You are a helpful assistant.", tools=[locker_code])
    poet = Agent("poet", MODEL, "Thank the user.")
    async with App(seq(loop(keeper), poet)) as app:
        started = app.start("What is the code of locker 12?")
        pieces = [piece async for piece in started.text("keeper")]
        result = await started
    _, asked, _, answer, thanks = result.history
    assert asked.tool_calls[0].arguments == {"locker": 12}
    assert "4817" in answer.content and "".join(pieces) == answer.content and len(pieces) > 1
    assert thanks.content.strip()
    assert result.usage.input_tokens > result.usage.cached_tokens > 0 < result.usage.output_tokens


@pytest.mark.real
@pytest.mark.parametrize("tools", [[], [locker_code]])
async def test_typed_output_fits_at_the_first_try(tools):
    agent = Agent("reader", MODEL, tools=tools, output=Mood, output_retries=0)
    result = await run(loop(agent), "Thank you, I am so happy!")
    assert isinstance(result.output, Mood)


@pytest.mark.real
async def test_keywords_that_the_grammar_lacks_do_not_fail_the_call():
    paths = {"type": "array", "uniqueItems": True, "items": {"type": "string", "format": "path"}}
    schema = {"type": "object", "properties": {"paths": paths}, "required": ["paths"]}
    agent = Agent("reader", MODEL, tools=[Tool("read", "Read files.", schema, lambda paths: "Hi")])
    assert (await run(agent, "Read a.txt.")).history[1].tool_calls[0].name == "read"


@pytest.mark.real
async def test_a_variant_shares_the_loaded_model_and_its_cap_truncates(monkeypatch):
    await run(Agent("greeter", MODEL), "Hi!")
    monkeypatch.delattr("mistralrs.Runner")
    capped = replace(MODEL, sampling=Sampling(max_tokens=3))
    result = await run(Agent("writer", capped), "Write a story.")
    assert (result.status, result.usage.output_tokens) == ("truncated", 3)


@pytest.mark.real
async def test_cancelling_frees_the_model_for_the_calls_behind():
    # Left to run, this reply would outlast the test's time limit.
    endless = {"type": "array", "items": {"type": "integer"}, "minItems": 4000}
    counter = Agent("counter", MODEL, output=endless, sampling=Sampling(max_tokens=8000))
    async with App(counter) as app:
        started = app.start("Count.")
        async for _ in started.text():
            break
        behind = asyncio.gather(*(run(Agent("greeter", MODEL), "Hi!") for _ in range(2)))
        started.cancel()
    assert all(result.text for result in await behind)


@pytest.mark.real
async def test_an_overflow_names_the_context():
    with pytest.raises(ContextOverflowError, match="8192"):
        await run(Agent("reader", MODEL), "word " * 9000)


@pytest.mark.real
@pytest.mark.parametrize("name", ["./no-such-folder", "not/a/name", str(Path(__file__).parent)])
async def test_a_model_that_cannot_be_loaded_gives_one_line(name):
    with pytest.raises(ProviderError, match=r"\ALocal\(.*can't be loaded: .*safetensors.*\Z"):
        await run(Agent("greeter", Local(name)), "Hi!")


@pytest.mark.real
async def test_it_works_offline_prints_nothing_and_exits_cleanly_in_mid_reply():
    await run(Agent("greeter", MODEL), "Hi!")
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", LEAVES_MID_REPLY], env=offline, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
