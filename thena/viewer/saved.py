"""The reports in a folder, as pages."""

import asyncio
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from thena.errors import ReportError
from thena.recording.display.html import render_report
from thena.recording.reading import read_report
from thena.recording.report.index import render_index, summarize
from thena.text import encodable
from thena.viewer.loopback import page

_REMEMBERED_ENTRIES = 100_000


class SavedReports:
    """Every page is made from a `report.json` inside `folder`. No other file is ever served."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._entry = lru_cache(_REMEMBERED_ENTRIES)(_read_entry)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._home),
            web.get("/index.html", self._home),
            web.get("/{name}/report.html", self._report),
        ]

    async def _home(self, request: web.Request) -> web.Response:
        if own_report := self._locate("."):
            return await _report_page(own_report)
        return page(await asyncio.to_thread(self._index))

    async def _report(self, request: web.Request) -> web.Response:
        if path := self._locate(request.match_info["name"]):
            return await _report_page(path)
        raise web.HTTPNotFound(text="There is no such report in this folder.")

    def _index(self) -> bytes:
        paths = {child.name: self._locate(child.name) for child in self._folder.iterdir()}
        return render_index(
            self._entry(name, path, path.stat().st_mtime_ns) for name, path in paths.items() if path
        )

    def _locate(self, name: str) -> Path | None:
        """The report in the subfolder `name`, unless dots or links lead out of the folder."""
        try:
            path = (self._folder / name / "report.json").resolve()
            return path if path.is_relative_to(self._folder) and path.is_file() else None
        except (OSError, RuntimeError, ValueError):  # Too long, a loop of links, a NUL.
            return None


def _read_entry(name: str, path: Path, modified: int) -> dict[str, Any]:
    """A report's line in the list. `modified` is there to tell the cache of a change."""
    try:
        entry = summarize(read_report(path))
    except ReportError as error:
        entry = {"status": "unreadable", "name": "", "text": encodable(str(error))}
    return entry | {"run_id": encodable(name)}


async def _report_page(path: Path) -> web.Response:
    try:
        document = await asyncio.to_thread(read_report, path)
    except ReportError as error:
        raise web.HTTPUnprocessableEntity(text=encodable(str(error))) from error
    return page(render_report(msgspec.json.encode(document)))
