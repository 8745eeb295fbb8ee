"""The live viewer in each browser."""

import asyncio

import pytest

from tests.browser import IN_BROWSERS, MARKUP, rows, shows
from tests.durable.stores import ListStore
from tests.recording.runs import KEY
from thena import (
    Agent,
    App,
    File,
    Image,
    Pricing,
    Provider,
    ProviderError,
    Reply,
    Usage,
    loop,
    run,
    seq,
    tool,
)
from thena.testing import Scripted, call
from thena.viewer import viewer

pytestmark = IN_BROWSERS


async def test_a_run_and_its_nodes_appear_while_it_goes_on(visit):
    release = asyncio.Event()

    @tool
    async def fetch() -> str:
        """Fetch a page."""
        await release.wait()
        return MARKUP

    step = loop(Agent("reader", Scripted(call("fetch"), "Read it."), "Be brief.", tools=[fetch]))
    urls = []
    plugin = viewer(0, on_ready=urls.append)
    async with (
        plugin.lifespan(),
        App(step, plugins=[plugin]) as app,
        visit(urls[0]) as page,
    ):
        detail = page.get_by_role("complementary")
        await shows(page, "No runs yet.")
        running = app.start("Read the page.")
        await page.get_by_role("link", name="running").click()
        await rows(page, "tool").click()
        assert await rows(page, "chat").count() == 1

        release.set()
        await running
        await shows(detail, MARKUP)
        await rows(page, "chat").nth(1).click()
        await shows(page.locator(".summary"), "done")
        said = await detail.locator("article > .text").all_inner_texts()
        assert said == ["Read it.", "Be brief.", "Read the page.", MARKUP]


async def test_media_that_several_messages_hold_are_shown_and_found_in_each(visit):
    notes, picture = File.from_bytes(b"Needle", name="notes.md"), Image.from_bytes(b"GIF89a")
    fetch = tool(lambda: [notes, picture], name="fetch", description="Fetch them.")
    step, urls = loop(Agent("reader", Scripted(call("fetch"), "Read."), tools=[fetch])), []

    async with App(step, plugins=[viewer(0, on_ready=urls.append)]) as app:
        await app.run([picture, notes], run_id="one")
        async with visit(f"{urls[0]}runs/one/") as page:
            detail = page.get_by_role("complementary")
            await rows(page, "chat").nth(1).click()
            await shows(detail, "File: notes.md")
            assert await detail.get_by_text("File: notes.md").count() == 2
            assert await detail.locator("img").count() == 2
            await page.get_by_role("searchbox").fill("needle")
            await shows(detail.locator("mark"), "Needle")


async def test_a_page_keeps_its_run_when_the_viewer_stops(visit):
    urls = []
    app = App(Agent("greeter", Scripted("Hello.")), plugins=[viewer(0, on_ready=urls.append)])
    await app.run("Hi", run_id="one")

    async with app, visit(f"{urls[0]}runs/one/") as page:
        await shows(page, "live")
        await app.aclose()
        await shows(page, "disconnected")
        await rows(page, "chat").click()
        await shows(page.get_by_role("complementary"), "Hello.")


@tool(approval=True)
def refund() -> str:
    """Pay it back."""
    return "Paid."


def clerk(*replies):
    return loop(Agent("clerk", Scripted(*replies), tools=[refund]))


class Dictated(Provider):
    """Streams the pieces that are put in its queue, until a `None`."""

    model = "dictated"

    def __init__(self):
        self.pieces = asyncio.Queue()

    async def chat(self, request):
        text = ""
        while piece := await self.pieces.get():
            request.on_text(piece)
            text += piece
        return Reply(text)


async def test_a_call_in_flight_shows_its_request_its_text_and_the_current_numbers(visit):
    paid = Scripted(Reply("Planned.", usage=Usage(input_tokens=1_000_000)), pricing=Pricing(2, 2))
    model, urls = Dictated(), []
    step = seq(Agent("planner", paid), Agent("writer", model, f"Write well, with {KEY}."))
    plugin = viewer(0, on_ready=urls.append)

    async with plugin.lifespan(), App(step, plugins=[plugin]) as app, visit(urls[0]) as page:
        detail = page.get_by_role("complementary")
        running = app.start("Go.")
        await shows(page.get_by_role("link", name="running"), "$2.00")
        await page.get_by_role("link").click()
        await shows(detail, "Write well, with [REDACTED].")
        await shows(page.locator(".figures"), "Model calls2")

        model.pieces.put_nowait(f"Once upon {KEY[:12]}")
        await shows(detail, "Once upon")
        await shows(rows(page, "chat").last, "Once upon")
        assert KEY[:5] not in await page.locator("body").inner_text()
        model.pieces.put_nowait(f"{KEY[12:]} a time ")
        await shows(detail, "Once upon [REDACTED] a time")
        model.pieces.put_nowait(None)
        await running
        await shows(page.locator(".summary"), "done")


async def test_a_waiting_run_stays_while_many_end_and_goes_on_with_its_failed_try(visit):
    step, urls = clerk(call("refund"), ProviderError("An outage."), "Refunded."), []
    plugin = viewer(0, on_ready=urls.append, max_runs=3)

    async with App(step, plugins=[plugin], checkpoints=ListStore()) as app:
        paused = await app.run("Go.", run_id="one")
        for number in range(20):
            await run(lambda ctx: None, "Go.", plugins=[plugin], run_id=f"other{number}")
        async with visit(urls[0]) as page:
            await shows(page, "3 runs")
            await page.get_by_role("link", name="paused").click()
            await shows(page.get_by_role("alert"), "waits for a decision: refund")

            with pytest.raises(ProviderError):
                await app.resume("one", decisions={paused.pending[0].id: True})
            await shows(page.get_by_role("alert"), "An outage.")
            await app.resume("one")
            await shows(page.locator(".summary"), "done")
            await shows(rows(page, "tool"), "approved")
            await rows(page, "chat").last.click()
            await shows(page.get_by_role("complementary"), "An outage.")
            assert not await page.get_by_role("note").is_visible()


async def test_a_run_that_the_viewer_has_only_a_part_of_says_so(visit):
    step, store, urls = clerk(call("refund"), "Refunded."), ListStore(), []
    plugin = viewer(0, on_ready=urls.append, max_bytes=10_000)
    async with App(step, checkpoints=store) as elsewhere:
        paused = await elsewhere.run("Go.", run_id="late")

    async with App(step, checkpoints=store, plugins=[plugin]) as app:
        await app.resume("late", decisions={paused.pending[0].id: True})
        async with visit(f"{urls[0]}runs/late/") as page:
            await shows(page.get_by_role("note"), "only a part of this run")

            long = loop(lambda ctx: "Again.", until=lambda ctx: False, max_iterations=200)
            await run(long, "Go.", plugins=[plugin], run_id="long")
            await page.goto(f"{urls[0]}runs/long/")
            await shows(page.get_by_role("note"), "later steps are not shown")
            await shows(page.get_by_role("alert"), "Exhausted")
            await shows(rows(page, "loop"), "unrecorded")
