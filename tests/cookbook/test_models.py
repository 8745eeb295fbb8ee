"""The recipes that choose a model, or speak to one."""

import asyncio

import own_provider
import pytest
from model_flags import EMBEDDED_MODEL, chosen_model, command_line

from tests.cookbook.scripts import run_script
from tests.stand_in import Raw, StandIn
from thena import Local, Ollama, OpenAIChat

URL = "http://127.0.0.1:8080"


def chosen(flags):
    return chosen_model(command_line("A script.").parse_args(flags.split()))


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", Local(EMBEDDED_MODEL)),
        ("--model folder --tool-mode prompt", Local("folder", tool_mode="prompt")),
        (f"--server ollama --model m --url {URL}", Ollama("m", host=URL)),
        (f"--server openai --model m --url {URL}", OpenAIChat("m", base_url=URL, api_key="key")),
    ],
)
def test_the_flags_name_a_provider(flags, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert chosen(flags) == model


@pytest.mark.parametrize("flags", ["--server ollama", f"--url {URL}"])
def test_flags_that_do_not_fit_say_what_is_missing(flags):
    with pytest.raises(SystemExit, match="needs --"):
        chosen(flags)


def completion(content, stop_type="eos"):
    counts = {"tokens_evaluated": 9, "tokens_predicted": 3}
    return Raw({"content": content, "stop_type": stop_type, **counts})


@pytest.fixture
def ask_at(capsys):
    def ask_at(url):
        try:
            run_script(own_provider, None, "--url", url)
        except SystemExit as error:
            return str(error)
        return capsys.readouterr().out

    return ask_at


async def test_an_own_provider_gets_tool_calls_and_retries_without_writing_either(ask_at):
    busy = Raw("Loading model", 503, {"Retry-After": "0"})
    asks = completion('{"tool": "add", "arguments": {"a": 20, "b": 22}}')
    async with StandIn(busy, asks, completion('{"answer": "It is 42."}')) as server:
        assert await asyncio.to_thread(ask_at, server.url) == "It is 42.\n"
    assert "42" in server.requests[-1].body["prompt"]


async def test_a_cut_reply_or_a_failure_ends_the_script_with_a_message(ask_at):
    async with StandIn(completion('{"answer": "It', "limit"), Raw("No", 401)) as server:
        assert "truncated" in await asyncio.to_thread(ask_at, server.url)
        assert "answered 401" in await asyncio.to_thread(ask_at, server.url)


@pytest.mark.real
def test_an_own_provider_answers_on_a_real_llama_server(ask_at, llama_server):
    assert "42" in ask_at(llama_server)
