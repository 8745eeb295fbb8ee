import asyncio
import sys

import own_provider
import pytest

from tests.stand_in import Raw, StandIn


def completion(content, stop_type="eos"):
    counts = {"tokens_evaluated": 9, "tokens_predicted": 3}
    return Raw({"content": content, "stop_type": stop_type, **counts})


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run_script(url):
        monkeypatch.setattr(sys, "argv", ["own_provider.py", "--url", url])
        try:
            own_provider.main()
        except SystemExit as error:
            return str(error)
        return capsys.readouterr().out

    return run_script


async def test_it_gets_tool_calls_and_retries_without_writing_either(run_script):
    busy = Raw("Loading model", 503, {"Retry-After": "0"})
    asks = completion('{"tool": "add", "arguments": {"a": 20, "b": 22}}')
    async with StandIn(busy, asks, completion('{"answer": "It is 42."}')) as server:
        assert await asyncio.to_thread(run_script, server.url) == "It is 42.\n"
    assert "42" in server.requests[-1].body["prompt"]


async def test_a_cut_reply_or_a_failure_ends_the_script_with_a_message(run_script):
    async with StandIn(completion('{"answer": "It', "limit"), Raw("No", 401)) as server:
        assert "truncated" in await asyncio.to_thread(run_script, server.url)
        assert "answered 401" in await asyncio.to_thread(run_script, server.url)


@pytest.mark.real
def test_it_answers_on_a_real_llama_server(run_script, llama_server):
    assert "42" in run_script(llama_server)
