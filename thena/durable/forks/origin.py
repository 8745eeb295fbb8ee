"""Where a fork comes from, and the part of that run's report with which its own begins."""

import asyncio
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from thena.durable.forks.past import past_of
from thena.durable.format import Changes, Progress
from thena.durable.reading import read_base, read_progress
from thena.durable.store import Checkpoints, is_thread_record
from thena.errors import DefinitionError, ReportError, UnknownRunError
from thena.prefixes import down_to
from thena.recording.entries import Json
from thena.recording.masking.warnings import warn
from thena.recording.reading import FILE_NAME, nodes, read_report, sources
from thena.recording.report.content import WithoutContent
from thena.recording.writing.files import Report
from thena.runner.place import Effect, Handler

_OF_AN_ENDING = {"status", "usage", "output", "result", "is_error", "recovered_from", "inherited"}
_OF_AN_ENDING |= {"traceback", "failed_at"}


class Origin:
    """A saved run and a path in it. `report` is the fork's, and `usual` the app's."""

    def __init__(self, run_id: str, at: str, report: Report | None, usual: Report | None) -> None:
        if not isinstance(at, str):
            raise DefinitionError(
                f"App.fork: at= takes a path, such as a diff's first, not {at!r:.60}."
            )
        self.run_id, self._at, self._report = run_id, at, report
        self._folders = [Path(one.dir, run_id) for one in (report, usual) if one]
        self._noted: Json = {"forked_from": run_id, "forked_at": at}

    async def past(self, store: Checkpoints) -> list[tuple[str, Changes]]:
        """What the fork starts from. The saved run is only read, so it may still be under way."""
        if is_thread_record(self.run_id):
            raise UnknownRunError(f"{self.run_id!r} is no run, but the record of a thread.")
        entries = await store.read(self.run_id)
        thread = await read_base(store, self.run_id, entries)
        whole = await read_progress(self.run_id, entries, thread)
        if whole.report:
            self._folders.insert(0, Path(whole.report, self.run_id))
        return await asyncio.to_thread(past_of, self.run_id, entries, thread, whole, self._at)

    async def copy_report(self, fork_id: str, past: Progress) -> bool:
        """Give the fork a report of its past to continue. Returns whether there was one."""
        if self._report is None:
            return False
        finished = _finished(past)
        try:
            if await asyncio.to_thread(self._copy, self._report, fork_id, past, finished):
                return True
        except (ReportError, OSError) as error:
            warn("The fork's report starts at its own first step.", error)
        outermost = (path for path in finished if path.rpartition("/")[0] not in finished)
        self._noted["inherited"] = sorted(outermost)
        return False

    async def note(self, proceed: Handler, effect: Effect) -> Any:
        """The layer that says in the run's record where it came from."""
        if effect.at.parent is None:
            effect.at.annotate(self._noted)
        return await proceed(effect)

    def _copy(self, report: Report, fork_id: str, past: Progress, finished: set[str]) -> bool:
        if (folder := next(filter(sources, self._folders), None)) is None:
            return False
        document = read_report(folder)
        if not report.content:
            WithoutContent(document)
        elif not document["content"]:  # It would keep the fork's own text out too.
            return False
        reached = {outer for path in finished | past.begun_paths for outer in down_to(path)}
        _prune(document["root"], finished, reached, self.run_id)
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        elapsed = max(node["start_ms"] + node["duration_ms"] for node in nodes(document["root"]))
        document.update(run_id=fork_id, started_at=now, duration_ms=elapsed, status="unfinished")
        file = Path(report.dir, fork_id, FILE_NAME)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode(document))
        return True


def _finished(past: Progress) -> set[str]:
    """The paths of the nodes that the fork will not start again."""
    names = (path.rpartition("/") for path in past.results)
    finished, items = set(past.results), set()
    for outer, _, name in names:
        if reply := re.fullmatch(r"reply(\d+)", name):
            finished.add(f"{outer}/chat{reply[1]}")
        elif item := re.fullmatch(r"item(\d+)", name):  # `on_error` may have answered for it.
            items.add(f"{outer}/{item[1]}")
        elif name.startswith("0:") and re.search(r"/\D[^/:]*\.\d+'*:[^/]*$", outer):
            finished.add(outer)  # A nested run ends with its one step.
    return finished | {path for path in past.begun if path.rpartition(":")[0] in items}


def _prune(node: Json, finished: set[str], reached: set[str], saved_id: str) -> None:
    """Leave of a node that will start again only what has happened in it."""
    data = {key: value for key, value in node["data"].items() if key not in _OF_AN_ENDING}
    node.update(status="unfinished", error=None, duration_ms=0.0, data=data, earlier_tries=[])
    node["children"] = [child for child in node["children"] if child["path"] in reached]
    for child in node["children"]:
        if child["path"] in finished:
            child["data"].setdefault("forked_from", saved_id)
        else:
            _prune(child, finished, reached, saved_id)
