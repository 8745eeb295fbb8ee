"""A stateless scripted model on loopback: python model_server.py PORT

The model name picks the behaviour; the parts combine, as in "tools-2-delay-200".
  tools-N   call add(a, b) until N results follow the user's last message, then answer "done"
  tokens-N  answer with N tokens, one per streamed chunk
  delay-MS  wait before answering
  gap-MS    wait between streamed chunks

All of that holds for Chat Completions. The other three protocols know only tools-N, unstreamed.
"""

import asyncio
import re
import sys

from aiohttp import web
from msgspec import json

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def tool_call(call_id, arguments='{"a":1,"b":2}', name="add"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def envelope(body, choices, **extra):
    kind = "chat.completion.chunk" if body.get("stream") else "chat.completion"
    head = {"id": "chatcmpl-1", "object": kind, "created": 1700000000, "model": body["model"]}
    return json.encode({**head, "choices": choices, **extra})


def event(payload):
    return b"data: " + payload + b"\n\n"


def chunk(body, delta, finish=None):
    return event(envelope(body, [{"index": 0, "delta": delta, "finish_reason": finish}]))


async def open_stream(request, body):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(chunk(body, {"role": "assistant"}))
    return response


async def reply(request, body, tokens=(), calls=(), finish=None, gap=0):
    finish = finish or ("tool_calls" if calls else "stop")
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(tokens) or None}
        if calls:
            message["tool_calls"] = calls
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return web.Response(
            body=envelope(body, choices, usage=USAGE), content_type="application/json"
        )

    response = await open_stream(request, body)
    for token in tokens:
        await response.write(chunk(body, {"content": token}))
        if gap:
            await asyncio.sleep(gap)
    for index, call in enumerate(calls):
        await response.write(chunk(body, {"tool_calls": [{"index": index, **call}]}))
    await response.write(chunk(body, {}, finish))
    await response.write_eof(event(envelope(body, [], usage=USAGE)) + event(b"[DONE]"))
    return response


async def completions(request):
    body = json.decode(await request.read())
    options = {key: int(value) for key, value in re.findall(r"([a-z]+)-(\d+)", body["model"])}
    await asyncio.sleep(options.get("delay", 0) / 1000)
    roles = [message["role"] for message in reversed(body["messages"])]
    if roles[: roles.index("user")].count("tool") < options.get("tools", 0):
        return await reply(request, body, calls=[tool_call(f"call_{roles.count('tool')}")])
    tokens = ["tok "] * options["tokens"] if "tokens" in options else ["done"]
    return await reply(request, body, tokens, gap=options.get("gap", 0) / 1000)


def other_protocol(count_results, with_call, with_answer):
    async def handle(request):
        body = json.decode(await request.read())
        await asyncio.sleep(0)
        results = count_results(body)
        is_done = results >= int(body["model"].removeprefix("tools-"))
        answer = with_answer if is_done else with_call(f"call_{results}")
        payload = json.encode({"model": body["model"], **answer})
        return web.Response(body=payload, content_type="application/json")

    return handle


def ollama_reply(**message):
    counts = {"prompt_eval_count": 10, "eval_count": 5}
    message = {"role": "assistant", "content": "", **message}
    return {"message": message, "done": True, "done_reason": "stop", **counts}


def responses_reply(**item):
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return {"id": "resp_1", "status": "completed", "output": [item], "usage": usage}


def anthropic_reply(stop_reason, **block):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "stop_reason": stop_reason}
    return {**head, "content": [block], "usage": {"input_tokens": 10, "output_tokens": 5}}


ollama = other_protocol(
    lambda body: sum(message["role"] == "tool" for message in body["messages"]),
    lambda id: ollama_reply(tool_calls=[tool_call(id, {"a": 1, "b": 2})]),
    ollama_reply(content="done"),
)
responses = other_protocol(
    lambda body: sum(item.get("type") == "function_call_output" for item in body["input"]),
    lambda id: responses_reply(
        type="function_call", id="fc_1", call_id=id, name="add", arguments='{"a":1,"b":2}'
    ),
    responses_reply(
        type="message", role="assistant", content=[{"type": "output_text", "text": "done"}]
    ),
)
anthropic = other_protocol(
    lambda body: len(body["messages"]) // 2,
    lambda id: anthropic_reply(
        "tool_use", type="tool_use", id=id, name="add", input={"a": 1, "b": 2}
    ),
    anthropic_reply("end_turn", type="text", text="done"),
)


def serve(*routes):
    app = web.Application(client_max_size=2**24)
    app.add_routes(routes)
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), backlog=16384, access_log=None, print=None
    )


if __name__ == "__main__":
    serve(
        web.post("/v1/chat/completions", completions),
        web.post("/api/chat", ollama),
        web.post("/v1/responses", responses),
        web.post("/v1/messages", anthropic),
    )
