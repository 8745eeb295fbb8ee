"""Pictures and documents in a report, a record, events and a replay."""

import json
from base64 import b64encode

import pytest

from thena import (
    Agent,
    App,
    File,
    Image,
    Plugin,
    ReplayError,
    Report,
    ReportError,
    each,
    loop,
    run,
    seq,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.recording.reading import read_report
from thena.testing import Replay, Scripted, call

KEY = "sk-proj-" + "aB3dE5fG7h" * 4
PDF = File.from_bytes(b"%PDF-1.7 the plan", name="plan.pdf")
GIF = Image.from_bytes(b"GIF89a-picture")
ENCODED = b64encode(PDF.data).decode()
STORED = {"media_type": "application/pdf", "name": "plan.pdf", "data": ENCODED}


def fetching(*given, **options):
    fetch = tool(lambda: list(given), name="fetch", description="Fetch it.", **options)
    return loop(Agent("agent", Scripted(call("fetch"), "Seen."), tools=[fetch]))


def written_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*.*") if path.is_file())


async def test_each_file_is_stored_once_and_every_event_has_it_whole(tmp_path):
    events, record = [], {}

    def look(ctx):
        [path] = (tmp_path / "one").glob("record-*.jsonl")
        record.update(text=path.read_text(), report=read_report(path))

    reader = Agent("reader", Scripted(*"abc"))
    step = seq(each(lambda ctx: [[q, GIF, PDF] for q in "xyz"], reader), fetching(PDF), look)
    store = SqliteCheckpoints(tmp_path / "runs.db")  # It keeps the record up to date.
    plugin = Plugin("listener", on_event=events.append)
    async with App(step, report=tmp_path, checkpoints=store, plugins=[plugin]) as app:
        result = await app.run("Go", run_id="one")

    assert record["text"].count(ENCODED) == result.report_path.read_text().count(ENCODED) == 1
    for report in (record["report"], read_report(result.report_path)):
        assert report["files"] == [STORED]
        holders = [(one["role"], one["files"]) for one in report["messages"] if "files" in one]
        assert sorted(holders) == [("tool", [0])] + [("user", [0])] * 3
    requests = [
        event.data["request"] for event in events if "request" in getattr(event, "data", ())
    ]
    assert [one["messages"][-1].get("files") for one in requests] == [[STORED]] * 3 + [
        None,
        [STORED],
    ]


async def test_a_resumed_report_gains_files_and_keeps_those_that_it_had(tmp_path):
    other = File.from_bytes(b"Notes", name="notes.txt")
    step, store = fetching(other, PDF, approval=True), SqliteCheckpoints(tmp_path / "runs.db")
    async with App(step, report=tmp_path, checkpoints=store) as app:
        paused = await app.run(["Go", PDF], run_id="one")
        result = await app.resume("one", {paused.pending[0].id: True})

    report = read_report(result.report_path)
    assert report["files"] == [
        STORED,
        {"media_type": "text/plain", "name": "notes.txt", "text": "Notes"},
    ]
    assert [one["files"] for one in report["messages"] if "files" in one] == [[0], [1, 0]]


@pytest.mark.parametrize("padding", ["", "And so on. " * 1000])
async def test_secrets_are_masked_in_a_text_document_and_a_url(padding, tmp_path):
    notes = File.from_bytes(f"{padding}The key is {KEY}".encode(), name="notes.txt")
    link = File.from_url(f"https://example.com/a.pdf?api_key={KEY}")
    result = await run(fetching(notes, link), ["Go", notes], report=tmp_path)

    text, url = read_report(result.report_path)["files"]
    assert text["text"] == f"{padding}The key is [REDACTED]"
    assert url["url"] == "https://example.com/a.pdf?api_key=[REDACTED]"
    assert KEY not in written_in(tmp_path)
    replayed = await run(fetching(notes, link), ["Go", notes], provider=Replay(result.report_path))
    assert replayed.output == "Seen."


async def test_a_report_without_content_has_no_trace_of_a_file(tmp_path):
    await run(fetching(PDF), ["Go", PDF], report=Report(tmp_path, content=False))

    assert '"name":"fetch"' in written_in(tmp_path)
    assert ENCODED not in written_in(tmp_path)
    assert "plan.pdf" not in written_in(tmp_path)


@pytest.mark.parametrize(
    "changed",
    [File.from_bytes(b"%PDF-1.7 no plan!", name="plan.pdf"), File.from_bytes(PDF.data), GIF],
)
async def test_a_changed_file_is_a_changed_request(changed, tmp_path):
    replay = Replay((await run(fetching(PDF), ["Go", PDF], report=tmp_path)).report_path)

    assert (await run(fetching(PDF), ["Go", PDF], provider=replay)).output == "Seen."
    for step, given in ((fetching(changed), PDF), (fetching(PDF), changed)):
        with pytest.raises(ReplayError, match=r"(?s)differs.*plan\.pdf"):
            await run(step, ["Go", given], provider=replay)


async def test_a_report_that_lost_its_files_is_refused(tmp_path):
    path = (await run(fetching(PDF), "Go", report=tmp_path)).report_path
    path.write_text(json.dumps(json.loads(path.read_text()) | {"files": []}))

    with pytest.raises(ReportError, match="a file that is not there"):
        Replay(path)
