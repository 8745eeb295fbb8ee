"""How a turn, a loop and a run came out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, overload

from msgspec import Struct
from typing_extensions import TypeVar

from thena.errors import OutputError
from thena.schema.shape import Mismatch, shape_of
from thena.text import readable
from thena.usage import Usage
from thena.values.messages import Message, ToolCall, ToolResult

Status: TypeAlias = Literal[
    "done",
    "exhausted",
    "unanswered",
    "truncated",
    "stopped",
    "over_budget",
    "paused",
    "running",
    "failed",
    "cancelled",
]
NodeKind: TypeAlias = Literal[
    "workflow", "loop", "parallel", "branch", "each", "function", "agent", "chat", "tool"
]
StoppedBy: TypeAlias = Literal["until", "max_iterations", "max_fails", "budget", "stop"]

State_co = TypeVar("State_co", covariant=True, default=Any)
Output = TypeVar("Output")


class Turn(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One model call, and the tools that it ran.

    Attributes:
        agent: Whose turn it was.
        path: Its place in the run.
        text: What the model said.
        calls: The tool calls that it asked for.
        results: Their results, in the same order.
        truncated: Whether the token limit cut the reply.
        ran_tool: Whether a call got as far as its tool's function.
    """

    agent: str
    path: str
    text: str
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    truncated: bool = False
    ran_tool: bool = False

    @property
    def called_tool(self) -> bool:
        """Whether the model asked for a tool."""
        return bool(self.calls)

    @property
    def failed(self) -> bool:
        """Whether every tool call failed, or the reply was blank."""
        for result in self.results:
            if not result.is_error:
                return False
        return bool(self.calls) or not self.text.strip()


class LoopOutcome(Struct, frozen=True, kw_only=True):
    """How many iterations a loop ran, and what stopped it."""

    iterations: int
    stopped_by: StoppedBy


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[State_co]):
    """What a run came to. Only `status == "done"` is a success.

    In a notebook it shows its status, its usage and its first 10 and last 40 messages, masked.

    Attributes:
        output: The last step's output.
        status: `done`; `exhausted` (it ended on a loop that hit a limit); `unanswered` (on a tool
            turn, a blank reply or a refusal); `truncated` (on a reply cut by the token limit);
            `stopped`; `over_budget`; or `paused`. `Run.so_far` may also be `running`, `failed`
            or `cancelled`.
        state: The workflow's state.
        history: The conversation. Pass it as `history=` to continue it.
        usage: What was spent.
        run_id: The run's id.
        report_path: Its `report.json`, if one was written.
        pending: The calls that wait for a decision, when it is `paused`.
    """

    output: Any
    status: Status
    state: State_co
    history: list[Message] = field(repr=False)
    usage: Usage
    run_id: str
    report_path: Path | None = None
    pending: list[ToolCall] = field(default_factory=list)
    # How its last step ended, which `status` does not tell after a stop.
    _last_status: Status = field(default="done", repr=False, compare=False)
    # The app's masking, without which a notebook is not shown the conversation.
    _mask: Callable[[object], object] | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The output as text: a string as it is, and anything else as JSON."""
        return readable(self.output)

    @overload
    def output_as(self, kind: type[Output]) -> Output: ...
    @overload
    def output_as(self, kind: Any) -> Any: ...
    def output_as(self, kind: Any) -> Any:
        """The output, validated as a type or a JSON Schema dict.

        Raises:
            OutputError: If it does not fit, or the run is not `done`.
        """
        if self.status != "done":
            raise OutputError(f"The run has no whole answer: it is {self.status}.", text=self.text)
        if type(self.output) is kind:
            return self.output
        shape = shape_of(kind, place="output_as")
        try:
            return shape.read(self.text)
        except Mismatch as problem:
            if isinstance(self.output, str | None):  # It may be the value, and not its JSON.
                with suppress(Mismatch):
                    return shape.convert(self.output)
            raise OutputError(
                f"The output does not fit {getattr(kind, '__name__', kind)}: {problem}. "
                "Declare Agent(output=...) to have the model correct its own answer.",
                text=self.text,
            ) from None

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str | None:
        from thena.values.card import Card

        shown = self.status, self.usage, self.history, self.pending, self.output
        return Card(self._mask).of(*shown) if self._mask else None
