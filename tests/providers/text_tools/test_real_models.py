"""The text modes on real servers."""

import pytest

from tests.providers.local.test_provider import Mood, locker_code
from thena import Agent, App, Ollama, OpenAIChat, Sampling, loop, run

pytestmark = pytest.mark.real

GREEDY = Sampling(temperature=0, max_tokens=64)


@pytest.fixture(params=["ollama without tool support", "llama-server"])
def model_in(request):
    if request.param == "llama-server":
        url = f"{request.getfixturevalue('llama_server')}/v1"
        return lambda mode: OpenAIChat("smol360", base_url=url, tool_mode=mode, sampling=GREEDY)
    host = request.getfixturevalue("ollama")
    return lambda mode: Ollama("bare", host=host, tool_mode=mode, sampling=GREEDY)


@pytest.mark.parametrize("mode", ["prompt", "constrained"])
async def test_a_tool_loop_ends_in_a_streamed_answer(model_in, mode):
    keeper = Agent("keeper", model_in(mode), "You are a helpful assistant.", tools=[locker_code])
    async with App(loop(keeper, max_iterations=3)) as app:
        started = app.start("Get the code of locker 12.")
        pieces = [piece async for piece in started.text()]
        result = await started
    assert result.history[1].tool_calls[0].arguments == {"locker": 12}
    assert result.status == "done" and "4817" in result.text
    assert "".join(pieces).strip() == result.text.strip()


@pytest.mark.parametrize("tools", [[], [locker_code]])
async def test_typed_output_fits_at_the_first_try(model_in, tools):
    agent = Agent("reader", model_in("constrained"), tools=tools, output=Mood, output_retries=0)
    result = await run(loop(agent, max_iterations=4), "Thank you, I am so happy!")
    assert isinstance(result.output, Mood)
