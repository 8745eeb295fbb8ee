"""Where two recorded runs part."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from thena.evals.diff_page import marked, write_diff
from thena.evals.diff_rows import Run, lined_up
from thena.evals.diff_text import Texts
from thena.evals.tables import first_few
from thena.recording.reading import read_report
from thena.recording.report.content import WithoutContent
from thena.testing.difference import changed_lines
from thena.text import printable
from thena.values.results import RunResult

Recorded: TypeAlias = str | PathLike[str] | RunResult[Any]


class Diff:
    """Two runs, lined up by path. It is true if they differ.

    Attributes:
        first: The deepest path at which they first part, or `None` if they never do.
        paths: Every path whose own record differs, or that only one run has.
    """

    def __init__(self, a: Run, b: Run) -> None:
        a.inherit_from(b)
        b.inherit_from(a)
        self._runs, self._root = (a, b), lined_up(a, b, a.report["root"], b.report["root"])
        self._first = self._root.parting() if self._root.differs else None
        self.first: str | None = self._first.node["path"] if self._first else None
        rows = (row for _, row in self._root.walk() if row.changed or not (row.a and row.b))
        self.paths: list[str] = [row.node["path"] for row in rows]

    def write_html(self, path: str | PathLike[str]) -> Path:
        """Write an offline page of the runs side by side, opened where they first part."""
        write_diff(file := Path(path), *self._runs, self._root, self._first, self._verdict())
        return file

    def __bool__(self) -> bool:
        return self.first is not None

    def __repr__(self) -> str:
        lines = [self._verdict()]
        for key, old, new in self._changes():
            changed = changed_lines(old.split("\n"), new.split("\n"), context=1, most=20)
            lines += "", f"{key}:", *(f"  {line[0]} {line[1:]}" for line in changed)
        if others := [path for path in self.paths if path != self.first]:
            lines += "", "They also differ at:", *(f"  {path}" for path in first_few(others))
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left;vertical-align:top;white-space:pre-wrap">{}</td>'.format
        rows = "".join(
            f"<tr><th>{escape(key)}</th>{''.join(map(cell, marked(old, new)))}</tr>"
            for key, old, new in self._changes()
        )
        table = rows and f"<table><tr><th></th><th>A</th><th>B</th></tr>{rows}</table>"
        return f'<div class="tex2jax_ignore"><p>{escape(self._verdict())}</p>{table}</div>'

    def _verdict(self) -> str:
        has_content = self._runs[0].report["content"]
        note = "" if has_content else " Their text was not compared, since a report has none."
        if (row := self._first) is None:
            return f"The runs do not differ.{note}"
        only = "" if row.a and row.b else f", which only {'A' if row.a else 'B'} has"
        return f"The runs first part at {self.first}{only}.{note}"

    def _changes(self) -> list[tuple[str, str, str]]:
        row = self._first
        return [one for one in Texts(*self._runs).of(row) if one[0] in row.changed] if row else []


def diff(report_a: Recorded, report_b: Recorded) -> Diff:
    """Line two runs up by path. Each is a `report.json`, its folder, or a result that has one.

    Ids, times, amounts, retries, a model's reasoning and the order in which parallel work began do
    not count. Steps are matched by position, and the runs that one callback nests by their prompts.
    If several branches differ, the earliest is first, unless a later one's failure cancelled it.
    If a report has no content, only the shape and the token counts are compared.

    Raises:
        ReportError: If a report is missing or damaged.
    """
    paths: Any = (x.report_path if isinstance(x, RunResult) else x for x in (report_a, report_b))
    reports = [*map(read_report, paths)]
    if not all(report["content"] for report in reports):
        for report in reports:
            WithoutContent(report)
    return Diff(*map(Run, reports))
