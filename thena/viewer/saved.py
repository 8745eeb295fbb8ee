"""The reports in a folder, as pages."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from thena.errors import ReportError
from thena.recording.display.html import render_report
from thena.recording.reading import read_report, sources
from thena.recording.writing.index import render_index, summarize
from thena.text import encodable
from thena.viewer.loopback import page

_REMEMBERED_ENTRIES = 100_000


class SavedReports:
    """Every page is made from a report or a record inside `folder`. No other file is served."""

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
        if self._state("."):
            return await _report_page(self._folder)
        return page(await asyncio.to_thread(self._index))

    async def _report(self, request: web.Request) -> web.Response:
        if self._state(name := request.match_info["name"]):
            return await _report_page(self._folder / name)
        raise web.HTTPNotFound(text="There is no such report in this folder.")

    def _index(self) -> bytes:
        states = {run: self._state(run.name) for run in self._folder.iterdir()}
        return render_index(self._entry(run, state) for run, state in states.items() if state)

    def _state(self, name: str) -> tuple[tuple[int, int], ...]:
        """The time and size of each file that the run in the subfolder `name` is read from.

        It is empty if there is none, or if dots or links lead out of the folder.
        """
        # A name that is too long, a loop of links, a NUL.
        with suppress(OSError, RuntimeError, ValueError):
            files = [file.resolve() for file in sources(self._folder / name)]
            if all(file.is_relative_to(self._folder) and file.is_file() for file in files):
                return tuple((facts.st_mtime_ns, facts.st_size) for facts in map(Path.stat, files))
        return ()


def _read_entry(path: Path, state: object) -> dict[str, Any]:
    """A run's line in the list. `state` is there to tell the cache of a change."""
    try:
        entry = summarize(read_report(path))
    except ReportError as error:
        entry = {"status": "unreadable", "name": "", "text": encodable(str(error))}
    return entry | {"run_id": encodable(path.name)}


async def _report_page(path: Path) -> web.Response:
    try:
        document = await asyncio.to_thread(read_report, path)
    except ReportError as error:
        raise web.HTTPUnprocessableEntity(text=encodable(str(error))) from error
    return page(render_report(msgspec.json.encode(document)))
