"""Each fault of docs/faults.md that a server can cause, on a real loopback connection."""

import asyncio
import itertools
import json
import time
from email.utils import formatdate

import aiohttp
import pytest

from tests.models import add
from tests.providers.asking import (
    AT_ONCE,
    NOTE,
    ask,
    every_protocol,
    plain_and_streamed,
    reply_to,
    run_agent,
)
from tests.providers.hosted import hosted
from tests.stand_in import Call, Raw, Says, StandIn, call, framed, stream, whole
from thena import (
    Agent,
    App,
    ContextOverflowError,
    ProviderError,
    Reply,
    Retry,
    ToolCall,
    loop,
    tool,
    wording,
)

IN_STREAM_ERRORS = {
    "chat": {"error": {"message": "It broke", "code": 502}},
    "ollama": {"error": "It broke: server_error"},
    "responses": {"type": "error", "code": "server_error", "message": "It broke"},
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "It broke"}},
}


class Waited(Exception):
    """Ends a call in place of its wait."""


def up_to_text(protocol):
    """The start of a stream, through its first text."""
    pieces = stream(protocol, Says("Half an answer"))
    return pieces[: next(n for n, piece in enumerate(pieces) if b"Half" in piece) + 1]


def before_text(protocol):
    return up_to_text(protocol)[:-1]


def cut_short(protocol, streamed):
    """The start of a reply."""
    body = json.dumps(whole(protocol, Says("Half an answer"))).encode()
    return up_to_text(protocol) if streamed else [body[:-20]]


async def failure(protocol, response, streamed=False, **options):
    """The error that a server causes by always answering so, and the requests that it got."""
    async with StandIn(default=response) as server:
        with pytest.raises(ProviderError) as caught:
            await ask(server.provider(protocol, retry=AT_ONCE, **options), streamed=streamed)
    return caught.value, len(server.requests)


async def recovery(protocol, response, streamed=False, **options):
    """The attempts that it takes to get past one such response."""
    async with StandIn(response, "ok") as server:
        reply = await ask(server.provider(protocol, retry=AT_ONCE, **options), streamed=streamed)
    assert reply.content == "ok"
    return reply.attempts


# Statuses and connections


@every_protocol
@plain_and_streamed
async def test_a_passing_status_is_retried(protocol, streamed):
    statuses = (408, 425, 429, 500, 503, 529)
    async with StandIn(*(Raw("Busy", status) for status in statuses), "ok") as server:
        provider = server.provider(protocol, retry=Retry(retries=6, initial_delay=0))
        assert (await ask(provider, streamed=streamed)).attempts == 7


@every_protocol
@plain_and_streamed
async def test_each_form_of_retry_after_sets_the_wait(protocol, streamed):
    forms = [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "0.25"}, 0.25),
        ({"retry-after-ms": "1500", "Retry-After": "9"}, 1.5),
        ({"Retry-After": formatdate(time.time() + 100, usegmt=True)}, pytest.approx(80, abs=20)),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        *(
            ({"Retry-After": bad}, pytest.approx(0.44, abs=0.07))
            for bad in ("-1", "nan", "inf", "x")
        ),
    ]

    def on_retry(error, attempt, delay):
        raise Waited(error.status, attempt, delay)

    async with StandIn() as server, aiohttp.ClientSession() as session:
        provider = server.provider(protocol, retry=Retry(on_retry=on_retry))
        for status, (headers, wait) in itertools.product((429, 503), forms):
            server.replies.append(Raw("Busy", status, headers))
            with pytest.raises(Waited) as caught:
                await ask(provider, streamed=streamed, session=session)
            assert caught.value.args == (status, 1, wait)


async def test_a_wait_of_over_two_minutes_is_not_sat_out():
    error, requests = await failure("chat", Raw("Busy", 429, {"Retry-After": "3600"}))
    assert (requests, error.status) == (1, 429)
    assert "3600 seconds" in str(error)


async def test_a_server_may_say_whether_to_retry():
    assert await recovery("chat", Raw("Again", 409, {"x-should-retry": "true"})) == 2
    assert (await failure("chat", Raw("Never", 503, {"x-should-retry": "false"})))[1] == 1


@every_protocol
@plain_and_streamed
async def test_retries_run_out_with_the_servers_words(protocol, streamed):
    error, requests = await failure(protocol, Raw({"error": "Queue is full"}, 503), streamed)
    assert (requests, error.status) == (4, 503)
    assert "answered 503 (4 attempts): Queue is full" in str(error)


@every_protocol
@plain_and_streamed
async def test_a_spent_quota_is_not_retried(protocol, streamed):
    body = {"error": {"message": "Pay up", "type": "requests", "code": "insufficient_quota"}}
    error, requests = await failure(protocol, Raw(body, 429), streamed)
    assert (requests, error.status) == (1, 429)
    assert "Pay up" in str(error)


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (429, {"error": {"type": "billing_not_active"}}, "credit"),
        (429, {"error": {"code": "project_spend_limit_exceeded"}}, "credit"),
        (429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, "credit"),
        (429, {"error": {"message": "Request too large for m on tokens per min"}}, "Send less"),
        (402, {"error": {"code": 402, "message": "Insufficient"}}, "credit"),
        (401, {"detail": "Unauthorized"}, "Unauthorized. Check api_key"),
        (404, {"error": "model 'x' not found"}, "not found. Check the model's name"),
        (400, {"error": "bare does not support tools"}, 'tool_mode="prompt"'),
        (400, {"error": "Function tools with reasoning_effort are not supported"}, "Responses"),
        (500, {"error": {"message": "Conversation roles must alternate"}}, "chat template"),
        (422, {"message": {"detail": [{"msg": "Extra", "loc": ["body", "seed"]}]}}, "Extra.*seed"),
        (400, '[{"error": {"message": "From Gemini"}}]', "From Gemini"),
        (400, {"error": {"message": "Failed", "metadata": {"raw": "Upstream"}}}, "Upstream"),
        (400, {"surprise": "An odd shape"}, "An odd shape"),
        (403, b"<h1>Blocked \xff\x1b[2J</h1>", r"<h1>Blocked � \[2J</h1>"),
    ],
)
async def test_a_permanent_failure_gives_one_clear_message(status, body, said):
    async with StandIn(default=Raw(body, status)) as server:
        with pytest.raises(ProviderError, match=said) as caught:
            await ask(server.provider())
    assert (len(server.requests), caught.value.status) == (1, status)
    assert str(caught.value).startswith(f"OpenAIChat model 'stand-in' at {server.url}")


@every_protocol
async def test_a_server_that_is_down_is_named(protocol):
    async with StandIn() as server:
        provider = server.provider(protocol, retry=AT_ONCE)
    with pytest.raises(ProviderError, match=f"{server.url}.* could not be reached") as caught:
        await ask(provider)
    assert caught.value.status is None


@every_protocol
@plain_and_streamed
async def test_a_reset_before_the_headers_is_retried(protocol, streamed):
    assert await recovery(protocol, Raw(status=None, then="drop"), streamed) == 2


@every_protocol
@plain_and_streamed
async def test_a_stale_kept_connection_is_replaced(protocol, streamed):
    async with StandIn(
        Says(calls=[call("add", a=1, b=2)]), Raw(None, None, then="drop"), "3"
    ) as server:
        provider = server.provider(protocol, retry=AT_ONCE)
        result = await run_agent(provider, streamed, step=loop, tools=[add])
    first, stale, fresh = (seen.port for seen in server.requests)
    assert first == stale != fresh
    assert (result.output, result.usage.chat_calls) == ("3", 2)


@every_protocol
@plain_and_streamed
async def test_a_redirect_is_not_followed(protocol, streamed):
    async with StandIn("Thanks for the key.") as elsewhere:
        moved = Raw(status=307, headers={"Location": f"{elsewhere.url}/v1/chat/completions"})
        error, requests = await failure(protocol, moved, streamed)
    assert (elsewhere.requests, requests, error.status) == ([], 1, 307)
    assert elsewhere.url in str(error)


async def test_an_error_whose_body_breaks_off_keeps_its_status():
    error, requests = await failure("chat", Raw(b"Bad k", 401, then="drop"))
    assert (requests, error.status) == (1, 401)


# Bodies and streams


@every_protocol
@plain_and_streamed
@pytest.mark.parametrize("then", ["end", "drop", "stall"])
async def test_a_reply_that_stops_short_is_never_a_success(protocol, streamed, then):
    response = Raw(cut_short(protocol, streamed), then=then)
    async with StandIn(response) as server:
        timeout = 0.02 if then == "stall" else None
        ending = "before the reply was finished" if streamed else "not this provider's protocol"
        said = {"end": ending, "drop": "dropped the connection", "stall": "timed out"}[then]
        with pytest.raises(ProviderError, match=said):
            await ask(server.provider(protocol, timeout=timeout, retry=False), streamed=streamed)


@every_protocol
@pytest.mark.parametrize("then", ["end", "drop"])
async def test_a_broken_stream_is_retried_only_until_it_has_given_text(protocol, then):
    assert await recovery(protocol, Raw(before_text(protocol), then=then), True) == 2
    assert (await failure(protocol, Raw(up_to_text(protocol), then=then), True))[1] == 1


@every_protocol
async def test_a_stream_cut_at_any_point_is_whole_or_an_error(protocol):
    says = Says("Adding é", [call("add", a=1, b=2)])
    body = b"".join(stream(protocol, says))
    async with StandIn() as server, aiohttp.ClientSession() as session:
        provider, outcomes = server.provider(protocol, retry=False), set()
        for end in [*range(0, len(body), 47), len(body.rstrip())]:
            server.replies.append(Raw(body[:end]))
            try:
                reply = await ask(provider, streamed=True, session=session)
                outcomes.add(repr((reply.content, reply.tool_calls)))
            except ProviderError:
                outcomes.add("error")
    assert outcomes == {"error", repr(("Adding é", (ToolCall("call_1", "add", {"a": 1, "b": 2}),)))}


@every_protocol
@plain_and_streamed
async def test_a_server_that_never_answers_times_out(protocol, streamed):
    async with StandIn(Raw(status=None, then="stall")) as server:
        with pytest.raises(ProviderError, match=r"timed out\. Raise timeout="):
            await ask(server.provider(protocol, timeout=0.01, retry=False), streamed=streamed)


@every_protocol
async def test_a_finished_stream_that_stays_open_is_not_waited_for(protocol):
    response = Raw(stream(protocol, Says("ok")), then="stall")
    assert (await reply_to(protocol, response, streamed=True)).content == "ok"


@every_protocol
async def test_an_error_inside_a_200_is_raised_or_retried(protocol):
    error = IN_STREAM_ERRORS[protocol]
    late = Raw([*up_to_text(protocol), framed(protocol, error), b"data: [DONE]\n\n"])
    raised, requests = await failure(protocol, late, streamed=True)
    assert ("It broke" in str(raised), requests) == (True, 1)
    assert await recovery(protocol, Raw([framed(protocol, error)]), streamed=True) == 2
    assert await recovery(protocol, Raw(error)) == 2


@every_protocol
@plain_and_streamed
async def test_a_200_that_is_not_the_protocol_is_an_error(protocol, streamed):
    bodies = ["<html>\n<h1>Sign in</h1>\n</html>", "{}", '{"choices": []}', "[1]", "null"]
    bodies += ['{"choices": [{}], "content": 1, "output": 1, "message": null}', "data: [DONE]\n\n"]
    bodies += ['{"choices": [{"finish_reason": "stop"}], "done": true}', "[" * 50_000, b"\xff\xfe"]
    async with StandIn(*map(Raw, bodies)) as server, aiohttp.ClientSession() as session:
        for _ in bodies:
            with pytest.raises(ProviderError, match="not this provider's protocol"):
                await ask(server.provider(protocol), streamed=streamed, session=session)


@every_protocol
async def test_a_garbled_event_is_not_skipped(protocol):
    pieces, at = stream(protocol, Says("Half an answer")), len(up_to_text(protocol))
    pieces[at] = pieces[at].replace(b'" an"', b'" an')
    await failure(protocol, Raw(pieces), streamed=True)


@every_protocol
@plain_and_streamed
async def test_an_event_of_two_megabytes_is_read(protocol, streamed):
    text = "x" * 2**21
    assert (await reply_to(protocol, Says([text]), streamed=streamed)).content == text


@every_protocol
@plain_and_streamed
async def test_a_chunk_may_end_inside_a_character(protocol, streamed):
    says = Says(["日本🙂"])
    plain = json.dumps(whole(protocol, says), ensure_ascii=False).encode()
    head, character, tail = (b"".join(stream(protocol, says)) if streamed else plain).partition(
        "🙂".encode()
    )
    response = Raw([head, *(bytes([byte]) for byte in character), tail])
    assert (await reply_to(protocol, response, streamed=streamed)).content == "日本🙂"


@every_protocol
@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
async def test_line_ends_comments_and_a_byte_order_mark_change_nothing(protocol, newline):
    noise = b": alive\n\n" if protocol == "ollama" else b": alive\n\nretry: 5\nodd: 1\ndata:\n\n"
    pieces = [piece + noise for piece in stream(protocol, Says("a\u2028 b"))]
    body = b"\xef\xbb\xbf" + b"".join(pieces).replace(b"data: ", b"data:").replace(b"\n", newline)
    response = Raw([body[start : start + 61] for start in range(0, len(body), 61)])
    assert (await reply_to(protocol, response, streamed=True)).content == "a\u2028 b"


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(
    "event", [b'event: error\ndata: {"detail": "It broke"}', b"event: error\ndata: It broke"]
)
async def test_an_error_event_of_any_form_fails_the_stream(protocol, event):
    *start, last = stream(protocol, Says("Half an answer"))
    error, _ = await failure(protocol, Raw([*start, event + b"\n\n", last]), streamed=True)
    assert "It broke" in str(error)


async def test_a_chunk_that_is_an_error_by_its_type_alone_fails_the_stream():
    rest = b'data: {"type": "error", "code": "server_error"}\n\ndata: [DONE]\n\n'
    error, _ = await failure("chat", Raw([*up_to_text("chat"), rest]), streamed=True)
    assert "server_error" in str(error)


async def test_a_damaged_line_among_json_lines_fails_the_stream():
    first, *rest = stream("ollama", Says("Half an answer"))
    error, _ = await failure("ollama", Raw([first, b'ntent": "not "}}\n', *rest]), streamed=True)
    assert "before the reply was finished" in str(error)


def events(*bodies):
    return Raw([f"data: {json.dumps(body)}\n\n".encode() for body in bodies])


@pytest.mark.parametrize(("name", "error"), [("add", wording.CUT_OFF), ("other", None)])
async def test_with_no_finish_reason_a_call_that_lacks_its_arguments_is_cut_off(name, error):
    begun = {"index": 0, "id": "a", "function": {"name": name, "arguments": ""}}
    chunk = json.dumps({"choices": [{"delta": {"tool_calls": [begun]}}]})
    async with StandIn(Raw([f"data: {chunk}\n\ndata: [DONE]\n\n".encode()])) as server:
        agent = Agent("a", server.provider("chat"), tools=[add])
        async with App(agent) as app:
            result = await app.start("go")
    assert (result.history[1].tool_calls[0].error, result.usage.tool_calls) == (error, 0)


async def test_a_message_that_stops_inside_a_block_is_unfinished():
    block = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
    begun = {"type": "content_block_start", "index": 0, "content_block": block}
    error, _ = await failure("anthropic", events(begun, {"type": "message_stop"}), streamed=True)
    assert "no finished message" in str(error)


async def test_an_incomplete_item_makes_a_completed_response_cut():
    item = {"type": "function_call", "status": "incomplete", "call_id": "a", "name": "add"}
    last = {"type": "response.completed", "response": {"output": [item]}}
    assert (await reply_to("responses", events(last), streamed=True)).finish == "length"


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_an_event_may_span_several_data_lines(protocol):
    pieces = [piece.replace(b', "', b',\ndata: "') for piece in stream(protocol, Says("a b"))]
    assert (await reply_to(protocol, Raw(pieces), streamed=True)).content == "a b"


@every_protocol
@pytest.mark.parametrize(("streamed", "end"), [(False, b""), (True, b""), (True, b"\n")])
async def test_a_reply_that_never_ends_is_refused(protocol, streamed, end, monkeypatch):
    monkeypatch.setattr("thena.providers.http.client.MAX_REPLY_BYTES", 2**20)
    endless = itertools.repeat(b":" * 2**17 + end)
    error, requests = await failure(protocol, Raw(endless), streamed)
    assert ("past the size limit" in str(error), requests) == (True, 1)


async def test_the_size_limit_is_64_mebibytes_and_closes_the_connection():
    async with StandIn(Raw(itertools.repeat(b" " * 2**20))) as server:
        with pytest.raises(ProviderError, match="64 MiB"):
            await ask(server.provider())
        await server.client_left.wait()


async def test_an_error_that_never_ends_is_cut_short():
    error, _ = await failure("chat", Raw(itertools.repeat(b"no " * 2**16), 400))
    assert len(str(error)) < 1000


# Calls and counts


@every_protocol
@plain_and_streamed
async def test_arguments_that_are_no_json_object_never_run_or_go_back(protocol, streamed):
    bad = ['{"a": 1, "b":', "a=1", "[1, 2]", '{"a": "\\ud800"}', [1, 2]]
    deep = ['{"a":' * depth + "1" + "}" * depth for depth in (200, 5000)]
    calls = [Call("add", arguments, f"c{n}") for n, arguments in enumerate(bad + deep)]
    calls = [Call(c.name, c.text, c.id) if protocol != "ollama" else c for c in calls]
    async with StandIn(Says(calls=calls), "Sorry.", rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, step=loop, tools=[add])
    results = [message.content for message in result.history if message.is_error]
    assert (result.output, result.usage.tool_calls) == ("Sorry.", 0)
    assert ["not a valid JSON object" in text for text in results] == [True] * 5 + [False] * 2
    assert all(wording.TOO_LARGE in text for text in results[5:])


@every_protocol
@plain_and_streamed
@pytest.mark.parametrize("arguments", ['{"a": 1, "b": 2', "", {"a": 1, "b": 2}], ids=repr)
async def test_a_call_cut_by_the_token_limit_never_runs(protocol, streamed, arguments):
    cut = Says(calls=[Call("add", arguments)], finish="length")
    async with StandIn(cut, "Sorry.", rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, step=loop, tools=[add])
    assert (result.output, result.usage.tool_calls) == ("Sorry.", 0)
    assert wording.CUT_OFF in result.history[2].content


@every_protocol
@plain_and_streamed
async def test_missing_or_repeated_ids_and_odd_names_go_back_in_a_safe_form(protocol, streamed):
    ids = [None, None, "same", "same"]
    calls = [Call("add", {"a": n, "b": 0}, id) for n, id in enumerate(ids)]
    calls += [Call("", {}, "x"), Call("no such.tool", {}, "y")]
    async with StandIn(Says(calls=calls), "ok", rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, step=loop, tools=[add])
    results = result.history[2:-1]
    assert [message.content for message in results[:4]] == ["0", "1", "2", "3"]
    assert len({message.tool_call_id for message in results}) == 6


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"code": "tool_use_failed", "message": "Failed", "failed_generation": "<add"}),
        (500, {"message": "Failed to parse tool call arguments as JSON"}),
        (500, "error parsing tool call: raw='{'"),
    ],
)
async def test_a_call_that_the_server_could_not_parse_is_a_failed_call(status, error):
    reply = await reply_to("chat", Raw({"error": error}, status), tools=(NOTE,))
    assert [each.error for each in reply.tool_calls] == [wording.MALFORMED]


@every_protocol
@plain_and_streamed
async def test_missing_usage_is_counted_as_unmetered(protocol, streamed):
    async with StandIn(Says("ok", usage=None)) as server:
        result = await run_agent(server.provider(protocol), streamed)
    assert (result.output, result.usage.unmetered_calls) == ("ok", 1)


@every_protocol
@plain_and_streamed
async def test_an_overflow_is_known_in_each_servers_words(protocol, streamed):
    errors = [
        (400, {"message": "Too long", "code": "context_length_exceeded"}),
        (400, "Your input exceeds the context window of this model."),
        (400, "This model's Maximum Context Length is 4096 tokens."),
        (400, {"code": 400, "type": "exceed_context_size_error"}),
        (500, "the request exceeds the available context size"),
        (400, "The number of tokens to keep is greater than the context length"),
        (400, "Please reduce the length of the messages or completion."),
        (400, "The input token count exceeds the maximum number of tokens allowed"),
        (400, {"type": "invalid_request_error", "message": "prompt is too long: 210000 tokens"}),
        (400, "the input length exceeds the context length"),
        (200, {"code": "context_length_exceeded"}),
    ]
    responses = [Raw({"error": error}, status) for status, error in errors]
    async with StandIn(*responses) as server, aiohttp.ClientSession() as session:
        for _ in errors:
            with pytest.raises(ContextOverflowError, match="context_window"):
                await ask(server.provider(protocol), streamed=streamed, session=session)
    assert len(server.requests) == len(errors)


async def test_cancelling_ends_a_wait_to_retry():
    waiting = asyncio.Event()
    async with StandIn(Raw("Busy", 429, {"Retry-After": "100"})) as server:
        provider = server.provider(retry=Retry(on_retry=lambda *_: waiting.set()))
        task = asyncio.create_task(ask(provider))
        await waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@every_protocol
@plain_and_streamed
async def test_a_result_that_is_not_text_still_makes_a_valid_request(protocol, streamed):
    @tool
    async def odd(n: int) -> object:
        """Return something awkward."""
        return [b"text", b"\xff", object(), "a\ud800"][n]

    calls = [Call("odd", {"n": n}, f"c{n}") for n in range(4)]
    async with StandIn(Says(calls=calls), "ok", rules=hosted) as server:
        result = await run_agent(server.provider(protocol), streamed, step=loop, tools=[odd])
    assert [message.is_error for message in result.history[2:-1]] == [False, True, True, False]
    assert result.output == "ok"


def with_one_value_replaced(value, stand_in):
    """Each copy of some JSON that has `stand_in` in the place of one of its values."""
    yield stand_in
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from ({**value, key: each} for each in with_one_value_replaced(inner, stand_in))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            for each in with_one_value_replaced(inner, stand_in):
                yield [*value[:at], each, *value[at + 1 :]]


@every_protocol
async def test_no_value_of_the_wrong_type_raises_anything_but_a_provider_error(protocol):
    body = whole(protocol, Says("So", [call("add", a=1)], "Hmm."))
    bodies = [each for odd in (None, [{}]) for each in with_one_value_replaced(body, odd)]
    async with StandIn(*(Raw(json.dumps(each)) for each in bodies)) as server:
        provider, outcomes = server.provider(protocol, retry=False), set()
        async with aiohttp.ClientSession() as session:
            for _ in bodies:
                try:
                    outcomes.add(type(await ask(provider, session=session)))
                except ProviderError:
                    outcomes.add(ProviderError)
    assert outcomes == {Reply, ProviderError}
