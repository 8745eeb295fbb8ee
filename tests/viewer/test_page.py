"""The live viewer in a browser."""

import asyncio

import pytest

from tests.browser import MARKUP, browser_page, rows, shows
from thena import Agent, App, File, Image, loop, tool
from thena.testing import Scripted, call
from thena.viewer import viewer

pytestmark = pytest.mark.real


async def test_a_run_and_its_nodes_appear_while_it_goes_on(chromium):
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
        browser_page(chromium, urls[0]) as page,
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


async def test_media_that_several_messages_hold_are_shown_and_found_in_each(chromium):
    notes, picture = File.from_bytes(b"Needle", name="notes.md"), Image.from_bytes(b"GIF89a")
    fetch = tool(lambda: [notes, picture], name="fetch", description="Fetch them.")
    step, urls = loop(Agent("reader", Scripted(call("fetch"), "Read."), tools=[fetch])), []

    async with App(step, plugins=[viewer(0, on_ready=urls.append)]) as app:
        await app.run([picture, notes], run_id="one")
        async with browser_page(chromium, f"{urls[0]}runs/one/") as page:
            detail = page.get_by_role("complementary")
            await rows(page, "chat").nth(1).click()
            await shows(detail, "File: notes.md")
            assert await detail.get_by_text("File: notes.md").count() == 2
            assert await detail.locator("img").count() == 2
            await page.get_by_role("searchbox").fill("needle")
            await shows(detail.locator("mark"), "Needle")


async def test_a_page_keeps_its_run_when_the_viewer_stops(chromium):
    urls = []
    app = App(Agent("greeter", Scripted("Hello.")), plugins=[viewer(0, on_ready=urls.append)])
    await app.run("Hi", run_id="one")

    async with app, browser_page(chromium, f"{urls[0]}runs/one/") as page:
        await shows(page, "live")
        await app.aclose()
        await shows(page, "disconnected")
        await rows(page, "chat").click()
        await shows(page.get_by_role("complementary"), "Hello.")
