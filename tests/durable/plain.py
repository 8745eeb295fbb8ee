"""A graph with no state, and the program that stored its run in each version of the format.

A file is never written again. Commit 67f92ea wrote the first, as it did for `version_1.py`.
"""

import asyncio
import gzip
import json
from pathlib import Path

from tests.durable.stores import ListStore
from thena import Agent, App, Provider, Reply, as_tool, each, loop, parallel, seq, tool
from thena.testing import call


def file_of(version):
    return Path(__file__).with_name(f"plain_v{version}.jsonl.gz")


class Model(Provider):
    model = "plain"

    def __init__(self):
        self.asked, self.looked = {}, []

    async def chat(self, request):
        self.asked[request.path] = [message.content for message in request.messages]
        await asyncio.sleep(0)
        if request.tools and request.messages[-1].role != "tool":
            return Reply(tool_calls=[call(one.name, prompt=request.path) for one in request.tools])
        return Reply(f"{request.path} read {len(request.messages)}")

    def graph(self):
        @tool
        async def look(prompt: str) -> str:
            """Look."""
            self.looked.append(prompt)
            return "seen"

        def agent(name, *tools):
            return loop(Agent(name, self, "Work.", tools=[*tools, look]))

        return seq(
            agent("lead", as_tool(agent("expert"), "ask", "Ask.")),
            lambda ctx: len(ctx.history),
            parallel(agent("left"), agent("right")),
            each(lambda ctx: ["a", "b"], agent("item")),
            Agent("last", self),
        )


async def record():
    async with App(Model().graph(), checkpoints=(store := ListStore())) as app:
        await app.run("Go.")
    with file_of(json.loads(store.entries[0])["version"]).open("xb") as file:
        file.write(gzip.compress(b"\n".join(store.entries), mtime=0))


if __name__ == "__main__":
    asyncio.run(record())
