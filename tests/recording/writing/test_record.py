"""The record of a run that has not ended: killed, still going, or taken over."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.browser import MARKUP, browser_page, rows, shows
from tests.durable.stores import ListStore
from tests.recording.runs import (
    KEY,
    RECORD_1,
    echo,
    echoing,
    everything_in,
    listed,
    of_kind,
    saved,
    sent,
)
from thena import (
    Agent,
    App,
    Image,
    ProviderError,
    Report,
    RunClaimedError,
    loop,
    run,
    seq,
)
from thena.checkpoints import SqliteCheckpoints
from thena.recording.reading import read_report
from thena.recording.writing import threads
from thena.testing import Replay, Scripted, call

CHILD = """
import asyncio, os, signal, sys, time
from tests.recording.writing.test_record import dying
from thena import App
from thena.checkpoints import SqliteCheckpoints

folder, ending = sys.argv[1:]
ends = {"waits": lambda: time.sleep(300), "dies": lambda: os.kill(os.getpid(), signal.SIGKILL)}
store = SqliteCheckpoints(f"{folder}/runs.db", lease_seconds=0.1) if ending == "dies" else None
app = App(dying(ends[ending]), report=folder, checkpoints=store)
asyncio.run(app.run("Go", run_id="one"))
"""


def dying(end):
    """Two tool turns, a step that calls `end`, and an answer."""

    def fragile(ctx):
        end()

    return seq(echoing("first", "second"), fragile, Agent("closer", Scripted("Closed.")))


@contextmanager
def child(folder, ending):
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", CHILD, folder, ending], cwd=root) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(holds):
    """No event tells of a change to a file."""
    while True:
        with suppress(FileNotFoundError):
            if holds():
                return
        time.sleep(0.005)


def page_holds(folder, text):
    wait_until(lambda: text in (folder / "one" / "report.html").read_text("utf-8"))
    wait_until(lambda: listed(folder))


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(threads, "_TICK_SECONDS", 0.02)


def statuses(node):
    return [one["status"] for one in (*node.get("earlier_tries", ()), node)]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_killed_while_it_blocks_the_loop_leaves_its_record(how, tmp_path):
    with child(tmp_path, "waits") as process:
        page_holds(tmp_path, '"name":"fragile"')
        process.send_signal(how)
        assert process.wait() == -how

    report = read_report(tmp_path / "one")
    assert (report["status"], listed(tmp_path)) == ("unfinished", {"one": "unfinished"})
    assert [node["status"] for node in report["root"]["children"]] == ["ok", "unfinished"]
    assert (report["usage"]["chat_calls"], report["usage"]["tool_calls"]) == (3, 2)
    last = sent(report, of_kind(report["root"], "chat")[-1])
    assert [message["content"] for message in last] == ["Echo.", "Go", "", "first", "", "second"]


async def resume_once_free(app):
    while True:
        with suppress(RunClaimedError):
            return await app.resume("one")
        await asyncio.sleep(0.01)


async def test_a_durable_run_killed_at_once_resumes_to_one_report_that_replays(tmp_path):
    with child(tmp_path, "dies") as process:
        assert process.wait() == -signal.SIGKILL
    step, store = dying(lambda: None), SqliteCheckpoints(tmp_path / "runs.db")

    async with App(step, report=tmp_path, checkpoints=store) as app:
        result = await resume_once_free(app)

    report = saved(result)
    assert sorted(os.listdir(tmp_path / "one")) == ["report.html", "report.json"]
    assert listed(tmp_path) == {"one": "done"}
    assert statuses(report["root"]) == ["unfinished", "ok"]
    assert [statuses(chat) for chat in of_kind(report["root"], "chat")] == [["ok"]] * 4
    replayed = await run(step, "Go", provider=Replay(tmp_path / "one"))
    assert (replayed.output, replayed.history) == ("Closed.", result.history)


async def test_the_record_is_never_behind_the_checkpoint(tmp_path):
    seen = []

    class Watched(ListStore):
        async def append(self, run_id, owner, entry, **options):
            for word in ("alpha", "beta"):
                if word.encode() in entry:
                    seen.append(word in json.dumps(read_report(tmp_path / run_id)))
            await super().append(run_id, owner, entry, **options)

    await run(echoing("alpha", "beta"), "Go", report=tmp_path, checkpoints=Watched())

    assert len(seen) >= 2 and all(seen)


async def test_an_unfinished_record_reads_as_the_report_will(tmp_path):
    early = {}

    def look(ctx):
        page_holds(tmp_path, '"name":"look"')
        early.update(read_report(tmp_path / "one" / "report.json"))

    prompt = ["Go", Image.from_bytes(b"GIF89a")]
    late = saved(await run(seq(echoing("a", "b"), look), prompt, report=tmp_path, run_id="one"))

    assert early["root"]["children"][0] == late["root"]["children"][0]
    for key in ("messages", "tools", "images", "started_at"):
        assert early[key] == late[key]
    assert sorted(os.listdir(tmp_path / "one")) == ["report.html", "report.json"]


@pytest.mark.parametrize(("content", "hidden"), [(True, KEY), (False, "PRIVATE")])
async def test_a_record_hides_what_its_report_hides(content, hidden, tmp_path):
    def look(ctx):
        page_holds(tmp_path, '"name":"look"')
        return everything_in(tmp_path)

    long = f"PRIVATE {KEY} {'and so on ' * 2000}"
    model = Scripted([call("echo", text=long), call(f"PRIVATE {KEY}")], long)
    step = seq(loop(Agent("agent", model, long, tools=[echo])), look)
    result = await run(step, long, report=Report(tmp_path, content=content), run_id="one")

    assert '"name":"echo"' in result.output
    assert hidden not in result.output


async def test_a_resumed_report_keeps_each_failed_try(tmp_path):
    model = Scripted(ProviderError("first outage"), ProviderError("second outage"), "Done.")
    step = Agent("agent", model, "Answer.")
    async with App(step, report=tmp_path, checkpoints=ListStore()) as app:
        with pytest.raises(ProviderError):
            await app.run("Go", run_id="one")
        with pytest.raises(ProviderError):
            await app.resume("one")
        report = saved(await app.resume("one"))

    [chat] = of_kind(report["root"], "chat")
    assert statuses(chat) == statuses(report["root"]) == ["error", "error", "ok"]
    errors = [one["error"] for one in chat["earlier_tries"]]
    assert errors == ["ProviderError: first outage", "ProviderError: second outage"]
    assert sent(report, chat["earlier_tries"][0]) == sent(report, chat)
    assert (report["status"], chat["error"]) == ("done", None)
    assert (await run(step, "Go", provider=Replay(tmp_path / "one"))).output == "Done."


async def test_a_resume_without_content_takes_it_out_of_the_earlier_tries(tmp_path):
    model = Scripted(*[ProviderError("PRIVATE")] * 2, "PRIVATE")
    async with App(Agent("agent", model), report=tmp_path, checkpoints=ListStore()) as app:
        for start in (lambda: app.run("PRIVATE", run_id="one"), lambda: app.resume("one")):
            with pytest.raises(ProviderError):
                await start()
        await app.resume("one", report=Report(tmp_path, content=False))

    assert "PRIVATE" not in everything_in(tmp_path / "one")


def in_another_loop(coroutine):
    """Blocks this loop meanwhile, as a frozen process is."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, coroutine).result()


async def take_over(step, folder):
    store = SqliteCheckpoints(folder / "runs.db")
    async with App(step, report=folder, checkpoints=store) as app:
        return await resume_once_free(app)


def files_of(folder):
    return {file: file.read_bytes() for file in (folder / "index.html", *folder.glob("one/*"))}


@pytest.mark.parametrize("frozen", ["in a step", "right after its claim"])
async def test_an_owner_that_was_frozen_changes_no_file_of_the_new_owners(frozen, tmp_path):
    left = {}

    def freeze(when):
        if when == frozen:
            in_another_loop(take_over(dying(lambda: None), tmp_path))
            left.update(files_of(tmp_path))

    class Freezing(SqliteCheckpoints):
        async def create(self, *arguments):
            await super().create(*arguments)
            freeze("right after its claim")

    step, store = (
        dying(lambda: freeze("in a step")),
        Freezing(tmp_path / "runs.db", lease_seconds=0.05),
    )
    with pytest.raises(RunClaimedError):
        await run(step, "Go", run_id="one", report=tmp_path, checkpoints=store)

    assert files_of(tmp_path) == left
    report = read_report(tmp_path / "one")
    assert (report["status"], len(of_kind(report["root"], "chat"))) == ("done", 4)


async def test_an_owner_that_wakes_while_the_new_one_runs_adds_nothing_to_its_record(tmp_path):
    taken, woken, left = threading.Event(), threading.Event(), {}

    def hold():
        page_holds(tmp_path, '"earlier":{')
        taken.set()
        woken.wait()

    def freeze():
        left["new"] = pool.submit(asyncio.run, take_over(dying(hold), tmp_path))
        taken.wait()
        raise ValueError("STALE")

    store = SqliteCheckpoints(tmp_path / "runs.db", lease_seconds=0.05)
    with ThreadPoolExecutor() as pool:
        try:
            with pytest.raises(ValueError):
                await run(dying(freeze), "Go", run_id="one", report=tmp_path, checkpoints=store)
            assert "STALE" not in everything_in(tmp_path / "one")
            assert read_report(tmp_path / "one")["status"] == "unfinished"
        finally:
            woken.set()

    assert saved(left["new"].result())["status"] == "done"


async def test_a_report_waits_for_no_thread_of_the_loops(tmp_path):
    release, running = threading.Event(), asyncio.get_running_loop()
    running.set_default_executor(ThreadPoolExecutor(1))
    busy = running.run_in_executor(None, release.wait)
    try:
        result = await asyncio.wait_for(run(echoing(), "Go", report=tmp_path), 30)
    finally:
        release.set()
        await busy

    assert saved(result)["status"] == "done"


@pytest.mark.parametrize("durable", [False, True])
async def test_a_folder_that_is_deleted_meanwhile_still_gets_the_report(durable, tmp_path):
    def prune():
        page_holds(tmp_path, '"name":"fragile"')
        (tmp_path / "one").rename(tmp_path / "pruned")

    store = ListStore() if durable else None
    result = await run(dying(prune), "Go", report=tmp_path, run_id="one", checkpoints=store)

    assert len(of_kind(saved(result)["root"], "chat")) == 4


async def test_a_step_that_changes_directory_leaves_no_record_behind(tmp_path, monkeypatch):
    def wander():
        page_holds(tmp_path / "report", '"name":"fragile"')
        os.chdir("report")

    monkeypatch.chdir(tmp_path)
    result = await run(dying(wander), "Go", report="report", run_id="one")

    assert saved(result) == read_report(tmp_path / "report" / "one")


async def test_a_new_run_replaces_the_record_of_a_killed_one_of_its_id(tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "one" / RECORD_1.name).write_bytes(RECORD_1.read_bytes())

    result = await run(echoing(), "Go", report=tmp_path, run_id="one")

    assert read_report(tmp_path / "one") == saved(result)


@pytest.mark.real
async def test_the_page_of_a_killed_run_shows_it_as_unfinished(chromium, tmp_path):
    with child(tmp_path, "waits"):
        page_holds(tmp_path, '"name":"fragile"')
    with (tmp_path / "one" / "report.html").open("a") as torn:
        torn.write('{"at_ms":9,"finished":{"run_id":"o')

    async with browser_page(chromium, (tmp_path / "index.html").as_uri()) as page:
        await page.get_by_role("link", name="unfinished").click()
        await shows(page, "This run has not ended")
        await shows(rows(page, "function"), "unfinished")
        await rows(page, "chat").nth(2).click()
        said = await page.locator("aside article > .text").all_inner_texts()
        assert said == ["Done.", "Echo.", "Go", "first", "second"]


@pytest.mark.real
async def test_the_page_of_a_resumed_run_shows_its_tries_before_and_after_it_ends(
    chromium, tmp_path
):
    async def look(status):
        async with browser_page(chromium, (tmp_path / "one" / "report.html").as_uri()) as page:
            await shows(page.locator(".summary"), status)
            await rows(page, "chat").nth(1).click()
            await shows(rows(page, "chat").nth(1), "tried again")
            await shows(page.get_by_role("complementary"), "ProviderError: outage")
            said = await page.locator("aside > section article > .text").all_inner_texts()
            assert said == ["Done.", "Echo.", "Go", MARKUP]
            assert await page.locator("aside > section img").count() == 1

    async def check(ctx):
        await asyncio.to_thread(page_holds, tmp_path, '"name":"check"')
        await look("unfinished")

    model = Scripted(call("echo", text=MARKUP), ProviderError("outage"), "Done.")
    step = seq(loop(Agent("agent", model, "Echo.", tools=[echo])), check)
    async with App(step, report=tmp_path, checkpoints=ListStore()) as app:
        with pytest.raises(ProviderError):
            await app.run(["Go", Image.from_bytes(b"GIF89a")], run_id="one")
        await app.resume("one")
    await look("done")
