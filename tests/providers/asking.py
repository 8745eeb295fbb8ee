"""Short ways to put one request to a provider."""

import pytest

from tests.stand_in import PROTOCOLS, Raw, StandIn, framed
from thena import Agent, App, ChatRequest, Image, Message, Retry, ToolSpec

AT_ONCE = Retry(initial_delay=0)
PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\npixels")
NOTE = ToolSpec("note", "Take a note.", {"type": "object", "properties": {}})

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
plain_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


async def ask(provider, *messages, streamed=False, **fields):
    if streamed:
        fields["on_text"] = lambda text: None
    return await provider.chat(ChatRequest(messages=messages or (user("Hi"),), **fields))


async def reply_to(protocol, response, **fields):
    """What a provider makes of one response."""
    async with StandIn(response) as server:
        return await ask(server.provider(protocol, retry=False), **fields)


async def sent_by(protocol, *messages, options=None, **fields):
    """The request that a provider sends."""
    async with StandIn("ok") as server:
        await ask(server.provider(protocol, **options or {}), *messages, **fields)
    return server.requests[0]


async def run_agent(provider, streamed, prompt="Hi", *, history=(), step=lambda a: a, **options):
    async with App(step(Agent("agent", provider, "Be brief.", **options))) as app:
        return await (app.start if streamed else app.run)(prompt, history=history)


def events(protocol, *listed, **options):
    return Raw([framed(protocol, event) for event in listed], **options)


def user(text, **fields):
    return Message("user", text, **fields)
