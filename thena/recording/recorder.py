"""The one door through which a run's events leave it, masked."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from pathlib import Path

from msgspec.structs import replace

from thena.events import Event, NodeFinished, NodeStarted
from thena.recording.display.log import Log, log_listener, warn
from thena.recording.masking.nodes import Masker, standalone
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.report.files import Report, write_report
from thena.recording.report.tree import Draft

# The characters of one event that are masked on the event loop, if the rest can wait.
_ALLOWANCE = 4096


class Recorder:
    """Masks one run's events, and hands them to its log, its report and its listeners."""

    def __init__(
        self,
        run_id: str,
        *,
        log: Log,
        report: Report | None,
        redact: Redact | None,
        listeners: Sequence[Callable[[Event], object]],
        resumed: bool,
    ) -> None:
        self._report = report
        self._resumed = resumed
        self._masker = Masker(redact)
        self._draft = Draft(run_id) if report else None
        self._listeners = (log_listener(log), *listeners) if log else tuple(listeners)
        self._failed: set[int] = set()
        # A listener needs its text now, and a user's function may not be safe in another thread.
        self._allowance = _ALLOWANCE if redact is redact_secrets and not self._listeners else inf

    def emit(self, event: Event) -> None:
        """Record an event whose data is raw. Deltas pass as they are. It never raises."""
        if isinstance(event, NodeStarted | NodeFinished):
            try:
                event = self._record(event)
            except Exception as error:
                warn(f"The node {event.path!r} was not recorded: {type(error).__name__}.")
                return
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:
                if id(listener) not in self._failed:
                    self._failed.add(id(listener))
                    warn("A listener to the run's events failed.", error, redact=self._masker.text)

    async def close(self) -> Path | None:
        """Write the report, off the event loop. Returns its JSON's path, if it was written."""
        draft, self._draft = self._draft, None
        if self._report is None or draft is None:
            return None
        write = partial(write_report, self._report, draft, resumed=self._resumed)
        try:
            written = asyncio.get_running_loop().run_in_executor(None, write)
        except RuntimeError:  # The loop is shutting down, and lends no more threads.
            return write()
        return await written

    def _record(self, event: NodeStarted | NodeFinished) -> NodeStarted | NodeFinished:
        masker = self._masker
        masker.allowance = self._allowance
        # The other kinds are named in the program, and not by a model or a server.
        name = masker.text(event.name) if event.kind in ("chat", "tool") else event.name
        if isinstance(event, NodeStarted):
            event = replace(event, name=name, data=masker.started(event.data))
            if self._draft:
                self._draft.start(event)
            return event
        data = masker.finished(event.kind, event.data)
        event = replace(event, name=name, data=data, error=event.error and masker.text(event.error))
        if self._draft:
            self._draft.finish(event)
        if self._listeners and event.kind == "chat":
            return replace(event, data=standalone(data))
        return event
