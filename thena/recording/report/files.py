"""Where a run's report goes, and the writing of its files."""

import os
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from thena.errors import DefinitionError, ReportError
from thena.recording.report.document import Document
from thena.recording.report.tree import Draft
from thena.recording.display.log import warn
from thena.recording.masking.nodes import Json
from thena.recording.reading import FILE_NAME, read_report


@dataclass(frozen=True)
class Report:
    """Writes each run to `dir/<run_id>/`, however it ends.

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


def write_report(report: Report, draft: Draft, *, resumed: bool) -> Path | None:
    """Write a run's files, blocking. Returns the JSON's path, or warns and returns `None`."""
    folder = Path(report.dir, draft.run_id)
    file = folder / FILE_NAME
    try:
        document = Document(draft, _earlier(file) if resumed else None, content=report.content)
        is_new = _make(folder)
        _write_atomically(file, document.encoded)
    except Exception as error:
        warn(f"The report {str(file)!r} was not written.", error)
        return None
    try:
        if report.html:
            _write_pages(folder, document)
        elif not is_new:
            (folder / "report.html").unlink(missing_ok=True)
    except Exception as error:
        warn(f"The report {str(file)!r} was written, but not its HTML pages.", error)
    return file


def _earlier(file: Path) -> Json | None:
    """The report of a resumed run so far. One that crashed has left none."""
    try:
        return read_report(file) if file.exists() else None
    except ReportError as error:
        warn("The resumed run starts a new report.", error)
        return None


def _make(folder: Path) -> bool:
    """Make `folder`, and say whether it is new."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return False
    return True


def _write_pages(folder: Path, document: Document) -> None:
    from thena.recording.display.html import render_report
    from thena.recording.report.index import add_to_index

    _write_atomically(folder / "report.html", render_report(document.encoded))
    add_to_index(folder.parent, document.head | {"root": document.root})


def _write_atomically(file: Path, content: bytes) -> None:
    temporary = f"{file}.{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary, "xb") as stream:
            stream.write(content)
        os.replace(temporary, file)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        raise
