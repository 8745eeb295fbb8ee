"""The one door through which a run's events leave it, masked."""

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

from thena.events import Event, NodeFinished, NodeKind, NodeStarted, NodeStatus
from thena.recording.display.log import Log, log_listener
from thena.recording.entries import Copies, Entry, Json
from thena.recording.masking.nodes import Masker
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.masking.warnings import warn
from thena.recording.previews import Previews, Watcher
from thena.recording.writing.files import Report
from thena.recording.writing.record import Record

# The characters of one event that are masked on the event loop, if the rest can wait.
_ALLOWANCE = 4096


class Recorder:
    """Masks one run's events, and hands them to its log, its report and its listeners.

    Call `start` and `finish` for each node, which never raise, and `close` at the end. A durable
    run also calls `take_over` once it has been claimed, and `flush` before each write to its store.

    Args:
        stream: Gets the deltas and the entries, which are small enough to keep for later.
    """

    def __init__(
        self,
        run_id: str,
        *,
        log: Log,
        report: Report | None,
        redact: Redact | None,
        listeners: Sequence[Callable[[Event], object]],
        stream: Callable[[Event | Entry], object] | None,
    ) -> None:
        self._run_id, self._masker = run_id, Masker(redact)
        self._record = Record(report, run_id) if report else None
        self._stream = stream
        watchers = [listener for listener in listeners if isinstance(listener, Watcher)]
        self.previews = Previews(watchers, run_id, redact) if watchers else None
        listeners = (log_listener(log), *listeners) if log else listeners
        self._listeners = [(listener, Copies()) for listener in listeners]
        self._failed: set[int] = set()
        self._is_heard = bool(listeners or stream)
        # A listener needs its text now, and a user's function may not be safe in another thread.
        self._allowance = _ALLOWANCE if redact is redact_secrets and not self._is_heard else inf

    def start(
        self, path: str, parent: str | None, kind: NodeKind, name: str, data: Json
    ) -> Entry | None:
        """Returns what `finish` needs, unless the node can't be recorded."""
        now = perf_counter()
        if parent is None:
            self._began = now
        try:
            if kind in {"workflow", "chat", "tool"}:  # The others start with nobody's text.
                self._masker.allowance = self._allowance
                name, data = self._masker.started(kind, name, data)
        except Exception as error:
            warn(f"The node {path!r} was not recorded: {type(error).__name__}.")
            return None
        event = NodeStarted(self._run_id, path, parent, kind, name, data)
        return self._keep(Entry((now - self._began) * 1e6 // 1 / 1000, None, event))

    def finish(self, start: Entry, status: NodeStatus, raw: Json, problem: str | None) -> None:
        at_ms = (perf_counter() - self._began) * 1e6 // 1 / 1000
        node: Any = start.started
        masker = self._masker
        masker.allowance = self._allowance
        try:
            data = masker.finished(node.kind, raw)
        except Exception as error:
            warn(f"The node {node.path!r} was not recorded: {type(error).__name__}.")
            return
        ms, problem = at_ms - start.at_ms, problem and masker.text(problem)
        end = NodeFinished(node.run_id, node.path, node.kind, node.name, status, ms, data, problem)
        self._keep(Entry(at_ms, masker.tables.added() if node.kind == "chat" else None, None, end))

    def emit(self, item: Event | Entry) -> None:
        """Hand a delta or an entry to the listeners and the stream."""
        for listener, copies in self._listeners:
            try:
                listener(copies.event(item) if isinstance(item, Entry) else item)
            except Exception as error:
                if id(listener) not in self._failed:
                    self._failed.add(id(listener))
                    warn("A listener to the run's events failed.", error, redact=self._masker.text)
        if self._stream:
            self._stream(item)

    async def take_over(self, confirm: Callable[[], Awaitable[object]], *, resumed: bool) -> None:
        """Become the report's one writer, before the first event.

        `confirm` must ask the store, and raise if the claim has been lost. That is raised.
        """
        if self._record:
            await self._record.take_over(confirm, resumed=resumed)

    async def flush(self) -> None:
        """Return once the record holds every event so far. A resume repeats none that it skips."""
        if self._record:
            await self._record.flush()

    async def close(self) -> Path | None:
        """Write the report, even if cancelled meanwhile. Returns its JSON's path, if it was."""
        record, self._record = self._record, None
        return await record.close() if record else None

    def _keep(self, entry: Entry) -> Entry:
        if self._record:
            self._record.add(entry)
        if self._is_heard:
            self.emit(entry)
        return entry
