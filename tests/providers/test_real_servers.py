"""Every provider on a real model: in this process, and behind Ollama and llama-server.

The model is SmolLM2-360M, so these tests assert the protocol and not its wit.
"""

from dataclasses import dataclass

import pytest

from tests.models import add
from tests.providers.asking import ask, plain_and_streamed, run_agent, user
from thena import (
    Agent,
    Anthropic,
    App,
    ContextOverflowError,
    Image,
    Local,
    Message,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    ProviderError,
    Sampling,
    ToolCall,
    run,
    seq,
)

pytestmark = pytest.mark.real

GREEDY = Sampling(temperature=0, max_tokens=60)
PROVIDERS = {
    "own API": Ollama,
    "chat": lambda model, url, **options: OpenAIChat(model, f"{url}/v1", **options),
    "responses": lambda model, url, **options: OpenAIResponses(model, f"{url}/v1", **options),
    "anthropic": lambda *given, **options: Anthropic(
        *given, headers={"anthropic-version": "2023-06-01"}, **options
    ),
}
PAIRS = [("ollama", name) for name in PROVIDERS]
PAIRS += [("llama_server", name) for name in PROVIDERS if name != "own API"]
EVERY_PROVIDER = [*PAIRS, ("local", "in process")]
MAIN_PAIRS = [("ollama", "own API"), ("llama_server", "chat")]


def on(pairs):
    return pytest.mark.parametrize("model", pairs, indirect=True, ids=" ".join)


@pytest.fixture
def model(request):
    server, protocol = request.param
    if server == "local":
        return Local("HuggingFaceTB/SmolLM2-360M-Instruct", sampling=GREEDY)
    return PROVIDERS[protocol]("smol360", request.getfixturevalue(server), sampling=GREEDY)


def examples():
    """Worked turns, without which so small a model rarely calls a tool."""
    for n, (a, b) in enumerate([(1, 2), (7, 5), (10, 4)]):
        yield user(f"Add {a} and {b}.")
        yield Message("assistant", "", tool_calls=[ToolCall(f"c{n}", "add", {"a": a, "b": b})])
        yield Message("tool", str(a + b), tool_call_id=f"c{n}", name="add")
        yield Message("assistant", f"It is {a + b}.")


@dataclass
class City:
    name: str
    is_capital: bool


@on(EVERY_PROVIDER)
@plain_and_streamed
async def test_a_call_is_made_run_and_answered(model, streamed):
    agent, history = Agent("adder", model, tools=[add]), list(examples())
    async with App(seq(agent, agent)) as app:
        running = (app.start if streamed else app.run)("Add 20 and 22.", history=history)
        shown = "".join([text async for text in running.text()]) if streamed else None
        result = await running
    asks, answers, says = result.history[len(history) + 1 :]
    assert [call.name for call in asks.tool_calls] == ["add"]
    assert isinstance(model, Local) or asks.tool_calls[0].source == "native"
    assert (answers.content, result.status) == ("42", "done")
    assert "42" in says.content
    assert shown is None or shown.strip() == says.content.strip()
    assert result.usage.input_tokens > 0 == result.usage.unmetered_calls


@on(EVERY_PROVIDER)
async def test_a_second_agent_replies_after_the_first(model):
    short = Sampling(max_tokens=12)
    writer = Agent("writer", model, "Answer in one sentence.", sampling=short)
    critic = Agent("critic", model, "Say whether the answer is right.", sampling=short)
    result = await run(seq(writer, critic), "What is the capital of France?")
    first, second = result.history[1:]
    assert second.agent == "critic"
    assert first.content.strip()
    assert second.content.strip()


@on(EVERY_PROVIDER)
@plain_and_streamed
async def test_a_reply_cut_by_the_cap_is_truncated(model, streamed):
    result = await run_agent(model, streamed, "Tell a story.", sampling=Sampling(max_tokens=3))
    assert result.status == "truncated"


@on(EVERY_PROVIDER)
async def test_a_call_cut_by_the_cap_never_runs_and_the_history_is_still_taken(model):
    cut = Agent(
        "cut",
        model,
        tools=[add],
        sampling=Sampling(max_tokens=12 if isinstance(model, Local) else 18),
    )
    after = Agent("after", model, tools=[add], sampling=Sampling(max_tokens=1))
    first = await run(cut, "Add 20 and 22.", history=list(examples()))
    assert (first.status, first.usage.tool_calls) == ("truncated", 0)
    second = await run(after, "Go on.", history=first.history)
    assert (second.usage.chat_calls, second.usage.tool_calls) == (1, 0)


@on([*MAIN_PAIRS, ("local", "in process")])
async def test_the_server_enforces_typed_output(model):
    result = await run_agent(model, False, "Name a city.", output=City, output_retries=0)
    assert isinstance(result.output, City)


@on([*MAIN_PAIRS, ("ollama", "chat")])
async def test_the_server_enforces_a_root_that_is_no_object(model):
    reply = await ask(model, user("Name a city."), output_schema={"enum": ["zzz"]})
    assert reply.content.strip() == '"zzz"'


@on([("ollama", "own API"), *(pair for pair in PAIRS if pair[0] == "llama_server")])
@plain_and_streamed
async def test_an_overflow_is_an_error(model, streamed):
    with pytest.raises(ContextOverflowError):
        await ask(model, user("word " * 1500), streamed=streamed)


async def test_ollama_does_not_drop_old_messages_to_make_room(ollama):
    turns = [user("word " * 100), Message("assistant", "Noted.")] * 15
    with pytest.raises(ContextOverflowError):
        await ask(Ollama("smol360", ollama), *turns, user("Hi"))


async def test_a_schema_that_ollama_cannot_compile_is_dropped(ollama):
    schema, sampling = {"type": "string", "pattern": "[A-Z]"}, Sampling(max_tokens=2)
    reply = await ask(Ollama("smol360", ollama), output_schema=schema, sampling=sampling)
    assert reply.attempts == 2


async def test_an_unknown_model_and_one_without_tools_each_give_one_clear_message(ollama):
    with pytest.raises(ProviderError, match=r"404: model 'nope' not found\. .* pull the model"):
        await ask(Ollama("nope", ollama))
    with pytest.raises(ProviderError, match=r'400: .* support tools\. .*tool_mode="prompt"'):
        await run_agent(Ollama("bare", ollama), False, tools=[add])


@pytest.mark.parametrize("protocol", ["own API", "chat", "responses"])
async def test_a_paraphrase_embeds_closest(ollama, protocol):
    texts = ["A dog barks.", "Interest rates rose.", "The puppy is making noise."]
    dog, rates, puppy = await PROVIDERS[protocol]("minilm", ollama, embed_batch_size=2).embed(texts)

    def closeness(other):
        return sum(a * b for a, b in zip(puppy, other, strict=True))

    assert closeness(dog) > closeness(rates) + 0.2


async def test_ollama_refuses_to_embed_part_of_a_text(ollama):
    with pytest.raises(ContextOverflowError):
        await Ollama("minilm", ollama).embed(["word " * 3000])


@on(MAIN_PAIRS)
async def test_a_picture_for_a_model_with_no_vision_is_an_error(model):
    with pytest.raises(ProviderError, match="image"):
        await run(Agent("viewer", model), ["Look.", Image.from_bytes(b"\x89PNG\r\n\x1a\n picture")])
