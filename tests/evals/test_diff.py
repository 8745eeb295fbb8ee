import asyncio
import io
from contextlib import redirect_stdout

import pytest

from tests.browser import MARKUP, browser_page
from thena import Agent, App, Report, ReportError, ToolCall, loop, parallel, run, seq, tool
from thena.cli import main
from thena.evals import diff
from thena.testing import Replay, Scripted


@pytest.fixture
def record(tmp_path):
    async def record(step, content=True, **options):
        async with App(step, report=Report(tmp_path, content=content), **options) as app:
            return (await app.run("Go.")).report_path

    return record


def clerk(price=3, prompt="Help.", call_id="a1", extra=()):
    @tool
    def look_up(item: str) -> str:
        """Find a price."""
        return f"{item} costs {price}"

    asked = ToolCall(call_id, "look_up", {"item": "tea"})
    model = Scripted(asked, *extra, "Done.")
    return loop(Agent(name="clerk", provider=model, prompt=prompt, tools=[look_up]))


async def test_ids_and_times_do_not_count_and_a_replay_is_the_same_run(record):
    original = await record(clerk())
    found = diff(original, await record(clerk(call_id="b2")))
    assert (found.first, found.paths, bool(found)) == (None, [], False)
    assert diff(original, await record(clerk(), provider=Replay(original))).first is None


@pytest.mark.parametrize(
    ("edit", "end", "shown"),
    [
        ({"price": 4}, "1.0:clerk/tool0", "- tea costs 3\n  + tea costs 4"),
        ({"prompt": "Be brief."}, "1.0:clerk/chat1", "- system: Help.\n  + system: Be brief."),
        ({"extra": ["No.\x1b[2J"]}, "2.0:clerk/chat1", r"+ assistant: No.\x1b[2J"),
    ],
)
async def test_the_deepest_first_difference_is_found_and_printed(record, edit, end, shown):
    found = diff(await record(clerk()), await record(clerk(**edit)))
    assert found.first.endswith(end)
    assert shown in str(found)


async def test_a_step_that_was_put_in_or_taken_out_is_where_the_runs_part(record):
    def steps(*names):
        return seq(*(Agent(name, Scripted(f"I am {name}.")) for name in names))

    short, long = await record(steps("a", "c")), await record(steps("a", "b", "c"))
    assert (diff(short, long).first, diff(long, short).first) == ("seq/0:seq/1:c", "seq/0:seq/1:b")
    assert diff(short, await record(steps("a", "renamed"))).first == "seq/0:seq/1:c/chat1"


async def test_a_step_that_became_another_kind_is_where_the_runs_part(record):
    a, b = await record(seq(clerk())), await record(seq(lambda ctx: "Done."))
    assert diff(a, b).first == "seq/0:seq/0:loop"


async def test_the_order_in_which_nested_runs_start_does_not_count(record):
    def graph(*prompts):
        async def fan_out(ctx):
            await asyncio.gather(*(ctx.run(lambda ctx: "ok", prompt) for prompt in prompts))

        return fan_out

    original = await record(graph("x", "y"))
    assert diff(original, await record(graph("y", "x"))).first is None
    assert "only B has" in str(diff(original, await record(graph("y", "z", "x"))))


async def test_a_failure_comes_before_the_sibling_that_it_cancelled(record, tmp_path):
    def graph(fails):
        async def slow(ctx):
            await (asyncio.Event().wait() if fails else asyncio.sleep(0))

        async def risky(ctx):
            assert not fails

        return parallel(slow, risky)

    original = await record(graph(False))
    with pytest.raises(AssertionError):
        await run(graph(True), "Go.", run_id="failed", report=tmp_path)
    assert diff(original, tmp_path / "failed").first.endswith("1:risky")


async def test_a_report_without_content_is_compared_by_its_shape_and_says_so(record):
    found = diff(await record(clerk()), await record(clerk(price=4), content=False))
    assert found.first is None
    assert "text was not compared" in str(found)


async def test_text_stays_text_in_the_page_and_in_a_notebook(record, tmp_path):
    found = diff(await record(clerk()), await record(clerk(price="<img src=x>")))
    page = found.write_html(tmp_path / "new" / "diff.html").read_text(encoding="utf-8")
    for html in (page, found._repr_html_()):
        assert "<mark>&lt;img src=x&gt;</mark>" in html
        assert "<img" not in html
    assert '<details open><summary id="first" autofocus><b>tool0</b>' in page


@pytest.mark.real
@pytest.mark.parametrize("width", [375, 1280])
async def test_the_page_opens_where_the_runs_first_part(record, tmp_path, chromium, width):
    a, b = [await record(seq(*[lambda ctx: "Same."] * 60, clerk(price))) for price in (3, MARKUP)]
    address = diff(a, b).write_html(tmp_path / "diff.html").as_uri()
    async with browser_page(chromium, address, viewport={"width": width, "height": 700}) as page:
        from playwright.async_api import expect

        await expect(page.locator("#first ~ .fields .green mark").first).to_be_in_viewport(
            timeout=20_000
        )
        assert "tool0" in await page.locator("#first").inner_text()
        assert await page.evaluate("document.documentElement.scrollWidth") <= width


async def test_the_command_fails_on_a_difference(record, tmp_path, capsys):
    a, b = str(await record(clerk())), str(await record(clerk(price=4)))
    assert main(["diff", a, a]) == 0
    assert main(["diff", a, b, "--html", str(tmp_path / "diff.html")]) == 1
    assert "first part at" in capsys.readouterr().out
    assert (tmp_path / "diff.html").exists()


def test_a_run_that_was_not_recorded_is_refused():
    with pytest.raises(ReportError, match="only if it was recorded"):
        diff(None, None)


async def test_the_command_prints_any_reply_in_any_encoding(record):
    a, b = [str(await record(clerk(price))) for price in (3, "3 €")]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as shown:
        assert main(["diff", a, b]) == 1
    assert rb"+ tea costs 3 \u20ac" in shown.buffer.getvalue()
