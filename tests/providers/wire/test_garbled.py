"""Replies that only look whole, and whole ones that only look broken, on every protocol."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.providers.asking import (
    AT_ONCE,
    ask,
    every_protocol,
    plain_and_streamed,
    reply_to,
    sent_by,
    user,
)
from tests.stand_in import PROTOCOLS, Call, Raw, Says, StandIn, call, framed, stream, whole
from thena import (
    Anthropic,
    Local,
    Message,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    ProviderError,
    Sampling,
    ToolCall,
    ToolSpec,
    post_json,
)

KINDS = (OpenAIChat, Ollama, OpenAIResponses, Anthropic)
MEANINGS = {
    "stop": "eos eos_token end_turn stop_sequence stop_words STOP COMPLETE tool_use function_call",
    "length": "MAX_TOKENS model_length model_context_window_exceeded max_output_tokens",
    "refusal": "sensitive SAFETY content_filter:RECITATION guardrail_intervened BLOCKLIST",
    "error": "network_error timeout cancelled abort MALFORMED_FUNCTION_CALL stop_error OTHER novel",
}


def pieces_of(protocol, says, streamed):
    return stream(protocol, says) if streamed else [json.dumps(whole(protocol, says)).encode()]


def rewritten(protocol, says, streamed, **changes):
    """A reply in which each keyword's name has given way to its bytes."""
    body = b"".join(pieces_of(protocol, says, streamed))
    for old, new in changes.items():
        body = body.replace(old.encode(), new)
    return Raw(body)


def ended_with(protocol, reason, streamed):
    body = b"".join(pieces_of(protocol, Says("Half", finish="length"), streamed))
    cut = {"responses": b'"max_output_tokens"', "anthropic": b'"max_tokens"'}.get(
        protocol, b'"length"'
    )
    return Raw(body.replace(cut, json.dumps(reason).encode()))


@every_protocol
@plain_and_streamed
async def test_only_a_harmless_finish_reason_is_a_success(protocol, streamed):
    async with StandIn() as server, aiohttp.ClientSession() as session:
        provider = server.provider(protocol, retry=False)
        for meaning, reasons in MEANINGS.items():
            for reason in reasons.split():
                server.replies.append(ended_with(protocol, reason, streamed))
                try:
                    finish = (await ask(provider, streamed=streamed, session=session)).finish
                except ProviderError as error:
                    finish = "error" if reason in str(error) else str(error)
                is_incomplete = protocol == "responses" and meaning == "stop"
                assert finish == ("length" if is_incomplete else meaning), reason


@every_protocol
async def test_a_finish_reason_of_a_passing_kind_is_retried(protocol):
    async with StandIn(ended_with(protocol, "network_error", False), "ok") as server:
        assert (await ask(server.provider(protocol, retry=AT_ONCE))).attempts == 2


async def test_null_written_as_a_word_is_no_finish_reason():
    assert (await reply_to("chat", ended_with("chat", "null", False))).finish == "stop"


@pytest.mark.parametrize("status", ["failed", "cancelled"])
async def test_a_response_is_judged_by_its_status_and_not_only_by_its_event(status):
    response = whole("responses", Says("Half")) | {"status": status}
    last = framed("responses", {"type": "response.completed", "response": response})
    with pytest.raises(ProviderError, match=status):
        await reply_to("responses", Raw(last), streamed=True)


@every_protocol
@pytest.mark.parametrize(
    "intruder",
    [
        b'a: {"text": "NOT "}\n\n',
        b"<html>502 Bad Gateway</html>\n\n",
        b"upstream connect error. reset reason: termination\n\n",
        b"Error: upstream closed\n\n",
        b'data: {"detail": "Internal Server Error"}\n\n',
        b'data: {"message": "Internal Server Error"}\n\n',
    ],
)
async def test_a_foreign_line_fails_a_stream_that_then_ends_well(protocol, intruder):
    *start, last = stream(protocol, Says("Do pay."))
    with pytest.raises(ProviderError):
        await reply_to(protocol, Raw([*start, intruder, last]), streamed=True)


async def test_done_does_not_vouch_for_a_reply_that_ends_on_a_foreign_event():
    *start, finish, done = stream("chat", Says("Half", usage=None))
    foreign = framed("chat", {"status": 502, "title": "Bad Gateway"})
    with pytest.raises(ProviderError, match="no finished message"):
        await reply_to("chat", Raw([*start, foreign, done]), streamed=True)
    reply = await reply_to("chat", Raw([*start, foreign, finish, done]), streamed=True)
    assert reply.content == "Half"


@every_protocol
@plain_and_streamed
async def test_a_body_that_breaks_off_with_no_sign_of_it_is_retried(protocol, streamed):
    body = json.dumps(whole(protocol, Says("Olá")), ensure_ascii=False).encode()
    cuts = [body[:end] for end in (0, 1, body.index(b"\xa1"), len(body) - 1)]
    async with StandIn(*(each for cut in cuts for each in (Raw(cut), "ok"))) as server:
        for _ in cuts:
            reply = await ask(server.provider(protocol, retry=AT_ONCE), streamed=streamed)
            assert (reply.content, reply.attempts) == ("ok", 2)


@asynccontextmanager
async def framing_breaks(status):
    """A server whose chunked body turns into a proxy's page, and a session to reach it with."""
    writers, trace = {}, aiohttp.TraceConfig()

    async def serve(reader, writer):
        writers[(await reader.readline()).split()[1].decode()] = writer
        writer.write(b"HTTP/1.1 %d X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n\n\r\n" % status)

    async def headers_came(session, context, event):
        writers[event.url.path].write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")

    trace.on_request_end.append(headers_came)
    async with (
        await asyncio.start_server(serve, "127.0.0.1", 0) as server,
        aiohttp.ClientSession(trace_configs=[trace]) as session,
    ):
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", session
        finally:
            for writer in writers.values():
                writer.close()


@pytest.mark.parametrize(("status", "said"), [(200, "dropped the connection"), (401, "401")])
async def test_a_body_whose_framing_breaks_is_an_error_even_with_no_timeout(status, said):
    options = {"timeout": None, "retry": False}
    async with framing_breaks(status) as (url, session):
        asked = [
            ask(kind("m", f"{url}/{streamed}", **options), streamed=streamed, session=session)
            for kind in KINDS
            for streamed in (False, True)
        ]
        posted = post_json(f"{url}/own", {}, session=session, **options)
        outcomes = await asyncio.gather(*asked, posted, return_exceptions=True)
    assert [(type(each), said in str(each)) for each in outcomes] == [(ProviderError, True)] * 9


def test_every_provider_bears_ten_minutes_of_silence_by_default():
    assert {kind("m").timeout for kind in (*KINDS, Local)} == {600}


async def test_a_timeout_is_retried_and_leaves_the_task_uncancelled():
    async with StandIn(default=Raw(status=None, then="stall")) as server:
        with pytest.raises(ProviderError, match=r"timed out \(4 attempts"):
            await ask(server.provider(timeout=0.01, retry=AT_ONCE))
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancel_that_comes_with_a_timeout_is_not_lost():
    async def cancelled_too(request, handler):
        try:
            return await handler(request)
        finally:
            asyncio.current_task().cancel()

    async with (
        StandIn(Raw(status=None, then="stall")) as server,
        aiohttp.ClientSession(middlewares=[cancelled_too]) as session,
    ):
        asked = ask(server.provider(timeout=0.01, retry=False), session=session)
        (outcome,) = await asyncio.gather(asked, return_exceptions=True)
    assert isinstance(outcome, asyncio.CancelledError)


async def test_a_stream_that_keeps_talking_outlasts_its_timeout():
    loop = asyncio.get_running_loop()

    def talk():
        until = loop.time() + 0.3
        while loop.time() < until:
            yield b": alive\n\n"
        yield from stream("chat", Says("ok"))

    async with StandIn(Raw(talk())) as server:
        reply = await ask(server.provider(timeout=0.1, retry=False), streamed=True)
    assert reply.content == "ok"


async def test_an_upload_that_stalls_times_out():
    writers = []
    async with await asyncio.start_server(lambda _, w: writers.append(w), "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(ProviderError, match="timed out"):
            await post_json(url, "x" * 2**24, timeout=0.05, retry=False)
        for writer in writers:
            writer.transport.abort()


# Calls that come twice, or in snapshots


@every_protocol
@plain_and_streamed
async def test_identical_calls_under_their_own_ids_are_two(protocol, streamed):
    twins = [Call("roll", {"sides": 6}, id) for id in ("a", "b", None, None)]
    reply = await reply_to(protocol, Says(calls=twins), streamed=streamed)
    assert [each.arguments for each in reply.tool_calls] == [{"sides": 6}] * 4


@every_protocol
async def test_a_call_that_a_stream_sends_again_is_one(protocol):
    pieces = stream(protocol, Says(calls=[call("pay", amount=40)]))
    start, end = {"chat": (1, 4), "ollama": (0, 1), "responses": (1, 5), "anthropic": (2, 6)}[
        protocol
    ]
    reply = await reply_to(protocol, Raw([*pieces[:end], *pieces[start:]]), streamed=True)
    assert reply.tool_calls == (ToolCall("call_1", "pay", {"amount": 40}),)


@every_protocol
async def test_a_call_that_a_whole_body_lists_twice_is_one(protocol):
    says = Says(calls=[call("pay", amount=40)] * 2)
    reply = await reply_to(protocol, rewritten(protocol, says, False, fc_1=b"fc_0"))
    assert reply.tool_calls == (ToolCall("call_1", "pay", {"amount": 40}),)


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (['{"a"', '{"a": "no', '{"a": "north"}'], {"a": "north"}),
        (['{"a"', '{"a": 1}', '{"a": 1}'], {"a": 1}),
        (['{"a":', " 1}", '{"a":1}'], {"a": 1}),
        (["{}", '{"a":', " 1}"], {"a": 1}),
        (['{"a":', '{"a":', '{"a":1}}}'], {"a": {"a": {"a": 1}}}),
        (['{"a": 1}', '{"a": 2}'], None),
        ([" ", "  "], {}),
        (['{"a": 1}', "}"], None),
        (['{"a"', '{"a": "no'], None),
    ],
    ids=str,
)
async def test_arguments_may_come_as_snapshots_but_are_never_guessed(protocol, pieces, arguments):
    says = Says(calls=[Call("f", "", pieces=pieces)])
    (got,) = (await reply_to(protocol, says, streamed=True)).tool_calls
    assert (None if got.error else got.arguments) == arguments


@every_protocol
async def test_a_finished_stream_may_leave_out_every_argument(protocol):
    spec = ToolSpec("f", "", {"type": "object", "properties": {"room": {"type": "string"}}})
    reply = await reply_to(protocol, Says(calls=[Call("f", "")]), streamed=True, tools=(spec,))
    assert (reply.finish, reply.tool_calls) == ("stop", (ToolCall("call_1", "f", {}),))


# Halves of a surrogate pair

HALVES = {"HIGH": rb"\ud83d", "LOW": rb"\ude80"}


@every_protocol
async def test_a_character_cut_between_two_deltas_is_whole_in_the_deltas_too(protocol):
    texts, thoughts = [], []
    says = Says(["Up HIGH", "LOW now"], reasoning=["HmHIGH", "LOW"])
    response = rewritten(protocol, says, True, **HALVES)
    reply = await reply_to(protocol, response, on_text=texts.append, on_reasoning=thoughts.append)
    assert (texts, thoughts) == (["Up ", "🚀 now"], ["Hm", "🚀"])
    assert (reply.content, reply.reasoning) == ("Up 🚀 now", "Hm🚀")
    assert "\\ud" not in json.dumps(reply.opaque).replace("\\ud83d\\ude80", "")


@pytest.mark.parametrize("protocol", [each for each in PROTOCOLS if each != "ollama"])
async def test_a_character_cut_between_two_pieces_of_arguments_is_whole(protocol):
    says = Says(calls=[Call("f", '{"a": "HIGHLOW"}', pieces=['{"a": "HIGH', 'LOW"}'])])
    reply = await reply_to(protocol, rewritten(protocol, says, True, **HALVES), streamed=True)
    assert reply.tool_calls == (ToolCall("call_1", "f", {"a": "🚀"}),)


@every_protocol
@plain_and_streamed
async def test_a_lone_half_is_replaced_in_text_and_fails_a_call(protocol, streamed):
    texts = []
    says = Says(["LOWa HIGH", "b HIGH"], [call("f", a="HIGH")], "HIGH")
    response = rewritten(protocol, says, streamed, **HALVES)
    reply = await reply_to(protocol, response, on_text=texts.append if streamed else None)
    assert (reply.content, reply.reasoning) == ("\ufffda \ufffdb \ufffd", "\ufffd")
    assert "".join(texts) == (reply.content if streamed else "")
    assert "not a valid JSON object" in reply.tool_calls[0].error
    assert "\\ud83d" not in json.dumps(reply.opaque)


@every_protocol
async def test_a_lone_half_anywhere_in_a_request_goes_as_its_escape(protocol):
    odd = "caf\udce9"
    calls = [ToolCall(odd, "f", {odd: [odd]})]
    asks = Message("assistant", odd, tool_calls=calls, reasoning=odd)
    seen = await sent_by(
        protocol,
        *(Message("system", odd), user(odd), asks, Message("tool", odd, tool_call_id=odd)),
        tools=(ToolSpec("f", odd, {"type": "object", "properties": {odd: {"type": "string"}}}),),
        sampling=Sampling(stop=None if protocol == "responses" else [odd]),
        output_schema={"type": "string", "default": odd},
        options={"extra_body": {"user": odd}},
    )
    assert seen.body["user"] == "caf\\udce9"
    assert odd not in json.dumps(seen.body, ensure_ascii=False)


async def test_post_json_and_embed_take_a_lone_half_both_ways():
    async with StandIn(Raw(rb'["a\ud83d"]')) as server:
        assert await post_json(server.url, ToolSpec("\udce9", "", {})) == (["a\ufffd"], 1)
        await server.provider().embed(["\udce9"])
    posted, embedded = (seen.body for seen in server.requests)
    assert [posted["name"]] == embedded["input"] == ["\\udce9"]
