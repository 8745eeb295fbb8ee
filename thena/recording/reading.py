"""Reading a saved report or an unfinished run's record, and refusing what can't be trusted."""

from contextlib import suppress
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from thena.errors import ReportError
from thena.recording.entries import Entry, Index, Json, SharedMedia
from thena.recording.report.dedupe import unpack_chat
from thena.recording.report.tree import VERSION, Node, Opening, Tree, nodes
from thena.usage import Usage
from thena.values.media import File, Image
from thena.values.messages import Role, ToolCall, ToolSpec

__all__ = ["FILE_NAME", "VERSION", "nodes", "read_report", "unpack_chat"]

FILE_NAME = "report.json"
RECORDS = "record-*.jsonl"
RECORD_VERSION = 1

_DAMAGE = (ValueError, LookupError, TypeError, msgspec.MsgspecError, RecursionError)


class _Message(Struct):
    role: Role
    content: str
    images: list[Index] = []
    files: list[Index] = []
    tool_calls: list[ToolCall] = []
    reasoning: str = ""


class _Request(Struct):
    messages: list[tuple[Index, Index]]
    tools: Index
    sampling: dict[str, Any]
    output_schema: Any


class _Chat(Struct):
    request: _Request | None = None
    sent: _Request | None = None
    reply: Index | None = None
    received: Index | None = None
    http_status: int | None = None
    masked: list[str] = []
    finish: Literal["stop", "length", "refusal"] | None = None
    model: str | None = None
    attempts: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    plugin_tries: list["_Try"] = []


class _Try(_Chat):
    error: str | None = None


class _Document(Struct):
    version: Literal[1]
    run_id: str
    name: str
    started_at: datetime
    duration_ms: float
    status: str
    usage: Usage
    content: bool
    root: Node
    messages: list[_Message]
    tools: list[list[ToolSpec]]
    images: list[dict[str, str]]
    files: list[dict[str, str]] = []


def read_report(path: str | PathLike[str]) -> Json:
    """The content of a `report.json`, given that file or its run's folder.

    A run that has not ended has a record instead, which is read as a report that is `unfinished`.

    Raises:
        ReportError: If it is missing, damaged, not a report or of a newer version.
    """
    if not isinstance(path, str | PathLike):
        raise ReportError(
            f"A report is given by its path, as in result.report_path, not {type(path).__name__}. "
            'A run has one only if it was recorded, as with report="report".'
        )
    file = Path(path)
    try:
        if file.is_dir():
            file /= FILE_NAME
        for record in _records(file.parent) if file.name == FILE_NAME else ():
            with suppress(FileNotFoundError):  # Its run has just ended.
                if document := _read(record):
                    return document
        if document := _read(file):
            return document
    except OSError as error:
        raise ReportError(
            f"The report {str(file)!r} can't be read: {error.strerror}. "
            f"Pass a run's folder or its {FILE_NAME}, as in result.report_path."
        ) from None
    raise ReportError(f"The record {str(file)!r} ends before its run's first step.")


def sources(folder: Path) -> list[Path]:
    """The files from which `read_report` chooses, given a run's folder."""
    return [*_records(folder), *folder.glob(FILE_NAME)]


def _records(folder: Path) -> list[Path]:
    """The newest first. There are two only while a resumed run takes over."""
    written = {}
    for record in folder.glob(RECORDS):
        with suppress(FileNotFoundError):
            if (facts := record.stat()).st_size:
                written[record] = facts.st_mtime_ns
    return sorted(written, key=written.__getitem__, reverse=True)


def _read(file: Path) -> Json | None:
    """A report, checked. A record that holds no whole entry gives `None`."""
    try:
        if file.suffix == ".jsonl":
            # The last line may be torn inside a character. In any other, that fails as JSON.
            report = _folded(file, file.read_text("utf-8-sig", "surrogateescape"))
            if report is None:
                return None
        else:
            report = file.read_text("utf-8-sig")
        document = _of_version(VERSION, file, report)
        _check(document)
    except UnicodeError:
        raise ReportError(
            f"The file {str(file)!r} is damaged, or is not a thena report: it is not UTF-8. "
            "If an editor or a shell saved it in another encoding, save it as UTF-8."
        ) from None
    except _DAMAGE as error:
        raise ReportError(
            f"The file {str(file)!r} is damaged, or is not a thena report: {error}. "
            "Pass it as thena wrote it, or record the run again."
        ) from None
    return document


def _folded(file: Path, record: str) -> str | None:
    """The report that a record spells out, as JSON."""
    first, *lines = record.rstrip().split("\n")
    if not lines:
        return None
    opening = msgspec.convert(_of_version(RECORD_VERSION, file, first), Opening)
    if opening.earlier:
        _check(opening.earlier)
    entries = []
    for number, line in enumerate(lines, start=2):
        try:
            entries.append(msgspec.json.decode(line, type=Entry))
        except (msgspec.MsgspecError, UnicodeError) as error:
            if number <= len(lines):
                raise ValueError(f"line {number}: {error}") from None
    if not entries:
        return None
    tree = Tree(opening)
    tree.grow(map(SharedMedia().read, entries))
    return tree.report().decode()


def _of_version(known: int, file: Path, json: str) -> Json:
    document: Json = msgspec.json.decode(json, type=dict)
    version = document.get("version")
    if isinstance(version, int) and version > known:
        raise ReportError(
            f"The report {str(file)!r} has version {version}, and this thena reads version "
            f"{known}. Upgrade thena to read it."
        )
    return document


def _check(document: Json) -> None:
    """Raise unless the document has a report's shape, and each reference in it leads somewhere."""
    report = msgspec.convert(document, _Document)
    if any(index >= len(report.images) for message in report.messages for index in message.images):
        raise ValueError("a message refers to an image that is not there")
    if any(index >= len(report.files) for message in report.messages for index in message.files):
        raise ValueError("a message refers to a file that is not there")
    for node in nodes(document["root"]):
        if node["kind"] != "chat":
            continue
        outcomes = (node, *node.get("earlier_tries", ()))
        chats = [msgspec.convert(outcome["data"], _Chat) for outcome in outcomes]
        calls = [call for chat in chats for call in (chat, *chat.plugin_tries)]
        requests = [request for call in calls for request in (call.request, call.sent) if request]
        replies = [index for call in calls for index in (call.reply, call.received)]
        ends = [end for request in requests for _, end in request.messages]
        ends += [index + 1 for index in replies if index is not None]
        if max(ends, default=0) > len(report.messages) or any(
            r.tools >= len(report.tools) for r in requests
        ):
            raise ValueError(f"the chat {node['path']!r} refers to something that is not there")


def unpack_media(kind: str, saved: Json) -> Image | File:
    """A row of the report's `images` or `files`, as the value that it was."""
    if kind == "images":
        return msgspec.convert(saved, Image)
    data = {"data": saved["text"].encode()} if "text" in saved else {}
    return msgspec.convert(saved | data, File)
