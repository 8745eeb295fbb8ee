import pytest
from model_flags import EMBEDDED_MODEL, chosen_model, command_line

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
