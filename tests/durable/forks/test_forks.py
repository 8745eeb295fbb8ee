import asyncio
import gzip
import shutil
import threading
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field

import pytest

from tests.durable import plain
from tests.durable.stores import PlainStore, Row
from thena import (
    Agent,
    App,
    CheckpointError,
    DefinitionError,
    Plugin,
    Provider,
    ProviderError,
    Reply,
    Report,
    RunContext,
    Workflow,
    as_tool,
    each,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import (
    MemoryCheckpoints,
    SqliteCheckpoints,
    delete_thread,
    saved_run,
    saved_thread,
)
from thena.evals import diff
from thena.events import NodeStarted
from thena.recording.reading import nodes, read_report
from thena.testing import Replay, Scripted, call

HERE = ContextVar("the path of the node that this task started last")


def locate(event):
    if isinstance(event, NodeStarted):
        HERE.set(event.path)


@dataclass
class Notes:
    log: list[str] = field(default_factory=list)
    count: int = 0


class Cast(Provider):
    """A model and code that note where they ran, and give another result within `edited`."""

    model = "cast"

    def __init__(self, edited="nowhere"):
        self.ran, self.seen, self._edited = [], {}, edited

    def did(self, path, ctx=None):
        self.ran.append(path)
        if ctx:
            self.seen[path] = list(ctx.state.log), [m.content for m in ctx.history]
            ctx.state.log.append(path)
        return "new" if is_within(path, self._edited) else "old"

    async def chat(self, request):
        text = self.did(request.path)
        await asyncio.sleep(0)
        if request.tools and not any(m.content == "look" for m in request.messages[-4:]):
            calls = [call(spec.name, prompt=text) for spec in request.tools]
            return Reply("look", tool_calls=tuple(calls))
        return Reply(text)

    def agent(self, name, *others, **options):
        @tool(**options)
        async def look(prompt: str, ctx: RunContext) -> str:
            """Look."""
            await asyncio.sleep(0)
            return self.did(HERE.get(), ctx if ctx.state else None)

        return loop(Agent(name, self, "Work.", tools=[*others, look]))

    def graph(self):
        def note(ctx):
            return self.did(HERE.get(), ctx)

        expert = as_tool(self.agent("expert"), "ask", "Ask.")
        steps = seq(
            note,
            self.agent("lead", expert),
            parallel(seq(note, self.agent("left")), self.agent("right"), note),
            each(lambda ctx: ["a", "b", "c"], self.agent("item"), concurrency=2),
            note,
        )
        return Workflow("job", steps, state=Notes)


def is_within(path, outer):
    return f"{path}/".startswith(f"{outer}/")


@pytest.fixture
async def app_of(tmp_path):
    store, apps = MemoryCheckpoints(), []

    def app_of(graph, **options):
        usual = {"report": Report(tmp_path, html=False), "checkpoints": store}
        apps.append(App(graph, plugins=[Plugin("locate", on_event=locate)], **usual | options))
        return apps[-1]

    app_of.store = store
    yield app_of
    for app in apps:
        await app.aclose()


def tree(result):
    return nodes(read_report(result.report_path)["root"])


def started(result):
    return [node["path"] for node in sorted(tree(result), key=lambda node: node["start_ms"])]


async def test_a_fork_at_every_path_repeats_nothing_and_diff_finds_the_edit(app_of):
    first = Cast()
    saved = await app_of(first.graph()).run("Go.")
    entries, paths = await app_of.store.read(saved.run_id), started(saved)
    assert len(paths) > 50
    for index, path in enumerate(paths):
        cast = Cast(edited=path)
        fork = await app_of(cast.graph()).fork(saved.run_id, at=path)
        assert fork.status == "done"
        assert not set(cast.ran) & set(paths[:index]), path
        assert Counter(fork.state.log) == Counter(saved.state.log), path
        edited = [one for one in first.ran if is_within(one, path)]
        assert sorted(one for one in cast.ran if is_within(one, path)) == sorted(edited)
        assert is_within(diff(saved.report_path, fork.report_path).first, path)
        if edited[0] in first.seen and ":parallel" not in path and ":each" not in path:
            assert cast.seen[edited[0]] == first.seen[edited[0]], path
    assert await app_of.store.read(saved.run_id) == entries


async def test_a_fork_with_no_edit_is_the_same_run_and_can_be_forked_and_replayed(app_of, tmp_path):
    app = app_of(Cast().graph())
    saved = await app.run("Go.")
    late, early = (
        next(p for p in started(saved) if p.endswith(f"{n}/tool0")) for n in ("right", "lead")
    )
    fork = await app.fork(saved.run_id, at=late, run_id="second")
    again = await app_of(Cast().graph(), report=None).fork(
        "second", at=early, report=tmp_path / "elsewhere"
    )
    assert sorted(started(fork)) == sorted(started(again)) == sorted(started(saved))
    assert (fork.run_id, fork.history, again.history) == ("second", saved.history, saved.history)
    assert 0 < fork.usage.chat_calls < saved.usage.chat_calls
    assert not diff(saved, fork) and not diff(saved, again)
    assert (
        await app_of(Cast().graph(), provider=Replay(fork.report_path)).run("Go.")
    ).text == "old"


async def test_diff_lines_up_a_fork_that_could_not_find_the_saved_report(app_of, tmp_path):
    saved = await app_of(Cast().graph()).run("Go.")
    path = next(path for path in started(saved) if path.endswith("right/tool0"))
    moved = shutil.move(saved.report_path.parent, tmp_path / "moved")
    fork = await app_of(Cast(edited=path).graph()).fork(saved.run_id, at=path)
    assert diff(moved, fork).first == diff(fork, moved).first == path


async def test_an_unknown_path_lists_the_near_ones_and_saves_nothing(app_of):
    app = app_of(Cast().agent("clerk"))
    saved = await app.run("Go.")
    with pytest.raises(CheckpointError, match=r"nearest are:\n  clerk/0:loop/1.0:clerk/tool0"):
        await app.fork(saved.run_id, at="clerk/0:loop/1.0:clerk/tool7")
    with pytest.raises(CheckpointError, match=r"another shape.*Fork it"):
        await app_of(Cast().agent("other")).fork(saved.run_id, at="clerk/0:loop/2.0:clerk")
    assert len(await app_of.store.runs()) == 1


async def test_a_fork_asks_again_for_the_approval_of_its_own_call(app_of):
    app = app_of((cast := Cast()).agent("clerk", approval=True))
    paused = await app.run("Go.")
    await app.resume(paused.run_id, {paused.pending[0].id: True})
    for place in ("chat1", "tool0"):
        fork = await app.fork(paused.run_id, at=f"clerk/0:loop/1.0:clerk/{place}")
        assert fork.status == "paused"
    assert sum(path.endswith("tool0") for path in cast.ran) == 1
    assert (await app.resume(fork.run_id, {fork.pending[0].id: True})).status == "done"


async def test_a_fork_stands_alone_and_leaves_the_thread_as_it_is(app_of):
    def note(ctx):
        ctx.state.log.append(ctx.history[-1].content)

    app = app_of(Workflow("job", seq(note, Agent("clerk", Cast(), "Work.")), state=Notes))
    _, saved, _ = [await app.run(prompt, thread="t") for prompt in ("One.", "Two.", "Three.")]
    thread = await saved_thread(app_of.store, "t")
    fork = await app.fork(saved.run_id, at="job/0:seq/1:clerk")
    assert (fork.history, fork.state.log) == (saved.history, ["One.", "Two."])
    assert await saved_thread(app_of.store, "t") == thread
    await delete_thread(app_of.store, "t")
    assert (await saved_run(app_of.store, fork.run_id)).history == saved.history


async def test_a_running_call_that_counted_after_the_forked_one_keeps_its_own_count(app_of):
    counted, ran = asyncio.Event(), []

    @tool
    async def slow(prompt: str, ctx: RunContext) -> str:
        """Count second."""
        ran.append("slow")
        await counted.wait()
        ctx.state.count += 1
        return "counted"

    @tool
    async def quick(prompt: str, ctx: RunContext) -> str:
        """Count first."""
        ctx.state.count += 1
        counted.set()
        return "counted"

    app = app_of(
        Workflow("job", loop(Agent("clerk", Cast(), "", tools=[slow, quick])), state=Notes)
    )
    saved = await app.run("Go.")
    fork = await app.fork(saved.run_id, at="job/0:loop/1.0:clerk/tool1")
    assert (ran, fork.state.count) == (["slow"], 2)
    assert fork.history == saved.history


async def test_calls_whose_edits_can_not_be_told_apart_are_forked_only_together(app_of):
    both = threading.Barrier(2, timeout=30)

    def write(prompt: str, ctx: RunContext) -> str:
        """Write."""
        ctx.state.log.append(prompt)
        both.wait()
        return "written"

    def read(prompt: str) -> str:
        """Read."""
        both.wait()
        return "read"

    def clerk(first):
        tools = [tool(name="first")(first), tool(write)]
        return app_of(Workflow("job", loop(Agent("clerk", Cast(), tools=tools)), state=Notes))

    turn = "job/0:loop/1.0:clerk"
    saved = await (app := clerk(write)).run("Go.")
    with pytest.raises(CheckpointError, match=f"call at {turn}/tool0 ran at the same time"):
        await app.fork(saved.run_id, at=f"{turn}/tool1")
    assert (await app.fork(saved.run_id, at=f"{turn}/tool0")).state == saved.state

    saved = await (app := clerk(read)).run("Go.")
    both = threading.Barrier(1)
    fork = await app.fork(saved.run_id, at=f"{turn}/tool1")
    assert (fork.state, fork.history, fork.usage.tool_calls) == (saved.state, saved.history, 1)


async def test_a_failed_run_is_forked_from_a_file_onto_a_mended_graph(tmp_path):
    def app_with(*steps):
        return App(seq(*steps), checkpoints=SqliteCheckpoints(tmp_path / "runs.db"))

    async with app_with(
        Agent("a", Scripted("One.")), Agent("b", Scripted(ProviderError("Down.")))
    ) as app:
        with pytest.raises(ProviderError):
            await app.run("Go.", run_id="saved")
    async with app_with(Agent("a", Scripted()), Agent("c", Scripted("Two."))) as app:
        fork = await app.fork("saved", at="seq/0:seq/1:b")
        assert [message.content for message in fork.history] == ["Go.", "One.", "Two."]
        assert (fork.usage.chat_calls, app.usage.chat_calls) == (1, 1)
        assert (await saved_run(app.checkpoints, "saved")).status == "failed"
        with pytest.raises(CheckpointError, match="saved"):
            await app.fork("saved", at="seq/0:seq/1:b", run_id="saved")


async def test_a_run_is_forked_at_the_model_call_that_it_still_waits_for(app_of):
    asked, first = asyncio.Event(), Agent("first", Scripted("Once."))

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    saved = app_of(seq(first, Agent("clerk", Scripted(hang)))).start("Go.")
    await asked.wait()
    app = app_of(seq(first, Agent("clerk", Scripted("Hi."))))
    fork = await app.fork(saved.run_id, at="seq/0:seq/1:clerk/chat1")
    assert (fork.text, (await saved_run(app_of.store, saved.run_id)).status) == ("Hi.", "running")


async def test_a_fork_at_a_model_call_sends_the_new_prompt_through_its_hook(app_of):
    def clerk(prompt, model):
        return app_of(Agent("clerk", model, prompt, before_prompt=lambda text, ctx: f"{text}!"))

    saved = await clerk("Old", Scripted("Hi.")).run("Go.")
    await clerk("New", model := Scripted("Hi.")).fork(saved.run_id, at="clerk/0:clerk/chat1")
    assert model.requests[0].messages[0].content == "New!"


async def test_a_fork_needs_a_store_a_saved_run_and_a_path(app_of):
    clerk = Cast().agent("clerk")
    with pytest.raises(DefinitionError, match="checkpoints="):
        await app_of(clerk, checkpoints=None).fork("saved", at="clerk")
    with pytest.raises(CheckpointError, match="saved"):
        await app_of(clerk).fork("saved", at="clerk")
    with pytest.raises(DefinitionError, match="takes a path"):
        await app_of(clerk).fork("saved", at=None)


@pytest.mark.parametrize(("version", "every"), [(1, 1), (2, 5)])
async def test_a_stored_checkpoint_of_each_version_is_forked(app_of, version, every):
    store, right = PlainStore(), plain.Model()
    store.rows["old"] = Row(gzip.decompress(plain.file_of(version).read_bytes()).splitlines(), None)
    whole = await app_of(right.graph()).run("Go.")
    paths = started(whole) if version == 2 else [node["path"] for node in tree(whole)]
    for index, path in [*enumerate(paths)][::every]:
        model = plain.Model()
        fork = await app_of(model.graph(), checkpoints=store, report=None).fork("old", at=path)
        assert fork.text == whole.text and model.asked.items() <= right.asked.items()
        assert model.asked.keys().isdisjoint(paths[:index]), path
        assert {one for one in right.asked if is_within(one, path)} <= model.asked.keys()
        later = {one.rpartition("/")[0] for one in paths[index:] if "/tool" in one[-6:]}
        assert {one.rpartition("/")[0] for one in model.looked} <= later, path
