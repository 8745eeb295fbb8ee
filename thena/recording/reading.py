"""Reading a saved report, and refusing one that can't be trusted."""

from collections.abc import Iterator
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from thena.errors import ReportError
from thena.events import NodeKind, NodeStatus
from thena.recording.masking.nodes import Json
from thena.recording.report.dedupe import unpack_chat
from thena.values.budget import Usage
from thena.values.messages import Role, ToolCall, ToolSpec

__all__ = ["FILE_NAME", "VERSION", "nodes", "read_report", "unpack_chat"]

VERSION = 1
FILE_NAME = "report.json"

_Index = Annotated[int, Meta(ge=0)]


class _Node(Struct):
    kind: NodeKind
    name: str
    path: str
    status: NodeStatus
    start_ms: float
    duration_ms: float
    error: str | None
    data: dict[str, Any]
    children: list["_Node"]


class _Message(Struct):
    role: Role
    content: str
    images: list[_Index] = []
    tool_calls: list[ToolCall] = []
    reasoning: str = ""


class _Request(Struct):
    messages: list[tuple[_Index, _Index]]
    tools: _Index
    sampling: dict[str, Any]
    output_schema: Any


class _Chat(Struct):
    request: _Request | None = None
    sent: _Request | None = None
    reply: _Index | None = None
    received: _Index | None = None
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
    root: _Node
    messages: list[_Message]
    tools: list[list[ToolSpec]]
    images: list[dict[str, str]]


def read_report(path: str | PathLike[str]) -> Json:
    """The content of a `report.json`, given that file or its run's folder.

    Raises:
        ReportError: If it is missing, damaged, not a report or of a newer version.
    """
    file = Path(path)
    try:
        if file.is_dir():
            file /= FILE_NAME
        document: Json = msgspec.json.decode(file.read_text("utf-8-sig"), type=dict)
        version = document.get("version")
        if isinstance(version, int) and version > VERSION:
            raise ReportError(
                f"The report {str(file)!r} has version {version}, and this thena reads version "
                f"{VERSION}. Upgrade thena to read it."
            )
        _check(document)
    except OSError as error:
        raise ReportError(
            f"The report {str(file)!r} can't be read: {error.strerror}. "
            f"Pass a run's folder or its {FILE_NAME}, as in result.report_path."
        ) from None
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise ReportError(
            f"The file {str(file)!r} is damaged, or is not a thena report: {error}. "
            f"Pass a {FILE_NAME} as thena wrote it, or record the run again."
        ) from None
    return document


def nodes(root: Json) -> Iterator[Json]:
    """`root` and every node under it, depth first."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node["children"])


def _check(document: Json) -> None:
    """Raise unless the document has a report's shape, and each reference in it leads somewhere."""
    report = msgspec.convert(document, _Document)
    if any(index >= len(report.images) for message in report.messages for index in message.images):
        raise ValueError("a message refers to an image that is not there")
    for node in nodes(document["root"]):
        if node["kind"] != "chat":
            continue
        chat = msgspec.convert(node["data"], _Chat)
        calls = chat, *chat.plugin_tries
        requests = [request for call in calls for request in (call.request, call.sent) if request]
        replies = [index for call in calls for index in (call.reply, call.received)]
        ends = [end for request in requests for _, end in request.messages]
        ends += [index + 1 for index in replies if index is not None]
        if max(ends, default=0) > len(report.messages) or any(
            r.tools >= len(report.tools) for r in requests
        ):
            raise ValueError(f"the chat {node['path']!r} refers to something that is not there")
