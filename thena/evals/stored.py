"""An evaluation's file: a heading, and then a line for each case as it finishes."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from thena.errors import ReportError
from thena.evals.results import CaseResult, Evaluation

VERSION = 1
FILE_NAME = "evaluation.jsonl"


class _Heading(Struct):
    name: str
    scorers: list[str]
    repeats: int
    planned: int


def begin(folder: Path, evaluation: Evaluation) -> None:
    """Start the file. The one that it replaces stays as `previous.jsonl`."""
    heading = {name: getattr(evaluation, name) for name in _Heading.__struct_fields__}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (folder / FILE_NAME).replace(folder / "previous.jsonl")
        append(folder, {"version": VERSION, **heading})
    except OSError as error:
        raise ReportError(
            f"The evaluation can't be written to {str(folder)!r}: {error.strerror}. "
            "Give report= a folder that you may write in."
        ) from None


def append(folder: Path, line: object) -> None:
    with open(folder / FILE_NAME, "ab") as file:
        file.write(msgspec.json.encode(line) + b"\n")


def load_evaluation(folder: str | PathLike[str]) -> Evaluation:
    """Read an evaluation back from its folder or its file, also one that was interrupted.

    Raises:
        ReportError: If it is missing, damaged or of a newer version.
    """
    file = Path(folder) / FILE_NAME if Path(folder).is_dir() else Path(folder)
    try:
        # The last line may be torn inside a character. In any other, that fails as JSON.
        lines = file.read_text("utf-8-sig", "surrogateescape").split("\n")
    except OSError as error:
        raise ReportError(
            f"The evaluation {str(file)!r} can't be read: {error.strerror}. "
            "Pass the folder that evaluate was given as report=."
        ) from None
    number = 1
    cases: dict[str, CaseResult] = {}
    try:
        heading = _heading(file, lines[0])
        for number, line in enumerate(lines[1:], start=2):
            if case := _case(line, is_last=number == len(lines)):
                if cases.setdefault(case.name, case) is not case:
                    raise ValueError(f"the case {case.name!r:.80} is there twice")
                if any(trial.scores.keys() != set(heading.scorers) for trial in case.trials):
                    raise ValueError("its scores are not those of the heading's scorers")
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise ReportError(
            f"The file {str(file)!r} is damaged, or is not a thena evaluation: line {number}: "
            f"{error}. Pass it as thena wrote it, or evaluate again."
        ) from None
    ordered = sorted(cases.values(), key=lambda case: case.position)
    return Evaluation(**asdict(heading), cases=ordered, folder=file.parent.absolute())


def _heading(file: Path, line: str) -> _Heading:
    fields = msgspec.json.decode(line, type=dict)
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no version")
    if version > VERSION:
        raise ReportError(
            f"The evaluation {str(file)!r} has version {version}, and this thena reads version "
            f"{VERSION}. Upgrade thena to read it."
        )
    return msgspec.convert(fields, _Heading)


def _case(line: str, *, is_last: bool) -> CaseResult | None:
    """`None` for an empty line, and for a last one that a kill left without its end."""
    try:
        return msgspec.json.decode(line, type=CaseResult) if line.strip() else None
    except (msgspec.MsgspecError, UnicodeError):
        if is_last:
            return None
        raise
