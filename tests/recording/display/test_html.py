import json
from html.parser import HTMLParser

from tests.browser import MARKUP
from thena import Agent, loop, run, tool
from thena.testing import Scripted, call


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text)


@tool
def fetch() -> str:
    """Fetch a page."""
    return f"<!--<script> {MARKUP} \u2028 é"


async def report_page(folder, turns):
    agent = Agent("reader", Scripted(*[call("fetch")] * turns, "Done."), tools=[fetch])
    result = await run(loop(agent, max_iterations=None), "Read.", report=folder)
    return result.report_path.with_name("report.html")


async def test_the_page_holds_the_whole_report_and_none_of_it_is_markup(tmp_path):
    path = await report_page(tmp_path, 1)

    page = Page(path.read_text(encoding="utf-8"))

    assert json.loads(page.texts[-1]) == json.loads(path.with_name("report.json").read_bytes())
    assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["script", "script"]


async def test_the_page_names_no_other_file_and_its_policy_allows_none(tmp_path):
    page = Page((await report_page(tmp_path, 1)).read_text(encoding="utf-8"))

    attributes = [attributes for _, attributes in page.tags]
    [policy] = [each["content"] for each in attributes if "http-equiv" in each]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert "connect-src" not in policy
    assert {each.get("src") or each.get("href") for each in attributes} == {None, "data:,"}


async def test_the_page_grows_in_step_with_the_run(tmp_path):
    empty, short, long = [(await report_page(tmp_path, n)).stat().st_size for n in (0, 20, 200)]

    assert 9 < (long - empty) / (short - empty) < 11
