import asyncio
from base64 import b64decode
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest

from tests.browser import MARKUP, browser_page, shows
from tests.chat.serving import chatting, ends, keys, press, send
from thena import Agent, Image, Pricing, ProviderError, Reply, Usage, ask, loop, seq, tool
from thena.testing import Scripted, call

pytestmark = pytest.mark.real

MARKDOWN = f"""\
# Owls

They are **quiet**, *wise* and `nocturnal`. 2 * 3 * 4 is snake_case_name.

1. Barn owl
   - white
2. Snowy owl

| Owl | Wings |
| --- | --- |
| Barn | 90 cm |

> Who?

```python
print("<b>hoot</b>")
```

[Safe](https://example.com/a_(b)) [unsafe](javascript:window.ran=1) ![Far](https://example.com/x.png)
{MARKUP}
"""


@tool
def look_up(name: str) -> str:
    """Find an owl."""
    return MARKUP


@tool(approval=True)
def refund(amount: int, note: str | None = None, urgent: bool = False) -> str:
    """Pay an amount back."""
    return f"Paid {amount}, {note!r}, {urgent}."


@tool(external=True)
def ask_user(question: str) -> str:
    """Ask the user."""


@dataclass
class Review:
    stars: int
    comment: str = "None given"


def desk(model):
    return loop(Agent("clerk", model, tools=[look_up, refund, ask_user]))


async def test_markdown_is_drawn_and_markup_stays_text(chromium, tmp_path):
    usage = Usage(input_tokens=1000, output_tokens=200)
    replies = call("look_up", name=MARKUP), Reply(MARKDOWN, usage=usage), "> " * 5000 + "[*" * 5000
    model = Scripted(*replies, pricing=Pricing(10, 50))
    async with chatting(desk(model), tmp_path) as url, browser_page(chromium, url) as page:
        await send(page, MARKUP)
        await ends(page, "done")
        await page.locator(".call summary").click()
        await shows(page.locator(".call .result"), MARKUP)

        drawn = {
            "h2": ["Owls"],
            "strong": ["quiet"],
            "em": ["wise"],
            "code": ["nocturnal", 'print("<b>hoot</b>")'],
            "ol ul li": ["white"],
            "td": ["Barn", "90 cm"],
            "blockquote": ["Who?"],
            "a": ["Safe", "Far"],
        }
        for selector, texts in drawn.items():
            assert await page.locator(f".answer {selector}").all_text_contents() == texts
        assert await page.locator("body img, body script").count() == 0
        await shows(page.locator("main > header"), "1.2K tokens · at least $0.02")

        async with page.expect_popup() as report:
            await page.get_by_role("link", name="Report").click()
        await shows(await report.value, "look_up")
        await send(page, "Nest")
        await ends(page, "done", 2)


async def test_pending_calls_are_decided_after_a_reload(chromium, tmp_path):
    calls = [
        call("refund", amount=500, note="To \u202eAda"),
        call("refund", amount=7),
        call("ask_user", question="Who?"),
    ]
    model = Scripted(calls, "Settled.")
    graph = seq(desk(model), ask("Close it?", output=bool), lambda ctx: f"Closed: {ctx.output}")
    async with chatting(graph, tmp_path) as url, browser_page(chromium, url) as page:
        await send(page, "Pay")
        await ends(page, "paused")
        await page.reload()
        edited, denied, asked = (page.locator(".pending").nth(at) for at in range(3))
        await shows(edited, "To \\u{202e}Ada")
        await press(edited, "Edit")
        await edited.get_by_label("note").clear()
        await edited.get_by_label("urgent").select_option("true")
        await edited.get_by_label("amount").fill("all")
        await press(edited, "Approve")
        await shows(edited.get_by_role("alert"), "amount takes a number")
        await press(denied, "Deny")
        await denied.get_by_role("textbox").fill("Too little.")
        await asked.get_by_role("textbox").fill("Ada")

        for amount in ("0.5", str(2**60 + 1)):
            await edited.get_by_label("amount").fill(amount)
            await press(edited, "Approve")
            await press(denied, "Deny")
            await press(asked, "Answer")
            if amount == "0.5":
                await shows(page.get_by_role("alert"), "does not fit")
        await press(page, "Yes")
        await ends(page, "done")
        await shows(page, "Closed: True")
        assert await page.locator(".call .tag").all_text_contents() == ["done", "denied", "done"]

    paid, refused, answered = (message.content for message in model.requests[-1].messages[-3:])
    assert paid.startswith(f"Paid {2**60 + 1}, None, True.")
    assert ("Too little." in refused, answered) == (True, "Ada")


async def test_the_keyboard_is_enough_and_the_page_outlasts_its_server(chromium, tmp_path):
    model = Scripted(call("refund", amount=500), "Settled.")
    graph = seq(desk(model), ask("How was it?", output=Review), lambda ctx: repr(ctx.output))
    async with browser_page(chromium, "about:blank") as page:
        async with chatting(graph, tmp_path) as url:
            await page.goto(url)
            await page.keyboard.type("Pay\n")
            await page.locator(".pending:focus").wait_for()
        await keys(page, "Enter", "Tab", "Enter")  # The first is stray, and the second approves.
        await shows(page.get_by_role("alert"), "does not answer")

        async with chatting(graph, tmp_path, port=urlsplit(url).port):
            await page.get_by_role("alert").wait_for(state="hidden")
            await keys(
                page, "Tab", "Tab", "Enter", "Escape", "Tab", "Tab", "Enter", "ControlOrMeta+a"
            )
            await page.keyboard.type("5\n")
            await page.locator("[aria-label=stars]:focus").wait_for()
            await page.keyboard.type("4\n")
            await shows(page, "Review(stars=4, comment='None given')")

            await keys(page, "Control+Shift+O")
            await shows(page, "Send a message to start")
            await keys(page, "Shift+Tab", "Shift+Tab", "Enter")
            await ends(page, "done")

    assert model.requests[-1].messages[-1].content.startswith("Paid 5, None, False.")


async def test_a_run_that_was_stopped_failed_or_was_cut_says_so(chromium, tmp_path):
    async def write_and_wait(request):
        request.on_text("Once **upon** a")
        await asyncio.Event().wait()

    model = Scripted(write_and_wait, ProviderError("Down."), Reply("Half", finish="length"))
    async with chatting(desk(model), tmp_path) as url, browser_page(chromium, url) as page:
        await page.get_by_label("Message", exact=True).fill("A story")
        await page.keyboard.press("Enter")
        await shows(page.locator(".answer strong"), "upon")
        await press(page, "Stop")
        await shows(page, "was stopped")
        await shows(page.locator(".unfinished"), "upon")
        await send(page, "Again")
        await shows(page, "failed with ProviderError")
        await send(page, "Once more")
        await shows(page, "cut the answer off")


async def test_a_file_is_sent_and_a_refused_one_gives_the_draft_back(chromium, tmp_path):
    model = Scripted("On Friday.")
    async with chatting(desk(model), tmp_path) as url, browser_page(chromium, url) as page:

        async def attach(name):
            (tmp_path / name).write_text("We ship on Friday.")
            await page.locator("input[type=file]").set_input_files(tmp_path / name)
            await shows(page.locator(".files"), name)

        await attach("plan.pdf")
        await send(page, "When?")
        await shows(page.get_by_role("alert"), "can't be read")
        await press(page, "Remove plan.pdf")
        await attach("PLAN")
        await press(page, "Send")
        await ends(page, "done")
        await shows(page.locator(".prompt"), "PLAN")

    prompt = model.requests[0].messages[-1]
    assert (prompt.content, [file.text for file in prompt.files]) == (
        "When?",
        ["We ship on Friday."],
    )


async def test_a_live_turn_shows_a_tools_picture_and_outlasts_heartbeats(
    chromium, tmp_path, monkeypatch
):
    monkeypatch.setattr("thena.integrations.front_ends.exchange.HEARTBEAT_SECONDS", 0.005)
    dot = Image.from_bytes(b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="))
    far, is_seen = Image.from_url("https://example.com/far.png"), asyncio.Event()
    draw = tool(lambda: ["Drawn.", dot, far], name="draw", description="Draw a chart.")

    async def answer(request):
        await is_seen.wait()
        return "There it is."

    graph = loop(Agent("clerk", Scripted(call("draw"), answer), tools=[draw]))
    async with chatting(graph, tmp_path) as url, browser_page(chromium, url) as page:
        await page.get_by_label("Message", exact=True).fill("A chart")
        await page.keyboard.press("Enter")
        await shows(page.locator(".call summary"), "done")
        await page.locator(".call summary").click()
        await shows(page.locator(".call"), far.url)
        sources = await page.locator(".call img").evaluate_all("all => all.map(one => one.src)")
        assert [source[:15] for source in sources] == ["data:image/gif;"]
        is_seen.set()
        await ends(page, "done")
        await shows(page, "There it is.")
