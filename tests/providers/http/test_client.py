"""The retrying call, and the keys that pass through it."""

import traceback
from dataclasses import dataclass

import aiohttp
import pytest

from tests.providers.asking import AT_ONCE, ask, sent_by, user
from tests.stand_in import Raw, StandIn
from thena import (
    Anthropic,
    DefinitionError,
    Message,
    OpenAIChat,
    OpenAIResponses,
    ProviderError,
    Retry,
    ToolCall,
    post_json,
)

KEY = "s3cret/Key+0123456789"
every_keyed = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic])


@dataclass
class Answer:
    text: str


async def test_post_json_retries_and_gives_the_answer_as_its_type():
    async with StandIn(Raw("Busy", 503), Raw({"text": "ok"}), Raw("[1]")) as server:
        posted = await post_json(server.url, {"a": 1}, into=Answer, retry=AT_ONCE)
        assert posted == (Answer("ok"), 2)
        assert await post_json(server.url, {}) == ([1], 1)
    assert server.requests[0].body == {"a": 1}


async def test_post_json_names_what_does_not_fit():
    async with StandIn(Raw({"txt": "ok"})) as server:
        with pytest.raises(ProviderError, match="missing required field `text`"):
            await post_json(server.url, {}, into=Answer)


async def test_the_backoff_doubles_up_to_its_cap_with_jitter():
    seen = []

    async def on_retry(error, attempt, delay):
        seen.append((error.status, attempt, delay))

    retry = Retry(retries=4, initial_delay=1e-4, max_delay=4e-4, on_retry=on_retry)
    async with StandIn(default=Raw("Busy", 503)) as server:
        with pytest.raises(ProviderError, match="5 attempts"):
            await ask(server.provider(retry=retry))
    assert [entry[:2] for entry in seen] == [(503, 1), (503, 2), (503, 3), (503, 4)]
    shares = [
        delay / full for (*_, delay), full in zip(seen, [1e-4, 2e-4, 4e-4, 4e-4], strict=True)
    ]
    assert all(0.75 <= share <= 1 for share in shares)
    assert len(set(shares)) > 1


@pytest.mark.parametrize(
    "options",
    [{"retries": -1}, {"initial_delay": float("nan")}, {"max_delay": "8"}, {"on_retry": 1}],
)
def test_a_wrong_retry_is_refused(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        Retry(**options)


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_the_key_is_a_bearer_token_and_none_is_sent_without_one(protocol):
    keyed = await sent_by(protocol, options={"api_key": KEY})
    assert keyed.headers["authorization"] == f"Bearer {KEY}"
    assert "authorization" not in (await sent_by(protocol)).headers


@every_keyed
@pytest.mark.parametrize("place", ["api_key", "headers", "query", "userinfo"])
async def test_a_key_shows_nowhere_even_if_the_server_echoes_it(kind, place):
    def echo(seen):
        return Raw(
            {"error": f"Bad key {KEY} for {seen.url} {seen.headers.get('authorization')}"}, 401
        )

    async with StandIn(echo) as server:
        quoted = KEY.replace("/", "%2F").replace("+", "%2B")
        provider = {
            "api_key": kind("m", server.url, KEY),
            "headers": kind("m", server.url, headers={"X-Token": f"Token {KEY}"}),
            "query": kind("m", f"{server.url}?key={quoted}"),
            "userinfo": kind("m", server.url.replace("//", f"//me:{quoted}@")),
        }[place]
        with pytest.raises(ProviderError, match=r"Bad key \*\*\*") as caught:
            await ask(provider)
    shown = [repr(provider), provider.origin, *traceback.format_exception_only(caught.value)]
    assert not any("s3cret" in text or "Basic " in text for text in shown)
    assert caught.value.__context__ is None


async def test_a_key_at_the_edge_of_a_long_error_is_masked_before_the_cut():
    async with StandIn(Raw("x" * 590 + KEY, 400)) as server:
        with pytest.raises(ProviderError, match=r"x\*\*\*"):
            await ask(server.provider(api_key=KEY))


async def test_a_placeholder_key_leaves_other_words_whole():
    async with StandIn(Raw("nonexistent model", 404)) as server:
        with pytest.raises(ProviderError, match="nonexistent"):
            await ask(server.provider(api_key="none"))


@every_keyed
@pytest.mark.parametrize("key", [f"{KEY}\n", f" {KEY}", KEY.encode()])
def test_a_key_that_cannot_be_sent_is_refused_unseen(kind, key):
    with pytest.raises(DefinitionError, match="api_key") as caught:
        kind("m", api_key=key)
    assert "s3cret" not in str(caught.value)


def test_a_key_given_in_the_urls_place_is_refused_unseen():
    with pytest.raises(DefinitionError) as caught:
        OpenAIChat("m", KEY)
    assert "s3cret" not in str(caught.value)


async def test_two_ways_to_log_in_are_a_clear_error():
    with pytest.raises(DefinitionError, match="not both"):
        OpenAIChat("m", "http://me:pw@127.0.0.1/v1", KEY)

    async def refuse(request, handler):
        raise ValueError("Cannot combine AUTHORIZATION header with AUTH argument")

    async with StandIn() as server, aiohttp.ClientSession(middlewares=[refuse]) as session:
        with pytest.raises(ProviderError, match="netrc"):
            await ask(server.provider(api_key=KEY), session=session)


async def test_https_to_a_plain_server_is_not_retried():
    async with StandIn() as server:
        with pytest.raises(ProviderError, match="could not be reached securely:"):
            await ask(OpenAIChat("m", server.url.replace("http", "https")))


async def test_a_history_that_is_not_json_is_a_clear_error():
    asks = Message("assistant", "", tool_calls=[ToolCall("c", "f", {"a": object()})])
    with pytest.raises(ProviderError, match="not JSON"):
        await sent_by("chat", user("Hi"), asks)
