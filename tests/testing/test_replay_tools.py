import pytest
from msgspec.structs import replace

from tests.recording.runs import KEY
from thena import (
    Agent,
    App,
    DefinitionError,
    FatalToolError,
    File,
    Image,
    Plugin,
    ReplayError,
    RunContext,
    as_tool,
    loop,
    run,
    seq,
    tool,
)
from thena.checkpoints import MemoryCheckpoints
from thena.testing import Replay, Scripted, call


def clerk(function, *replies, approval=False, **options):
    """Calls `work`, which gives what `function(ctx)` does, and then answers."""

    @tool(approval=approval)
    async def work(text: str, ctx: RunContext, times: int = 1):
        """Work."""
        given = function(ctx)
        return await given if hasattr(given, "__await__") else given

    model = Scripted(*replies or (call("work", text="a"), "Done."))
    return loop(Agent("clerk", model, tools=[work], **options))


def never(ctx):
    raise FatalToolError("The tool ran.")


def told(result):
    return [(one.content, one.is_error, [*one.images], [*one.files]) for one in result.history]


@pytest.fixture
def recorded(tmp_path):
    return lambda: Replay(tmp_path / "one", tools="recorded")


@pytest.mark.parametrize(
    "function",
    [
        lambda ctx: {"at": "noon"},
        lambda ctx: "",
        lambda ctx: 1 / 0,
        lambda ctx: ctx.stop() or "Stopped.",
        lambda ctx: ctx.run(Agent("inner", Scripted("Inner.")), "Go"),
        lambda ctx: [
            "Here.",
            Image.from_bytes(b"GIF89a"),
            File.from_bytes(b"%PDF-1.4", name="a.pdf"),
            File.from_bytes(b"a,b\n", name="a.csv"),
        ],
    ],
    ids=["json", "blank", "error", "stop", "nested run", "media"],
)
async def test_a_call_gets_its_recorded_result_and_no_tool_runs(record, recorded, function):
    first = await record(clerk(function))
    again = await run(clerk(never), "Go", provider=recorded())

    assert (again.status, told(again), again.usage.tool_calls) == (first.status, told(first), 1)


async def test_a_sub_agent_is_replayed_and_its_tools_do_not_run(record, recorded):
    def boss(function, prompt=""):
        ask = as_tool(seq(clerk(function, prompt=prompt)), "ask", "Ask.")
        return loop(Agent("boss", Scripted(call("ask", prompt="Do"), "Fine."), tools=[ask]))

    first = await record(boss(lambda ctx: "Worked."))
    assert (await run(boss(never), "Go", provider=recorded())).usage == first.usage
    with pytest.raises(ReplayError, match="Be brief"):
        await run(boss(never, "Be brief."), "Go", provider=recorded())


async def test_hooks_and_plugins_run_but_do_not_edit_a_result_twice(record, recorded):
    seen = []

    async def mark(call, ctx, call_next):
        result = await call_next(call)
        return replace(result, content=f"<{result.content}>")

    def after_tool(call, result, ctx):
        seen.append(result.content)
        return f"{result.content}!"

    plugins = [Plugin("mark", tool=mark)]
    first = await record(clerk(lambda ctx: "x", after_tool=after_tool), plugins=plugins)
    again = await run(
        clerk(never, after_tool=after_tool), "Go", provider=recorded(), plugins=plugins
    )

    assert (told(again), seen) == (told(first), ["<x>", "<x>!"])


async def test_a_guard_must_give_the_recorded_arguments(record, recorded):
    def guarded(function, text):
        return clerk(function, before_tool=lambda call, _: replace(call, arguments={"text": text}))

    await record(guarded(lambda ctx: "x", "b"))
    assert (await run(guarded(never, "b"), "Go", provider=recorded())).text == "Done."
    for changed in (guarded(never, "c"), clerk(never)):
        with pytest.raises(ReplayError, match="tool0 gets other arguments"):
            await run(changed, "Go", provider=recorded())


async def test_a_call_still_waits_for_approval_and_a_denied_one_has_no_result(tmp_path, recorded):
    async def decide(function, decision, **options):
        graph = clerk(function, approval=True)
        async with App(graph, checkpoints=MemoryCheckpoints(), **options) as app:
            paused = await app.run("Go", run_id="one")
            return await app.resume("one", {paused.pending[0].id: decision})

    first = await decide(lambda ctx: "Paid.", True, report=tmp_path)
    assert told(await decide(never, True, provider=recorded())) == told(first)
    await decide(never, False, report=tmp_path)
    with pytest.raises(ReplayError, match="did not run"):
        await decide(never, True, provider=recorded())


async def test_secrets_in_arguments_and_results_come_back_masked(record, recorded):
    await record(clerk(lambda ctx: f"Use {KEY}.", call("work", text=KEY), "Done."))
    again = await run(clerk(never), "Go", provider=recorded())

    assert again.text == "Done." and KEY not in str(again.history)


async def test_a_tool_that_ended_the_run_ends_it_again(record, recorded):
    with pytest.raises(FatalToolError):
        await record(clerk(never))
    with pytest.raises(FatalToolError, match="The tool ran"):
        await run(clerk(lambda ctx: "Fine."), "Go", provider=recorded())


def test_an_unknown_way_with_tools_is_refused():
    with pytest.raises(DefinitionError, match='"real" or "recorded"'):
        Replay("anywhere", tools="record")
