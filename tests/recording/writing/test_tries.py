"""A chat whose plugin calls the model more than once."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from structlog import get_logger
from structlog.testing import capture_logs

from tests.browser import browser_page, rows, shows
from tests.recording.runs import KEY, TOKENS, everything_in, finished, listening, of_kind, saved
from thena import (
    Agent,
    App,
    ContextOverflowError,
    Fallback,
    Message,
    Plugin,
    ProviderError,
    ReplayError,
    Reply,
    Report,
    ReportError,
    run,
)
from thena.testing import Replay, Scripted
from thena.viewer import viewer


def asking(request, text):
    return replace(request, messages=(Message("user", text),))


async def improve(request, ctx, call_next):
    draft = await call_next(request)
    return await call_next(asking(request, f"Improve: {draft.content}"))


async def shorten(request, ctx, call_next):
    try:
        return await call_next(request)
    except ContextOverflowError:
        return await call_next(asking(request, "Short"))


async def both(request, ctx, call_next):
    replies = await asyncio.gather(*(call_next(asking(request, text)) for text in ("a", "b")))
    return Reply("+".join(reply.content for reply in replies))


async def slow_echo(request):
    for _ in range(5 if request.messages[0].content == "a" else 1):
        await asyncio.sleep(0)
    return request.messages[0].content


def writer(*replies):
    return Agent("writer", Scripted(*replies), "Write well.")


async def test_every_try_is_in_the_report_and_the_event_masked(tmp_path):
    events, listener = listening()
    plugins = [Plugin("improve", chat=improve), listener]
    result = await run(writer(f"Draft {KEY}", "Final"), "Go", plugins=plugins, report=tmp_path)

    first, second = finished(events, "chat")[0].data["plugin_tries"]
    assert first["request"]["messages"][0]["content"] == "Write well."
    assert (first["reply"]["content"], second["reply"]["content"]) == ("Draft [REDACTED]", "Final")
    report = saved(result)
    first, _ = of_kind(report["root"], "chat")[0]["data"]["plugin_tries"]
    assert report["messages"][first["reply"]]["content"] == "Draft [REDACTED]"
    assert KEY not in everything_in(tmp_path)


async def test_tries_stay_out_of_what_has_no_content(tmp_path):
    options = {"report": Report(tmp_path, content=False), "log": get_logger()}
    with capture_logs() as logs:
        await run(writer("PLANTED", "B"), "Go", plugins=[Plugin("p", chat=improve)], **options)

    assert logs
    assert "PLANTED" not in everything_in(tmp_path) + repr(logs)


@pytest.mark.parametrize(
    ("chat", "model", "output"),
    [
        (improve, Scripted(Reply("Draft", usage=TOKENS), Reply("Final", usage=TOKENS)), "Final"),
        (shorten, Scripted(ContextOverflowError("too long"), "Fits"), "Fits"),
        (both, Scripted(slow_echo, slow_echo), "a+b"),
    ],
)
async def test_tries_replay_in_order_in_every_run(chat, model, output, tmp_path):
    agent, plugins = Agent("writer", model), [Plugin("tries", chat=chat)]
    recorded = await run(agent, "Go", plugins=plugins, report=tmp_path)

    async with App(agent, plugins=plugins, provider=Replay(recorded.report_path)) as app:
        results = await app.map(["Go"] * 2)

    assert [(one.output, one.usage) for one in results] == [(output, recorded.usage)] * 2


async def test_a_failed_member_of_a_fallback_is_no_try(tmp_path):
    model = Fallback(Scripted(*[ProviderError("down")] * 2), Scripted("Draft", "Final"))
    agent, plugins = Agent("writer", model), [Plugin("improve", chat=improve)]
    recorded = await run(agent, "Go", plugins=plugins, report=tmp_path)

    replayed = await run(agent, "Go", plugins=plugins, provider=Replay(recorded.report_path))

    assert replayed.output == "Final"


async def test_a_try_more_than_was_recorded_is_refused(tmp_path):
    async def thrice(request, ctx, call_next):
        await improve(request, ctx, call_next)
        return await call_next(request)

    recorded = await run(
        writer("A", "B"), "Go", plugins=[Plugin("p", chat=improve)], report=tmp_path
    )
    replay = Replay(recorded.report_path)

    with pytest.raises(ReplayError, match="more than the 2 times"):
        await run(writer(), "Go", plugins=[Plugin("p", chat=thrice)], provider=replay)


async def test_a_try_that_refers_to_nothing_makes_a_report_damaged(tmp_path):
    result = await run(writer("A", "B"), "Go", plugins=[Plugin("p", chat=improve)], report=tmp_path)
    report = saved(result)
    of_kind(report["root"], "chat")[0]["data"]["plugin_tries"][0]["reply"] = 99
    result.report_path.write_text(json.dumps(report))

    with pytest.raises(ReportError, match="damaged"):
        Replay(result.report_path)


@pytest.mark.real
async def test_the_page_and_the_viewer_show_each_try(chromium, tmp_path):
    urls = []
    plugins = [Plugin("shorten", chat=shorten), viewer(0, on_ready=urls.append)]
    agent = writer(ContextOverflowError("too long"), "Fits")
    async with App(agent, plugins=plugins, report=tmp_path) as app:
        await app.run("Go", run_id="one")
        for address in ((tmp_path / "one" / "report.html").as_uri(), f"{urls[0]}runs/one/"):
            async with browser_page(chromium, address) as page:
                await rows(page, "chat").click()
                await page.get_by_text("Try 1 of 2").click()
                for text in ("ContextOverflowError: too long", "Write well."):
                    await shows(page.get_by_role("complementary"), text)
