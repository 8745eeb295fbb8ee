"""The events of one rich graph, against those in `trace.txt`.

That file has a paragraph for each node: its path, kind, name and status, then the data that it
started (>) and finished (<) with. A message is spelled out once, and after that is its number.
After a change that is meant, write it anew with `python -m tests.layers.test_trace`, and read the
difference.
"""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.durable.stores import ListStore
from thena import (
    Agent,
    App,
    Budget,
    Fallback,
    Plugin,
    Pricing,
    ProviderError,
    Reply,
    RunContext,
    Sampling,
    ToolCall,
    ToolResult,
    Usage,
    Workflow,
    as_tool,
    branch,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.events import NodeFinished, NodeStarted
from thena.testing import Scripted

GOLDEN = Path(__file__).with_name("trace.txt")
# thena's own sentences to a model have tests of their own, so here each is cut to a phrase.
PHRASES = ("Invalid arguments", "no tool named", "answer is invalid", "as JSON alone", "denied")


@dataclass
class Grade:
    score: int


@tool
async def add(a: int, b: int, ctx: RunContext) -> int:
    ctx.annotate(carried=a + b > 9)
    return a + b


@tool
def jam() -> str:
    raise OSError("Jammed.")


@tool(approval=True)
async def pay(amount: int) -> str:
    return f"Paid {amount}."


def model(name, *replies, **settings):
    provider = Scripted(*replies, **settings)
    provider.model = name
    return provider


def metered(text):
    return Reply(text, usage=Usage(input_tokens=1000, output_tokens=100, cached_tokens=10))


def calls(**by_id):
    return [ToolCall(id, name, arguments) for id, (name, arguments) in by_id.items()]


async def around_chat(request, ctx, call_next):
    match request.messages[0].content:
        case "Cached.":
            return Reply("From the cache.")
        case "Shout.":
            reply = await call_next(request)
            return replace(reply, content=reply.content.upper())
        case "Retry.":
            with pytest.raises(ProviderError):
                await call_next(request)
            await call_next(request)
            return await call_next(replace(request, sampling=Sampling(temperature=1)))
    return await call_next(request)


async def around_tool(call, ctx, call_next):
    if call.id == "barred":
        return ToolResult("Barred by a plugin.", is_error=True)
    return await call_next(
        replace(call, arguments={"a": 9, "b": 9}) if call.id == "grown" else call
    )


def guard(call, ctx):
    if call.id == "refused":
        return ToolResult("Refused by a hook.", is_error=True)
    return replace(call, arguments={"amount": 50}) if call.id == "capped" else None


def model_calls():
    """Each way that a model call can go, on a history of its own."""
    down, busy = ProviderError("Down.", status=503), ProviderError("Busy.", status=429)
    priced = {"pricing": Pricing(1000, 10000), "sampling": Sampling(seed=7)}
    spare = Fallback(model("first", down), model("second", metered("Spare."), **priced))
    hopeless = Fallback(model("first", down), model("second", busy))
    retried = model("flaky", busy, metered("One."), metered("Two."), **priced)
    return parallel(
        Agent("fallback", spare),
        Agent("recovered", hopeless, on_error=lambda error, ctx: "Sorry."),
        Agent("retried", retried, "Retry."),
        Agent("cached", model("unused"), "Cached."),
        Agent("shouted", model("quiet", Reply("Hush.", reasoning="Hm.", attempts=2)), "Shout."),
        Agent("repaired", model("typed", "No idea.", '{"score": 3}'), output=Grade),
        Agent("canned", model("unused"), run=lambda last, ctx: "Canned."),
        Agent("checked", model("plain", "Draft."), after_response=lambda answer, ctx: "Final."),
    )


def tool_calls():
    helper = Agent("helper", model("small", "Helped."))
    asked = calls(
        fine=("add", {"a": 1, "b": 2}),
        grown=("add", {"a": 1, "b": 2}),
        refused=("add", {"a": 1, "b": 2}),
        barred=("add", {"a": 1, "b": 2}),
        invalid=("add", {"a": "one"}),
        unknown=("subtract", {}),
        raised=("jam", {}),
        asked=("ask", {"prompt": "Help."}),
    )
    tools = [add, jam, as_tool(helper, "ask", "Ask for help.")]
    return loop(Agent("worker", model("big", asked, "Worked."), tools=tools, before_tool=guard))


def steps():
    async def nest(ctx):
        ctx.annotate(note="Mine.")
        with pytest.raises(ZeroDivisionError):
            await ctx.run(Workflow("doomed", parallel(wait, divide)), "Fail.")
        never = Agent("never", model("unused"))
        return (await ctx.run(never, "Spend.", budget=Budget(max_chat_calls=0))).status

    async def wait(ctx):
        await asyncio.Event().wait()

    def divide(ctx):
        return 1 // 0

    def double(ctx):
        return ctx.item * 2

    def count(ctx):
        return ctx.iteration

    return seq(
        branch(lambda ctx: "many", {"one": divide, "many": each(lambda ctx: [1, 2], double)}),
        loop(count, max_iterations=2, on_exhausted=lambda ctx, iterations: None),
        Workflow("inner", nest),
    )


def approvals():
    asked = calls(capped=("pay", {"amount": 90}), second=("pay", {"amount": 20}))
    written = '<tool_call>{"name": "add", "arguments": {"a": 2, "b": 2}}</tool_call>'
    clerk = model("clerk", asked, written, "Settled.")
    return loop(Agent("clerk", clerk, tools=[pay, add], before_tool=guard))


def forget(ctx):
    del ctx.history[1:]


async def sittings():
    """The events of a run that pauses, is resumed until its budget stops it, and then ends."""
    events = []
    plugin = Plugin("all", on_event=events.append, chat=around_chat, tool=around_tool)
    graph = Workflow("all", seq(model_calls(), forget, tool_calls(), forget, steps(), approvals()))
    async with App(graph, plugins=[plugin], checkpoints=ListStore()) as app:
        paused = await app.run("Go.", run_id="r")
        first = len(events)
        budget = Budget(max_chat_calls=paused.usage.chat_calls + 1)
        await app.resume("r", {"capped": True, "second": "Too much."}, budget=budget)
        second = len(events)
        await app.resume("r")
    return {"run": events[:first], "resume": events[first:second], "resume again": events[second:]}


class Writer:
    """Puts events in words, in the order of their paths, since siblings may start in any."""

    def __init__(self):
        self.messages, self.ids, self.lines = [], {}, []

    def write(self, title, events):
        self.lines += [f"==== {title}", ""]
        ends = {event.path: event for event in events if isinstance(event, NodeFinished)}
        starts = [event for event in events if isinstance(event, NodeStarted)]
        for start in sorted(starts, key=lambda event: event.path.split("/")):
            end = ends[start.path]
            # A | stands for the / that follows the parent's path.
            path = start.path.replace(f"{start.parent}/", f"{start.parent}|", 1)
            self.lines.append(f"{path}  {start.kind} {start.name!r} {end.status}")
            for mark, data in ((">", start.data), ("<", end.data)):
                if data:
                    self.lines.append(f"  {mark} {json.dumps(self.brief(data))}")
            self.lines += [f"  ! {end.error}", ""] if end.error else [""]

    def brief(self, value, key=None):
        match value:
            case {"role": _}:
                return self.number_of(
                    {name: self.brief(value[name], name) for name in sorted(value)}
                )
            case dict() if key == "output_schema":
                return sorted(value["properties"])
            case dict():
                return {name: self.brief(value[name], name) for name in sorted(value)}
            case list() if key == "tools":
                return [spec["name"] for spec in value]
            case list():
                return [self.brief(one) for one in value]
            case str() if key == "traceback":
                return value.rpartition("\n")[2]
            case str() if key in ("id", "call_id", "tool_call_id") and not value.isalpha():
                return self.ids.setdefault(value, f"made{len(self.ids)}")  # By the runner.
            case str():
                return next((f"...{phrase}..." for phrase in PHRASES if phrase in value), value)
            case float():
                return round(value, 9)
        return value

    def number_of(self, message):
        if message not in self.messages:
            self.messages.append(message)
            self.lines.append(f"  {len(self.messages)} = {json.dumps(message)}")
        return self.messages.index(message) + 1


async def trace():
    writer = Writer()
    for title, events in (await sittings()).items():
        writer.write(title, events)
    return "\n".join(writer.lines)


async def test_the_events_are_the_golden_ones():
    assert (await trace()).splitlines() == GOLDEN.read_text().splitlines()


async def test_each_node_starts_and_finishes_once_and_inside_its_parent():
    for events in (await sittings()).values():
        running, seen = {}, set()
        for event in events:
            assert event.run_id == "r"
            if isinstance(event, NodeStarted):
                assert event.path not in seen
                assert event.parent in running if seen else event.parent is None
                running[event.path] = event
                seen.add(event.path)
            else:
                start = running.pop(event.path)
                assert (event.kind, event.name) == (start.kind, start.name)
                assert not [one for one in running.values() if one.parent == event.path]
                assert event.duration_ms >= 0
        assert seen
        assert not running


async def test_a_traceback_names_no_folder_of_this_machine(tmp_path):
    with pytest.raises(ValueError, match="Expecting value"):
        await run(lambda ctx: json.loads(""), "Go.", report=tmp_path, run_id="r")
    [step] = json.loads((tmp_path / "r/report.json").read_bytes())["root"]["children"]
    lines = step["data"]["traceback"].splitlines()
    files = [line.split('"')[1] for line in lines if line.startswith("  File")]
    assert files[:3] == ["tests/layers/test_trace.py", "json/__init__.py", "json/decoder.py"]
    assert lines[2].startswith('    await run(lambda ctx: json.loads("")')


if __name__ == "__main__":
    GOLDEN.write_text(asyncio.run(trace()))
