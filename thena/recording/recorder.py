"""The one door through which a run's events leave it, masked."""

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from pathlib import Path
from time import perf_counter

from msgspec.structs import replace

from thena.events import Event, NodeFinished, NodeStarted
from thena.recording.display.log import Log, log_listener
from thena.recording.entries import Copies, Entry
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

    Call `emit` for each event, and `close` at the end. A durable run also calls `take_over` once
    it has been claimed, and `flush` before each write to its store.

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
        self._masker = Masker(redact)
        self._record = Record(report, run_id) if report else None
        self._stream = stream
        watchers = [listener for listener in listeners if isinstance(listener, Watcher)]
        self.previews = Previews(watchers, run_id, redact) if watchers else None
        listeners = (log_listener(log), *listeners) if log else listeners
        self._listeners = [(listener, Copies()) for listener in listeners]
        self._failed: set[int] = set()
        # A listener needs its text now, and a user's function may not be safe in another thread.
        can_wait = redact is redact_secrets and not (listeners or stream)
        self._allowance = _ALLOWANCE if can_wait else inf

    def emit(self, event: Event) -> None:
        """Record an event whose data is raw. Deltas pass as they are. It never raises."""
        try:
            item = self._entry(event) if isinstance(event, (NodeStarted, NodeFinished)) else event
        except Exception as error:
            warn(f"The node {event.path!r} was not recorded: {type(error).__name__}.")
            return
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
        """Write the report, off the event loop. Returns its JSON's path, if it was written."""
        record, self._record = self._record, None
        return await record.close() if record else None

    def _entry(self, event: NodeStarted | NodeFinished) -> Entry:
        masker, now = self._masker, perf_counter()
        masker.allowance = self._allowance
        # The other kinds are named in the program, and not by a model or a server.
        name = masker.text(event.name) if event.kind in ("chat", "tool") else event.name
        if isinstance(event, NodeFinished):
            data, error = masker.finished(event.kind, event.data), event.error
            event = replace(event, name=name, data=data, error=error and masker.text(error))
        else:
            event = replace(event, name=name, data=masker.started(event.data))
            if event.parent is None:
                self._began = now
        entry = masker.tables.entry(event, (now - self._began) * 1e6 // 1 / 1000)
        if self._record:
            self._record.add(entry)
        return entry
