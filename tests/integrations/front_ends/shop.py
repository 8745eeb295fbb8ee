"""The agents and tools that these tests share."""

import asyncio

from tests.models import Responder, calls_then_answers
from thena import Agent, loop, tool
from thena.testing import call


@tool(external=True)
def locate() -> str:
    """Find where the user's device is."""


class Shop:
    def __init__(self):
        self.paid = paid = []

        @tool(approval=True)
        async def refund(dollars: int) -> str:
            """Pay money back."""
            paid.append(dollars)
            return f"Paid {dollars}."

        self.tools = [refund, locate]

    def clerk(self, *calls, model=None, **options):
        model = model or calls_then_answers(*calls or [call("refund", dollars=60)])
        self.model = model
        return loop(Agent("clerk", model, tools=self.tools, **options))

    @property
    def last_heard(self):
        return self.model.requests[-1].messages[-1]


def in_step(*names):
    """Agents that take turns at each word."""
    everyone = asyncio.Barrier(len(names))

    async def respond(request):
        name = request.messages[0].content
        for word in (f"{name} ", "agrees."):
            request.on_text(word)
            await everyone.wait()
        return f"{name} agrees."

    return [Agent(name, Responder(respond), name) for name in names]
