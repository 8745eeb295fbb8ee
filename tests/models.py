"""Scripted models and tools that many tests share."""

import asyncio

from thena import Provider, Reply, tool


class Responder(Provider):
    """Answers every request with `respond(request)`, so concurrent runs can share it."""

    model = "responder"

    def __init__(self, respond):
        self.respond = respond
        self.requests = []

    async def chat(self, request):
        self.requests.append(request)
        await asyncio.sleep(0)
        reply = self.respond(request)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, list):
            return Reply(tool_calls=reply)
        return Reply(reply) if isinstance(reply, str) else reply


def calls_then_answers(*calls, answer="done"):
    """A model that makes these calls, and answers once it has their results."""
    return Responder(lambda r: answer if r.messages[-1].role == "tool" else list(calls))


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def forever(*_):
    await asyncio.Event().wait()


def said(messages):
    return [(message.role, message.content) for message in messages]


def assert_paired(messages):
    """Each call is followed by its result, and no result lacks its call."""
    waiting = []
    for message in messages:
        if message.role == "tool":
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call.id for call in message.tool_calls]
    assert not waiting
