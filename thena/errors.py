"""Every error that thena raises.

ThenaError
├── DefinitionError          a declaration or an argument is wrong
├── MissingExtraError        an optional dependency is not installed
├── ProviderError            a model call failed
│   └── ContextOverflowError
├── OutputError              an answer does not fit its type
├── FatalToolError           a tool ended the run
├── NestingError             nested runs went too deep
├── BudgetError              a limit can't be measured, or:
│   └── BudgetExceededError
├── CheckpointError          a run can't be saved or resumed
│   ├── RunClaimedError
│   ├── RunExistsError
│   ├── UnknownRunError
│   ├── ThreadBusyError
│   └── StoreUnavailableError
├── DecisionError            a decision does not fit its pending call
├── RunEndedError            a message came after its run's end
├── RunFailedError           a run on a fleet failed
├── VectorStoreError         a vector store can't be used
├── McpError                 an MCP server can't be reached
├── ReportError              a saved report can't be read
└── ReplayError              a run differs from its recording
"""

from typing import Any

from thena.usage import Usage


class ThenaError(Exception):
    """The base of every error that thena raises.

    `FatalToolError`, `DefinitionError`, `NestingError`, `CheckpointError`, `ReplayError` and a
    `BudgetError` for a limit that can't be measured end the run, even from a nested one, and
    `on_error` can't answer them. In a tool that nests no run, all but the first are ordinary
    failures, which the model reads.
    """


class DefinitionError(ThenaError):
    """A declaration or an argument is wrong. The message names the place and the fix."""


class MissingExtraError(ThenaError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class ProviderError(ThenaError):
    """A model call failed.

    Attributes:
        status: The HTTP status, if a server gave one.
        transient: Whether the same call may work later. By default it follows from `status`.
            It is true of an overload or a dropped connection even where thena could not retry, as
            in mid-stream, and false of a spent quota, a bad key or an overflow.
    """

    def __init__(
        self, message: str, *, status: int | None = None, transient: bool | None = None
    ) -> None:
        super().__init__(message)
        if transient is None:
            transient = is_transient(status) and not isinstance(self, ContextOverflowError)
        self.status, self.transient = status, transient


class ContextOverflowError(ProviderError):
    """The request is longer than the model's context."""


class OutputError(ThenaError):
    """An answer does not fit the type asked for. `text` is that answer."""

    def __init__(self, message: str, *, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class FatalToolError(ThenaError):
    """Raise it in a tool to end the run. Its cause reaches the caller and nobody else."""


class NestingError(ThenaError):
    """Runs are nested past the limit, which is how runaway recursion ends.

    The limit is 16.
    """


class BudgetError(ThenaError):
    """A budget can't be kept, because one of its limits can't be measured."""


class BudgetExceededError(BudgetError):
    """A `Budget(mode="raise")` ran out. `limit` names the field, as in `"max_tokens"`."""

    def __init__(self, limit: str, usage: Usage) -> None:
        super().__init__(
            f"The run reached its {limit} with {usage}. "
            'Raise that limit, or use mode="stop" to get the work so far.'
        )
        self.limit = limit
        self.usage = usage

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limit, self.usage)


class CheckpointError(ThenaError):
    """A run can't be saved, found or resumed."""


class RunClaimedError(CheckpointError):
    """Another owner holds the run."""


class RunExistsError(CheckpointError):
    """The store already has a run of this id."""


class UnknownRunError(CheckpointError):
    """The store has no run of this id."""


class ThreadBusyError(CheckpointError):
    """A thread has one run at a time. `run_id` is the one that is live or paused."""

    def __init__(self, message: str, *, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class StoreUnavailableError(CheckpointError):
    """The store's database failed. Trying again later may work."""


class DecisionError(ThenaError):
    """A decision does not fit its pending call. The run is still paused."""


class RunEndedError(ThenaError):
    """A run has ended, and can't take a message, or it was cancelled under its batch."""


class RunFailedError(ThenaError):
    """A run on a fleet failed or was cancelled."""


class VectorStoreError(ThenaError):
    """A vector store can't be reached or read, or does not fit the embedder."""


class McpError(ThenaError):
    """An MCP server can't be started or reached."""


class ReportError(ThenaError):
    """A saved report is missing, damaged or of a newer version."""


class ReplayError(ThenaError):
    """A run differs from its recording, or the recording can't be replayed."""


def is_transient(status: int | None) -> bool:
    """Whether an HTTP status says that the same request may work later."""
    return status in (408, 425, 429) or (status or 0) >= 500


def missing_extra(feature: str, extra: str) -> MissingExtraError:
    """The error to raise, from an `ImportError`, when `feature` needs an extra."""
    return MissingExtraError(
        f"{feature} needs thena's {extra!r} extra. "
        f'In your copy of thena, run: pip install ".[{extra}]"'
    )
