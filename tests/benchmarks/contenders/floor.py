"""The floor: a bare aiohttp + msgspec tool loop, with no retries, hooks or error recovery."""

import asyncio
import functools

import aiohttp
from msgspec import Struct, json

import harness


class AddArgs(Struct):
    a: int
    b: int


class Function(Struct):
    name: str
    arguments: str


class ToolCall(Struct):
    id: str
    type: str
    function: Function


class Message(Struct):
    role: str = "assistant"
    content: str | None = None
    tool_calls: list[ToolCall] = []


class Choice(Struct):
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None


class Usage(Struct):
    prompt_tokens: int
    completion_tokens: int


class Completion(Struct):
    choices: list[Choice]
    usage: Usage | None = None


decode = json.Decoder(Completion).decode
decode_args = json.Decoder(AddArgs).decode


@functools.cache
def session():
    connector = aiohttp.TCPConnector(limit=0)
    headers = {"Content-Type": "application/json", "Authorization": "Bearer unused"}
    return aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True)


def build(base_url, model, tool, max_turns):
    schema = json.schema(AddArgs)["$defs"]["AddArgs"]
    tools = [
        {
            "type": "function",
            "function": {"name": "add", "description": tool.__doc__, "parameters": schema},
        }
    ]

    def post(messages, **extra):
        body = json.encode({"model": model, "messages": messages, "tools": tools, **extra})
        return session().post(f"{base_url}/chat/completions", data=body)

    async def many(count):
        answers, indexes = [None] * count, iter(range(count))

        async def work():
            for index in indexes:
                answers[index] = await run()

        await asyncio.gather(*(work() for _ in range(8)))
        return answers

    async def run(count=None):
        if count:
            return await many(count)
        messages = [{"role": "user", "content": harness.PROMPT}]
        for _ in range(max_turns):
            async with post(messages) as response:
                message = decode(await response.read()).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                args = decode_args(call.function.arguments)
                result = await tool(args.a, args.b)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
        raise RuntimeError("too many turns")

    async def stream():
        async with post([{"role": "user", "content": harness.PROMPT}], stream=True) as response:
            pending = b""
            async for data in response.content.iter_any():
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        for choice in decode(line[6:]).choices:
                            yield choice.delta.content

    return run, stream


if __name__ == "__main__":
    harness.main(build, close=lambda: session().close())
