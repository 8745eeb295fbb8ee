"""After a resume, each change to the state counts once: none is repeated, and none is lost."""

import asyncio
import copy
import json
import random
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha512
from pathlib import Path

import pydantic
import pytest

from tests.durable.resumes import resume, with_every_resume
from tests.durable.stores import ListStore
from tests.durable.test_journal import FIXTURE as VERSION_1
from tests.durable.test_journal import everything
from tests.models import Responder, calls_then_answers
from thena import (
    Agent,
    App,
    CheckpointError,
    Plugin,
    RunContext,
    Workflow,
    branch,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import saved_run
from thena.testing import call

VERSION_2 = Path(__file__).with_name("checkpoint_v2.jsonl")
LONE = "caf\udce9"


@dataclass
class Row:
    count: int = 0
    parts: list[list[int]] = field(default_factory=list)


@dataclass
class Books:
    total: int = 0
    log: list[str] = field(default_factory=list)
    keys: dict[str, int] = field(default_factory=dict)
    row: Row = field(default_factory=Row)
    seen: set[int] = field(default_factory=set)
    ticks: int = 0


class Model(pydantic.BaseModel):
    total: int = 0
    log: list[str] = []
    keys: dict[str, int] = {}
    row: Row = Row()
    seen: set[int] = set()
    ticks: int = 0


def fields(state):
    return state if isinstance(state, dict) else vars(state)


def edit(state):
    """Change every kind of field, each in a way that shows if it is done twice."""
    state = fields(state)
    state["total"] += 5
    state["log"].append("edit")
    state["keys"][f"key{len(state['keys'])}"] = 1
    state["row"].count += 1
    state["seen"].add(len(state["seen"]))


def edited(times=1, ticks=0):
    state = Books(ticks=ticks)
    for _ in range(times):
        edit(state)
    return vars(state)


async def get_saved(ctx):
    """Wait in a way that saves the run, so that there is a point to be killed at."""
    await ctx.run(seq(lambda ctx: 1, lambda ctx: 2), "wait")


def tick(ctx):
    fields(ctx.state)["ticks"] += 1


def using(function, *, idempotent=False, **options):
    work = tool(function, name="work", description="Work.", idempotent=idempotent)
    return loop(Agent("a", calls_then_answers(call("work")), tools=[work], **options))


def answering(**hooks):
    return Agent("a", Responder(lambda request: "hi"), **hooks)


def editors(work):
    """By its name, a step and its plugins, in which one kind of callback does `work(ctx)` once."""

    async def step(ctx: RunContext) -> None:
        await work(ctx)

    async def hook(*arguments):
        await work(next(one for one in arguments if isinstance(one, RunContext)))

    async def until(ctx):
        await work(ctx)
        return True

    async def middleware(asked, ctx, call_next):
        await work(ctx)
        return await call_next(asked)

    async def idle() -> None: ...

    return {
        "step": (step, []),
        "select": (branch(step, {None: answering()}), []),
        "until": (loop(answering(), until=until), []),
        "before_prompt": (answering(before_prompt=hook), []),
        "after_response": (answering(after_response=hook), []),
        "before_tool": (using(idle, before_tool=hook), []),
        "after_tool": (using(idle, after_tool=hook), []),
        "idempotent tool": (using(step, idempotent=True, tool_errors="raise"), []),
        "chat middleware": (answering(), [Plugin("p", chat=middleware)]),
        "tool middleware": (using(idle, idempotent=True), [Plugin("p", tool=middleware)]),
    }


each_editor = pytest.mark.parametrize("editor", editors(None))
alone_and_not = pytest.mark.parametrize("ticks", [0, 2], ids=["alone", "beside siblings"])


def beside(step, ticks, state=Books):
    return Workflow("w", parallel(step, seq(*[tick] * ticks)) if ticks else step, state=state)


async def edit_and_wait(ctx):
    edit(ctx.state)
    await get_saved(ctx)
    edit(ctx.state)


@each_editor
@alone_and_not
async def test_a_change_by_work_that_was_killed_counts_once(editor, ticks):
    step, plugins = editors(edit_and_wait)[editor]

    for result in await with_every_resume(beside(step, ticks), plugins=plugins):
        assert vars(result.state) == edited(2, ticks)


@each_editor
@alone_and_not
async def test_a_change_by_work_that_failed_counts_once(editor, ticks):
    failures = [OSError("first"), OSError("second")]

    async def work(ctx):
        await edit_and_wait(ctx)
        if failures:
            raise failures.pop(0)

    step, plugins = editors(work)[editor]
    async with App(beside(step, ticks), checkpoints=ListStore(), plugins=plugins) as app:
        with pytest.raises(OSError, match="first"):
            await app.run("go", run_id="r")
        with pytest.raises(OSError, match="second"):
            await app.resume("r")
        assert vars((await app.resume("r")).state) == edited(2, ticks)


@alone_and_not
@pytest.mark.parametrize("kind", [Model, dict])
async def test_a_state_of_any_kind_counts_once(kind, ticks):
    def declares_row(ctx) -> Row: ...

    graph = beside(seq(declares_row, edit_and_wait), ticks, kind)
    for result in await with_every_resume(graph, state=kind(**vars(Books()))):
        assert fields(result.state) == edited(2, ticks)


async def test_siblings_that_append_to_one_list_each_count_once():
    async def note(ctx):
        ctx.state.log.append(ctx.item)
        ctx.state.keys[ctx.item] = ctx.state.keys.get(ctx.item, 0) + 1
        await get_saved(ctx)

    for result in await with_every_resume(beside(each(lambda ctx: [*"abc"], note), 0)):
        assert sorted(result.state.log) == [*"abc"]
        assert result.state.keys == dict.fromkeys("abc", 1)


def on_a_thread(ctx: RunContext) -> None:
    edit(ctx.state)


async def in_a_subtask(ctx):
    async def subtask():
        await asyncio.sleep(0)
        edit(ctx.state)

    await asyncio.gather(subtask())


def edit_and_fail(text, ctx):
    edit(ctx.state)
    raise ValueError("refused")


FINISHED = {
    "thread": using(on_a_thread),
    "subtask": in_a_subtask,
    "answered before_prompt": answering(before_prompt=edit_and_fail, on_error=lambda e, ctx: "ok"),
    "answered after_response": answering(after_response=edit_and_fail, on_error=lambda e, ctx: "k"),
}


@alone_and_not
@pytest.mark.parametrize("step", FINISHED.values(), ids=FINISHED)
async def test_a_change_by_finished_work_is_never_lost(step, ticks):
    def finish(ctx):
        ctx.memory.append("finished")

    store = ListStore()
    graph = beside(seq(step, finish, get_saved), ticks)
    await run(graph, "go", checkpoints=store, run_id="r")

    first = next(n for n, entry in enumerate(store.entries, 1) if b'["finished"]' in entry)
    for point in range(first, len(store.entries)):
        assert vars((await resume(graph, store.entries[:point])).state) == edited(1, ticks)


@alone_and_not
async def test_a_change_by_a_tool_that_will_not_run_again_is_kept(ticks):
    async def work(ctx: RunContext) -> None:
        edit(ctx.state)
        await get_saved(ctx)
        raise OSError("jammed")

    graph, store = beside(using(work, tool_errors="raise"), ticks), ListStore()
    with pytest.raises(OSError, match="jammed"):
        await run(graph, "go", checkpoints=store, run_id="r")

    for entries in (store.entries, store.entries[:-1]):
        result = await resume(graph, entries)
        assert vars(result.state) == edited(1, ticks)
        assert "unknown" in result.history[2].content


def needs_approval():
    pay = tool(lambda: "paid", name="pay", description="Pay.", approval=True)
    return loop(Agent("clerk", calls_then_answers(call("pay")), tools=[pay]))


async def test_a_change_by_a_cleanup_outlasts_a_pause():
    graph = beside(seq(lambda ctx: ctx.defer(lambda: edit(ctx.state)), needs_approval()), 0)
    paused = await run(graph, "go", checkpoints=(store := ListStore()), run_id="r")
    result = await resume(graph, store.entries, {paused.pending[0].id: True})

    assert vars(result.state) == edited()


@dataclass
class Table:
    rows: list[Row] = field(default_factory=lambda: [Row(parts=[[], []]), Row(parts=[[], []])])
    lists: dict[str, list[int]] = field(default_factory=lambda: {"a": [], "b": []})


def filling(part):
    async def fill(ctx):
        part(ctx.item).append(1)
        await get_saved(ctx)

    return fill


def itself(item):
    return item


PARTS = {
    "empty lists": each(lambda ctx: ctx.state.lists.values(), filling(itself)),
    "items": each(lambda ctx: ctx.state.lists.items(), filling(lambda pair: pair[1])),
    "enumerate": each(lambda ctx: enumerate(ctx.state.rows), filling(lambda p: p[1].parts[0])),
    "wrapped": each(
        lambda ctx: [{"row": row} for row in ctx.state.rows], filling(lambda d: d["row"].parts[1])
    ),
    "nested": each(
        lambda ctx: ctx.state.rows, each(lambda ctx: ctx.item.parts, filling(itself)), concurrency=1
    ),
}


@pytest.mark.parametrize("step", PARTS.values(), ids=PARTS)
async def test_items_that_are_parts_of_the_state_are_changed_once(step):
    graph = Workflow("w", step, state=Table)
    right = (await run(graph, "go")).state

    assert right != Table()
    for result in await with_every_resume(graph):
        assert result.state == right


@pytest.mark.parametrize("kind", [Books, dict])
async def test_a_lone_surrogate_comes_back_as_it_was(kind):
    def note(ctx):
        fields(ctx.state).setdefault("log", []).append(ctx.item[0])
        return ctx.item

    graph = seq(
        lambda ctx: ctx.memory.append(LONE),
        each(lambda ctx: [LONE, [LONE]], note, concurrency=1),
        lambda ctx: [*ctx.output, *ctx.memory],
    )
    for result in await with_every_resume(Workflow("w", graph, state=kind)):
        assert (result.output, fields(result.state)["log"]) == ([LONE, [LONE], LONE], ["c", LONE])


@pytest.mark.parametrize("kind", ["appended", "edited in place"])
async def test_the_bytes_written_for_a_big_state_grow_linearly(kind):
    def line(number):
        return sha512(b"%d" % number).hexdigest()

    def work(ctx):
        ctx.state.total += 1
        if kind == "appended":
            ctx.state.log.append(line(-ctx.item))
        else:
            ctx.state.log[ctx.item] += "checked"
        ctx.state.ticks += 1

    async def written(size):
        state, store = Books(log=[line(n) for n in range(size)]), ListStore()
        graph = Workflow("w", each(lambda ctx: range(size), work), state=Books)
        await run(graph, "go", state=state, checkpoints=store)
        return sum(map(len, store.entries))

    assert await written(200) < 13 * await written(20)


def random_value(chance, depth):
    kind = chance.randrange(3 if depth else 1)
    if kind == 0:
        return chance.choice([0, 1, True, 1.0, None, "", 'é"\\😀', "ab" * 90, chance.random()])
    parts = [random_value(chance, depth - 1) for _ in range(chance.randrange(5))]
    return parts if kind == 1 else dict(zip(["object", "json", "é", ""], parts, strict=False))


def edit_at_random(chance, value):
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = chance.choice(keys) if keys else None
    if keys and isinstance(value[key], list | dict) and chance.random() < 0.7:
        edit_at_random(chance, value[key])
    elif keys and chance.random() < 0.3:
        del value[key]
    elif keys and chance.random() < 0.4:
        value[key] = random_value(chance, 2)
    elif isinstance(value, dict):
        value[f"key{chance.randrange(9)}"] = random_value(chance, 2)
    else:
        value.insert(key or 0, random_value(chance, 2))


@pytest.mark.parametrize("seed", range(10))
async def test_random_edits_come_back_equal_from_every_save(seed):
    starts = {}

    async def scramble(ctx):
        chance, text = random.Random(f"{seed} {ctx.iteration}"), json.dumps(ctx.state)
        assert starts.setdefault(ctx.iteration, text) == text
        for _ in range(4):
            edit_at_random(chance, ctx.state)
        await ctx.run(lambda ctx: 1, "wait")
        edit_at_random(chance, ctx.state)

    state = {str(n): random_value(random.Random(seed * 9 + n), 3) for n in range(6)}
    graph = Workflow("w", loop(scramble, until=lambda ctx: ctx.iteration == 5), state=dict)
    results = await with_every_resume(graph, state=copy.deepcopy(state))

    assert results[0].state != state
    assert len({json.dumps(result.state) for result in results}) == 1


def stored_graph():
    """The graph of `checkpoint_v2.jsonl`, which must never be written again by later code."""
    return beside(seq(edit_and_wait, needs_approval(), tick), 0)


async def test_a_checkpoint_of_format_version_2_still_resumes():
    entries = VERSION_2.read_bytes().splitlines()
    [pending] = (await saved_run(ListStore(entries), "r")).pending
    for point in range(1, len(entries)):
        result = await resume(stored_graph(), entries[:point])
        assert (result.pending, vars(result.state)) == ([pending], edited(2))
    result = await resume(stored_graph(), entries, {pending.id: True})

    assert (result.status, result.history[2].content) == ("done", "paid")
    assert vars(result.state) == edited(2, ticks=1)


DAMAGE = {
    "torn": (lambda entry: [entry[:-9]], "damaged"),
    "emptied": (lambda entry: [b""], "damaged"),
    "not text": (lambda entry: [b"\xff" + entry], "damaged"),
    "not an object": (lambda entry: [b"[2]"], "damaged"),
    "altered": (lambda entry: [entry.replace(b'"changes":{', b'"changes":{ ')], "damaged"),
    "repeated": (lambda entry: [entry, entry], "damaged"),
    "newer": (lambda entry: [entry.replace(b'"version":2', b'"version":3')], "newer thena"),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_or_newer_entry_is_refused_and_changes_nothing(damage, words):
    whole, store = VERSION_2.read_bytes().splitlines(), ListStore()
    async with App(stored_graph(), checkpoints=store) as app:
        for index, entry in enumerate(whole):
            entries = [*whole[:index], *damage(entry), *whole[index + 1 :]]
            store.entries, store.status = entries.copy(), "paused"
            with pytest.raises(CheckpointError, match=words):
                await app.resume("r")
            assert (store.entries, store.status, store.owner) == (entries, "paused", None)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
async def test_a_log_of_version_1_loses_nothing_if_its_first_new_write_fails(share):
    entries = VERSION_1.read_bytes().splitlines()
    entries = entries[: int(len(entries) * share)]
    graph, store = everything(Counter()), ListStore(entries, fail_from=len(entries))
    async with App(graph, checkpoints=store) as app:
        with pytest.raises(CheckpointError, match="disk full"):
            await app.resume("r")
    assert (store.entries, store.owner) == (entries, None)

    result, whole = await resume(graph, store.entries), await run(graph, "go")
    assert (result.state, result.history) == (whole.state, whole.history)
