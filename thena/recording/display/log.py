"""The `log=` option."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

from thena.errors import DefinitionError
from thena.events import Event, NodeFinished, NodeStarted
from thena.text import printable

_CONTENT = frozenset(
    {"arguments", "output", "prompt", "raw", "result", "traceback"}
    | {"plugin_tries", "received", "reply", "request", "sent"}
)


class StructuredLogger(Protocol):
    """What thena needs of a structlog logger."""

    def bind(self, **fields: Any) -> Any: ...


Log: TypeAlias = bool | Literal["verbose"] | StructuredLogger


def check_log(log: object) -> None:
    """Raise `DefinitionError` unless `log` is a value that `log=` takes."""
    if not (isinstance(log, bool) or log == "verbose" or hasattr(log, "bind")):
        raise DefinitionError(
            f'log= takes True, False, "verbose" or a structlog logger, not {log!r:.60}. '
            "To use a standard logger, pass structlog.wrap_logger(logger)."
        )


def log_listener(log: Log) -> Callable[[Event], None]:
    """What writes one run's log."""
    if isinstance(log, bool | str):
        from thena.recording.display.terminal import Tree

        return Tree(verbose=log == "verbose").draw
    return partial(_log_fields, log)


def _log_fields(logger: StructuredLogger, event: Event) -> None:
    if not isinstance(event, NodeStarted | NodeFinished):
        return
    # The standard library refuses a record with a field called `name`.
    bound = logger.bind(
        run_id=event.run_id,
        path=event.path,
        kind=event.kind,
        node=printable(event.name),
        data={key: value for key, value in event.data.items() if key not in _CONTENT},
    )
    if isinstance(event, NodeStarted):
        bound.info("node_started", parent=event.parent)
        return
    write = bound.warning if event.status == "error" else bound.info
    error = event.error and printable(event.error)
    write(
        "node_finished", status=event.status, duration_ms=round(event.duration_ms, 3), error=error
    )
