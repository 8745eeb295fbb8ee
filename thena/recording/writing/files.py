"""Where a run's report goes, and the writing of its files."""

import os
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from thena.errors import DefinitionError, ReportError
from thena.recording.display.html import escaped, record_page, render_report
from thena.recording.masking.warnings import warn
from thena.recording.reading import FILE_NAME, RECORDS
from thena.recording.report.tree import Tree
from thena.recording.writing.index import add_to_index

_TEMPORARY = ".tmp"


@dataclass(frozen=True)
class Report:
    """Writes each run to `dir/<run_id>/`, however it ends.

    A run that reuses a `run_id` replaces its report, and nothing deletes old ones. The files are
    not flushed to the disk. A report that can't be written is a warning on the logger `thena`, and
    the result's `report_path` is then `None`.

    Attributes:
        dir: The folder for reports, which is made if it is missing.
        content: Whether to keep text. Without it, a report has only structure and numbers, and
            can't be replayed.
        html: Whether to write `report.html` beside `report.json`, and list the run in
            `dir/index.html`.
    """

    dir: str | os.PathLike[str]
    _: KW_ONLY
    content: bool = True
    html: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.dir, str | os.PathLike) or not os.fspath(self.dir):
            raise DefinitionError(
                f'A report goes in a folder, as in report="report", not {self.dir!r:.60}.'
            )


class Folder:
    """A run's folder, as one writer sees it. Every method blocks.

    Each writer's record has a name of its own, and the next writer removes it. No write succeeds
    without that file, so a writer that was replaced changes nothing, whenever it wakes.
    """

    def __init__(self, report: Report, run_id: str) -> None:
        # Its paths are strings, since pathlib would take a twentieth of a short run's time.
        self._given = self._parent = os.fspath(report.dir)
        with suppress(OSError):  # A tool may change the working directory.
            self._parent = os.path.join(os.getcwd(), self._given)
        self.path, self._run_id = os.path.join(self._parent, run_id), run_id
        self.has_record = False
        self._html = self._shows = report.html
        self._record = self.path + os.sep + RECORDS.replace("*", os.urandom(6).hex())
        self._page = f"{self.path}{os.sep}report.html"
        self._replaced: list[str] = []
        self._shown = 0  # How many of the record's bytes are in the page.

    def begin(self) -> None:
        """Make the record, and note those that it will replace."""
        self.has_record = True
        os.makedirs(self.path, exist_ok=True)
        open(self._record, "xb").close()
        self._replaced = self._other_records()

    def append(self, lines: bytes) -> None:
        if not self.has_record:
            self.begin()
        with open(self._record, "r+b") as record:
            record.seek(0, os.SEEK_END)
            record.write(lines)
        while self._replaced:
            _remove(self._replaced.pop())

    def show(self, tree: Tree) -> None:
        """Copy the record's new lines to the page, which the first call lists in the index."""
        if not self._shows:
            return
        try:
            if not self._shown:
                self._publish(self._page, record_page())
            # In this order, since the next writer removes our record before it replaces the page.
            with open(self._page, "r+b") as page, open(self._record, "rb") as record:
                record.seek(self._shown)
                page.seek(0, os.SEEK_END)
                page.writelines(escaped(record.read()))
                is_listed, self._shown = self._shown > 0, record.tell()
            if not is_listed:
                add_to_index(self._parent, tree.heading() | {"duration_ms": None, "usage": {}})
        except Exception:  # `finish` tries again, and warns.
            self._shows = False

    def finish(self, tree: Tree | None) -> Path | None:
        """Put the report in the record's place. Returns the JSON's path, or warns."""
        file, written = self.path + os.sep + FILE_NAME, False
        try:
            if tree:
                report = tree.report()
                self._make()
                self._publish(file, report)
                written = True
                self._finish_pages(tree, report)
        except Exception as error:
            outcome = "written, but not its HTML pages" if written else "not written"
            warn(f"The report {file!r} was {outcome}.", error)
        for record in self._replaced if written else ():
            _remove(record)
        if self.has_record and (written or not tree):
            _remove(self._record)
        if not written:
            return None
        as_given = os.path.join(self._given, self._run_id, FILE_NAME)
        return Path(as_given if os.path.exists(as_given) else file)

    def _finish_pages(self, tree: Tree, report: bytes) -> None:
        if self._html:
            self._publish(self._page, render_report(report))
            add_to_index(self._parent, tree.heading())
        else:
            with suppress(FileNotFoundError):
                os.unlink(self._page)

    def _make(self) -> None:
        try:
            os.makedirs(self.path)
            self.has_record = False  # If it was deleted, no other writer has been here.
        except FileExistsError:
            if not self.has_record:
                self._replaced = self._other_records()

    def _other_records(self) -> list[str]:
        found = (self.path + os.sep + other.name for other in Path(self.path).glob(RECORDS))
        return [other for other in found if other != self._record]

    def _publish(self, file: str, content: bytes) -> None:
        """Replace a file atomically."""
        temporary = self._record + _TEMPORARY
        try:
            with open(temporary, "wb") as stream:
                stream.write(content)
            # A writer that comes after this check removes the temporary file too.
            if self.has_record and not os.path.exists(self._record):
                raise ReportError("Its record is gone, as when another owner takes the run over.")
            os.replace(temporary, file)
        except Exception:
            with suppress(OSError):
                os.unlink(temporary)
            raise


def _remove(record: str) -> None:
    for file in (record, record + _TEMPORARY):
        with suppress(OSError):
            os.unlink(file)
