"""In each browser: a page says why a run ended, where, and what it lacks of the run."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.browser import IN_BROWSERS, rows, selected, shows
from tests.durable.stores import ListStore
from tests.recording.runs import KEY, VERSION_1, everything_in
from thena import (
    Agent,
    App,
    Budget,
    BudgetExceededError,
    ProviderError,
    Reply,
    Run,
    RunClaimedError,
    each,
    loop,
    run,
    seq,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.recording.display.html import render_report
from thena.testing import Scripted, call

pytestmark = IN_BROWSERS


@tool
def flaky() -> str:
    """Fail."""
    raise OSError("An old error.")


@tool(approval=True)
def refund() -> str:
    """Pay it back."""
    return "Paid."


def clerk(*replies, **options):
    return loop(Agent("clerk", Scripted(*replies), tools=[flaky, refund]), **options)


def address(folder, run_id="one"):
    return (folder / run_id / "report.html").as_uri()


def as_of_version_1(folder):
    """The page of the same report, without the keys that the first reports lacked."""
    older = json.loads(
        (folder / "one" / "report.json").read_bytes(),
        object_hook=lambda one: {
            k: v for k, v in one.items() if k not in ("failed_at", "traceback")
        },
    )
    (folder / "older.html").write_bytes(render_report(json.dumps(older).encode()))
    return (folder / "older.html").as_uri()


async def test_a_banner_gives_the_reason_and_the_step_and_not_an_old_error(visit, tmp_path):
    async def after_an_error(run_id, *replies, **options):
        step = clerk(call("flaky"), *replies, max_iterations=3)
        async with App(step, report=tmp_path, checkpoints=ListStore()) as app:
            runs.append(app.start("Go.", run_id=run_id, **options))
            with suppress(BudgetExceededError, asyncio.CancelledError):
                await runs[-1]

    def interrupting(how):
        return lambda request: how(runs[-1]) or asyncio.Event().wait()

    runs = []
    await after_an_error("budget", budget=Budget(max_chat_calls=1))
    await after_an_error("raise", call("flaky"), budget=Budget(max_tool_calls=1, mode="raise"))
    await after_an_error("cancelled", interrupting(Run.cancel))
    await after_an_error("stopped", interrupting(Run.stop))
    await after_an_error("paused", call("refund"))
    await after_an_error("exhausted", call("flaky"), call("flaky"))
    await after_an_error("done", "Fine.")
    for finish in ("length", "refusal"):
        step = seq(clerk(call("flaky"), "Fine."), Agent("a", Scripted(Reply("No", finish=finish))))
        await run(step, "Go.", report=tmp_path, run_id=finish, checkpoints=ListStore())

    async with visit(address(tmp_path, "done")) as page:
        await shows(page.get_by_role("complementary"), "Fine.")
        assert not await page.get_by_role("alert").is_visible()
        for run_id, reason, step in [
            ("budget", "Over budget It reached its budget's max_chat_calls", "2.0:clerk/chat1"),
            ("raise", "Over budget It reached its budget's max_tool_calls", "2.0:clerk/tool0"),
            ("cancelled", "Cancelled", "2.0:clerk/chat1"),
            ("stopped", "Stopped", "2.0:clerk/chat1"),
            ("paused", "Paused It waits for a decision: refund", "2.0:clerk/tool0"),
            ("exhausted", "max_iterations after 3 iterations", "0:loop"),
            ("length", "The token limit cut a reply off", "1:a/chat1"),
            ("refusal", "The model refused", "1:a/chat1"),
        ]:
            await page.goto(address(tmp_path, run_id))
            await shows(page.get_by_role("alert"), reason)
            await selected(page, step)


async def test_of_two_steps_with_one_error_text_it_opens_the_one_that_ended_it(visit, tmp_path):
    def check(ctx):
        raise ValueError("The same words.")

    async def retry(ctx):
        with suppress(ValueError):
            await ctx.run(check, "Go.")
        raise ValueError("The same words.")

    recovered = each(lambda ctx: [1], check, on_error=lambda ctx, error: None)
    for run_id, last in [("one", check), ("two", retry)]:
        with pytest.raises(ValueError, match="same"):
            await run(seq(recovered, last), "Go.", report=tmp_path, run_id=run_id)

    async with visit(address(tmp_path)) as page:
        await shows(page.get_by_role("alert"), "Failed ValueError: The same words.")
        await selected(page, "1:check")
        await page.goto(as_of_version_1(tmp_path))
        await selected(page, "1:check")
        await page.goto(address(tmp_path, "two"))
        await selected(page, "1:retry")
        await page.keyboard.press("Home")
        await page.get_by_role("button", name="At retry").click()
        await selected(page, "1:retry")


KILLED = """
import asyncio, os, signal, sys
from tests.recording.display.test_endings import refunding
die = lambda request: os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(refunding(sys.argv[1], die).resume("one", decisions={sys.argv[2]: True}))
"""


def refunding(folder, *replies):
    store = SqliteCheckpoints(Path(folder, "runs.db"), lease_seconds=0.5)
    return App(clerk(*replies), report=folder, checkpoints=store)


@pytest.fixture(scope="module")
def refunded(tmp_path_factory):
    """The folder of a run that paused, was approved and killed, failed, and was resumed again."""
    folder = tmp_path_factory.mktemp("refunded")

    async def live():
        async with refunding(folder, call("refund")) as app:
            [waiting] = (await app.run("Refund me.", run_id="one")).pending
        command = [sys.executable, "-c", KILLED, folder, waiting.id]
        assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -signal.SIGKILL
        async with refunding(folder, ProviderError("An outage."), "Refunded.") as app:
            while True:
                with suppress(RunClaimedError, ProviderError):
                    return await app.resume("one")
                await asyncio.sleep(0.02)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(live())
    return folder


async def test_a_refund_is_paid_after_a_kill_and_the_failed_try_is_kept(visit, refunded):
    async with visit(address(refunded)) as page:
        await rows(page, "tool").click()
        await shows(page.get_by_role("complementary"), "Paid.")
        await shows(rows(page, "tool"), "approved")
        assert "paused" not in await page.get_by_role("tree").inner_text()
        await rows(page, "chat").last.click()
        for text in ("Refunded.", "tried again", "ProviderError: An outage."):
            await shows(page.get_by_role("complementary"), text)
        assert not await page.get_by_role("note").is_visible()


async def test_a_report_that_lacks_a_part_of_its_run_says_so(visit, tmp_path):
    step, store = clerk(call("refund"), call("refund"), "Refunded."), ListStore()
    async with App(step, checkpoints=store) as app:
        result = await app.run("Go.", run_id="one", report=tmp_path / "gap")
        for folder in ("late", "gap"):
            decisions = {result.pending[0].id: True}
            result = await app.resume("one", decisions=decisions, report=tmp_path / folder)

    async with visit(address(tmp_path / "late")) as page:
        await shows(page.get_by_role("note"), "only a part of this run")
        await page.goto(address(tmp_path / "gap"))
        await shows(page.get_by_role("note"), "only a part of this run")
        assert "paused" not in await page.get_by_role("tree").inner_text()


async def test_a_fork_tells_what_it_inherited(visit, tmp_path):
    first, second = Agent("first", Scripted("A.")), Agent("second", Scripted("B.", "C."))
    store = SqliteCheckpoints(tmp_path / "runs.db")
    async with App(seq(first, second), checkpoints=store, report=tmp_path) as app:
        result = await app.run("Go.", run_id="one")
        path = json.loads(result.report_path.read_bytes())["root"]["children"][1]["path"]
        fork = await app.fork("one", at=path)

    async with visit(address(tmp_path, fork.run_id)) as page:
        await shows(page.get_by_role("note"), "a fork of one")
        await shows(rows(page, "agent").first, "inherited")
        assert "tried again" not in await page.get_by_role("tree").inner_text()


async def test_a_denied_call_is_no_failure(visit, tmp_path):
    async with App(
        clerk(call("refund"), "Sorry."), report=tmp_path, checkpoints=ListStore()
    ) as app:
        paused = await app.run("Go.", run_id="one")
        await app.resume("one", decisions={paused.pending[0].id: "Too much."})

    async with visit(address(tmp_path)) as page:
        detail = page.get_by_role("complementary")
        await rows(page, "tool").click()
        for text in ("Denied. The tool was not run.", "Too much."):
            await shows(detail, text)
        await rows(page, "chat").last.click()
        await shows(detail.locator("article .tag"), "denied")
        assert not {"error", "failed"} & set((await page.locator("body").inner_text()).split())


async def test_a_step_or_a_tool_that_raised_has_a_masked_traceback(visit, tmp_path):
    def connect(password):
        raise ConnectionError(f"Refused {KEY}")

    def load(ctx):
        connect(password="hunter2")

    step = seq(loop(Agent("clerk", Scripted(call("flaky"), "Fine."), tools=[flaky])), load)
    with pytest.raises(ConnectionError):
        await run(step, "Go.", report=tmp_path, run_id="one")
    assert [text for text in ("hunter2", KEY) if text in everything_in(tmp_path)] == []

    async with visit(address(tmp_path)) as page:
        detail = page.get_by_role("complementary")
        for text in ("in load", 'connect(password="[REDACTED]")', "in connect"):
            await shows(detail, text)
        await rows(page, "tool").click()
        await shows(detail, "in flaky")


async def test_a_report_of_version_1_opens_with_its_cost_as_a_lower_bound(visit, tmp_path):
    (tmp_path / "report.html").write_bytes(render_report(VERSION_1.read_bytes()))

    async with visit((tmp_path / "report.html").as_uri()) as page:
        await shows(page.locator(".summary"), "≥ $0.0038")
        await rows(page, "chat").last.click()
        for text in ("Approved.", "no price"):
            await shows(page.get_by_role("complementary"), text)
        assert not await page.get_by_role("note").is_visible()
