"""The page's threads, read from the store as JSON values. It keeps nothing of its own."""

from typing import Any

import msgspec

from thena.checkpoints import Checkpoints, saved_thread
from thena.durable.format import Ending, Progress
from thena.durable.reading import entries_of, read_run, thread_of
from thena.durable.salvage import saved_scope, work_so_far
from thena.graph.conversation import Scope
from thena.integrations.front_ends.scenes import ticket_of
from thena.usage import Usage
from thena.values.messages import Message

_LISTED_THREADS = 200
_TITLE_LENGTH = 80


class Transcripts:
    """The threads of `store` whose ids start with `prefix`. No other can be read or listed."""

    def __init__(self, store: Checkpoints, prefix: str) -> None:
        self._store, self._prefix = store, prefix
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
                    "status": _status(run.status, is_claimed=run.claimed),
                    "updated_at": run.updated_at,
                }
                if len(rows) == _LISTED_THREADS:
                    break
        return list(rows.values())

    async def turns(self, id: str, *, after: str) -> list[dict[str, Any]]:
        """One turn for each of a thread's stored runs, or for each that follows the run `after`."""
        thread = self.thread(id)
        run_ids = (await saved_thread(self._store, thread)).run_ids
        # Before the entries are read, or a run that ends in between would seem to have crashed.
        live = {run.run_id for run in await self._store.runs(status="running") if run.claimed}
        return [
            _turn(run_id, progress, is_claimed=run_id in live)
            for run_id in run_ids[run_ids.index(after) + 1 if after in run_ids else 0 :]
            if (progress := await self._progress(run_id, thread))
        ]

    async def _progress(self, run_id: str, thread: str) -> Progress | None:
        entries = await entries_of(self._store, run_id)
        if entries and thread_of(run_id, entries) == thread:
            return await read_run(self._store, run_id, entries)
        return None

    async def _thread_of(self, run_id: str) -> str:
        if run_id not in self._threads:
            entries = await entries_of(self._store, run_id) or []
            self._threads[run_id] = thread_of(run_id, entries) or ""
        return self._threads[run_id]

    async def _title(self, thread: str) -> str:
        if thread not in self._titles:
            for run_id in (await saved_thread(self._store, thread)).run_ids:
                if progress := await self._progress(run_id, thread):
                    task = msgspec.convert(progress.values[progress.root]["task"], Message)
                    title = task.content or ", ".join(each["name"] for each in _media(task))
                    self._titles[thread] = title[:_TITLE_LENGTH]
                    break
        return self._titles.get(thread, "Untitled")


def _status(saved: str, *, is_claimed: bool) -> str:
    return "crashed" if saved == "running" and not is_claimed else saved


def _turn(run_id: str, progress: Progress, *, is_claimed: bool) -> dict[str, Any]:
    ending, messages = progress.ending or Ending("running"), _own_messages(progress)
    is_paused = ending.status == "paused"
    pending = progress.pending.values() if is_paused else ()
    said = [message.content for message in messages if message.role == "assistant"]
    return {
        "run_id": run_id,
        "status": _status(ending.status, is_claimed=is_claimed),
        "error": ending.error,
        "messages": [_shown(message) for message in messages],
        "output": None if is_paused or ending.output in ("", *said) else ending.output,
        "pending": [call | {"ticket": ticket_of(run_id, call["id"])} for call in pending],
        "usage": msgspec.convert(progress.values[progress.root], Usage),
    }


def _own_messages(progress: Progress) -> list[Message]:
    """The run's prompt, which its history may have lost, and what follows that."""
    task = progress.values[progress.root]["task"]
    saved = saved_scope(progress, progress.root, Scope()).history
    later = work_so_far(progress).history
    start = len(saved) - saved[::-1].index(task) if task in saved else len(later)
    return msgspec.convert([task, *later[start:]], list[Message])


def _shown(message: Message) -> dict[str, Any]:
    fields = "role", "content", "agent", "reasoning", "tool_calls", "tool_call_id", "is_error"
    return {field: getattr(message, field) for field in fields} | {"media": _media(message)}


def _media(message: Message) -> list[dict[str, Any]]:
    pictures = [
        {"name": image.url or "Picture", "media_type": image.media_type, "data": image.data}
        for image in message.images
    ]
    return [*pictures, *({"name": file.name} for file in message.files)]
