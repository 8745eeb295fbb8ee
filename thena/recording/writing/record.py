"""One run's record, which grows as the run goes, and becomes its report in the end."""

import threading
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path

from thena.errors import ReportError
from thena.recording.entries import Entry, Json, SharedMedia
from thena.recording.masking.values import encode_settled
from thena.recording.masking.warnings import warn
from thena.recording.reading import RECORD_VERSION, read_report, sources
from thena.recording.report.content import WithoutContent
from thena.recording.report.tree import Opening, Tree
from thena.recording.writing.files import Folder, Report
from thena.recording.writing.threads import THREADS

# So many entries are encoded at once. More would pile up, and set off the garbage collector.
_BATCH = 64


class Record:
    """Takes entries on the event loop, and does all else in a thread, where a failure only warns.

    A run that ends before it gets a tick writes nothing but its report, unless it is durable.
    """

    def __init__(self, report: Report, run_id: str) -> None:
        self._folder, self._run_id, self._content = Folder(report, run_id), run_id, report.content
        self._started_at: datetime | None = None
        self._earlier: Json | None = None
        # An entry leaves only when it has become a line, and a line when it has been written.
        self._pending: list[Entry] = []
        self._lines: list[bytes] = []
        self._tree: Tree | None = None
        self._lock = threading.Lock()
        self._appends = True
        self._has_news = self._is_queued = self._is_resumed = False

    def add(self, entry: Entry) -> None:
        self._pending.append(entry)
        if self._started_at is None:
            self._started_at = datetime.now(UTC)
            THREADS.tick(self._tick)
        elif len(self._pending) == _BATCH:
            THREADS.submit(lambda: self._append(writes=False))

    async def take_over(self, confirm: Callable[[], Awaitable[object]], *, resumed: bool) -> None:
        await THREADS.run(lambda: self._take_over(resumed))
        await confirm()  # So whoever claims the run after this finds our record, and ends it.

    async def flush(self) -> None:
        if self._pending or self._lines:
            await THREADS.run(self._append)

    async def close(self) -> Path | None:
        THREADS.ticking.discard(self._tick)
        return await THREADS.outlast(self._finish)

    def _tick(self) -> None:
        if (self._pending or self._has_news) and not self._is_queued:
            self._is_queued = True
            THREADS.submit(self._catch_up)

    def _take_over(self, resumed: bool) -> None:
        self._is_resumed = resumed
        with self._lock:
            try:
                self._folder.begin()
                if resumed and sources(Path(self._folder.path)):
                    self._earlier = read_report(self._folder.path)
            except ReportError as error:
                warn("The resumed run starts a new report.", error)
            except Exception as error:
                self._stop(error)

    def _catch_up(self) -> None:
        self._append()
        with self._lock:
            self._has_news = bool(self._lines)
            if self._appends and self._tree:
                self._folder.show(self._tree)
        self._is_queued = False

    def _append(self, *, writes: bool = True) -> None:
        """Turn the pending entries into nodes of the tree and into lines, and write the lines."""
        with self._lock:
            batch = self._pending[:]
            try:
                if batch:
                    tree, self._has_news = self._tree or self._open(), True
                    entries = [*map(self._without.entry, batch)] if self._without else batch
                    tree.grow(entries, put_away=self._appends)
                    for entry in entries if self._appends else ():
                        self._lines.append(encode_settled(self._media.written(entry)) + b"\n")
                if writes and self._appends and self._lines:
                    self._folder.append(b"".join(self._lines))
            except Exception as error:
                self._stop(error)
            if writes:
                self._lines.clear()
            del self._pending[: len(batch)]

    def _open(self) -> Tree:
        """Plant the tree, and make the record's first line."""
        assert self._started_at
        earlier, self._earlier = self._earlier, None
        content = self._content and (not earlier or earlier["content"])
        self._without, self._media = None if content else WithoutContent(earlier), SharedMedia()
        now = self._started_at.isoformat("T", "milliseconds")
        started_at = earlier["started_at"] if earlier else now
        is_partial = self._is_resumed and not earlier
        opening = Opening(RECORD_VERSION, self._run_id, started_at, content, earlier, is_partial)
        self._tree = Tree(opening)
        self._lines.append(encode_settled(opening) + b"\n")
        return self._tree

    def _finish(self) -> Path | None:
        with self._lock:
            self._appends &= self._folder.has_record
        self._append()
        with self._lock:
            tree, self._tree = self._tree, None
            return self._folder.finish(tree)

    def _stop(self, error: Exception) -> None:
        """A line may have been torn, and only the last one may be."""
        self._appends = False
        warn(f"The record in {self._folder.path!r} stops here.", error)
