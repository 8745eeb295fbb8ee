"""Models by name, and keys from the environment or a function. No vendor's address is asked."""

import aiohttp
import pytest

from tests.providers.asking import AT_ONCE, ask
from tests.stand_in import Raw, StandIn
from thena import Agent, DefinitionError, Fallback, OpenAIChat, ProviderError, provider, run
from thena.memory import VectorMemory
from thena.testing import Scripted

HOSTS = {
    "anthropic": "api.anthropic.com",
    "deepseek": "api.deepseek.com",
    "google": "generativelanguage.googleapis.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "openai": "api.openai.com",
    "openrouter": "openrouter.ai",
    "xai": "api.x.ai",
}


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    keys = [f"{vendor.upper()}_API_KEY" for vendor in (*HOSTS, "gemini")]
    for name in (*keys, "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("vendor", HOSTS)
async def test_a_vendor_gets_its_own_key_and_address(vendor, monkeypatch):
    for other in HOSTS:
        monkeypatch.setenv(f"{other.upper()}_API_KEY", f"s3cret-of-{other}\n")
    monkeypatch.setenv("ANTHROPIC_BASE_URL" if vendor == "openai" else "OPENAI_BASE_URL", "x")
    shown = repr(provider(f"{vendor}:m"))
    assert f"https://{HOSTS[vendor]}" in shown and "s3cret" not in shown
    async with StandIn("ok") as server:
        await ask(provider(f"{vendor}:a/b:c", base_url=server.url))
    [seen] = server.requests
    assert seen.headers["authorization"] == f"Bearer s3cret-of-{vendor}"
    assert seen.body["model"] == "a/b:c"


async def test_a_missing_key_is_named_at_the_call_and_may_be_set_late(monkeypatch):
    async with StandIn("ok") as server:
        model = provider("groq:m", base_url=server.url)
        with pytest.raises(ProviderError, match="GROQ_API_KEY") as caught:
            await ask(model)
        assert (caught.value.status, caught.value.transient, server.requests) == (401, False, [])
        monkeypatch.setenv("GROQ_API_KEY", "late")
        await ask(model)
    assert server.requests[0].headers["authorization"] == "Bearer late"


async def test_a_late_key_does_not_go_to_the_address_of_before(monkeypatch):
    async with StandIn("ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = provider("openai:m")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/gateway")
        monkeypatch.setenv("OPENAI_API_KEY", "for-the-gateway")
        with pytest.raises(ProviderError, match="OPENAI_BASE_URL"):
            await ask(model)
    assert server.requests == []


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":99", "http://127.0.0.1:99"),
        ("box", "http://box:11434"),
        ("https://box/ollama", "https://box/ollama"),
    ],
)
def test_ollamas_host_may_be_an_address_to_listen_on(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert provider("ollama:qwen2.5:7b").origin == f"Ollama:qwen2.5:7b@{url}"


@pytest.mark.parametrize("name", ["acme:m", "gpt-s3cret", "openai:", None])
def test_a_wrong_name_lists_the_vendors(name):
    with pytest.raises(DefinitionError, match=r"anthropic, deepseek.*xai") as caught:
        provider(name)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("settings", [{"base_url": ""}, {"temperature": 0}, {"limit": 5}])
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(DefinitionError, match=next(iter(settings))):
        provider("openai:m", **settings)


async def test_a_name_goes_wherever_a_provider_does(monkeypatch):
    name = "ollama:m"
    async with StandIn(default="ok") as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        for model in (name, lambda ctx: name, Fallback("local:m", name).members[1]):
            assert (await run(Agent("a", model), "Hi")).text == "ok"
        assert (await run(Agent("a", Scripted()), "Hi", provider=name)).text == "ok"
        memory = VectorMemory(type("Store", (), {"upsert": None}), name, name)
        assert memory.embedder == memory.query_embedder == provider(name)


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_for_each_try_and_its_key_is_masked(protocol, is_async):
    keys = iter(["s3cret-1", "s3cret-2"])

    async def fetch():
        return next(keys)

    async with StandIn(Raw("Busy", 503), Raw("Bad key s3cret-2", 401)) as server:
        key = fetch if is_async else keys.__next__
        with pytest.raises(ProviderError, match=r"Bad key \*\*\*"):
            await ask(server.provider(protocol, api_key=key, retry=AT_ONCE))
    sent = [seen.headers["authorization"] for seen in server.requests]
    assert sent == ["Bearer s3cret-1", "Bearer s3cret-2"]


async def test_a_token_goes_to_azure_as_a_bearer_alone():
    async with StandIn("ok") as server:
        await ask(OpenAIChat("m", f"{server.url}?api-version=1", lambda: "token"))
    assert "api-key" not in server.requests[0].headers


@pytest.mark.parametrize("key", [None, "", "s3cret\n", b"s3cret"])
async def test_a_key_function_that_gives_no_key_is_refused_unseen(key):
    async with StandIn() as server:
        with pytest.raises(DefinitionError, match="api_key") as caught:
            await ask(server.provider(api_key=lambda: key))
    assert "s3cret" not in str(caught.value)


async def test_embedding_uses_the_session_given_or_else_the_apps():
    async with StandIn() as server, aiohttp.ClientSession(headers={"Via": "mine"}) as session:
        model = server.provider()
        await model.embed(["a"], session=session)
        agent = Agent("a", model, run=lambda text, ctx: model.embed([text]))
        await run(agent, "b", session=session)
        await model.embed(["c"])
    assert [seen.headers.get("via") for seen in server.requests] == ["mine", "mine", None]
