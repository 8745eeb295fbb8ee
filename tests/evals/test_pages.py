import re
import shutil
from html import escape
from urllib.parse import unquote

import pytest

from tests.browser import MARKUP, browser_page, shows
from tests.evals.graded import answering, graded
from thena.evals import Case, compare, evaluate


def links(page):
    return [unquote(link) for link in re.findall(r'<a href="([^"#]+)', page.read_text())]


async def test_an_evaluations_page_lists_the_worst_first_and_links_each_run(tmp_path):
    await graded({"good": 1, "poor": 0, "broken": "nan"}, repeats=2, report=tmp_path / "a")
    page = (tmp_path / "a").rename(tmp_path / "moved") / "evaluation.html"
    assert re.findall(r'name">(\w+)', page.read_text()) == ["broken", "poor", "good"]
    assert "a score is a finite number" in page.read_text()
    assert len({link for link in links(page) if (page.parent / link).is_file()}) == 6


async def test_a_comparisons_page_has_regressions_first_and_links_that_work(tmp_path):
    before = await graded({"up": 0, "same": 1, "down": 1, "old": 1}, report=tmp_path / "a #1?")
    after = await graded({"up": 1, "same": 1, "down": 0}, report=tmp_path / "b é")
    compare(before, after, report=tmp_path / "pages")
    page = tmp_path / "pages/comparison.html"
    assert re.findall(r'name">(\w+)', page.read_text()) == ["down", "up"]
    assert escape("Cases only before: 'old'") in page.read_text()
    assert [(page.parent / link).is_file() for link in links(page)] == [True] * 8


async def test_a_comparison_needs_no_runs(tmp_path):
    before = await graded([1, 1], report=tmp_path / "a")
    after = await graded([0, 0], report=tmp_path / "b")
    lost, damaged = (tmp_path / "a/runs" / case.trials[0].run_id for case in before.cases)
    shutil.rmtree(lost)
    (damaged / "report.json").write_text("{")
    compare(before, after, report=tmp_path)
    page = (tmp_path / "comparison.html").read_text()
    assert "The runs were not kept" in page and escape("A report can't be read") in page


@pytest.mark.real
async def test_case_text_stays_text_and_the_pages_fit_a_phone(chromium, tmp_path):
    def picky(result, case):
        if result.text != MARKUP:
            raise ValueError(MARKUP)
        return True

    cases = [Case(f"{MARKUP}\ud800 {'x' * 300}", MARKUP, name=f"{MARKUP}!")]
    for side, reply in (("a", MARKUP), ("b", MARKUP * 2)):
        agent = answering(lambda prompt, reply=reply: reply)
        await evaluate(agent, cases, {MARKUP: picky}, report=tmp_path / side)
    compare(tmp_path / "a", tmp_path / "b", report=tmp_path)
    phone = {"width": 375, "height": 700}
    async with browser_page(chromium, "about:blank", viewport=phone) as page:
        for file in ("comparison.html", "b/evaluation.html"):
            await page.goto((tmp_path / file).as_uri())
            for text in (f"{MARKUP}!", f"Expected: {MARKUP}", f"ValueError: {MARKUP}"):
                await shows(page, text)
            assert await page.locator("img, script").count() == 0
            widths = "[...document.querySelectorAll('html, .panel')].map(e => e.scrollWidth)"
            assert max(await page.evaluate(widths)) <= phone["width"]
        await page.get_by_role("link", name="Run ").click()
        await page.wait_for_url("**/report.html*")
