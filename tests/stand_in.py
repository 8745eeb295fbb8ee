"""A scripted model server on loopback, for all four protocols, plain and streamed.

    async with StandIn(Says(calls=[call("add", a=1, b=2)]), "It is 3.") as server:
        agent = Agent("adder", server.provider("ollama"), tools=[add])
        ...
        assert server.requests[0].body["tools"]

Each request takes the next reply, or `default` once they have run out. A reply is a string, a
`Says`, a `Raw` response, or a function of the `Seen` request, sync or async, that gives one.
Embedding requests get `embedding(text)` for each text, unless a `Raw` reply is next.
"""

import asyncio
import inspect
import json
import re
import zlib
from dataclasses import dataclass, field

from aiohttp import web

from thena import Anthropic, Ollama, OpenAIChat, OpenAIResponses

PROTOCOLS = ("chat", "ollama", "responses", "anthropic")

_PATHS = {
    "/chat/completions": "chat",
    "/api/chat": "ollama",
    "/responses": "responses",
    "/messages": "anthropic",
    "/embeddings": "embeddings",
    "/api/embed": "ollama_embed",
}


@dataclass
class Call:
    """A tool call. Arguments that are a string go on the wire as they are.

    A stream gives the arguments in two halves, unless `pieces` says how.
    """

    name: str
    arguments: dict | str
    id: str | None = "call_1"
    pieces: list | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def call(name, /, **arguments):
    return Call(name, arguments)


@dataclass
class Says:
    """A model's reply. A list as `text` or `reasoning` gives the pieces of its stream.

    A string as `text` is cut at words.
    `finish` is "stop", "length" or "refusal", and `usage` is (input, output, cached) or None.
    """

    text: str | list = ""
    calls: list = field(default_factory=list)
    reasoning: str | list = ""
    finish: str = "stop"
    usage: tuple | None = (10, 5, 0)

    def __post_init__(self):
        self.thoughts = [self.reasoning] if isinstance(self.reasoning, str) else self.reasoning
        self.reasoning = "".join(self.thoughts)

    @property
    def pieces(self):
        return re.findall(r"\s*\S+|\s+", self.text) if isinstance(self.text, str) else self.text

    @property
    def content(self):
        return "".join(self.pieces)


@dataclass
class Raw:
    """A response, exactly: bytes, text, JSON as a dict, or an iterable of pieces of bytes.

    `then` is "end", "drop" (the connection) or "stall". With no `status`, nothing is sent.
    """

    body: object = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)
    then: str = "end"


@dataclass
class Seen:
    """A request that the server got. `port` is the client's, so it names the connection."""

    protocol: str
    url: str
    headers: object
    body: dict
    port: int

    @property
    def streamed(self):
        return self.body.get("stream", self.protocol == "ollama")


class StandIn:
    """The server. `rules(seen)` may return a `Raw` refusal, which uses up no reply."""

    def __init__(self, *replies, default=None, rules=None):
        self.replies, self.default, self.rules = list(replies), default, rules
        self.requests, self.capabilities = [], None  # Those of Ollama's model, if it tells them.
        self.stalled = asyncio.Event()
        self.client_left = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def provider(self, protocol="chat", model="stand-in", **options):
        kind, path = {
            "chat": (OpenAIChat, "/v1"),
            "ollama": (Ollama, ""),
            "responses": (OpenAIResponses, "/v1"),
            "anthropic": (Anthropic, ""),
        }[protocol]
        return kind(model, self.url + path, **options)

    async def _handle(self, request):
        if request.path.endswith(("/api/version", "/api/show")):
            shown = {"capabilities": self.capabilities}
            return web.json_response(shown, status=200 if self.capabilities else 404)
        protocol = next((name for end, name in _PATHS.items() if request.path.endswith(end)), "")
        port = request.transport.get_extra_info("peername")[1]
        body = json.loads(await request.content.read())
        seen = Seen(protocol, str(request.rel_url), request.headers, body, port)
        self.requests.append(seen)
        reply = (self.rules and self.rules(seen)) or self._next(seen)
        try:
            while callable(reply):
                reply = reply(seen)
                reply = await reply if inspect.isawaitable(reply) else reply
            return await self._send(request, reply if isinstance(reply, Raw) else wire(seen, reply))
        except (asyncio.CancelledError, ConnectionError):
            self.client_left.set()
            raise asyncio.CancelledError from None

    def _next(self, seen):
        if "embed" in seen.protocol and not (self.replies and isinstance(self.replies[0], Raw)):
            return _embeddings(seen)
        if self.replies:
            return self.replies.pop(0)
        no_reply = Raw({"error": "The stand-in has no reply left."}, 400)
        return no_reply if self.default is None else self.default

    async def _send(self, request, raw):
        body = json.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
        body = body.encode() if isinstance(body, str) else body
        headers = {"Content-Type": "application/json", **raw.headers}
        if isinstance(body, bytes) and raw.then == "end":
            return web.Response(body=body, status=raw.status, headers=headers)
        response = web.StreamResponse(status=raw.status or 200, headers=headers)
        if raw.status:
            await response.prepare(request)
            for piece in [body] if isinstance(body, bytes) else body:
                await response.write(piece)
                for _ in range(3):  # Enough turns of the loop for the client to read it alone.
                    await asyncio.sleep(0)
        if raw.then == "drop":
            request.transport.abort()
        if raw.then != "end":
            self.stalled.set()
            await asyncio.Event().wait()
        return response


def embedding(text, size=16):
    """Counts of words by their hash, so that texts with words in common lie close."""
    vector = [0.001] * size
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


def wire(seen, says):
    """`says` as the response to `seen`."""
    says = Says(says) if isinstance(says, str) else says
    if not seen.streamed:
        return Raw(whole(seen.protocol, says))
    kind = "application/x-ndjson" if seen.protocol == "ollama" else "text/event-stream"
    return Raw(stream(seen.protocol, says), headers={"Content-Type": kind})


def whole(protocol, says):
    """`says` as the JSON of a reply that is not streamed."""
    return _WRITERS[protocol][0](says)


def stream(protocol, says):
    """`says` as the bytes of each event of a stream."""
    return [framed(protocol, event) for event in _WRITERS[protocol][1](says)]


def framed(protocol, event):
    """One event as bytes."""
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    if protocol == "ollama":
        return f"{data}\n".encode()
    name = "" if protocol == "chat" else f"event: {event['type']}\n"
    return f"{name}data: {data}\n\n".encode()


def _embeddings(seen):
    vectors = [embedding(text) for text in seen.body["input"]]
    if seen.protocol == "ollama_embed":
        return Raw({"embeddings": vectors})
    return Raw({"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]})


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _given(**fields):
    return {key: value for key, value in fields.items() if value is not None}


# Chat Completions


def _chat_call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return _given(id=call.id, type="function", function=function)


def _chat_finish(says):
    done = "tool_calls" if says.calls else "stop"
    return {"stop": done, "length": "length", "refusal": "content_filter"}[says.finish]


def _chat_usage(says):
    if says.usage is None:
        return None
    read, written, cached = says.usage
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {**counts, "prompt_tokens_details": {"cached_tokens": cached}}


def _chat_whole(says):
    calls = [_chat_call(call, call.text) for call in says.calls]
    extras = _given(tool_calls=calls or None, reasoning_content=says.reasoning or None)
    message = {"role": "assistant", "content": says.content or None, **extras}
    choice = {"index": 0, "message": message, "finish_reason": _chat_finish(says)}
    return _given(model="stand-in", choices=[choice], usage=_chat_usage(says))


def _chat_stream(says):
    def chunk(finish=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"model": "stand-in", "choices": [choice]}

    yield chunk(role="assistant", content=None)
    if says.reasoning:
        yield from (chunk(reasoning_content=piece) for piece in says.thoughts)
    yield from (chunk(content=piece) for piece in says.pieces)
    for index, call in enumerate(says.calls):
        yield chunk(tool_calls=[{"index": index, **_chat_call(call, "")}])
        for half in call.pieces or _halves(call.text):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield chunk(_chat_finish(says))
    if says.usage:
        yield {"choices": [], "usage": _chat_usage(says)}
    yield "[DONE]"


# Ollama


def _ollama_line(content="", **fields):
    message = {"role": "assistant", "content": content, **_given(**fields)}
    return {"model": "stand-in", "message": message, "done": False}


def _ollama_call(call):
    return _given(id=call.id, function={"name": call.name, "arguments": call.arguments})


def _ollama_end(says):
    read, written, _ = says.usage or (None, None, None)
    reason = "length" if says.finish == "length" else "stop"
    return _given(done=True, done_reason=reason, prompt_eval_count=read, eval_count=written)


def _ollama_whole(says):
    calls = [_ollama_call(call) for call in says.calls] or None
    line = _ollama_line(says.content, thinking=says.reasoning or None, tool_calls=calls)
    return line | _ollama_end(says)


def _ollama_stream(says):
    if says.reasoning:
        yield from (_ollama_line(thinking=piece) for piece in says.thoughts)
    yield from map(_ollama_line, says.pieces)
    yield from (_ollama_line(tool_calls=[_ollama_call(call)]) for call in says.calls)
    yield _ollama_line() | _ollama_end(says)


# Responses


def _responses_whole(says):
    output = []
    if says.reasoning:
        summary = [{"type": "summary_text", "text": says.reasoning}]
        output.append(
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
        )
    if says.content:
        content = [{"type": "output_text", "text": says.content, "annotations": []}]
        head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        output.append({**head, "content": content})
    for n, call in enumerate(says.calls):
        fields = _given(call_id=call.id, name=call.name, arguments=call.text)
        output.append({"type": "function_call", "id": f"fc_{n}", **fields})
    response = {"object": "response", "model": "stand-in", "status": "completed", "output": output}
    if says.finish != "stop":
        reason = "max_output_tokens" if says.finish == "length" else "content_filter"
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if says.usage:
        read, written, cached = says.usage
        counts = {"input_tokens": read, "output_tokens": written}
        response["usage"] = {**counts, "input_tokens_details": {"cached_tokens": cached}}
    return response


def _responses_stream(says):
    response = _responses_whole(says)
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        opened = {"type": item["type"], "id": item["id"]}
        yield {"type": "response.output_item.added", **at, "item": opened}
        kind, pieces = {
            "reasoning": ("reasoning_summary_text", says.thoughts),
            "message": ("output_text", says.pieces),
            "function_call": ("function_call_arguments", _halves(item.get("arguments", ""))),
        }[item["type"]]
        yield from ({"type": f"response.{kind}.delta", **at, "delta": piece} for piece in pieces)
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


# Anthropic


def _anthropic_whole(says):
    content = []
    if says.reasoning:
        content.append({"type": "thinking", "thinking": says.reasoning, "signature": "signed"})
    if says.content:
        content.append({"type": "text", "text": says.content})
    for call in says.calls:
        content.append(_given(type="tool_use", id=call.id, name=call.name, input=call.arguments))
    done = "tool_use" if says.calls else "end_turn"
    reason = {"stop": done, "length": "max_tokens", "refusal": "refusal"}[says.finish]
    message = {"type": "message", "role": "assistant", "model": "stand-in", "content": content}
    if says.usage:
        read, written, cached = says.usage
        counts = {"input_tokens": read - cached, "output_tokens": written}
        message["usage"] = {**counts, "cache_read_input_tokens": cached}
    return {**message, "stop_reason": reason}


def _anthropic_stream(says):
    message, calls = _anthropic_whole(says), iter(says.calls)
    usage = message.get("usage")
    opening = {"content": [], "stop_reason": None, "usage": usage and usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [("text", "text", piece) for piece in says.pieces]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [("thinking", "thinking", piece) for piece in says.thoughts]
            deltas.append(("signature", "signature", block["signature"]))
        else:
            empty, call = {"input": {}}, next(calls)
            deltas = [
                ("input_json", "partial_json", half) for half in call.pieces or _halves(call.text)
            ]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for kind, key, piece in deltas:
            delta = {"type": f"{kind}_delta", key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    counts = usage and {"output_tokens": usage["output_tokens"], "input_tokens": None}
    delta = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": counts}
    yield {"type": "message_stop"}


_WRITERS = {
    "chat": (_chat_whole, _chat_stream),
    "ollama": (_ollama_whole, _ollama_stream),
    "responses": (_responses_whole, _responses_stream),
    "anthropic": (_anthropic_whole, _anthropic_stream),
}
