import dataclasses

import pytest
from msgspec.structs import replace

from tests.models import add, forever
from thena import Agent, App, Budget, DefinitionError, Plugin, Reply, ToolResult, as_tool, loop, run
from thena.events import NodeFinished
from thena.testing import Scripted, call


def adder(**options):
    return Agent("a", Scripted(call("add", a=1, b=2), "done"), tools=[add], **options)


async def test_the_first_plugin_is_outermost_and_all_sit_between_the_hooks():
    order = []

    def plugin(name):
        async def around(asked, ctx, call_next):
            order.append(f"{name} in")
            given = await call_next(asked)
            order.append(f"{name} out")
            return given

        return Plugin(name, chat=around, tool=around)

    agent = adder(
        before_tool=lambda call, ctx: order.append("before"),
        after_tool=lambda call, result, ctx: order.append("after"),
    )
    await run(agent, "go", plugins=[plugin("a"), plugin("b")])
    wrapped = ["a in", "b in", "b out", "a out"]
    assert order == [*wrapped, "before", *wrapped, "after"]


async def test_chat_middleware_sees_and_replaces_the_request_before_the_tool_mode():
    seen = []

    async def shorten(request, ctx, call_next):
        seen.extend(request.tools)
        return await call_next(replace(request, messages=request.messages[1:]))

    model = Scripted("ok", tool_mode="prompt")
    await run(Agent("a", model, "Dropped.", tools=[add]), "go", plugins=[Plugin("p", chat=shorten)])
    assert [spec.name for spec in seen] == ["add"]
    assert "Dropped." not in model.requests[0].messages[0].content


async def test_a_cache_hit_is_recorded_and_streamed_but_not_charged():
    replies = iter([Reply(tool_calls=[call("add", a=1, b=2)]), Reply("from the cache")])
    events = []
    cache = Plugin(
        "cache",
        chat=lambda request, ctx, call_next: next(replies),
        tool=lambda call, ctx, call_next: ToolResult("3"),
        on_event=events.append,
    )
    async with App(loop(adder()), plugins=[cache]) as app:
        started = app.start("go", budget=Budget(max_chat_calls=0, max_tool_calls=0))
        assert [text async for text in started.text()] == ["from the cache"]
        assert (await started).status == "done"
    finished = [e.kind for e in events if isinstance(e, NodeFinished)]
    assert (finished.count("chat"), finished.count("tool")) == (2, 1)


@pytest.mark.parametrize(("value", "words"), [(10, "12"), ("ten", "Invalid arguments")])
async def test_changed_arguments_are_validated_again(value, words):
    def change(call, ctx, call_next):
        return call_next(replace(call, arguments={**call.arguments, "a": value}))

    assert words in (await run(adder(), "go", plugins=[Plugin("p", tool=change)])).output


async def test_a_middlewares_exception_fails_the_turn_and_is_no_observation():
    with pytest.raises(ZeroDivisionError):
        await run(loop(adder()), "go", plugins=[Plugin("p", tool=lambda call, ctx, _: 1 / 0)])


@pytest.mark.parametrize(
    ("middleware", "words"),
    [
        (lambda request, ctx, call_next: None, "must return a Reply"),
        (lambda request, ctx, call_next: call_next(ctx), "must pass call_next a ChatRequest"),
    ],
)
async def test_a_middleware_that_breaks_the_chain_is_named(middleware, words):
    with pytest.raises(DefinitionError, match=f"plugin 'p': chat {words}"):
        await run(adder(), "go", plugins=[Plugin("p", chat=middleware)])


async def test_a_listeners_exception_is_logged_and_harms_nothing(caplog):
    result = await run(loop(adder()), "go", plugins=[Plugin("p", on_event=lambda event: 1 / 0)])
    assert result.output == "done"
    assert "ZeroDivisionError" in caplog.text


async def test_a_plugins_second_try_is_counted_and_is_not_born_cancelled(skip_seconds):
    async def twice(call, ctx, call_next):
        await call_next(call)
        return await call_next(call)

    tries = []

    async def slow_once(ctx):
        tries.append(ctx.cancelled)
        if len(tries) == 1:
            skip_seconds(60)
            await forever()
        return "quick"

    ask = dataclasses.replace(as_tool(slow_once, "ask", "Ask."), timeout=60)
    agent = Agent("a", Scripted(call("ask", prompt="go")), tools=[ask])
    result = await run(agent, "go", plugins=[Plugin("retry", tool=twice)])
    assert (result.output, result.usage.tool_calls, tries) == ("quick", 2, [False, False])


async def test_a_plugin_cannot_redirect_a_call_to_another_tool():
    rename = lambda call, ctx, call_next: call_next(replace(call, name="other"))  # noqa: E731
    with pytest.raises(DefinitionError, match="renamed a call of 'add'"):
        await run(adder(), "go", plugins=[Plugin("p", tool=rename)])
