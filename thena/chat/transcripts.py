"""The page's threads, read from the store as JSON values. It keeps nothing of its own."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

from thena.chat.turns import changes_in, status_of, title_of, turn_of
from thena.durable.format import Progress
from thena.durable.reading import entries_of, read_progress, read_run, thread_of
from thena.durable.store import Checkpoints, is_thread_record, record_of
from thena.errors import CheckpointError

_LISTED_THREADS = 200
_TITLE_LENGTH = 80


class Transcripts:
    """The threads of `store` whose ids start with `prefix`. No other can be read or listed.

    `silent` names the agents whose text is left out.
    """

    def __init__(self, store: Checkpoints, prefix: str, silent: Container[str | None]) -> None:
        self._store, self._prefix, self._silent = store, prefix, silent
        self._threads: dict[str, str] = {}  # By run id.
        self._titles: dict[str, str] = {}  # By thread.

    def thread(self, id: str) -> str:
        """The store's id of the thread that the page knows as `id`."""
        return self._prefix + id

    async def listed(self) -> list[dict[str, Any]]:
        """The latest threads, the most recently used first."""
        rows: dict[str, dict[str, Any]] = {}
        for run in await self._store.runs():
            thread = await self._thread_of(run.run_id)
            if thread.startswith(self._prefix) and thread not in rows:
                rows[thread] = {
                    "id": thread.removeprefix(self._prefix),
                    "title": await self._title(thread),
                    "status": status_of(run.status, is_claimed=run.claimed),
                    "updated_at": run.updated_at,
                }
                if len(rows) == _LISTED_THREADS:
                    break
        return list(rows.values())

    async def turns(self, id: str, *, after: str) -> list[dict[str, Any]]:
        """One turn for each of a thread's stored runs, or for each that follows the run `after`."""
        thread = self.thread(id)
        log, run_ids = await self._log(thread)
        # Before the entries are read, or a run that ends in between would seem to have crashed.
        live = {run.run_id for run in await self._store.runs(status="running") if run.claimed}
        wanted = set(run_ids[run_ids.index(after) + 1 if after in run_ids else 0 :])
        # Each run builds on the thread as it then was, which `read_run` would fold anew.
        base, turns = Progress(), []
        for changes in changes_in(record_of(thread), log):
            base.add(changes)
            run_id = changes.run or ""
            if run_id in wanted and (entries := await self._entries(run_id, thread)):
                turn = turn_of(
                    run_id, entries, base, is_claimed=run_id in live, silent=self._silent
                )
                turns.append(await turn)
        return turns

    async def _log(self, thread: str) -> tuple[list[bytes], list[str]]:
        """A thread's own entries, and the runs that they name."""
        log = await entries_of(self._store, record := record_of(thread)) or []
        return log, list((await read_progress(record, log)).starts) if log else []

    async def _entries(self, run_id: str, thread: str) -> list[bytes] | None:
        entries = await entries_of(self._store, run_id)
        return entries if entries and thread_of(run_id, entries) == thread else None

    async def _thread_of(self, run_id: str) -> str:
        if run_id not in self._threads and not is_thread_record(run_id):
            with suppress(CheckpointError):  # One damaged run must not hide the others.
                entries = await entries_of(self._store, run_id) or []
                self._threads[run_id] = thread_of(run_id, entries) or ""
        return self._threads.get(run_id, "")

    async def _title(self, thread: str) -> str:
        if thread not in self._titles:
            with suppress(CheckpointError):  # Opening the thread tells of the damage.
                for run_id in (await self._log(thread))[1]:
                    if entries := await self._entries(run_id, thread):
                        first = await read_run(self._store, run_id, entries)
                        self._titles[thread] = title_of(first)[:_TITLE_LENGTH]
                        break
        return self._titles.get(thread, "Untitled")
