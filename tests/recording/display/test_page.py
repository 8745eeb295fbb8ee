"""report.html and index.html in a browser."""

import asyncio
from contextlib import suppress

import pytest

from tests.browser import IN_BROWSERS, MARKUP, PHONE, is_firefox, rows, selected, shows
from thena import (
    Agent,
    File,
    Image,
    Pricing,
    Reply,
    Report,
    Usage,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.recording.writing.index import add_to_index
from thena.testing import Scripted, call

pytestmark = IN_BROWSERS

FITS = "document.documentElement.scrollWidth <= innerWidth"
ONCE = pytest.mark.parametrize("visit", ["chromium"], indirect=True)  # Firefox would add only time.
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


@ONCE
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
        async with page.expect_download() as started:
            await detail.get_by_role("button", name="Download").click()
        download = await started.value
        assert download.suggested_filename == "plan.pdf"
        assert (await download.path()).read_bytes() == pdf.data


@ONCE
async def test_parallel_branches_overlap_and_the_next_step_follows_them(visit, tmp_path):
    async def rest(ctx):
        await asyncio.sleep(0.05)

    address = await recorded(tmp_path, seq(parallel(rest, rest), rest))

    async with visit(address) as page:
        bars = await rows(page, "function").locator(".bar").all()
        first, second, after = [await bar.bounding_box() for bar in bars]
    assert first["x"] <= second["x"] < first["x"] + first["width"]
    assert after["x"] >= second["x"] + second["width"] - 1


@ONCE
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


@ONCE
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
        await shows(rows(page, "chat"), "xxx")
        assert (await rows(page, "chat").bounding_box())["height"] >= 44
        await rows(page, "chat").click()
        await shows(detail, "Be brief.")
        assert await page.evaluate(FITS)
        await page.reload()
        await shows(detail, "Be brief.")
        await page.get_by_role("button", name="Close").click()
        await detail.wait_for(state="hidden")


async def test_the_theme_follows_the_system_until_it_is_switched_and_then_stays(visit, tmp_path):
    colour = "getComputedStyle(document.body).backgroundColor"

    async with visit(await recorded(tmp_path, speaker("Hi."))) as page:
        light = await page.evaluate(colour)
        if not is_firefox(page):
            await page.emulate_media(color_scheme="dark")
            assert await page.evaluate(colour) != light
            await page.emulate_media(color_scheme="light")
        await page.get_by_role("button", name="Switch theme").click()
        await page.reload()
        assert await page.evaluate(colour) != light
        await page.get_by_role("link", name="runs").click()
        await shows(page, "1 run")
        assert await page.evaluate(colour) != light


@ONCE
async def test_a_report_without_content_says_so(visit, tmp_path):
    address = await recorded(tmp_path, speaker("Hi."), content=False)

    async with visit(address) as page:
        await rows(page, "chat").click()
        await shows(page, "written without content")


@ONCE
async def test_a_page_that_was_cut_short_says_so(visit, tmp_path):
    address = await recorded(tmp_path, speaker("Hi."))
    path = tmp_path / "one" / "report.html"
    path.write_bytes(path.read_bytes()[:-100])

    async with visit(address) as page:
        await shows(page, "This report is damaged")


@ONCE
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


def listing(folder, count):
    """An index in which every third run failed, and a higher number is older and costlier."""
    for number in range(count):
        error = None if number % 3 else f"OSError: Disk {number} is full."
        entry = {
            "run_id": f"run{number}",
            "status": "failed" if error else "done",
            "started_at": f"{2020 - number}-01-01T00:00:00Z",
            "usage": {"cost_usd": number + 0.5},
            "root": {"name": "old", "error": error, "data": {}},
        }
        add_to_index(folder, entry)
    return (folder / "index.html").as_uri()


async def test_the_index_sorts_filters_and_shows_errors_and_costs_on_a_phone_too(visit, tmp_path):
    index = listing(tmp_path, 6)
    await recorded(tmp_path, lambda ctx: 1 / 0)

    async with visit(index) as page:
        ids = page.get_by_role("link").locator("code")
        await shows(page.get_by_role("link").first, "ZeroDivisionError: division by zero")
        await page.get_by_role("button", name="Cost").click()
        assert (await ids.all_inner_texts())[:2] == ["run5", "run4"]
        await page.get_by_label("Status").select_option("failed")
        assert await ids.all_inner_texts() == ["run3", "run0", "one"]

        await page.set_viewport_size(PHONE["viewport"])
        await page.get_by_label("Sort by").select_option("Newest")
        assert await ids.all_inner_texts() == ["one", "run0", "run3"]
        await page.get_by_role("searchbox").fill("disk 3")
        await shows(page.get_by_role("link"), "$3.50")
        assert await page.evaluate(FITS)


async def test_the_index_is_as_it_was_left_on_the_way_back(visit, tmp_path):
    await run(speaker("Hi."), "Go.", report=tmp_path, run_id="run302")
    index = listing(tmp_path, 400)

    async with visit(index) as page:
        await page.get_by_role("searchbox").fill("old")
        await page.get_by_label("Status").select_option("done")
        await page.get_by_label("Sort by").select_option("cost")
        await page.get_by_label("Sort by").select_option("newest")
        await page.get_by_role("button", name="Show more").click()
        link = page.locator("a[href^=run302]")
        await link.scroll_into_view_if_needed()
        scrolled, left = await page.evaluate("scrollY"), await page.locator("main").inner_text()
        for back in ("history.back()", "document.querySelector('a').click()"):
            await link.click()
            await shows(page.locator(".summary"), "speaker")
            await page.evaluate(f"setTimeout(() => {back})")
            await shows(page, "266 runs")
            assert await page.locator("main").inner_text() == left
            assert await page.get_by_role("searchbox").input_value() == "old"
            assert await page.evaluate("scrollY") == pytest.approx(scrolled, abs=2)


async def test_a_search_reaches_every_match_and_marks_it_in_the_tree(visit, tmp_path):
    def write(ctx):
        return "plum " + "hay " * 2000 + "plum and plum"

    @tool
    def pick(plum_count: int) -> str:
        """Pick some."""
        return "Picked."

    picker = Agent("picker", Scripted(call("pick", plum_count=2)), tools=[pick])
    step = seq(write, loop(picker, until=lambda ctx: True), lambda ctx: "End.")

    async with visit(await recorded(tmp_path, step)) as page:
        detail = page.get_by_role("complementary")
        await page.keyboard.type("/PLUM")
        await shows(rows(page, "tool").locator("mark"), "plum")
        for number in (1, 2, 3):
            await shows(detail, f"{number} of 3")
            await selected(page, "0:write")
            box = await detail.locator("mark.current").bounding_box()
            assert 0 < box["y"] < page.viewport_size["height"]
            await page.keyboard.press("Enter")
        await selected(page, "picker/chat1")


async def test_the_address_follows_the_step_however_it_is_selected(visit, tmp_path):
    address = await recorded(tmp_path, loop(speaker(call("echo", text="a&b #1"), "Hi.")))

    async with visit(address) as page:
        await page.keyboard.press("End")
        by_key = await page.evaluate("location.href")
        await page.get_by_role("searchbox").fill("echo: a&b")
        by_search = await page.evaluate("location.href")
        await page.goto("about:blank")
        await page.goto(by_search)
        await selected(page, "1.0:speaker")
        await page.evaluate("address => { location.href = address }", by_key)
        await selected(page, "2.0:speaker/chat1")
        await page.evaluate("location.hash = 'path=nowhere'")
        await shows(page.get_by_role("note"), "no step at nowhere")


async def test_a_cost_is_a_lower_bound_if_a_reply_had_no_price(visit, tmp_path):
    reply = Reply("ok", usage=Usage(input_tokens=1_000_000))
    await run(speaker(reply), "Go.", report=tmp_path, run_id="unpriced")
    address = await recorded(tmp_path, seq(speaker(reply, pricing=Pricing(2, 2)), speaker(reply)))

    async with visit((tmp_path / "index.html").as_uri()) as page:
        await shows(page, "≥ $2.00")
        await shows(page.get_by_role("link", name="unpriced"), "no price")
        await page.goto(address)
        await shows(page.locator(".summary"), "≥ $2.00")
        await rows(page, "chat").first.click()
        await page.get_by_text("$2.00", exact=True).wait_for()


async def test_model_calls_are_numbered_and_an_image_is_enlarged(visit, tmp_path):
    step = loop(speaker(call("echo", text="a"), "Hi."))

    async with visit(await recorded(tmp_path, step, ["Look.", PIXEL])) as page:
        names = await rows(page, "chat").locator(".name").all_inner_texts()
        assert names == ["#1 scripted", "#2 scripted"]
        await rows(page, "chat").last.click()
        await page.get_by_title("Enlarge").click()
        assert (await page.get_by_role("dialog").locator("img").bounding_box())["width"] > 1000
        await page.keyboard.press("Escape")
        await page.get_by_role("dialog").wait_for(state="hidden")
