"""Each key of a `Sampling` is sent in its protocol's spelling, or is an error that names it."""

import pytest

from tests.providers.asking import NOTE, ask, every_protocol, reply_to, sent_by
from tests.providers.hosted import assert_fits_sdk
from tests.providers.openai.test_chat import sent_to_host
from tests.stand_in import Raw, StandIn
from thena import DefinitionError, Message, OpenAIChat, ProviderError, Sampling

VALUES = {"temperature": 0, "top_p": 0.5, "top_k": 3, "seed": 0, "max_tokens": 20, "stop": ["x"]}
VALUES |= {"num_ctx": 512, "repeat_penalty": 1.5}
NAMES = {
    "chat": {key: key for key in ("temperature", "top_p", "seed", "stop", "max_tokens")},
    "ollama": {key: key for key in VALUES} | {"max_tokens": "num_predict"},
    "responses": {
        "temperature": "temperature",
        "top_p": "top_p",
        "max_tokens": "max_output_tokens",
    },
    "anthropic": {"stop": "stop_sequences", "max_tokens": "max_tokens"},
}


async def changed(protocol, sampling, model="stand-in", **fields):
    """What `sampling` changes in a request, which has to fit the SDK's types."""
    plain = (await sent_by(protocol, options={"model": model}, **fields)).body
    seen = await sent_by(protocol, options={"model": model}, sampling=sampling, **fields)
    if protocol != "ollama":
        assert_fits_sdk(seen)
    return {
        key: seen.body.get(key) for key in plain | seen.body if plain.get(key) != seen.body.get(key)
    }


@every_protocol
@pytest.mark.parametrize(("key", "value"), VALUES.items())
async def test_a_key_is_sent_or_named_in_an_error(protocol, key, value):
    if name := NAMES[protocol].get(key):
        sent = await changed(protocol, Sampling(**{key: value}))
        assert sent.get("options", sent) == {name: value}
        return
    async with StandIn() as server:
        with pytest.raises(DefinitionError, match=f"stand-in.*can't send Sampling's {key}\\."):
            await ask(server.provider(protocol), sampling=Sampling(**{key: value}))
    assert not server.requests


@every_protocol
async def test_nothing_is_sent_that_is_not_set(protocol):
    unset = {
        "temperature",
        "options",
        "tools",
        "tool_choice",
        "reasoning",
        "think",
        "thinking",
        "n",
    }
    assert not (await sent_by(protocol)).body.keys() & unset


@pytest.mark.parametrize(
    ("protocol", "level", "sent"),
    [
        ("chat", "none", {"reasoning_effort": "none"}),
        ("chat", "high", {"reasoning_effort": "high"}),
        ("responses", "none", {"reasoning": {"effort": "none"}}),
        ("responses", "low", {"reasoning": {"effort": "low"}}),
        ("ollama", "none", {"think": False}),
        ("ollama", "medium", {"think": "medium"}),
        ("anthropic", "none", {"thinking": {"type": "disabled"}}),
        (
            "anthropic",
            "low",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        ),
    ],
)
async def test_reasoning_has_each_protocols_spelling(protocol, level, sent):
    assert await changed(protocol, Sampling(reasoning=level)) == sent


@pytest.mark.parametrize(
    ("model", "sampling", "thinking"),
    [
        ("claude-haiku-4-5", {"reasoning": "low"}, {"type": "enabled", "budget_tokens": 2048}),
        (
            "claude-sonnet-4-20250514",
            {"reasoning": "high", "max_tokens": 4000},
            {"type": "enabled", "budget_tokens": 2000},
        ),
        ("claude-opus-4-6", {"reasoning": "high"}, {"type": "adaptive"}),
        ("claude-sonnet-5-5", {"reasoning": "none"}, {"type": "between_tools"}),
    ],
)
async def test_each_claude_is_asked_to_think_in_its_own_way(model, sampling, thinking):
    assert (await changed("anthropic", Sampling(**sampling), model))["thinking"] == thinking


async def test_a_cap_that_leaves_no_room_for_a_thinking_budget_is_an_error():
    with pytest.raises(DefinitionError, match="Raise max_tokens"):
        await changed("anthropic", Sampling(reasoning="low", max_tokens=500), "claude-haiku-4-5")


@pytest.mark.parametrize(
    ("model", "level"), [("claude-opus-5", "none"), ("claude-haiku-4-5", None)]
)
async def test_earlier_thinking_does_not_turn_thinking_on(model, level):
    opaque = {"parts": [{"fields": {"type": "thinking", "thinking": "", "signature": "s"}}]}
    history = Message("user", "Hi"), Message("assistant", "So", opaque=opaque), Message("user", "?")
    sampling = Sampling(reasoning=level)
    seen = await sent_by("anthropic", *history, options={"model": model}, sampling=sampling)
    assert seen.body.get("thinking") == (level and {"type": "disabled"})


@pytest.mark.parametrize(
    ("protocol", "choice", "sent"),
    [
        *((protocol, "auto", "auto") for protocol in ("chat", "responses")),
        *((protocol, "none", "none") for protocol in ("chat", "responses")),
        *((protocol, "required", "required") for protocol in ("chat", "responses")),
        ("chat", "note", {"type": "function", "function": {"name": "note"}}),
        ("responses", "note", {"type": "function", "name": "note"}),
        ("anthropic", "auto", {"type": "auto"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "note", {"type": "tool", "name": "note"}),
    ],
)
async def test_a_tool_choice_has_each_protocols_spelling(protocol, choice, sent):
    sampling = Sampling(tool_choice=choice)
    assert await changed(protocol, sampling, tools=(NOTE,)) == {"tool_choice": sent}
    assert await changed(protocol, sampling) == {}


async def test_ollama_can_withhold_its_tools_but_not_force_one():
    assert await changed("ollama", Sampling(tool_choice="none"), tools=(NOTE,)) == {"tools": None}
    assert await changed("ollama", Sampling(tool_choice="auto"), tools=(NOTE,)) == {}
    with pytest.raises(DefinitionError, match=r"tool_choice='required'.*constrained"):
        await changed("ollama", Sampling(tool_choice="required"), tools=(NOTE,))


async def test_a_model_that_refuses_a_forced_call_gives_an_error_with_a_way_out():
    refusal = Raw({"error": {"message": "tool_choice: type any is not supported"}}, 400)
    with pytest.raises(ProviderError, match='tool_mode="constrained"'):
        await reply_to("anthropic", refusal, tools=(NOTE,))


@pytest.mark.parametrize(
    ("host", "sampling", "sent"),
    [
        ("api.mistral.ai", {"seed": 7, "top_k": 3}, {"random_seed": 7, "top_k": 3}),
        ("openrouter.ai", {"repeat_penalty": 1.5}, {"repetition_penalty": 1.5}),
        ("openrouter.ai", {"reasoning": "low"}, {"reasoning": {"effort": "low"}}),
        ("api.deepseek.com", {"reasoning": "none"}, {"thinking": {"type": "disabled"}}),
    ],
)
async def test_a_vendor_gets_its_own_names(host, sampling, sent):
    body = await sent_to_host(OpenAIChat("m", f"https://{host}/v1"), sampling=Sampling(**sampling))
    assert {key: body[key] for key in body.keys() - {"model", "messages", "stream"}} == sent


async def test_gemini_takes_no_seed_and_mistral_no_stream_options():
    with pytest.raises(DefinitionError, match="seed"):
        await changed("chat", Sampling(seed=1), "gemini-3")
    seen = await sent_by("chat", options={"model": "mistral-large-latest"}, streamed=True)
    assert "stream_options" not in seen.body


@pytest.mark.parametrize(
    "given", [{"reasoning": "max"}, {"reasoning": True}, {"tool_choice": ""}, {"tool_choice": NOTE}]
)
def test_a_wrong_value_is_refused_where_it_is_written(given):
    with pytest.raises(DefinitionError, match=f"Sampling: {next(iter(given))} is"):
        Sampling(**given)
