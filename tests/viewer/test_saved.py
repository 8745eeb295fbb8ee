import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from tests.recording.runs import RECORD_1
from thena import run
from thena.viewer.loopback import listen, serving, url_of
from thena.viewer.saved import SavedReports


@asynccontextmanager
async def viewing(folder):
    """A function that gets a path, as it is written, from a server of `folder`."""
    with listen(0, option="") as listener:
        async with (
            serving(listener, SavedReports(folder).routes()),
            aiohttp.ClientSession() as client,
        ):

            async def get(path, **headers):
                address = URL(url_of(listener) + path, encoded=True)
                async with client.get(address, headers=headers) as response:
                    return response.status, await response.text()

            yield get


async def record(folder, run_id, prompt="Go."):
    return (await run(lambda ctx: None, prompt, report=folder, run_id=run_id)).report_path


async def test_the_list_follows_the_reports_that_are_in_the_folder_now(tmp_path):
    removed = await record(tmp_path, "removed")
    await record(tmp_path, "kept")
    async with viewing(tmp_path) as get:
        assert "removed/report.html" in (await get(""))[1]

        removed.unlink()
        await record(tmp_path, "added")

        _, page = await get("index.html")
    assert [n for n in ("added", "kept", "removed") if f"{n}/report" in page] == ["added", "kept"]


async def test_a_page_is_made_from_the_json_and_not_from_the_saved_html(tmp_path):
    path = await record(tmp_path, "one", "The prompt.")
    path.with_name("report.html").write_text("Something else.")

    async with viewing(tmp_path) as get:
        assert "The prompt." in (await get("one/report.html"))[1]


async def test_the_folder_of_one_run_shows_that_run(tmp_path):
    path = await record(tmp_path, "one", "The prompt.")

    async with viewing(path.parent) as get:
        assert 'id="report">{' in (await get(""))[1]


async def test_an_unfinished_run_is_listed_and_shown_as_its_record_grows(tmp_path):
    lines = RECORD_1.read_bytes().splitlines(keepends=True)
    (tmp_path / "one").mkdir()
    async with viewing(tmp_path) as get:
        for count, chats in ((3, 0), (len(lines) - 1, 6)):
            (tmp_path / "one" / RECORD_1.name).write_bytes(b"".join(lines[:count]))

            _, index = await get("")
            assert '"status":"unfinished"' in index and f'"chat_calls":{chats}' in index
        assert "Approved." in (await get("one/report.html"))[1]


@pytest.mark.parametrize(
    ("content", "cause"), [('{"version": 1, "ro', "damaged"), (json.dumps({"version": 99}), "99")]
)
async def test_an_unreadable_report_says_why_and_leaves_the_others_listed(tmp_path, content, cause):
    await record(tmp_path, "good")
    (await record(tmp_path, "bad")).write_text(content)

    async with viewing(tmp_path) as get:
        status, text = await get("bad/report.html")
        _, page = await get("")

    assert status == 422
    assert cause in text.replace(str(tmp_path), "")
    assert "good/report.html" in page
    assert '"status":"unreadable"' in page


async def test_nothing_but_the_reports_inside_the_folder_is_served(tmp_path):
    outside = await record(tmp_path, "outside")
    folder = tmp_path / "served"
    await record(folder, "one")
    (folder / "notes.txt").write_text("Private.")
    (folder / "link").symlink_to(outside.parent)
    (folder / "linked").mkdir()
    (folder / "linked" / RECORD_1.name).symlink_to(RECORD_1)
    paths = ["notes.txt", "link/report.html", "..%2Foutside/report.html", "%00/report.html"]
    paths.append("linked/report.html")

    async with viewing(folder) as get:
        assert [(await get(path))[0] for path in paths] == [404] * len(paths)
        assert "link/report.html" not in (await get(""))[1]
        assert (await get("one/report.html", Host="example.test"))[0] == 403
