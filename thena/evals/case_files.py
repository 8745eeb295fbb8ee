"""Cases from JSON lines and CSV, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from thena.errors import DefinitionError
from thena.evals.cases import Case
from thena.evals.tables import counted

# A field comes from the first of its columns that the file has.
_COLUMNS = {
    "prompt": ("prompt", "input", "question"),
    "expected": ("expected", "expected_output", "expected_answer", "answer"),
    "name": ("name", "id"),
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50

_Rows = Iterator[tuple[int, list[tuple[str, Any]]]]


class _BadLine(Exception):
    """Its arguments are a line's number and what is wrong there."""


def load_cases(path: str | PathLike[str]) -> list[Case]:
    """The cases of a UTF-8 file: JSON lines if it ends in `.jsonl` or `.ndjson`, or else CSV.

    The columns or keys are `prompt`, `expected` and `name`, in any letter case. The others become
    each case's `metadata`.

    Raises:
        DefinitionError: With the line and the cause, if the file can't be read as cases.
    """
    file, cases = Path(path), []
    lines: dict[str, int] = {}
    read = _json_rows if file.suffix.lower() in (".jsonl", ".ndjson", ".json") else _table_rows
    try:
        for line, fields in read(_lines(file)):
            cases.append(case := _case(line, fields))
            if (first := lines.setdefault(case.name, line)) != line:
                problem = f"the case {case.name!r:.80} is also on line {first}"
                raise _BadLine(line, f"{problem}. Give each a name of its own")
    except OSError as error:
        raise DefinitionError(f"The cases {str(file)!r} can't be read: {error.strerror}.") from None
    except _BadLine as error:
        raise DefinitionError(f"{str(file)!r}, line {error.args[0]}: {error.args[1]}.") from None
    if not cases:
        raise DefinitionError(f"{str(file)!r} has no cases. Write one on each line.")
    return cases


def _lines(file: Path) -> list[str]:
    content = file.read_bytes()
    try:
        # Files that were joined have a byte order mark each.
        return [line.lstrip("\ufeff") for line in io.StringIO(content.decode(), newline=None)]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _BadLine(line, "it is not UTF-8. Save the file as UTF-8, or as CSV UTF-8") from None


def _json_rows(lines: list[str]) -> _Rows:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        if not line.lstrip().startswith("{"):
            fix = 'Write each line as {"prompt": "..."}, with no list or text around them'
            raise _BadLine(number, f"it is not an object. {fix}")
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise _BadLine(number, f"it is not JSON ({cause}). Write one object a line") from None
        yield number, list(row.items())


def _table_rows(lines: list[str]) -> _Rows:
    start, delimiter, header = _header(lines)
    width = max(place for place, name in enumerate(header, start=1) if name)
    keys = [*map(_key, header[:width])]
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number = start + rows.line_num + 1
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            fix = "Close each quote, and double those inside a cell"
            if "field limit" in str(error):
                fix = "Close each quote, or use JSON lines for a longer text"
            raise _BadLine(number, f"it is not CSV ({error}). {fix}") from None
        if not any(cells) or [*map(_key, cells[:width])] == keys:
            continue
        if any(cells[width:]) or len(cells) < width:
            raise _BadLine(
                number,
                f"it has {counted(len(cells), 'cell')}, and the header on line {start} has {width}"
                f". Give each row every column, and quote a cell that holds {delimiter!r}",
            )
        yield number, [(name, cell) for name, cell in zip(header, cells, strict=False) if name]


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The number, the delimiter and the cells of the first line that names the most fields."""
    found = []
    for delimiter in _DELIMITERS:
        above = width = 0
        for number, line in enumerate(lines[:_HEADER_WITHIN], start=1):
            start = line[: csv.field_size_limit()]
            row = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
            cells, columns = [cell.strip() for cell in row], _columns(row)
            filled = sum(map(bool, cells))
            # Under a row as wide as itself, a lone "question" is some case's label.
            if "prompt" in columns and (len(columns) > 1 or above < max(filled, 2)):
                found.append((-len(columns), number, -filled, delimiter, cells))
                width = len(cells)
            elif filled > 1 and len(cells) == width:  # The cases have begun.
                break
            above = max(above, filled)
    if not found:
        raise _BadLine(1, "no header names a 'prompt' column. Start with prompt,expected,name")
    _, number, _, delimiter, cells = min(found, key=lambda candidate: candidate[:3])
    return number, delimiter, cells


def _key(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().lower())


def _columns(names: Iterable[str]) -> dict[str, str]:
    """For each field that has a column, that column's name."""
    known = {_key(name): name for name in names}
    return {
        field: known[key] for field, keys in _COLUMNS.items() for key in keys[::-1] if key in known
    }


def _case(line: int, fields: list[tuple[str, Any]]) -> Case:
    if len({_key(name) for name, _ in fields}) < len(fields):
        raise _BadLine(line, "two of its columns have the same name. Rename one")
    rest = dict(fields)
    given = {field: rest.pop(column) for field, column in _columns(rest).items()}
    prompt, expected, name = map(given.get, _COLUMNS)
    if not isinstance(prompt, str) or not prompt.strip():
        raise _BadLine(line, "it has no text as its 'prompt'. Fill that in, or delete the line")
    # An empty text would be found in every answer.
    expected = None if expected == "" else expected
    words = () if name is None else str(name).split()  # A stray space would unpair the case.
    return Case(prompt, expected, name=" ".join(words), metadata=rest)
