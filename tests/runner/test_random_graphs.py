"""What must hold of any graph, wherever it is cancelled and whatever its budget."""

import asyncio
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import Responder, assert_paired
from thena import (
    Agent,
    App,
    Budget,
    RunContext,
    Workflow,
    as_tool,
    branch,
    each,
    loop,
    parallel,
    run_sync,
    seq,
    tool,
)
from thena.testing import call

outlines = st.recursive(
    st.sampled_from(["agent", "function"]),
    lambda inner: st.tuples(
        st.sampled_from(
            ["seq", "parallel", "loop", "branch", "each", "as_tool", "nested", "named"]
        ),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=6,
)


class World:
    """Builds a graph from an outline, and counts what it does."""

    def __init__(self, model):
        self.model, self.counts, self.histories = model, Counter(), []
        self.work = tool(self.work)

    async def work(self, ctx: RunContext) -> str:
        self.counts["tools"] += 1
        await self.function(ctx)
        return "worked"

    async def function(self, ctx):
        async def cleanup():
            await asyncio.sleep(0)
            self.counts[f"cleanup {number}"] += 1
            self.histories.append(ctx.history)

        self.counts["deferred"] += 1
        number = self.counts["deferred"]
        ctx.defer(cleanup)
        await asyncio.sleep(0)

    def build(self, outline):
        if outline == "agent":
            return loop(Agent("a", self.model, tools=[self.work]))
        if outline == "function":
            return self.function
        kind, steps = outline[0], [self.build(inner) for inner in outline[1]]
        body = seq(*steps)
        return {
            "seq": body,
            "parallel": parallel(*steps),
            "loop": loop(body, until=lambda ctx: ctx.iteration == 2),
            "branch": branch(lambda ctx: 0, {0: steps[-1]}),
            "each": each(lambda ctx: range(3), body, concurrency=2),
            "as_tool": Agent("boss", self.model, tools=[as_tool(body, "ask", "Ask.")]),
            "nested": lambda ctx: ctx.run(body, "go"),
            "named": Workflow("named", body, state=dict),
        }[kind]

    def assert_tidy(self):
        cleanups = [n for name, n in self.counts.items() if name.startswith("cleanup")]
        assert cleanups == [1] * self.counts["deferred"]
        for history in self.histories:
            assert_paired(history)


def respond(request):
    assert_paired(request.messages)
    if request.tools[0].name == "ask":
        return [call("ask", prompt="go")]
    return "done" if request.messages[-1].role == "tool" else [call("work"), call("work")]


@settings(max_examples=100)
@given(outlines, st.integers(0, 60))
def test_cancelling_anywhere_leaves_nothing_behind(outline, ticks):
    world = World(Responder(respond))

    async def main():
        async with App(world.build(outline)) as app:
            running = asyncio.create_task(app.run("go"))
            for _ in range(ticks):
                await asyncio.sleep(0)
            was_running = running.cancel()
            await asyncio.wait([running])
            assert running.cancelled() if was_running else running.result()
            assert asyncio.all_tasks() == {asyncio.current_task()}
            world.assert_tidy()

    asyncio.run(main())


@settings(max_examples=100)
@given(outlines, st.integers(0, 12), st.integers(0, 12))
def test_call_budgets_are_never_exceeded(outline, chats, tools):
    world = World(Responder(respond))
    budget = Budget(max_chat_calls=chats, max_tool_calls=tools)
    result = run_sync(world.build(outline), "go", budget=budget)
    assert len(world.model.requests) == result.usage.chat_calls <= chats
    assert world.counts["tools"] <= result.usage.tool_calls <= tools
    if result.status == "over_budget":
        assert chats == result.usage.chat_calls or tools == result.usage.tool_calls
    assert_paired(result.history)
    world.assert_tidy()
