"""report.html and index.html in a browser."""

import asyncio
from contextlib import suppress

import pytest

from tests.browser import IN_BROWSERS, MARKUP, PHONE, is_firefox, rows, shows
from thena import Agent, File, Image, Report, each, loop, parallel, run, seq, tool
from thena.recording.writing.index import add_to_index
from thena.testing import Scripted, call

pytestmark = IN_BROWSERS

PIXEL = Image.from_bytes(b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;")


@tool
def echo(text: str) -> str:
    """Say it back."""
    return f"Echo: {text}"


def speaker(*replies, **options):
    return Agent("speaker", Scripted(*replies, **options), "Be brief.", tools=[echo])


async def recorded(folder, step, prompt="Go.", *, content=True):
    """The address of the run's page."""
    with suppress(ZeroDivisionError):
        await run(step, prompt, report=Report(folder, content=content), run_id="one")
    return (folder / "one" / "report.html").as_uri()


async def test_a_chat_shows_what_was_sent_and_received(visit, tmp_path):
    written = '<tool_call>{"name": "echo", "arguments": {"text": "ping"}}</tool_call>'
    address = await recorded(tmp_path, loop(speaker(written, "All done.", tool_mode="prompt")))

    async with visit(address) as page:
        detail = page.get_by_role("complementary")
        await shows(rows(page, "loop"), "stopped by until")
        await shows(rows(page, "chat").first, "rescued")
        await rows(page, "chat").first.click()
        await shows(detail, written)
        await rows(page, "chat").last.click()
        for text in ("All done.", "Say it back.", "Echo: ping"):
            await shows(detail, text)


async def test_markup_stays_text_and_only_embedded_images_are_shown(visit, tmp_path):
    step = loop(speaker([call("echo", text=MARKUP), call(MARKUP)], f"\x1b[31m{MARKUP}"))
    prompt = [MARKUP, PIXEL, Image.from_url("http://127.0.0.1/cat.png")]

    async with visit(await recorded(tmp_path, step, prompt)) as page:
        detail = page.get_by_role("complementary")
        for row in await page.get_by_role("treeitem").all():
            await row.click()
        for text in (f"Echo: {MARKUP}", "\\u001b[31m", "Image: http://127.0.0.1/cat.png"):
            await shows(detail, text)
        await page.wait_for_function("() => document.images[0].naturalWidth === 1")
        assert await page.locator("img").count() == 1

        await page.get_by_role("link", name="runs").click()
        await shows(page.get_by_role("main"), MARKUP)


async def test_a_document_is_shown_as_text_or_saved_and_never_opened(visit, tmp_path):
    pdf = File.from_bytes(b"%PDF-1.7 \xff\x00", name="plan.pdf")
    html = File.from_bytes(f"Needle {MARKUP}".encode(), name="page.html")
    prompt = [pdf, html, File.from_url("http://127.0.0.1/a.pdf")]

    async with visit(await recorded(tmp_path, speaker("Hi."), prompt)) as page:
        detail = page.get_by_role("complementary")
        await rows(page, "chat").click()
        await shows(detail, "File: http://127.0.0.1/a.pdf")
        await detail.get_by_text("File: page.html").click()
        await shows(detail, f"Needle {MARKUP}")
        if is_firefox(page):
            return
        async with page.expect_download() as started:
            await detail.get_by_role("button", name="Download").click()
        download = await started.value
        assert download.suggested_filename == "plan.pdf"
        assert (await download.path()).read_bytes() == pdf.data


async def test_parallel_branches_overlap_and_the_next_step_follows_them(visit, tmp_path):
    async def rest(ctx):
        await asyncio.sleep(0.05)

    address = await recorded(tmp_path, seq(parallel(rest, rest), rest))

    async with visit(address) as page:
        bars = await rows(page, "function").locator(".bar").all()
        first, second, after = [await bar.bounding_box() for bar in bars]
    assert first["x"] <= second["x"] < first["x"] + first["width"]
    assert after["x"] >= second["x"] + second["width"] - 1


async def test_a_failure_among_ten_thousand_items_is_open(visit, tmp_path):
    def divide(ctx):
        return 1 / (9_990 - ctx.item)

    address = await recorded(tmp_path, each(lambda ctx: range(10_000), loop(divide, until=bool)))

    async with visit(address) as page:
        await shows(page.get_by_role("complementary"), "ZeroDivisionError")
        await shows(page.get_by_role("treeitem", selected=True), "divide")
        assert await page.get_by_role("treeitem").count() < 200


async def test_search_keeps_the_steps_where_a_text_first_appears(visit, tmp_path):
    step = loop(speaker(call("echo", text="hay"), call("echo", text="Needle (1)"), "A.", "B."))

    async with visit(await recorded(tmp_path, step)) as page:
        await page.keyboard.type("/echo: needle (")
        await shows(page, "3 found")  # The tool, its agent's output, and the next request.
        await shows(page.get_by_role("complementary").locator("mark"), "Echo: Needle (")
        assert (await rows(page, "tool").count(), await rows(page, "chat").count()) == (1, 1)


async def test_a_long_conversation_opens_on_request(visit, tmp_path):
    calls = [call("echo", text=f"<{number}>") for number in range(30)]
    step = loop(speaker(*calls, "word " * 1000 + "The end."), max_iterations=None)

    async with visit(await recorded(tmp_path, step)) as page:
        detail = page.get_by_role("complementary")
        for key in ("End", "ArrowRight", "ArrowDown"):
            await page.keyboard.press(key)
        await detail.get_by_role("button", name="48 more messages").click()
        await detail.get_by_role("button", name="Show all").click()
        await shows(detail, "The end.")
        assert await detail.get_by_role("article").count() == 63


async def test_the_tree_folds_and_zooms_and_an_address_keeps_its_step(visit, tmp_path):
    async def rest(ctx):
        await asyncio.sleep(0.2)

    async with visit(await recorded(tmp_path, seq(rest, speaker("Hi.")))) as page:
        await rows(page, "chat").click()
        await page.reload()
        await shows(page.get_by_role("complementary"), "Be brief.")

        await page.get_by_role("button", name="Zoom").click()
        bar, lane = [await rows(page, "chat").locator(c).bounding_box() for c in (".bar", ".lane")]
        assert bar["width"] == pytest.approx(lane["width"], abs=1)

        await page.get_by_role("button", name="Fold").click()
        assert await rows(page, "chat").count() == 0


async def test_a_number_too_long_for_a_float_keeps_its_digits(visit, tmp_path):
    address = await recorded(tmp_path, lambda ctx: {"id": 2**63 + 1})

    async with visit(address) as page:
        await shows(page.get_by_role("complementary"), str(2**63 + 1))


async def test_a_phone_shows_the_details_over_the_tree(visit, tmp_path):
    address = await recorded(tmp_path, speaker("x" * 500), "y" * 500)

    async with visit(address, **PHONE) as page:
        detail = page.get_by_role("complementary")
        assert not await detail.is_visible()
        await rows(page, "chat").click()
        await shows(detail, "Be brief.")
        assert await page.evaluate("document.documentElement.scrollWidth") == 375
        await page.get_by_role("button", name="Close").click()
        await detail.wait_for(state="hidden")


async def test_the_theme_follows_the_system_until_it_is_switched(visit, tmp_path):
    colour = "getComputedStyle(document.body).backgroundColor"

    async with visit(await recorded(tmp_path, speaker("Hi."))) as page:
        light = await page.evaluate(colour)
        if is_firefox(page):
            return
        await page.emulate_media(color_scheme="dark")
        assert await page.evaluate(colour) != light
        await page.get_by_role("button", name="Switch theme").click()
        assert await page.evaluate(colour) == light


async def test_a_report_without_content_says_so(visit, tmp_path):
    address = await recorded(tmp_path, speaker("Hi."), content=False)

    async with visit(address) as page:
        await rows(page, "chat").click()
        await shows(page, "written without content")


async def test_a_page_that_was_cut_short_says_so(visit, tmp_path):
    address = await recorded(tmp_path, speaker("Hi."))
    path = tmp_path / "one" / "report.html"
    path.write_bytes(path.read_bytes()[:-100])

    async with visit(address) as page:
        await shows(page, "This report is damaged")


async def test_the_index_lists_each_run_once_newest_first_past_any_damage(visit, tmp_path):
    index = tmp_path / "index.html"
    for number in range(10_000):
        old = {"run_id": f"old{number}", "status": "done", "started_at": "2020-01-01T00:00:00Z"}
        add_to_index(tmp_path, old | {"root": {"name": "old", "data": {}}})
    for run_id, prompt in [("a", "Replaced."), ("b", "Second."), ("a", "Third.")]:
        await run(speaker("Hi."), prompt, report=tmp_path, run_id=run_id)
        with index.open("ab") as damage:
            damage.write(b'\n<a href="x" data-run=\'{"run\'>\n\xff<!--\n<a href="x" data-r')

    async with visit(index.as_uri()) as page:
        await shows(page, "10,002 runs")
        runs = page.get_by_role("link")
        assert (await runs.locator("p").all_inner_texts())[:2] == ["Third.", "Second."]
        await page.get_by_role("searchbox").fill("second")
        await runs.click()
        await shows(page.get_by_role("complementary"), "Second.")
