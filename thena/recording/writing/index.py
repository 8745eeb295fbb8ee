"""`index.html`, the list of the runs in a folder.

The page ends in an element that is never closed, and each run appends one line to it in a single
write. So a run costs the same in any folder, and processes need no lock. The browser sorts the
lines, keeps each run's last, and passes over whatever else it finds among them.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from thena.errors import ReportError
from thena.recording.display.html import shell
from thena.recording.entries import unpriced_calls
from thena.recording.reading import nodes, read_report
from thena.text import encodable

_SIGNATURE = b'<!doctype html>\n<meta name="generator" content="thena">'
_RUNS = b'<noscript id="runs">'
_HEAD_LENGTH = 400  # It holds the digests of the page's style and script.
_PROMPT_LENGTH = 160
_ERROR_LENGTH = 300


def add_to_index(folder: str | Path, document: dict[str, Any]) -> None:
    """List a run in the folder's `index.html`. Raises `ReportError` if that file is not ours.

    An index that is missing, or has another release's page, is made anew from the folder's runs.
    """
    path = os.path.join(folder, "index.html")
    with open(path, "a+b", buffering=0) as index:
        index.seek(0)
        start = index.read(_HEAD_LENGTH)
        is_current = shell("index").startswith(start)
        if not (is_current or (start.startswith(_SIGNATURE) and _RUNS in index.read())):
            raise ReportError(
                f"{path} is not thena's list of runs, so it was left alone. "
                "Move it, or write reports to another folder."
            )
        if not is_current:
            index.close()
            Path(path).unlink(missing_ok=True)
            return add_to_index(folder, document)
        # Two first writers may both add the page, and the second copy is passed over.
        entry = summarize(document)
        addition = _line(entry) if start else render_index([entry])
        if index.write(addition) < len(addition):
            if not start:
                os.unlink(path)
            raise ReportError(f"{path} could not be written whole. Is the disk full?")
        # This takes a while, so it comes after the page, to which others can then append.
        if not start:
            for earlier in _earlier_entries(Path(folder), entry["run_id"]):
                index.write(_line(earlier))
    return None


def render_index(entries: Iterable[dict[str, Any]]) -> bytes:
    """The page that lists `entries`, as `summarize` makes them."""
    return b"".join((shell("index"), _RUNS, *map(_line, entries)))


def summarize(document: dict[str, Any]) -> dict[str, Any]:
    """What the list shows of a report."""
    usage, root = document.get("usage") or {}, document["root"]
    error = root.get("error") or ((limit := root["data"].get("limit")) and f"It reached {limit}.")
    unpriced = usage.get("unpriced_calls")
    if unpriced is None and "children" in root:  # An older report's usage does not count them.
        unpriced = sum(unpriced_calls(one["data"]) for one in nodes(root) if one["kind"] == "chat")
    return {
        "run_id": document["run_id"],
        "name": root["name"],
        "status": document["status"],
        "text": str(root["data"].get("prompt", ""))[:_PROMPT_LENGTH],
        "started_at": document.get("started_at"),
        "duration_ms": document.get("duration_ms"),
        "chat_calls": usage.get("chat_calls"),
        "tokens": usage.get("input_tokens", 0) + usage.get("output_tokens", 0),
        "cost_usd": usage.get("cost_usd"),
        "unpriced_calls": unpriced,
    } | ({"error": error[:_ERROR_LENGTH]} if error else {})


def _earlier_entries(folder: Path, run_id: str) -> Iterator[dict[str, Any]]:
    """The other runs in `folder` that have a page to link to, without the damaged ones."""
    for page in sorted(folder.glob("*/report.html")):
        if (name := page.parent.name) != run_id:
            with suppress(ReportError):
                yield summarize(read_report(page.parent)) | {"run_id": encodable(name)}


def _line(entry: dict[str, Any]) -> bytes:
    """A plain link, for a browser without scripts. It starts a line, in case the last was cut."""
    json = msgspec.json.encode(entry).replace(b"<", rb"\u003c").replace(b"'", rb"\u0027")
    name = quote(entry["run_id"], safe="").encode()
    return b"\n<a href=\"%b/report.html\" data-run='%b'>%b</a>" % (name, json, name)
