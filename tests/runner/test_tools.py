import asyncio
import contextvars
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated

import msgspec
import numpy
import pydantic
import pytest

from tests.models import add, forever
from thena import (
    Agent,
    DefinitionError,
    FatalToolError,
    Reply,
    RunContext,
    ToolCall,
    ToolResult,
    as_tool,
    loop,
    run,
    tool,
)
from thena.testing import Scripted, call


async def observed(reply, *tools, **options):
    """The tool message that the model reads after `reply`."""
    model = Scripted(reply, "ok")
    result = await run(loop(Agent("a", model, tools=tools, **options)), "go")
    assert result.status == "done"
    return model.requests[1].messages[-1]


class Series:
    """As pandas has it: values with a label each."""

    ndim = 1

    def __init__(self, *pairs):
        self.items = lambda: iter(pairs)
        self.tolist = lambda: [value for _, value in pairs]


def returning(value):
    @tool
    async def give() -> object:
        return value

    return give


@tool
def broken() -> str:
    raise ValueError("no such row")


async def test_calls_run_at_once_and_are_stored_in_the_order_asked():
    second_ran = asyncio.Event()

    @tool
    async def work(name: str) -> str:
        await second_ran.wait() if name == "first" else second_ran.set()
        return name

    model = Scripted([call("work", name="first"), call("work", name="second")])
    result = await run(Agent("a", model, tools=[work]), "go")
    assert [m.content for m in result.history[2:]] == ["first", "second"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (call("broken"), "broken failed with ValueError: no such row"),
        (call("sum"), "no tool named 'sum'. The tools are: add, broken."),
        (call("add", a="one", b=2), "Invalid arguments for add"),
        (call("add", a=1, b=2, c=3), '"required":["a","b"]'),
        ('<tool_call>{"name": "add", "arguments": {"a": 1', "Nothing was run"),
        (Reply(tool_calls=[call("add", a=1, b=2)], finish="length"), "cut off"),
    ],
)
async def test_failure_is_an_observation(reply, words):
    message = await observed(reply, add, broken)
    assert message.is_error
    assert words in message.content


async def test_a_call_by_an_agent_without_tools_is_refused_in_words():
    assert "You have no tools" in (await observed(call("add"))).content


async def test_a_call_written_as_text_is_rescued():
    model = Scripted('<tool_call>{"name": "add", "arguments": {"a": "3", "b": 4}}</tool_call>')
    result = await run(Agent("a", model, tools=[add]), "go")
    assert (result.output, result.history[1].tool_calls[0].source) == ("7", "rescued")


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ({"é": [1, None]}, '{"é":[1,null]}'),
        (None, "null"),
        ("é".encode(), "é"),
        ("a\ud800", "a\\ud800"),
        (["\ud800"], '["\\ud800"]'),
        (ToolResult("chosen"), "chosen"),
    ],
)
async def test_a_result_is_sent_as_text(value, content):
    message = await observed(call("give"), returning(value))
    assert (message.content, message.is_error) == (content, False)


def cyclic():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("value", [b"\xff\xd8", object(), cyclic()])
async def test_a_result_with_no_text_form_is_an_error_that_says_the_tool_ran(value):
    message = await observed(call("give"), returning(value))
    assert message.is_error
    assert "give ran, but its result can't be shown" in message.content


async def test_tool_errors_raise_fails_the_turn_for_exceptions_only():
    assert (await observed(call("add"), add, tool_errors="raise")).is_error
    with pytest.raises(ValueError, match="no such row"):
        await observed(call("broken"), broken, tool_errors="raise")


@pytest.mark.parametrize("grouped", [False, True])
async def test_a_fatal_error_passes_on_error_and_keeps_its_cause_for_the_caller(grouped):
    @tool
    async def connect() -> str:
        try:
            raise FatalToolError("The database is gone.") from OSError("secret")
        except FatalToolError as error:
            if grouped:
                raise ExceptionGroup("tasks", [error]) from None
            raise

    with pytest.raises(FatalToolError) as raised:
        await observed(call("connect"), connect, on_error=lambda error, ctx: "hidden")
    assert str(raised.value.__cause__) == "secret"


async def test_a_sync_tool_runs_on_the_apps_threads_with_the_callers_context():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    @tool
    def where() -> str:
        return f"{threading.current_thread().name} {tenant.get()}"

    assert (await observed(call("where"), where)).content == "thena-tool_0 acme"


async def test_a_sync_tool_that_raises_stop_iteration_does_not_hang():
    @tool
    def first() -> int:
        return next(iter([]))

    assert "StopIteration" in (await observed(call("first"), first)).content


async def test_a_timeout_is_an_observation_and_a_tools_own_is_just_an_error():
    @tool(timeout=0.01)
    async def slow() -> str:
        await forever()

    @tool(timeout=60)
    async def fetch() -> str:
        raise TimeoutError("upstream")

    assert "timed out after 0.01 seconds" in (await observed(call("slow"), slow)).content
    assert "TimeoutError: upstream" in (await observed(call("fetch"), fetch)).content


async def test_a_sync_tool_can_see_that_it_timed_out(skip_seconds):
    gave_up = threading.Event()

    @tool(timeout=60)
    def poll(ctx: RunContext) -> str:
        skip_seconds(60)
        while not ctx.cancelled:
            gave_up.wait(0.001)
        gave_up.set()

    assert "outcome is unknown" in (await observed(call("poll"), poll)).content
    assert await asyncio.to_thread(gave_up.wait, 10)


@pytest.mark.parametrize(
    ("chosen", "content"),
    [
        (None, "3"),
        (ToolCall("other", "add", {"a": 10, "b": 10}), "20"),
        (ToolResult("from the hook"), "from the hook"),
    ],
)
async def test_before_tool_keeps_replaces_or_answers(chosen, content):
    message = await observed(call("add", a=1, b=2), add, broken, before_tool=lambda c, ctx: chosen)
    assert message.content == content


async def test_before_tool_sees_only_valid_calls_and_its_changes_are_validated():
    def spoil(call, ctx):
        return msgspec.structs.replace(call, arguments={"a": "x", "b": call.arguments["b"]})

    assert (await observed(call("add"), add, before_tool=spoil)).is_error
    assert "$.a" in (await observed(call("add", a=1, b=2), add, before_tool=spoil)).content


async def test_a_hook_that_edits_arguments_in_place_leaves_the_history_true():
    hook = lambda call, ctx: call.arguments.update(a=10)  # noqa: E731
    agent = Agent("a", Scripted(call("add", a=1, b=2)), tools=[add], before_tool=hook)
    result = await run(agent, "go")
    assert (result.output, result.history[1].tool_calls[0].arguments["a"]) == ("12", 1)


async def test_raising_in_before_tool_cancels_the_tool_and_fails_the_turn():
    def forbid(call, ctx):
        raise PermissionError("no")

    hooks = {"before_tool": forbid, "on_error": lambda error, ctx: f"Refused: {error}"}
    result = await run(Agent("a", Scripted(call("add", a=1, b=2)), tools=[add], **hooks), "go")
    assert [m.content for m in result.history] == ["go", "Refused: no"]
    assert result.usage.tool_calls == 0


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [("masked", ("masked", True)), (ToolResult("fine"), ("fine", False))],
)
async def test_after_tool_replaces_the_text_or_the_whole_result(chosen, expected):
    message = await observed(call("broken"), broken, after_tool=lambda call, result, ctx: chosen)
    assert (message.content, message.is_error) == expected


@pytest.mark.parametrize("error", [SystemExit(2), asyncio.CancelledError()])
async def test_a_tool_that_exits_or_leaks_a_cancellation_has_only_failed(error):
    @tool
    async def wrapped() -> str:
        raise error

    assert type(error).__name__ in (await observed(call("wrapped"), wrapped)).content


async def test_a_guard_sees_a_number_as_the_tool_will():
    seen = []
    await observed(
        call("add", a="3", b=1), add, before_tool=lambda c, ctx: seen.append(c.arguments)
    )
    assert seen == [{"a": 3, "b": 1}]


async def test_after_tool_sees_a_number_as_the_tool_did():
    def after_tool(call, result, ctx):
        return repr(call.arguments)

    told = await observed(call("add", a="3", b=4), add, after_tool=after_tool)
    assert told.content == "{'a': 3, 'b': 4}"


@pytest.mark.parametrize("amount", ["nan", "inf", "-Infinity"])
async def test_a_float_that_no_guard_could_compare_is_invalid(amount):
    @tool
    async def pay(amount: float) -> str:
        return "paid"

    told = await observed(call("pay", amount=amount), pay)
    assert told.is_error and "finite number - at `$.amount`" in told.content


async def test_before_tool_cannot_redirect_a_call_to_another_tool():
    def rename(call, ctx):
        return msgspec.structs.replace(call, name="other")

    with pytest.raises(DefinitionError, match="before_tool renamed a call of 'add'"):
        await observed(call("add", a=1, b=2), add, before_tool=rename)


async def test_a_value_that_thena_refuses_inside_a_tool_is_an_observation():
    @tool
    async def plan(rounds: int) -> str:
        return repr(loop(lambda ctx: None, max_iterations=rounds))

    told = await observed(call("plan", rounds=0), plan)
    assert told.is_error and "max_iterations" in told.content


async def test_a_fatal_error_wins_over_the_failure_that_came_first():
    @tool
    async def roll_back() -> str:
        try:
            await forever()
        finally:
            raise FatalToolError("The rollback failed.")

    options = {"tool_errors": "raise", "on_error": lambda error, ctx: "hidden"}
    with pytest.raises(FatalToolError):
        await observed([call("roll_back"), call("broken")], roll_back, broken, **options)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"mean": numpy.float64(1.5), "n": numpy.int64(2)}, {"mean": 1.5, "n": 2}),
        (numpy.array(["a", "b"]), ["a", "b"]),
        ([numpy.str_("a")], ["a"]),
        ({True: 3, None: {4}}, {"true": 3, "null": [4]}),
        ([{True: [float("nan")], date.min: -float("inf")}], [{"true": [None], "0001-01-01": None}]),
        (["\\", {None: numpy.float32("nan")}], ["\\", {"null": None}]),
        ({"fruit": Series(("pears", 14), ("plums", 3))}, {"fruit": {"pears": 14, "plums": 3}}),
        (Series((("a", 1), 2), (date.min, 3)), {'["a",1]': 2, "0001-01-01": 3}),
        (Series(("pears", 14), ("pears", 3)), [["pears", 14], ["pears", 3]]),
        (Series(("count", Series((0, 14), (1, 3)))), {"count": [14, 3]}),
    ],
)
async def test_arrays_subclasses_and_odd_keys_are_sent_as_json(value, expected):
    message = await observed(call("give"), returning(value))
    assert msgspec.json.decode(message.content) == expected


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        (datetime, (2027, 2, 3, 4, 5, 6, 7, UTC)),
        (date, (2027, 2, 3)),
        (time, (4, 5, 6)),
        (timedelta, (1, 2)),
        (Decimal, ("0.10",)),
    ],
)
async def test_a_subclass_is_sent_as_its_base_is(kind, parts):
    values = kind(*parts), type("Derived", (kind,), {})(*parts)
    base, derived = [await observed(call("give"), returning([{each: each}])) for each in values]
    assert (derived.content, derived.is_error) == (base.content, False)


SECRET = "postgres://ada:hunter2hunter2@db/shop"


def leak(given=None):
    raise ValueError(f"can't reach {SECRET}")


class Leaky:
    model_dump = staticmethod(lambda **options: leak())


@tool
async def raises():
    leak()


@tool
async def returns():
    return Leaky()


@tool
async def validates(order: Annotated[int, pydantic.AfterValidator(leak)] = 0): ...


@pytest.mark.parametrize(
    "reply",
    [call("raises"), call("returns"), call("validates", order=1), call("helper", prompt="Go.")],
)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "ada:[REDACTED]@db"),
        ({"redact": lambda text: text.replace(SECRET, "the database")}, "reach the database"),
        ({"redact": lambda text: 1 / 0}, "[REDACTED]"),
        ({"redact": None}, SECRET),
    ],
)
async def test_an_exception_is_masked_before_the_model_reads_it(reply, options, expected):
    model = Scripted(reply, "ok")
    tools = [raises, returns, validates, as_tool(leak, "helper", "Help.")]
    await run(loop(Agent("a", model, tools=tools)), "go", **options)

    told = model.requests[1].messages[-1].content
    assert expected in told
    assert ("hunter2" in told) == (expected == SECRET)


async def test_a_long_problem_is_masked_before_it_is_shortened():
    def refuse(value):
        raise ValueError(f"{'a ' * 130}{SECRET} {'b ' * 500}")

    @tool
    async def check(order: Annotated[int, pydantic.AfterValidator(refuse)]): ...

    told = await observed(call("check", order=1), check)
    assert "hunter" not in told.content and "..." in told.content


class UnprintableError(Exception):
    def __str__(self):
        raise UnprintableError

    __repr__ = __str__


@dataclass
class Picky:
    def __post_init__(self):
        raise UnprintableError


async def test_what_cannot_be_printed_does_not_end_the_run():
    @tool
    async def fail():
        raise UnprintableError

    @tool
    async def check(value: Picky): ...

    tools = fail, check, returning(UnprintableError())
    for reply in (call("fail"), call("check", value={}), call("give")):
        told = await observed(reply, *tools)
        assert told.is_error and "UnprintableError" in told.content
