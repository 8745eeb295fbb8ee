import json

import pytest

from tests.recording.runs import RECORD_1, VERSION_1, of_kind, review, saved, without_times
from thena import ReplayError, ReportError, run
from thena.recording.reading import read_report
from thena.testing import Replay


async def test_a_run_is_still_written_as_version_1(tmp_path):
    result = await run(review(), "Review it", report=tmp_path, run_id="fixture")

    written = saved(result)
    runs = [written, *(node["data"] for node in of_kind(written["root"], "workflow"))]
    for usage in (one["usage"] for one in runs if "usage" in one):  # Keys may be added.
        del usage["cache_write_tokens"], usage["unpriced_calls"]
    assert without_times(written) == without_times(read_report(VERSION_1))


def test_a_report_saved_by_a_windows_editor_reads_the_same(tmp_path):
    (tmp_path / "report.json").write_text(VERSION_1.read_text("utf-8"), "utf-8-sig", newline="\r\n")

    assert read_report(tmp_path) == read_report(VERSION_1)


def test_a_missing_report_names_its_path(tmp_path):
    with pytest.raises(ReportError, match=r"report\.json' can't be read"):
        read_report(tmp_path)


async def test_a_run_that_was_not_recorded_has_no_report():
    result = await run(lambda ctx: "Done.", "Go.")
    for given in (result.report_path, result):
        with pytest.raises(ReportError, match="only if it was recorded"):
            Replay(given)


def test_a_newer_report_asks_for_an_upgrade(tmp_path):
    (tmp_path / "report.json").write_text('{"version": 2}')

    with pytest.raises(ReportError, match=r"version 2.*Upgrade"):
        read_report(tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"", b'{"version": 1, "ru', b"[]", b"{}", b"\xff\xfe{\x00", b'{"a":' * 100_000],
    ids=["empty", "cut off", "a list", "other JSON", "not UTF-8", "too deep"],
)
def test_a_file_that_is_no_report_is_refused(content, tmp_path):
    (tmp_path / "report.json").write_bytes(content)

    with pytest.raises(ReportError, match="damaged, or is not a thena report"):
        read_report(tmp_path)


def first_chat(report):
    return of_kind(report["root"], "chat")[0]["data"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda report: report["root"].update(children=[None]),
        lambda report: report["messages"].pop(),
        lambda report: report["messages"][0].update(images=[0]),
        lambda report: first_chat(report).update(reply="text"),
        lambda report: first_chat(report)["request"].update(tools=99),
        lambda report: first_chat(report)["request"].update(messages=[[-1, 1]]),
    ],
)
def test_a_wrong_shape_or_a_reference_to_nothing_is_refused(damage, tmp_path):
    report = read_report(VERSION_1)
    damage(report)
    (tmp_path / "report.json").write_text(json.dumps(report))

    with pytest.raises(ReportError, match="damaged"):
        read_report(tmp_path)


def test_a_report_in_another_encoding_is_refused_with_the_cause(tmp_path):
    (tmp_path / "report.json").write_text(VERSION_1.read_text("utf-8"), "utf-16")

    with pytest.raises(ReportError, match="not UTF-8"):
        read_report(tmp_path)


def folder_with(record, folder):
    (folder / RECORD_1.name).write_bytes(record)
    return folder


async def test_a_record_of_version_1_opens_and_replays(tmp_path):
    report = read_report(folder_with(RECORD_1.read_bytes(), tmp_path))

    assert without_times(report) == without_times(read_report(VERSION_1))
    assert (await run(review(), "Review it", provider=Replay(tmp_path))).output == "Approved."


@pytest.mark.parametrize("rest", [b"", b"\n", "é".encode()[:1], b"\0" * 40])
def test_a_record_whose_last_line_is_torn_opens_with_the_rest(rest, tmp_path):
    lines = RECORD_1.read_bytes().splitlines(keepends=True)
    for count in range(2, len(lines)):
        whole = b"".join(lines[:count])
        expected = read_report(folder_with(whole, tmp_path))

        assert read_report(folder_with(whole + lines[count][:40] + rest, tmp_path)) == expected
        assert expected["status"] == expected["root"]["status"] == "unfinished"


async def test_a_replay_stops_where_the_record_does(tmp_path):
    lines = RECORD_1.read_bytes().splitlines(keepends=True)
    replay = Replay(folder_with(b"".join(lines[:-3]), tmp_path))

    with pytest.raises(ReplayError, match="judge"):
        await run(review(), "Review it", provider=replay)


def test_a_record_that_was_killed_in_its_first_line_hides_no_report(tmp_path):
    (tmp_path / "report.json").write_bytes(VERSION_1.read_bytes())

    assert read_report(folder_with(RECORD_1.read_bytes()[:40], tmp_path)) == read_report(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'{"version":1', b'{"version":2', "version 2.*Upgrade"),
        (b'"started":{', b'"started":', "line 2"),
        (b"Review it", b"Review \xe9", "line 2"),
        (b'"adds":[', b'"adds":[99,', "damaged"),
        (b'"earlier":null', b'"earlier":{"root":3}', "damaged"),
    ],
)
def test_a_record_that_is_newer_or_damaged_elsewhere_is_refused(old, new, cause, tmp_path):
    with pytest.raises(ReportError, match=cause):
        read_report(folder_with(RECORD_1.read_bytes().replace(old, new, 1), tmp_path))
