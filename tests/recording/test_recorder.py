"""What each watcher of a run gets is its own, and keeping it all takes linear room."""

import gc
import random
import time
import tracemalloc

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from tests.durable.stores import ListStore
from tests.recording.runs import (
    echo,
    echoing,
    finished,
    listening,
    of_kind,
    review,
    saved,
    sent,
    without_times,
)
from thena import (
    Agent,
    App,
    Image,
    Message,
    Plugin,
    Provider,
    Reply,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.testing import Scripted, call


def wreck(value):
    if isinstance(value, dict | list):
        for inner in list(value.values() if isinstance(value, dict) else value):
            wreck(inner)
        value.clear()


class WreckingLogger:
    def bind(self, data, **fields):
        wreck(data)
        return self

    def info(self, *message, **fields):
        pass

    warning = info


async def twice(request, ctx, call_next):
    ctx.annotate(notes={"tries": [1, 2]})
    if "/1:closer" in request.path:
        await call_next(request)
    return await call_next(request)


@pytest.mark.parametrize("vandal", ["plugin", "log", "subscriber"])
async def test_a_watcher_that_edits_its_events_changes_nobody_elses(vandal, tmp_path, caplog):
    async def watched(vandal):
        events, listener = listening()
        plugins = [Plugin("twice", chat=twice), listener]
        if vandal == "plugin":
            plugins.insert(0, Plugin("vandal", on_event=lambda e: wreck(getattr(e, "data", None))))
        log = WreckingLogger() if vandal == "log" else False
        step = seq(review(), Agent("closer", Scripted("Draft.", "Final.")))
        async with App(step, plugins=plugins, log=log, report=tmp_path) as app:
            running = app.start(["Go", Image.from_bytes(b"GIF89a")], run_id="one")
            async for event in running.events():
                if vandal == "subscriber":
                    wreck(getattr(event, "data", None))
            later = [event async for event in running.events()]
            assert later == events
            assert "plugin_tries" in finished(events, "chat")[-1].data
            return without_times([saved(await running), to_builtins(events)])

    assert await watched(vandal) == await watched(None)
    assert not caplog.records


class Counting(Provider):
    model, count = "counting", 0

    async def chat(self, request):
        self.count += 1
        return Reply(f"Answer {self.count}.")


def reminded(request, ctx, call_next):
    reminder = Message("user", f"This is turn {ctx.iteration}.")
    return call_next(replace(request, messages=(*request.messages, reminder)))


def branches(turns):
    pair = [seq(*[Agent(name, Counting())] * 2) for name in "ab"]
    return loop(parallel(*pair), until=lambda ctx: False, max_iterations=turns // 4)


def tool_turns(turns):
    class Forgetful(Provider):  # Scripted would keep every request.
        model, left = "forgetful", turns

        async def chat(self, request):
            self.left -= 1
            return Reply(tool_calls=[call("echo", text=str(self.left))] if self.left else [])

    return loop(Agent("a", Forgetful(), tools=[echo]), max_iterations=turns)


@pytest.mark.parametrize(
    ("graph", "plugins"),
    [(tool_turns, []), (tool_turns, [Plugin("remind", chat=reminded)]), (branches, [])],
    ids=["tool turns", "a last message that changes", "branches in a loop"],
)
async def test_a_streamed_runs_memory_and_report_grow_in_step(graph, plugins, tmp_path):
    async def sizes(turns):
        async with App(graph(turns), plugins=plugins, report=tmp_path) as app:
            tracemalloc.start()
            running = app.start("Go")
            result = await running
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        return held, result.report_path.stat().st_size

    await sizes(4)
    for short, long in zip(await sizes(20), await sizes(200), strict=True):
        assert long < 12 * short


@pytest.mark.parametrize("seed", range(5))
async def test_every_request_is_recorded_as_sent_however_a_plugin_edits_it(seed, tmp_path):
    chance, asked = random.Random(seed), {}

    def edit(request, ctx, call_next):
        messages = list(request.messages)
        at = chance.choice([0, len(messages) // 2, len(messages) - 1, len(messages)])
        messages[at : at + chance.randrange(3)] = chance.choices(messages, k=chance.randrange(3))
        return call_next(replace(request, messages=tuple(messages)))

    class Noting(Counting):
        async def chat(self, request):
            asked[request.path] = [message.content for message in request.messages]
            return await super().chat(request)

    events, listener = listening()
    plugins = [Plugin("edit", chat=edit), listener]
    async with App(branches(80), plugins=plugins, provider=Noting()) as app:
        report = saved(await app.run("Go", report=tmp_path))

    chats = of_kind(report["root"], "chat")
    in_report = {chat["path"]: sent(report, chat) for chat in chats}
    heard = {event.path: event.data["request"]["messages"] for event in finished(events, "chat")}
    assert in_report == heard
    assert {path: [one["content"] for one in said] for path, said in heard.items()} == asked


async def test_a_resumed_runs_clock_never_goes_back(tmp_path):
    def slowly(text):
        time.sleep(0.05 if text == "Go." else 0)
        return text

    pay = tool(lambda: "Paid.", name="pay", description="Pay.", approval=True)
    step = loop(Agent("clerk", Scripted(call("pay"), "Done."), tools=[pay]))
    async with App(step, report=tmp_path, checkpoints=ListStore(), redact=slowly) as app:
        paused = await app.run("Go.", run_id="one")
        result = await app.resume("one", decisions={paused.pending[0].id: True})

    first, second = of_kind(saved(result)["root"], "chat")
    assert first["start_ms"] < second["start_ms"]


async def test_a_long_report_leaves_the_garbage_collector_little_to_look_at(tmp_path):
    async def tracked(turns, **options):
        counts = []

        def count(ctx):
            gc.collect()
            counts.append(len(gc.get_objects()))

        # A durable run's record is never behind.
        step = seq(echoing(*map(str, range(turns))), count)
        await run(step, "Go", checkpoints=ListStore(), **options)
        return counts[0]

    short, long = [await tracked(n, report=tmp_path) - await tracked(n) for n in (20, 200)]
    assert long - short < 180 * 5
