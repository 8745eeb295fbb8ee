"""What every HTTP provider does, on a server with the hosted services' rules."""

import asyncio
import base64
import copy
import dataclasses
import itertools
import json
from typing import Annotated, Literal

import aiohttp
import msgspec
import pytest

from tests.models import add
from tests.providers.asking import (
    AT_ONCE,
    PNG,
    ask,
    every_protocol,
    plain_and_streamed,
    reply_to,
    run_agent,
    user,
)
from tests.providers.hosted import assert_fits_sdk, hosted
from tests.stand_in import PROTOCOLS, Call, Raw, Says, StandIn, call, whole
from thena import (
    Agent,
    Anthropic,
    App,
    DefinitionError,
    Fallback,
    Image,
    Message,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    Pricing,
    Sampling,
    ToolCall,
    loop,
    run,
    seq,
)

every_kind = pytest.mark.parametrize("kind", [OpenAIChat, Ollama, OpenAIResponses, Anthropic])
ADDS = Says("Adding.", [call("add", a=1, b=2), Call("add", {"a": 3, "b": 4}, "call_2")], "Hmm.")

SENDABLE = {"chat": ["temperature", "top_p", "seed"], "responses": ["top_p"], "anthropic": []}


@dataclasses.dataclass
class Verdict:
    grade: Literal["pass", "fail"]
    score: Annotated[int, msgspec.Meta(ge=0, le=10)]
    notes: list[str] = dataclasses.field(default_factory=list)
    by: str | None = None


@every_protocol
@plain_and_streamed
async def test_calls_are_made_run_and_answered(protocol, streamed):
    async with StandIn(ADDS, "3 and 7.", rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, step=loop, tools=[add])
    assert (result.status, result.output) == ("done", "3 and 7.")
    assert [message.content for message in result.history] == [
        "Hi",
        "Adding.",
        "3",
        "7",
        "3 and 7.",
    ]
    assert result.history[1].reasoning == "Hmm."
    assert [seen.streamed for seen in server.requests] == [streamed, streamed]
    assert "call_2" in json.dumps(server.requests[1].body)


@every_protocol
async def test_each_piece_of_a_stream_arrives_as_it_came(protocol):
    texts, thoughts = [], []
    says = Says(["Olá", ", ", "世界", "\n"], reasoning="Hmm.")
    reply = await reply_to(protocol, says, on_text=texts.append, on_reasoning=thoughts.append)
    assert (texts, thoughts) == (says.pieces, ["Hmm."])
    assert (reply.content, reply.reasoning, reply.model) == ("Olá, 世界\n", "Hmm.", "stand-in")


@every_protocol
@pytest.mark.parametrize("indent", [None, 2])
async def test_a_server_may_answer_a_stream_with_a_whole_body(protocol, indent):
    texts = []
    body = json.dumps(whole(protocol, ADDS), indent=indent)
    reply = await reply_to(protocol, Raw(f"\n {body}"), on_text=texts.append)
    assert texts == ["Adding."]
    assert [each.arguments["a"] for each in reply.tool_calls] == [1, 3]


@every_protocol
@plain_and_streamed
async def test_tokens_are_counted_and_priced(protocol, streamed):
    cached = 0 if protocol == "ollama" else 600
    async with StandIn(Says("ok", usage=(1000, 50, cached))) as server:
        provider = server.provider(protocol, pricing=Pricing(2, 10, 0.5))
        usage = (await run_agent(provider, streamed)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (1000, 50, cached)
    assert usage.cost_usd == pytest.approx(((1000 - cached) * 2 + cached * 0.5 + 500) / 1e6)


@every_protocol
@plain_and_streamed
async def test_a_reply_cut_by_the_token_limit_is_truncated(protocol, streamed):
    async with StandIn(Says("Once upon", finish="length")) as server:
        assert (await run_agent(server.provider(protocol), streamed)).status == "truncated"


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
@plain_and_streamed
async def test_a_refusal_is_no_answer_and_calls_nothing(protocol, streamed):
    async with StandIn(Says("I", [call("add", a=1, b=2)], finish="refusal")) as server:
        result = await run_agent(server.provider(protocol), streamed, tools=[add])
    assert (result.status, result.usage.tool_calls) == ("unanswered", 0)


@every_protocol
async def test_a_second_agent_is_never_sent_a_trailing_reply(protocol):
    async with StandIn("A plan.", "A review.", rules=hosted) as server:
        model = server.provider(protocol)
        result = await run(seq(Agent("a", model, "Plan."), Agent("b", model, "Review.")), "Go")
    assert result.output == "A review."
    assert "Plan." not in json.dumps(server.requests[1].body)


@every_protocol
@plain_and_streamed
async def test_typed_output_is_enforced_in_a_form_that_the_server_takes(protocol, streamed):
    async with StandIn('{"grade": "pass", "score": 9}', rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, output=Verdict)
    assert result.output == Verdict("pass", 9)
    (seen,) = server.requests
    field = {"chat": "response_format", "ollama": "format", "responses": "text"}
    assert "grade" in json.dumps(seen.body[field.get(protocol, "output_config")])


@every_protocol
async def test_a_schema_that_the_server_refuses_is_asked_for_in_words(protocol):
    refusal = Raw({"error": {"message": "This response_format type is unavailable now"}}, 400)
    async with StandIn(refusal, "[1, 2]") as server:
        result = await run_agent(server.provider(protocol), False, output=list[int])
    assert result.output == [1, 2]
    body = server.requests[1].body
    assert not body.keys() & {"response_format", "format", "text", "output_config"}
    assert "integer" in json.dumps(body)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(PROTOCOLS, repeat=2)))
async def test_a_saved_history_moves_to_any_provider_but_its_reasoning_stays(first, second):
    says = Says("", [Call("add", {"a": 1, "b": 2}, "functions.add:0")], "private thought")
    async with StandIn(
        says, "3", "Yes.", rules=lambda s: s.body["model"] == "b" and hosted(s)
    ) as server:
        made = await run_agent(server.provider(first), True, step=loop, tools=[add])
        history = msgspec.json.decode(msgspec.json.encode(made.history), type=list[Message])
        result = await run_agent(server.provider(second, "b"), False, history=history)
    assert result.output == "Yes."
    assert "private thought" in json.dumps(server.requests[1].body)
    assert not any(
        w in json.dumps(server.requests[2].body) for w in ("private", "sealed", "signed")
    )


async def test_a_fallback_takes_over_in_the_middle_of_a_tool_loop():
    async with StandIn(ADDS, Raw("down", 503), "3 and 7.", rules=hosted) as server:
        provider = Fallback(server.provider("anthropic", retry=False), server.provider("responses"))
        result = await run_agent(provider, False, step=loop, tools=[add])
    assert result.output == "3 and 7."
    assert [seen.protocol for seen in server.requests] == ["anthropic", "anthropic", "responses"]


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_requests_fit_the_official_sdks_types(protocol):
    says = dataclasses.replace(ADDS, reasoning="" if protocol == "chat" else "Hmm.")
    prompt = ["Compare.", PNG, Image.from_url("https://example.com/a.png")]
    history = [user("Hello"), Message("assistant", "Hello.")]
    sampling = Sampling(max_tokens=99, reasoning="low", **dict.fromkeys(SENDABLE[protocol], 1))
    broken = Says(calls=[Call("add", "{", None)])
    async with StandIn(says, broken, "So.", '{"grade":"pass","score":1}', rules=hosted) as server:
        provider = server.provider(protocol, sampling=sampling)
        await run_agent(provider, True, prompt, history=history, step=loop, tools=[add])
        await run_agent(provider, True, output=Verdict)
    assert len(server.requests) == 4
    for seen in server.requests:
        assert_fits_sdk(seen)
    with pytest.raises(AssertionError, match="unknown keys"):
        assert_fits_sdk(dataclasses.replace(seen, body={**seen.body, "num_ctx": 1}))


@every_protocol
async def test_an_image_is_sent_as_base64_however_large(protocol):
    image = Image.from_bytes(PNG.data + bytes(2**20))
    async with StandIn(Raw("busy", 503), "A square.", rules=hosted) as server:
        await run_agent(server.provider(protocol, retry=AT_ONCE), False, ["Describe it", image])
    assert base64.b64encode(image.data).decode() in json.dumps(server.requests[1].body)


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_an_image_url_is_passed_on_and_never_fetched(protocol):
    async with StandIn("A square.", rules=hosted) as server:
        await run_agent(server.provider(protocol), False, [Image.from_url(f"{server.url}/a.png")])
    (seen,) = server.requests
    assert f"{server.url}/a.png" in json.dumps(seen.body)


@every_protocol
async def test_what_is_sent_does_not_depend_on_what_was_sent_before(protocol):
    calls = [ToolCall("a b", "no such tool!", {"x": 1})]
    asks, result = (
        Message("assistant", "", tool_calls=calls),
        Message("tool", "", tool_call_id="a b"),
    )
    one, two, answer = user("One"), user("Two", images=[PNG]), Message("assistant", "So.")
    histories = [
        (one,),
        (one, two),
        (Message("system", "New."), one, two, asks, result),
        (one, two, asks, result, one),
        (one, two, asks, result),
        (one, answer, two),
        (two, answer, two),
        (two,),
    ]
    async with StandIn(default="ok", rules=hosted) as server:
        provider, memo = server.provider(protocol), {}
        for history in histories:
            await ask(provider, *history, memo=memo)
            await ask(provider, *history)
            assert server.requests[-2].body == server.requests[-1].body


@every_protocol
async def test_headers_and_extra_body_lie_over_our_own(protocol):
    extra = {"stream": None, "user": "u1", "tools": [{"type": "web_search"}]}
    async with StandIn(Raw(whole(protocol, Says("ok")))) as server:
        provider = server.provider(protocol, headers={"X-Team": "a"}, extra_body=extra)
        extra["user"] = "changed later"
        await run_agent(provider, False, tools=[add])
    (seen,) = server.requests
    assert (seen.headers["x-team"], seen.body["user"], "stream" in seen.body) == ("a", "u1", False)
    assert len(seen.body["tools"]) == 2


@every_protocol
@plain_and_streamed
async def test_the_turns_of_a_run_share_one_connection(protocol, streamed):
    async with StandIn(ADDS, "ok") as server:
        await run_agent(server.provider(protocol), streamed, step=loop, tools=[add])
    assert len({seen.port for seen in server.requests}) == 1


@every_protocol
async def test_a_lent_session_keeps_its_own_timeout_and_checks_out_of_it(protocol):
    timeout = aiohttp.ClientTimeout(total=1e-9)
    async with (
        StandIn(Raw("busy", 503), "ok") as server,
        aiohttp.ClientSession(raise_for_status=True, timeout=timeout) as session,
    ):
        reply = await ask(server.provider(protocol, retry=AT_ONCE), session=session)
        assert (reply.content, reply.attempts, session.closed) == ("ok", 2, False)


@every_protocol
@plain_and_streamed
async def test_cancelling_closes_the_request_in_flight(protocol, streamed):
    async with StandIn(Raw(b" ", then="stall")) as server:
        async with App(Agent("a", server.provider(protocol))) as app:
            task = asyncio.ensure_future((app.start if streamed else app.run)("Hi"))
            await server.stalled.wait()
            task.cancel()
            await server.client_left.wait()
        assert task.cancelled()


@every_protocol
@pytest.mark.parametrize("error", [TimeoutError(), OSError(), msgspec.DecodeError()], ids=repr)
async def test_a_listeners_exception_is_its_own(protocol, error):
    def on_text(text):
        raise error

    with pytest.raises(type(error)):
        await reply_to(protocol, "ok", on_text=on_text)


@every_kind
def test_a_provider_is_a_frozen_value(kind):
    provider = kind("m", headers={"X-Team": "a"}, extra_body={"a": {"b": 1}})
    with pytest.raises(dataclasses.FrozenInstanceError):
        provider.model = "other"
    assert {provider, dataclasses.replace(provider)} == {provider}
    assert copy.deepcopy(provider).origin == provider.origin
    origins = {provider.origin, dataclasses.replace(provider, model="n").origin}
    assert len({*origins, kind("m", "http://127.0.0.1:1").origin}) == 3


@every_kind
@pytest.mark.parametrize(
    ("arguments", "options", "named"),
    [
        ([""], {}, "model's name"),
        (["m", "localhost:11434"], {}, "http://host:port"),
        (["m", "http://host:port"], {}, "http://host:port"),
        (["m", None], {}, "http://host:port"),
        (["m"], {"timeout": 0}, "timeout"),
        (["m"], {"retry": 3}, "retry"),
        (["m"], {"tool_mode": "json"}, "tool_mode"),
        (["m"], {"headers": {"X-Key": "secret\n"}}, "X-Key"),
        (["m"], {"headers": "X-Key: secret"}, "headers"),
        (["m"], {"extra_body": {"a": object()}}, "extra_body"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(kind, arguments, options, named):
    with pytest.raises(DefinitionError, match=named) as caught:
        kind(*arguments, **options)
    assert "secret" not in str(caught.value)
