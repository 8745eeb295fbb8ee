import subprocess
import sys

import pytest

from tests.browser import MARKUP
from tests.recording.runs import entries
from thena import Agent, ReportError, run
from thena.recording.writing.index import add_to_index
from thena.testing import Scripted

WRITER = """
import sys
from pathlib import Path
from thena.recording.writing.index import add_to_index

print(flush=True)
input()
for number in range(300):
    run_id, root = f"{sys.argv[2]}{number}", {"name": "job", "data": {}}
    add_to_index(Path(sys.argv[1]), {"run_id": run_id, "status": "done", "root": root})
"""


def document(run_id):
    return {"run_id": run_id, "status": "done", "root": {"name": "job", "data": {}}}


async def test_a_run_is_listed_with_a_link_to_its_report(tmp_path):
    await run(Agent("greeter", Scripted("Hello.")), "Hi", report=tmp_path, run_id="first")

    [entry] = entries(tmp_path)
    assert (entry["name"], entry["status"], entry["text"]) == ("greeter", "done", "Hi")
    assert entry["chat_calls"] == 1
    assert '<a href="first/report.html"' in (tmp_path / "index.html").read_text(encoding="utf-8")


async def test_a_prompt_stays_text(tmp_path):
    await run(Agent("greeter", Scripted("Hello.")), f"'>\n{MARKUP}", report=tmp_path)

    assert entries(tmp_path)[0]["text"] == f"'>\n{MARKUP}"
    assert b"<script>window" not in (tmp_path / "index.html").read_bytes()


def test_a_run_only_appends_its_own_line(tmp_path):
    add_to_index(tmp_path, document("first"))
    before = (tmp_path / "index.html").read_bytes()

    add_to_index(tmp_path, document("second"))

    after = (tmp_path / "index.html").read_bytes()
    assert after.startswith(before)
    assert after.removeprefix(before).count(b"\n") == 1


def test_two_processes_lose_no_entry(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, "a"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, "b"], **pipes) as second,
    ):
        for writer in (first, second):
            writer.stdout.readline()
        for writer in (first, second):
            writer.stdin.write(b"\n")
            writer.stdin.close()

    expected = sorted(f"{writer}{number}" for writer in "ab" for number in range(300))
    assert sorted(entry["run_id"] for entry in entries(tmp_path)) == expected


def test_a_line_that_was_cut_short_costs_no_other_entry(tmp_path):
    for run_id in ("first", "cut"):
        add_to_index(tmp_path, document(run_id))
    index = tmp_path / "index.html"
    index.write_bytes(index.read_bytes()[:-40])

    add_to_index(tmp_path, document("last"))

    assert [entry["run_id"] for entry in entries(tmp_path)] == ["first", "last"]


async def test_a_deleted_index_is_rebuilt_without_the_damaged_reports(tmp_path, caplog):
    for run_id in ("kept", "damaged"):
        await run(Agent("greeter", Scripted("Hello.")), "Hi", report=tmp_path, run_id=run_id)
    kept, _ = entries(tmp_path)
    (tmp_path / "damaged" / "report.json").write_text("{")
    (tmp_path / "index.html").unlink()

    await run(Agent("greeter", Scripted("Hello.")), "Hi", report=tmp_path, run_id="new")

    new, earlier = entries(tmp_path)
    assert (new["run_id"], earlier) == ("new", kept)
    assert not caplog.records


async def test_someone_elses_index_is_left_alone_with_a_warning(tmp_path, caplog):
    (tmp_path / "index.html").write_text("<h1>My site</h1>")

    result = await run(Agent("greeter", Scripted("Hello.")), "Hi", report=tmp_path)

    assert (tmp_path / "index.html").read_text() == "<h1>My site</h1>"
    assert result.report_path.exists()
    assert "is not thena's list of runs" in caplog.text


def test_a_page_that_did_not_fit_on_the_disk_is_written_anew(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ReportError, match="disk full"):
            add_to_index(tmp_path, document("lost"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    add_to_index(tmp_path, document("kept"))

    assert [entry["run_id"] for entry in entries(tmp_path)] == ["kept"]


async def test_the_index_of_another_release_is_made_anew_with_its_runs(tmp_path):
    index = tmp_path / "index.html"
    await run(lambda ctx: None, "Go.", report=tmp_path, run_id="old")
    index.write_bytes(index.read_bytes().replace(b"script-src 'sha256-", b"script-src 'sha256-old"))

    await run(lambda ctx: None, "Go.", report=tmp_path, run_id="new")

    assert b"sha256-old" not in index.read_bytes()
    assert {entry["run_id"] for entry in entries(tmp_path)} == {"old", "new"}
