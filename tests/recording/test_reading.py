import json

import pytest

from tests.recording.runs import VERSION_1, of_kind, review, saved, without_times
from thena import ReportError, run
from thena.recording.reading import read_report


async def test_a_run_is_still_written_as_version_1(tmp_path):
    result = await run(review(), "Review it", report=tmp_path, run_id="fixture")

    assert without_times(saved(result)) == without_times(read_report(VERSION_1))


def test_a_report_saved_by_a_windows_editor_reads_the_same(tmp_path):
    (tmp_path / "report.json").write_text(VERSION_1.read_text("utf-8"), "utf-8-sig", newline="\r\n")

    assert read_report(tmp_path) == read_report(VERSION_1)


def test_a_missing_report_names_its_path(tmp_path):
    with pytest.raises(ReportError, match=r"report\.json' can't be read"):
        read_report(tmp_path)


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
