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
    connector = aiohttp.TCPConnector(limit=harness.POOL)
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

    async def run(count=None, messages=None):
        if count:
            return await many(count)
        messages = messages or [{"role": "user", "content": harness.PROMPT}]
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


def serve(base_url, model, tool):
    """A conversation is read from SQLite before a reply, and saved once after it, on the loop."""
    import sqlite3

    (run, stream), database = build(base_url, model, tool, 10), sqlite3.connect("runs.db")
    database.executescript(
        "PRAGMA journal_mode = WAL; CREATE TABLE messages (thread TEXT, json BLOB);"
        "CREATE INDEX by_thread ON messages (thread)"
    )

    def read(thread):
        rows = database.execute("SELECT json FROM messages WHERE thread = ?", [thread])
        return [json.decode(row) for (row,) in rows]

    def save(thread, messages, answer):
        rows = [json.encode(one) for one in (*messages, Message(content=answer))]
        with database:
            database.executemany("INSERT INTO messages VALUES (?, ?)", [(thread, r) for r in rows])

    async def say(thread):
        earlier = read(thread)
        messages = [*earlier, {"role": "user", "content": harness.PROMPT}]
        answer = await run(messages=messages)
        save(thread, messages[len(earlier) :], answer)
        return answer

    def event(kind, **fields):
        return b"data: %b\n\n" % json.encode({"type": kind, **fields})

    async def answer_client(thread):
        messages, pieces = [*read(thread), {"role": "user", "content": harness.PROMPT}], []
        yield event("RUN_STARTED", threadId=thread, runId="1")
        yield event("TEXT_MESSAGE_START", messageId="1", role="assistant")
        async for text in stream():
            if text:
                pieces.append(text)
                yield event("TEXT_MESSAGE_CONTENT", messageId="1", delta=text)
        yield event("TEXT_MESSAGE_END", messageId="1")
        save(thread, messages[-1:], "".join(pieces))
        yield event("RUN_FINISHED", threadId=thread, runId="1")

    return say, answer_client


if __name__ == "__main__":
    harness.main(build, lambda: session().close(), serve)
