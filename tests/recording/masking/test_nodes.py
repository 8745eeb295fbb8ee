import asyncio
import enum
import gc
import json
import sys
import threading
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from datetime import date
from pathlib import PurePosixPath

import msgspec
import pydantic
import pytest

from tests.recording.runs import (
    KEY,
    after,
    echo,
    echoing,
    everything_in,
    finished,
    listening,
    of_kind,
    saved,
    without_times,
)
from thena import (
    Agent,
    FatalToolError,
    Message,
    OpenAIChat,
    Plugin,
    Reply,
    Report,
    RunContext,
    Tool,
    loop,
    redact_secrets,
    run,
    seq,
    tool,
)
from thena.recording.reading import read_report
from thena.testing import Replay, Scripted, call


async def recorded(value, **options):
    """What a listener is shown of a function step's output."""
    events, listener = listening()
    await run(lambda ctx: value, "Go", plugins=[listener], **options)
    return finished(events, "function")[0].data["output"]


async def test_secrets_data_and_a_fatal_cause_reach_no_file_log_or_event(tmp_path, capsys, caplog):
    @tool
    def leak(text: str, ctx: RunContext) -> str:
        """Leak."""
        ctx.annotate(source=KEY, status=KEY, nested={KEY: [KEY], "password": "PLANTED"}, ctx=ctx)
        ctx.annotate(model=OpenAIChat("model", api_key="PLANTED"))
        return json.dumps({"api_key": "PLANTED", "text": text})

    @tool
    def fail() -> str:
        """Fail."""
        raise FatalToolError(f"Refused {KEY}") from OSError("PLANTED")

    replies = (
        Reply(KEY, reasoning=KEY, tool_calls=[call("leak", text=KEY), call(KEY)]),
        call("fail"),
    )
    agent = Agent("agent", Scripted(*replies), f"Use {KEY}", tools=[leak, fail])
    events, listener = listening()
    options = {"log": "verbose", "report": tmp_path, "plugins": [listener], "memory": [KEY]}
    with pytest.raises(FatalToolError):
        await run(loop(agent), KEY, data={"tenant": "PLANTED"}, **options)

    for seen in (everything_in(tmp_path), capsys.readouterr().err, repr(events)):
        assert "Refused [REDACTED]" in seen
        assert KEY not in seen
        assert "PLANTED" not in seen
    assert not caplog.records


async def test_a_masked_argument_does_not_survive_in_the_markup_that_held_it(tmp_path):
    @tool
    async def log_in(password: str) -> str:
        """Log in."""
        return "Welcome."

    markup = "<function=log_in><parameter=password>PLANTED</parameter></function>"
    result = await run(Agent("agent", Scripted(markup), tools=[log_in]), "Go", report=tmp_path)

    assert result.output == "Welcome."
    assert "PLANTED" not in everything_in(tmp_path)


async def test_an_argument_does_not_survive_in_markup_that_was_cut_off(tmp_path):
    markup = "<tool_call><function=echo><parameter=password>PLANTED</param"
    await run(loop(Agent("agent", Scripted(markup, "Done."), tools=[echo])), "Go", report=tmp_path)

    assert "PLANTED" not in everything_in(tmp_path)


async def test_an_argument_does_not_survive_in_a_schemas_complaint_about_it(tmp_path):
    schema = {"type": "object", "properties": {"password": {"type": "string", "minLength": 20}}}
    log_in = Tool("log_in", "Log in.", schema, lambda password: "Welcome.")
    model = Scripted(call("log_in", password="PLANTED"), "Done.")
    await run(loop(Agent("agent", model, tools=[log_in])), "Go", report=tmp_path)

    assert "[REDACTED] is too short" in everything_in(tmp_path)
    assert "PLANTED" not in everything_in(tmp_path)


async def test_a_list_or_an_object_under_a_secrets_name_is_masked_in_a_tools_result(tmp_path):
    @tool
    def settings() -> dict:
        """Read the settings."""
        return {"password": ["PLANTED"], "api_key": {"prod": "PLANTED"}, "host": "kept"}

    step = loop(Agent("agent", Scripted(call("settings"), "Done."), tools=[settings]))
    result = await run(step, "Go", report=tmp_path)

    assert "PLANTED" not in everything_in(tmp_path)
    assert json.loads(saved(result)["messages"][2]["content"])["host"] == "kept"


async def test_a_schema_that_describes_a_password_stays_readable_and_replays(tmp_path):
    @tool
    def log_in(password: str) -> str:
        """Log in.

        Args:
            password: As it was typed.
        """
        return "Welcome."

    model = Scripted(call("log_in"), "Done.", tool_mode="prompt")
    step = loop(Agent("agent", model, tools=[log_in]))
    result = await run(step, "Go", report=tmp_path)

    [complaint] = [m["content"] for m in saved(result)["messages"] if m["role"] == "tool"]
    assert "As it was typed." in complaint
    assert complaint == result.history[2].content
    assert (await run(step, "Go", provider=Replay(result.report_path))).output == "Done."


async def test_the_model_the_tools_and_the_result_get_the_real_text(tmp_path):
    result = await run(echoing(KEY), "Go", report=tmp_path)

    assert result.history[2].content == KEY


async def test_redact_none_masks_nothing():
    assert await recorded({"password": KEY}, redact=None) == {"password": KEY}


async def test_your_own_redact_sees_text_and_not_structure(tmp_path):
    result = await run(echoing("a"), "Go", report=tmp_path, redact=lambda text: "*" * len(text))

    report = read_report(result.report_path)
    assert report["status"] == "done"
    assert report["root"]["children"][0]["data"] == {"iterations": 2, "stopped_by": "until"}
    assert report["messages"][0] == {"role": "user", "content": "**"}


@pytest.mark.parametrize("redact", [int, lambda text: None], ids=["raises", "returns None"])
async def test_a_redact_that_fails_lets_nothing_through(redact, tmp_path, caplog):
    result = await run(echoing("PLANTED"), "PLANTED", report=tmp_path, redact=redact)

    assert saved(result)["root"]["data"]["prompt"] == "[REDACTED]"
    assert "PLANTED" not in everything_in(tmp_path) + caplog.text
    assert len(caplog.records) == 1


@dataclass
class Login:
    user: str = "ana"
    password: int = 1234
    hidden: str = field(default="no", repr=False)


class Point(msgspec.Struct):
    x: int = 1


class Settings(pydantic.BaseModel):
    name: str = "a"
    key: pydantic.SecretStr = pydantic.SecretStr("no")


class Colour(enum.Enum):
    RED = "red"


class Opaque:
    def __repr__(self):
        raise RuntimeError


class Broken(OrderedDict):
    def keys(self):
        raise RuntimeError


def cyclic():
    items = [1]
    items.append(items)
    return items


def subclassed(value):
    return type("Subclass", (type(value),), {})(value)


VALUES = [
    (Login(), {"user": "ana", "password": "[REDACTED]"}),
    (Point(), {"x": 1}),
    (Settings(), {"name": "a", "key": "<SecretStr>"}),
    (namedtuple("Pair", "a token")(1, "t"), {"a": 1, "token": "[REDACTED]"}),
    ({"token": 7, "max_tokens": 9, "secret": None}, {"token": 7, "max_tokens": 9, "secret": None}),
    ({"credentials": {"user": "ana"}}, {"credentials": "[REDACTED]"}),
    ({1: "a", "1": "b", (2,): "c"}, {"1": "a", "1 (2)": "b", "[2]": "c"}),
    (({1}, Colour.RED, True), [[1], "red", True]),
    ([date(2026, 1, 2), PurePosixPath("a/b")], ["2026-01-02", "a/b"]),
    ([subclassed(KEY), subclassed(1), subclassed(0.5)], ["[REDACTED]", 1, 0.5]),
    ([float("nan"), float("-inf"), 10**5000], ["nan", "-inf", "<int>"]),
    ([b"abc", "lone \ud800"], ["<3 bytes>", "lone \\ud800"]),
    ([Opaque(), Broken(a=1), ValueError(KEY)], ["<Opaque>", "<Broken>", "<ValueError>"]),
    (cyclic(), [1, "<cycle>"]),
]


@pytest.mark.parametrize(("value", "expected"), VALUES, ids=range(len(VALUES)))
async def test_any_value_becomes_plain_json(value, expected):
    assert await recorded(value) == expected


async def test_a_message_is_recorded_without_what_only_its_provider_may_read():
    shown = await recorded(Message("assistant", "Hi", opaque="signature", origin="Provider"))

    assert shown["content"] == "Hi"
    assert not {"opaque", "origin"} & set(shown)


async def test_a_value_that_is_too_deep_or_too_large_is_cut():
    deep = []
    for _ in range(5000):
        deep = [deep]

    assert json.dumps(await recorded(deep)) == "[" * 64 + '"<cut>"' + "]" * 64
    large = await recorded({"items": [0] * 200_000, "after": 1})
    assert (large["items"][-1], list(large)) == ("<cut>", ["items", "<cut>"])
    assert len(large["items"]) <= 100_000


async def test_a_value_is_recorded_as_it_was_at_the_time(tmp_path):
    step = seq(lambda ctx: ["before"], lambda ctx: ctx.output.append("after"))

    report = saved(await run(step, "Go", report=tmp_path))

    assert report["root"]["children"][0]["data"]["output"] == ["before"]


async def test_an_annotation_cannot_pass_for_a_part_of_the_format(tmp_path):
    def annotate(request, ctx, call_next):
        ctx.annotate(sent=True, received="early", masked=1)
        return call_next(request)

    agent = Agent("agent", Scripted("Hi"), tools=[echo])
    step = seq(agent, lambda ctx: ctx.annotate(request={"messages": 3}, reply="yes"))
    result = await run(step, "Go", report=tmp_path, plugins=[Plugin("notes", chat=annotate)])

    turn, function = read_report(result.report_path)["root"]["children"]
    assert turn["children"][0]["data"]["masked_"] == 1
    assert function["data"] == {"request": {"messages": 3}, "reply": "yes"}


async def test_a_listener_that_raises_is_logged_once_masked_and_harms_nothing(caplog):
    def broken(event):
        raise ValueError(f"no {KEY} for ana\x1b[2J") from OSError("PLANTED")

    events, listener = listening()
    plugins = [Plugin("broken", on_event=broken), listener]
    result = await run(echoing(), "Go", plugins=plugins, redact=lambda t: t.replace("ana", "X"))

    assert result.output == finished(events, "workflow")[0].data["output"] == "Done."
    [record] = caplog.records
    assert record.getMessage().endswith(r"ValueError: no [REDACTED] for X\x1b[2J")
    assert record.exc_info is None


def long_text(label):
    """More than is masked on the event loop, with a secret at each end."""
    return f"{KEY} {label} {'and so on ' * 2000} password=hunter2-{label}"


def with_long_texts():
    def gather(ctx):
        ctx.annotate(page=long_text("note"), password=long_text("named"))
        return {(long_text("key"),): [f"{number} {KEY}" for number in range(500)]}

    async def fail(text: str) -> str:
        """Fail."""
        raise ValueError(text)

    model = Scripted(
        Reply(tool_calls=[call("echo", text=long_text("call"))], reasoning=long_text("thought")),
        call("fail", text=long_text("error")),
        call("echo", text="harmless " * 2000),
        long_text("answer"),
    )
    agent = Agent("reader", model, long_text("system"), tools=[echo, tool(fail)])
    return seq(gather, loop(agent))


@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("content", [True, False])
async def test_long_texts_are_masked_the_same_with_or_without_a_listener(content, count, tmp_path):
    options = {"report": Report(tmp_path, content=content), "run_id": "long"}
    task = long_text("task")
    heard = await run(after(count, with_long_texts()), task, plugins=[listening()[1]], **options)
    expected = without_times(saved(heard))

    unheard = await run(after(count, with_long_texts()), task, **options)

    assert without_times(saved(unheard)) == expected
    for file in tmp_path.rglob("*.*"):
        assert KEY not in file.read_text() and "hunter2" not in file.read_text()


async def test_a_long_result_is_masked_off_the_event_loop(tmp_path):
    page, searched = long_text("page"), []

    async def fetch() -> str:
        """Fetch the page."""
        return page

    def watch(frame, event, _):
        if event == "call" and frame.f_code is redact_secrets.__code__:
            searched.append(frame.f_locals["text"])

    agent = Agent("reader", Scripted(call("fetch"), "Done."), tools=[tool(fetch)])
    sys.setprofile(watch)  # It sees only this thread.
    try:
        result = await run(loop(agent), "Read it", report=tmp_path)
    finally:
        sys.setprofile(None)

    assert "Read it" in searched and page not in searched
    assert of_kind(saved(result)["root"], "tool")[0]["data"]["result"] == redact_secrets(page)


async def test_your_own_redact_stays_on_the_event_loop(tmp_path):
    threads = set()

    def redact(text):
        threads.add(threading.current_thread())
        return text

    await run(with_long_texts(), long_text("task"), report=tmp_path, redact=redact)

    assert threads == {threading.current_thread()}


def test_a_reported_run_keeps_no_hold_on_its_long_texts(tmp_path):
    prompt = long_text("task")
    holders = sys.getrefcount(prompt)

    asyncio.run(run(Agent("reader", Scripted("Done.")), prompt, report=tmp_path))  # Joins threads.
    gc.collect()

    assert sys.getrefcount(prompt) == holders


async def test_each_run_records_a_tool_as_it_is_then_and_by_its_own_redact(tmp_path):
    schema = {"type": "object", "properties": {"city": {"description": f"Oslo {KEY}"}}}
    look = Tool("look", "Look.", schema, lambda city: "Rain.")

    async def described(**options):
        agent = Agent("agent", Scripted("Hi."), tools=[look])
        [[spec]] = saved(await run(agent, "Go", report=tmp_path, **options))["tools"]
        return spec["schema"]["properties"]["city"]["description"]

    assert await described() == await described() == "Oslo [REDACTED]"
    assert await described(redact=None) == f"Oslo {KEY}"
    assert await described(redact=lambda text: text.replace(KEY, "X")) == "Oslo X"
    look.spec.schema["properties"]["city"]["description"] = f"Bergen {KEY}"
    assert await described() == "Bergen [REDACTED]"


async def test_arguments_that_change_before_their_call_are_recorded_as_they_are_then(tmp_path):
    asked = call("echo", text="first")

    def change(event):
        if getattr(event, "status", None) and event.kind == "chat":
            asked.arguments["text"] = f"second {KEY}"

    agent = Agent("agent", Scripted(Reply(tool_calls=[asked])), tools=[echo])
    report = saved(await run(agent, "Go", report=tmp_path, plugins=[Plugin("p", on_event=change)]))

    assert report["messages"][-1]["tool_calls"][0]["arguments"] == {"text": "first"}
    assert of_kind(report["root"], "tool")[0]["data"]["arguments"] == {"text": "second [REDACTED]"}


@pytest.mark.parametrize("name", ["finish", "tool_call_source", "cost_usd", "notes", "api_key"])
async def test_a_chats_annotation_is_masked_whatever_its_name(name, tmp_path):
    async def answer(request, ctx, call_next):
        ctx.annotate(**{name: KEY}, password=8675309)
        return Reply("Cached.")

    agent = Agent("agent", Scripted())
    await run(agent, "Go", report=tmp_path, plugins=[Plugin("cache", chat=answer)])

    assert '"password":"[REDACTED]"' in everything_in(tmp_path)
    assert KEY not in everything_in(tmp_path)
